//! What, in the trial that a figure comes from, may have spoilt it.

use std::time::Duration;

use hopbench_model::plan::{Case, Test, Topology};
use hopbench_model::results::WarningKind::*;
use hopbench_model::results::{CpuLoad, DOUBT, TcpUse, Trial, Warning};
use hopbench_model::units;

use super::bottleneck;

/// The shares of a CPU that others may take without a warning.
const FOREIGN_SHARE: f64 = 0.15;
const STOLEN_SHARE: f64 = 0.1;
/// Idle and stolen time are read in steps of 10 ms.
const RESOLUTION_NS: u64 = 30_000_000;

pub fn about(case: &Case, trial: &Trial) -> Vec<Warning> {
    let checks = [
        (RateNotOffered, rate_not_offered(case, trial)),
        (Overload, overload(case, trial)),
        (OpenLedger, open_ledger(trial)),
        (DamagedFrames, damaged_frames(trial)),
        (PollerNotCounted, poller_not_counted(case, trial)),
        (PollerPreempted, poller_preempted(case, trial)),
        (SlowPath, slow_path(trial)),
        (Throttled, throttled(trial)),
        (FewBursts, few_bursts(case, trial)),
        (FewSamples, few_samples(trial)),
        (IdleQueues, idle_queues(case)),
        (ShortTrial, short_trial(case, trial)),
    ];
    let found = checks.into_iter().filter_map(|(kind, message)| Some(kind.with(message?)));
    found.chain(about_the_host(trial)).collect()
}

pub fn about_the_host(trial: &Trial) -> impl Iterator<Item = Warning> + use<> {
    let foreign = load(trial, "other work", FOREIGN_SHARE, |load| load.foreign_ns);
    let stolen = load(trial, "the hypervisor", STOLEN_SHARE, |load| load.stolen_ns);
    foreign
        .map(|message| ForeignLoad.with(message))
        .into_iter()
        .chain(stolen.map(|message| StolenTime.with(message)))
}

fn slow_path(trial: &Trial) -> Option<String> {
    const FEW: u64 = 100;
    let upcalls = trial.ovs.as_ref()?.counts.upcalls?;
    (upcalls > FEW.max(trial.ledger.received / 100)).then(|| {
        format!("Open vSwitch did not hold all the flows, so the figures include {upcalls} upcalls")
    })
}

fn rate_not_offered(case: &Case, trial: &Trial) -> Option<String> {
    let rate = case.rate.filter(|_| !bottleneck::offered_enough(trial))?;
    Some(format!("the tester offered {} of the {rate} asked for", units::pps(trial.offered_pps)))
}

fn overload(case: &Case, trial: &Trial) -> Option<String> {
    (case.rate.is_some() && bottleneck::lossy(trial)).then(|| {
        let loss = units::percent(100.0 * trial.ledger.loss_ratio());
        format!("{loss} of the frames were lost, so the figures are those of an overload")
    })
}

fn load(trial: &Trial, who: &str, most: f64, ns: impl Fn(&CpuLoad) -> u64) -> Option<String> {
    let share = |load: &CpuLoad| ns(load) as f64 / load.window_ns as f64;
    let load = trial.loads.iter().find(|load| ns(load) > RESOLUTION_NS && share(load) > most)?;
    let host = if load.on_dut { " on the datapath's host" } else { "" };
    Some(format!("{who} took {:.0}% of CPU {}{host}", 100.0 * share(load), load.cpu))
}

fn open_ledger(trial: &Trial) -> Option<String> {
    match trial.ledger.unattributed {
        0 => None,
        frames @ 1.. => Some(format!("no counter explains the loss of {frames} frames")),
        frames => Some(format!("the counters show {} more drops than frames were lost", -frames)),
    }
}

fn damaged_frames(trial: &Trial) -> Option<String> {
    let ledger = &trial.ledger;
    (ledger.corrupted + ledger.duplicated + ledger.foreign > 0).then(|| {
        format!(
            "{} frames were corrupted, {} duplicated and {} foreign",
            ledger.corrupted, ledger.duplicated, ledger.foreign
        )
    })
}

fn has_cost(case: &Case) -> bool {
    case.test == Test::Cost || case.test.is_tcp
}

fn poller_not_counted(case: &Case, trial: &Trial) -> Option<String> {
    (has_cost(case) && trial.cpu.poller_counted == Some(false))
        .then(|| "the poller gave no count of its busy time, so it is charged all its time".into())
}

