//! `cost` and `latency`: one trial at a set rate.

use std::time::Duration;

use hopbench_lab::meter::Spinning;
use hopbench_model::compare::FEWEST_REPEATS;
use hopbench_model::cpus::CpuId;
use hopbench_model::error::Result;
use hopbench_model::metrics::MetricId::{self, *};
use hopbench_model::results::{
    DelayVariation, FaultKind, Figure, Figures, LATENCIES, Role, SOFTIRQ, SpinnerUse, Trial,
};

use super::{Outcome, Session, TrialSpec, bottleneck, check_delivered, cores};
use crate::check;

/// The most that a trial lasts that only closes the books.
const BRIEF: Duration = Duration::from_millis(160);

async fn measure(
    session: &mut Session<'_>,
    figures: impl Fn(&Trial) -> Figures,
) -> Result<Outcome> {
    let mut index = session.run_unspoilt(&session.spec()).await?;
    if session.trials[index].slices.is_some_and(|slices| slices.stalled) {
        index = session.run_unspoilt(&TrialSpec { slice: None, ..session.spec() }).await?;
    }
    let trial = &session.trials[index];
    check_delivered(trial)?;
    let mut figures = figures(trial);
    figures.push(Pps.exactly(trial.pps));
    Ok(Outcome { trial: index, limited_by: trial.limited_by, figures })
}

/// The datapath's busy time for each of that many things, and what it occupied meanwhile.
pub(super) fn cost_of(trial: &Trial, metric: MetricId, things: u64) -> Figures {
    let Trial { cpu, memory_bytes, .. } = trial;
    let each = |ns: u64| ns as f64 / things as f64;
    // The tick misses softirq work on a CPU that is otherwise idle.
    let is_sampled =
        cpu.threads.iter().any(|thread| thread.name == SOFTIRQ && !cpu.has_poller(thread.cpu));
    let within = |least, most| {
        if is_sampled { Figure::at_least(least) } else { Figure::within(least, most) }
    };
    vec![
        metric.with(within(each(cpu.busy_ns - cpu.doubtful_ns), each(cpu.busy_ns))),
        CpuPercent.with(within(cpu.percent, cpu.percent)),
        BusyPercent.with({
            let percent = |ns: u64| (100.0 * ns as f64 / trial.duration_ns as f64).min(cpu.percent);
            within(percent(cpu.busy_ns - cpu.doubtful_ns), percent(cpu.busy_ns))
        }),
        MemoryBytes.exactly(*memory_bytes as f64),
    ]
}

pub(super) async fn cost(session: &mut Session<'_>) -> Result<Outcome> {
    let mut outcome =
        measure(session, |trial| cost_of(trial, CpuNsPerPacket, trial.ledger.done())).await?;
    let trial = &session.trials[outcome.trial];
    if let Some(guests) = trial.guests.as_ref()
        && session.case.setup.vm().is_some()
    {
        let ns = |is_vcpu| {
            let threads =
                guests.threads.iter().filter(|thread| thread.name.starts_with("CPU ") == is_vcpu);
            threads.map(|thread| thread.run_ns).sum::<u64>() as f64
        };
        let figures = [
            VcpuPercent.exactly(100.0 * ns(true) / trial.duration_ns as f64),
            VhostPercent.exactly(100.0 * ns(false) / trial.duration_ns as f64),
            VhostNsPerPacket.exactly(ns(false) / trial.ledger.done() as f64),
        ];
        outcome.figures.extend(figures);
    }
    if session.case.setup.wire.has_interrupts {
        let figures = cores::cost(session, outcome.trial).await?;
        outcome.figures.retain(|old| figures.iter().all(|new| new.0 != old.0));
        outcome.figures.extend(figures);
    } else {
        outcome.figures.extend(close_books(session, outcome.trial).await?);
    }
    Ok(outcome)
}

