//! The checks that every trial passes before its figures count. Each is a pure function of the case and the trial's
//! readings. What each fault does is declared in the model's `FaultKind`.

mod frames;
mod in_play;
mod job;
mod load;
pub mod loss;
mod machine;
#[cfg(test)]
mod tests;
mod time;

use hopbench_model::plan::{Case, Expect, Test, Topology};
use hopbench_model::results::{Check, Fault, FaultKind, Trial};
use strum::VariantArray;
pub use time::left_over_ns;

/// The checks that the case's trials are put to.
pub fn applying_to(case: &Case) -> Vec<Check> {
    let setup = &case.setup;
    let has_frames = !setup.tcp && setup.topology != Topology::Loop;
    // It only counts, so a pause or a busy CPU cannot make it wrong.
    let is_timed = !case.test.only_counts;
    // Its times rank nothing.
    let is_emulated = case.setup.lab_vm.as_ref().is_some_and(|vm| vm.is_emulated);
    let applies = |check: &Check| match check {
        Check::Time | Check::Machine if is_emulated => false,
        _ if case.test.has_no_traffic => *check == Check::Machine,
        Check::Frames | Check::Load => has_frames,
        Check::Time => is_timed && case.setup.has_meters(),
        Check::Settled => case.setup.has_meters(),
        Check::InPlay => case.test != Test::Verify && case.setup.datapath.caches_flows,
        Check::Job => {
            setup.rules.is_job()
                || setup.may_track()
                || setup.expect != Expect::FORWARD
                || setup.shape.tunnel.is_some()
        }
        Check::Machine => is_timed,
    };
    Check::VARIANTS.iter().copied().filter(applies).collect()
}

/// What they find, the gravest first.
pub fn faults(case: &Case, trial: &Trial) -> Vec<Fault> {
    let of_check = |check| match check {
        Check::Frames => frames::faults(case, trial),
        Check::Time => time::faults(case, trial),
        Check::Load => load::faults(case, trial),
        Check::Settled => settled(trial),
        Check::InPlay => in_play::faults(case, trial),
        Check::Job => job::faults(case, trial),
        Check::Machine => machine::faults(case, trial),
    };
    let mut faults: Vec<Fault> = applying_to(case).into_iter().flat_map(of_check).collect();
    faults.sort_by_key(|fault| fault.kind.effect());
    faults
}

/// The faults whose causes were found.
fn found<const N: usize>(causes: [(FaultKind, Option<String>); N]) -> Vec<Fault> {
    causes.into_iter().filter_map(|(kind, message)| Some(kind.with(message?))).collect()
}

fn settled(trial: &Trial) -> Vec<Fault> {
    let seen = &trial.surroundings;
    found([
        (
            FaultKind::ProcessesChanged,
            seen.processes_changed
                .then(|| "the datapath started or ended a process in the trial".into()),
        ),
        (
            FaultKind::ColdCaches,
            seen.has_cold_caches.then(|| {
                "the hits in Open vSwitch's caches were still rising after a minute".into()
            }),
        ),
    ])
}
