//! `load`: the rate, the flows and the bursts were those asked for, and every queue had work.

use hopbench_model::plan::{Case, Test};
use hopbench_model::results::FaultKind::{
    FewBursts, FewFlows, IdleQueues, Overload, OwnDrops, RateNotOffered,
};
use hopbench_model::results::{Fault, IN_KERNEL, OVS_METER, OVS_RULE, TABLE_FULL, Trial};
use hopbench_model::units::{percent, pps};

use super::{found, loss};

const FEWEST_BURSTS: u64 = 50;
/// A program that drops a smaller share of the frames does not change a figure by it.
const FEW_DROPS: f64 = 0.001;

pub(super) fn faults(case: &Case, trial: &Trial) -> Vec<Fault> {
    // `verify` judges its own loss, and has no figure that depends on the rate.
    if case.test == Test::Verify {
        return found([(FewFlows, few_flows(case, trial))]);
    }
    found([
        (FewFlows, few_flows(case, trial)),
        (RateNotOffered, rate_not_offered(case, trial)),
        (Overload, overload(case, trial)),
        (OwnDrops, own_drops(trial)),
        (FewBursts, few_bursts(case, trial)),
        (IdleQueues, idle_queues(case, trial)),
    ])
}

fn few_flows(case: &Case, trial: &Trial) -> Option<String> {
    let (needed, offered) = (case.frames_for_all_flows(), trial.ledger.offered);
    // A trial that gave up has a better cause to tell.
    (offered < needed && !trial.tester.gave_up).then(|| {
        format!("it takes {needed} frames to send every flow, and the trial had {offered}")
    })
}

fn rate_not_offered(case: &Case, trial: &Trial) -> Option<String> {
    let rate = case.rate?;
    (!loss::offered_enough(trial))
        .then(|| format!("the tester offered {} of the {rate} asked for", pps(trial.offered_pps)))
}

fn overload(case: &Case, trial: &Trial) -> Option<String> {
    // What no counter saw may have been dropped on purpose.
    let frames = loss::not_carried(trial).saturating_sub(trial.ledger.unattributed.max(0) as u64);
    (case.rate.is_some() && loss::is_unexplained(trial, frames)).then(|| {
        let lost = percent(100.0 * frames as f64 / trial.ledger.offered as f64);
        let full = if trial.ledger.drops.contains_key(TABLE_FULL) { "a full table" } else { "a full ring" };
        let cause = trial.ledger.worst_among(OVS_METER).map_or(full.into(), |meter| format!("meter {meter}"));
        format!("it carried {} of {}: {lost} of the frames met {cause}, and no pause of the machine explains that", pps(trial.pps), pps(trial.offered_pps))
    })
}

fn own_drops(trial: &Trial) -> Option<String> {
    let share = trial.ledger.dropped_by_program() as f64 / trial.ledger.offered as f64;
    (share > FEW_DROPS).then(|| {
        match (trial.ledger.worst_among(OVS_RULE), percent(100.0 * share)) {
            (Some(rule), share) => {
                format!("its rules dropped {share} of the frames, the most at {rule}")
            }
            (None, share) if trial.ledger.drops.contains_key(IN_KERNEL) => {
                format!("its rules dropped {share} of the frames")
            }
            (None, share) => format!("its XDP program dropped {share} of the frames itself"),
        }
    })
}

fn few_bursts(case: &Case, trial: &Trial) -> Option<String> {
    let bursts = trial.ledger.offered.div_ceil(case.burst?.into());
    (case.test.cost.is_some() && bursts < FEWEST_BURSTS)
        .then(|| format!("a cost needs {FEWEST_BURSTS} bursts or more, and this one had {bursts}"))
}

fn idle_queues(case: &Case, trial: &Trial) -> Option<String> {
    let queues = u64::from(case.setup.queues);
    let counted = trial.ovs.iter().flat_map(|ovs| &ovs.counts.queues);
    let idle = counted.filter(|queue| queue.port == 0 && queue.packets == 0).count() as u64;
    let working = queues.saturating_sub(idle).min(case.setup.traffic().flow_count());
    (queues > 1 && working < queues).then(|| {
        format!("a flow keeps to one queue, so only {working} of the {queues} queues had work")
    })
}