/// Finds the busy time that the cost leaves out, and with `--spinner` the cost as a spinner sees it.
///
/// A poller's CPU never sleeps, so its books close in the `plain` trial. Any other's whole busy time shows only beside a
/// spinner. That takes a trial of its own, since a CPU that never sleeps does its other work at another speed.
async fn close_books(session: &mut Session<'_>, plain: usize) -> Result<Figures> {
    let (trial, is_asked) = (&session.trials[plain], session.case.spinner);
    let left_over = |trial: &Trial| {
        let ns = check::left_over_ns(trial)?.max(0);
        Some(LeftOverPercent.exactly(100.0 * ns as f64 / trial.duration_ns as f64))
    };
    let seen = &trial.surroundings;
    let own = trial
        .loads
        .iter()
        .filter(|load| load.of_datapath && seen.datapath_cpus.contains(&load.cpu));
    let cpus: Vec<CpuId> =
        own.filter(|load| is_asked || load.busy_ns.is_none()).map(|load| CpuId(load.cpu)).collect();
    // Beside a tester that spins on the same core, a spinner would get nothing.
    let is_crowded = seen.shared_core.is_some() && !seen.only_sleeping_guest_shares;
    // Work that belongs to no thread comes from what the datapath does, and is the same in each of its labs.
    let are_closed = session.earlier.closed_books >= FEWEST_REPEATS;
    // The bare wire's work is hopbench's own, and is all in its receive thread.
    if cpus.is_empty() || ((is_crowded || are_closed || session.case.is_floor()) && !is_asked) {
        return Ok(left_over(trial).into_iter().collect());
    }

    let mut spec = TrialSpec {
        spinner: Some(Spinning { counts_instructions: !is_asked, ..Spinning::when_idle(cpus) }),
        slice: None,
        ..session.spec()
    };
    if !is_asked {
        let brief =
            spec.schedule.duration.map_or(BRIEF, |duration| (duration / 2).clamp(BRIEF / 2, BRIEF));
        // Long enough for a few bursts, even at a low rate.
        let bursts = Duration::from_nanos(
            spec.schedule.due_to_take(4 * u64::from(session.case.burst.unwrap_or(1))),
        );
        (spec.schedule.duration, spec.covers_flows) = (Some(brief.max(bursts)), false);
    }
    // A stall of the host adds to what the spinner loses, and does not come each time. Uncounted work does.
    let fault = |trial: &Trial| {
        trial.faults.iter().find(|fault| fault.kind == FaultKind::TimeLeftOver).cloned()
    };
    let is_spoilt = |_: &Session, trial: &Trial| {
        fault(trial).is_some() || (is_asked && bottleneck::spoilt(trial))
    };
    let index = session.run_unless(&spec, Session::ATTEMPTS, is_spoilt).await?;
    session.trials[index].role = Role::Extra;
    session.faults.extend(fault(&session.trials[index]));
    let trial = &session.trials[index];
    let instructions = trial
        .cpu
        .instructions
        .filter(|_| trial.cpu.poller_counted.is_none() && trial.ledger.done() > 0);
    let each = instructions
        .map(|all| PmuInstructionsPerPacket.exactly(all as f64 / trial.ledger.done() as f64));
    let mut figures: Figures = left_over(trial).into_iter().chain(each).collect();
    if is_asked {
        figures.extend(by_spinner(session, index));
    }
    Ok(figures)
}

fn by_spinner(session: &mut Session, index: usize) -> Figures {
    let trial = &session.trials[index];
    let Some(SpinnerUse { idle_left_percent, left_percent }) = trial.spinner else {
        return Vec::new();
    };
    let mut figures = vec![SpinnerLeftPercent.exactly(left_percent)];
    // A poller takes all that there is, at any load.
    if trial.cpu.poller_counted.is_some() {
        return figures;
    }
    // It would put all that others took down to the datapath.
    if idle_left_percent < cores::QUIET {
        cores::warn_of_others(session, idle_left_percent);
    } else if trial.ledger.done() > 0 {
        let taken_ns: u64 = trial
            .loads
            .iter()
            .filter(|load| load.of_datapath)
            .filter_map(|load| Some(load.busy_ns?.saturating_sub(load.foreign_ns + load.lab_ns)))
            .sum();
        figures.push(SpinnerNsPerPacket.exactly(taken_ns as f64 / trial.ledger.done() as f64));
    }
    figures
}

