//! What a reader should know of the trial that a figure comes from, though it passed its checks.

use std::time::Duration;

use hopbench_model::plan::{Case, Rules, Test, Topology};
use hopbench_model::results::WarningKind::*;
use hopbench_model::results::{DOUBT, Trial, Warning};

pub fn about(case: &Case, trial: &Trial) -> Vec<Warning> {
    let seen = &trial.surroundings;
    let guest_shares = case.test == Test::Cost && seen.only_sleeping_guest_shares;
    let all = [
        (GuestSharesCore, if guest_shares { seen.shared_core.clone() } else { None }),
        (PollerNotCounted, poller_not_counted(case, trial)),
        (PollerPreempted, poller_preempted(case, trial)),
        (SlowPath, slow_path(trial)),
        (PassedToStack, passed_to_stack(case, trial)),
        (NotEstablished, not_established(case, trial)),
        (Rewritten, rewritten(case, trial)),
        (ShortTrial, short_trial(case, trial)),
    ];
    all.into_iter().filter_map(|(kind, message)| Some(kind.with(message?))).collect()
}

fn slow_path(trial: &Trial) -> Option<String> {
    const FEW: u64 = 100;
    let upcalls = trial.ovs.as_ref()?.counts.upcalls?;
    (upcalls > FEW.max(trial.ledger.done() / 100)).then(|| {
        format!("Open vSwitch did not hold all the flows, so the figures include {upcalls} upcalls")
    })
}

fn passed_to_stack(case: &Case, trial: &Trial) -> Option<String> {
    let (share, behind) =
        (trial.xdp_passed_percent?, if case.setup.is_routed() { "router" } else { "bridge" });
    (share > 0.1).then(|| format!("its XDP program passed {share:.0}% of the frames to the kernel's {behind}, whose work is in the figures"))
}

fn not_established(case: &Case, trial: &Trial) -> Option<String> {
    (!case.setup.tcp && !trial.connections?.are_established)
        .then(|| "the datapath tracks connections, and got no replies, so each frame took the path of a new one".into())
}

fn rewritten(case: &Case, Trial { ledger, connections, .. }: &Trial) -> Option<String> {
    let is_the_guest_s_reply = case.setup.topology == Topology::Pvp && connections.is_some();
    (ledger.rewritten > 0 && case.setup.rules != Rules::Nat && !is_the_guest_s_reply).then(|| {
        format!(
            "it changed the addresses or ports of {} of the {} frames that were checked",
            ledger.rewritten, ledger.inspected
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
    use hopbench_model::results::{CpuUse, WarningKind};

    fn kinds(test: Test, cpu: CpuUse) -> Vec<WarningKind> {
        let case = Plan::of(&format!("test={test}")).first_case().unwrap();
        let trial = Trial { duration_ns: 60_000_000_000, cpu, ..Trial::default() };
        about(&case, &trial).iter().map(|warning| warning.kind).collect()
    }

    #[test]
    fn each_condition_gives_its_own_warning() {
        let uncounted = CpuUse { poller_counted: Some(false), ..CpuUse::default() };
        assert_eq!(kinds(Test::Max, uncounted.clone()), []);
        assert_eq!(kinds(Test::Cost, uncounted), [PollerNotCounted]);
        let shared =
            CpuUse { busy_ns: 10, doubtful_ns: 4, poller_counted: Some(true), ..CpuUse::default() };
        assert_eq!(kinds(Test::Cost, shared), [PollerPreempted]);
        assert_eq!(kinds(Test::Latency, CpuUse::default()), [ShortTrial]);
    }
}