fn poller_preempted(case: &Case, trial: &Trial) -> Option<String> {
    let share = trial.cpu.doubtful_ns as f64 / trial.cpu.busy_ns as f64;
    (has_cost(case) && trial.cpu.poller_counted == Some(true) && share > DOUBT).then(|| {
        format!(
            "the poller shares its CPU with the thread that receives for it, so up to {:.0}% of the \
             cost may be counted twice",
            100.0 * share
        )
    })
}

fn throttled(trial: &Trial) -> Option<String> {
    trial
        .cpu
        .throttled
        .then(|| "the kernel's limit on real-time threads held the datapath back".into())
}

fn few_bursts(case: &Case, trial: &Trial) -> Option<String> {
    let bursts = trial.ledger.offered.div_ceil(case.burst?.into());
    (case.test == Test::Cost && bursts < 50)
        .then(|| format!("a cost needs 50 bursts or more, and this one had {bursts}"))
}

fn few_samples(trial: &Trial) -> Option<String> {
    // A little under the 10,000 that are sent by default, as a stall may lose a few.
    let delays = match &trial.tcp {
        Some(TcpUse::Transactions { round_trips, .. }) => round_trips,
        _ => trial.latency.as_ref()?,
    };
    let samples = Some(delays.samples).filter(|&n| n < 9000)?;
    Some(format!("p99.99 needs 10,000 delays, and is just the longest of {samples}"))
}

fn idle_queues(case: &Case) -> Option<String> {
    let (flows, queues) = (case.setup.traffic().flow_count(), case.setup.queues);
    (flows < queues.into() && case.setup.topology != Topology::Loop).then(|| {
        format!("a flow keeps to one queue, so at most {flows} of the {queues} queues had work")
    })
}

fn short_trial(case: &Case, trial: &Trial) -> Option<String> {
    let asked = Duration::from_secs(match case.test {
        Test::Max => 60,
        Test::Latency => 120,
        _ => return None,
    });
    (Duration::from_nanos(trial.duration_ns) < asked.mul_f64(0.99))
        .then(|| "trials are shorter than RFC 2544 asks: 60 s for a rate, 120 s for latency".into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use hopbench_model::plan::Plan;
    use hopbench_model::results::{CpuUse, Delays, WarningKind};

    fn kinds(test: Test, change: impl Fn(&mut Trial)) -> Vec<WarningKind> {
        let cases = Plan::of(&format!("test={test}")).expand().unwrap().cases;
        let mut trial = Trial { duration_ns: 60_000_000_000, ..Trial::default() };
        (trial.ledger.offered, trial.ledger.received) = (50_000, 50_000);
        change(&mut trial);
        about(&cases[0], &trial).iter().map(|warning| warning.kind).collect()
    }

    #[test]
    fn each_condition_gives_its_own_warning() {
        let load = |foreign_ns, stolen_ns| {
            vec![CpuLoad {
                cpu: 1,
                window_ns: 500_000_000,
                foreign_ns,
                stolen_ns,
                ..CpuLoad::default()
            }]
        };
        assert_eq!(kinds(Test::Max, |t| t.loads = load(40_000_000, 10_000_000)), []);
        assert_eq!(kinds(Test::Max, |t| t.loads = load(200_000_000, 0)), [ForeignLoad]);
        assert_eq!(kinds(Test::Max, |t| t.loads = load(0, 100_000_000)), [StolenTime]);
        assert_eq!(kinds(Test::Max, |t| t.ledger.unattributed = -1), [OpenLedger]);
        assert_eq!(kinds(Test::Max, |t| t.ledger.duplicated = 1), [DamagedFrames]);
        assert_eq!(kinds(Test::Cost, |t| t.cpu.poller_counted = Some(false)), [PollerNotCounted]);
        let shared =
            CpuUse { busy_ns: 10, doubtful_ns: 4, poller_counted: Some(true), ..CpuUse::default() };
        assert_eq!(kinds(Test::Cost, |t| t.cpu = shared.clone()), [PollerPreempted]);
        assert_eq!(kinds(Test::Max, |t| t.cpu.throttled = true), [Throttled]);
        assert_eq!(kinds(Test::Cost, |t| t.ledger = Default::default()), [FewBursts]);
        let few =
            |t: &mut Trial| t.latency = Some(Delays { samples: 500, percentiles: Vec::new() });
        assert_eq!(kinds(Test::Latency, few), [FewSamples, ShortTrial]);
    }
}