pub(super) async fn latency(session: &mut Session<'_>) -> Result<Outcome> {
    measure(session, |trial| {
        let latency = trial.latency.iter().flat_map(|delays| delays.figures(LATENCIES));
        let mut figures: Figures = latency.map(|(metric, figure)| metric.with(figure)).collect();
        if let Some(DelayVariation { ipdv, pdv: Some(pdv), .. }) = &trial.delay_variation {
            figures.extend(ipdv.percentile("p99").map(|at| IpdvP99Ns.with(at.figure())));
            figures.extend(pdv.percentile("p99").map(|at| PdvP99Ns.with(at.figure())));
        }
        figures
    })
    .await
}

#[cfg(test)]
mod tests {
    use crate::method::simulated::Device;
    use hopbench_model::results::{FaultKind, LimitedBy, Role};

    #[test]
    fn cost_is_for_each_delivered_frame() {
        let (sample, _) = Device::delivering(|offered| offered / 2.0).measure("test=cost");
        let sample = sample.unwrap();
        assert_eq!(sample.figures[0].1.value, 2.0 * Device::NS_PER_OFFERED_FRAME as f64);
        assert_eq!(sample.limited_by, LimitedBy::Datapath);
        assert!(sample.faults.iter().any(|fault| fault.kind == FaultKind::OpenLedger));
    }

    #[test]
    fn a_trial_that_a_stall_spoilt_is_run_again() {
        let device = Device { stalls: 1, ..Device::delivering(|offered| offered) };
        let (sample, trials) = device.measure("test=cost");
        assert_eq!(trials.iter().map(|t| t.role).collect::<Vec<_>>(), [Role::Spoilt, Role::Result]);
        assert_eq!(sample.unwrap().limited_by, LimitedBy::None);
    }

    #[test]
    fn a_rate_that_was_never_offered_does_not_pass() {
        for (stalls, rate, attempts) in [(99, "100kpps", 3), (0, "5Mpps", 1)] {
            let device = Device { stalls, ..Device::delivering(|offered| offered) };
            let (sample, trials) = device.measure(&format!("test=cost rate={rate}"));
            let sample = sample.unwrap();
            assert_eq!(trials.len(), attempts);
            assert!(![LimitedBy::None, LimitedBy::Datapath].contains(&sample.limited_by));
            assert_eq!(sample.faults[0].kind, FaultKind::RateNotOffered);
        }
    }

    #[test]
    fn a_trial_is_lengthened_until_it_has_sent_every_flow() {
        for (plan, offered) in [
            ("test=cost flows=l3:200k", &[200_000][..]),
            ("test=max flows=l3:2M", &[500_000, 2_000_000]),
        ] {
            let (sample, trials) = Device::delivering(|offered| offered).measure(plan);
            assert!(sample.unwrap().faults.is_empty());
            assert_eq!(
                trials.iter().map(|trial| trial.ledger.offered).collect::<Vec<_>>(),
                offered
            );
        }
        let (sample, _) = Device::delivering(|offered| offered).measure("test=max flows=l3:100M");
        assert!(sample.unwrap_err().message.ends_with("the trial had 60000000"));
    }

    #[test]
    fn a_trial_under_stolen_time_is_run_again_and_at_last_fails_its_case() {
        let measure = |thefts| {
            Device { thefts, ..Device::delivering(|offered| offered) }.measure("test=cost")
        };
        let (sample, trials) = measure(2);
        assert_eq!((sample.unwrap().faults.len(), trials.len()), (0, 3));
        let cause =
            "the machine check still failed after 6 tries: the hypervisor took 30% of CPU 1";
        assert_eq!(measure(99).0.unwrap_err().message, cause);
    }

    #[test]
    fn nothing_delivered_is_no_figure() {
        let (sample, trials) = Device::delivering(|_| 0.0).measure("test=cost");
        assert_eq!(
            (sample.unwrap_err().message.as_str(), trials.len()),
            ("none of 50000 frames arrived", 1)
        );
    }
}
