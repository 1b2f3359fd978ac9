//! `machine`: nothing paused the lab's CPUs, or shared them.

use hopbench_model::plan::{Case, Test, Topology};
use hopbench_model::results::FaultKind::{
    ForeignLoad, OtherRun, PauseFrames, Paused, SharedCore, StolenTime, Throttled,
};
use hopbench_model::results::{CpuLoad, Fault, Trial};
use hopbench_model::units::TIME;

use super::found;

/// The share of a trial for which a CPU may be taken away.
const MOST_TAKEN: f64 = 0.05;
/// Less than this cannot be told from the steps in which stolen time is read.
const LEAST_NS: u64 = 25_000_000;
/// A pause of this length counts even if the scheduler did not see it, as when a virtual machine is suspended.
const LONG_PAUSE_NS: u64 = 100_000_000;

pub(super) fn faults(case: &Case, trial: &Trial) -> Vec<Fault> {
    let seen = &trial.surroundings;
    let mut faults = found([
        (StolenTime, taken(trial, |load| load.stolen_ns, |_| "the hypervisor".into())),
        (ForeignLoad, taken(trial, |load| load.foreign_ns, others)),
        (Paused, pause(trial)),
        (
            Throttled,
            trial
                .cpu
                .throttled
                .then(|| "the kernel's limit on real-time threads held the datapath back".into()),
        ),
        (
            OtherRun,
            seen.other_run
                .map(|pid| format!("another hopbench run (process {pid}) was loading this host")),
        ),
        (
            PauseFrames,
            seen.pausing_port.as_ref().map(|port| {
                format!("{port} has pause frames on, so the tester may have been held back")
            }),
        ),
    ]);
    faults.extend(shared_core(case, trial));
    faults
}

fn is_much(ns: u64, of_ns: u64) -> bool {
    ns > LEAST_NS && ns as f64 > MOST_TAKEN * of_ns as f64
}

fn others(load: &CpuLoad) -> String {
    load.others
        .first()
        .map_or("other work".into(), |(name, _)| format!("other work, most of it by {name},"))
}

fn taken(trial: &Trial, ns: fn(&CpuLoad) -> u64, who: fn(&CpuLoad) -> String) -> Option<String> {
    let load = trial
        .loads
        .iter()
        .filter(|load| is_much(ns(load), load.window_ns))
        .max_by_key(|load| ns(load))?;
    let host = if load.on_dut { " on the datapath's host" } else { "" };
    let percent = 100.0 * ns(load) as f64 / load.window_ns as f64;
    Some(format!("{} took {percent:.0}% of CPU {}{host}", who(load), load.cpu))
}

fn pause(trial: &Trial) -> Option<String> {
    if trial.surroundings.was_stopped {
        return Some("a signal stopped the datapath for a time".into());
    }
    // A long turn in which the tester kept its CPU is its own work, and so is one in which the kernel received for it.
    let tester = &trial.tester;
    let own = trial.loads.iter().filter(|load| !load.of_datapath);
    let receiving_ns = own.map(|load| load.kernel_ns).max().unwrap_or(0);
    let paused_ns = match tester.paused_ns.saturating_sub(receiving_ns) {
        ns if ns >= LONG_PAUSE_NS && tester.longest_pause_ns >= LONG_PAUSE_NS => tester.paused_ns,
        _ => tester.paused_ns.min(tester.off_cpu_ns.saturating_sub(receiving_ns)),
    };
    // Parties that share a core pause each other, and that has a fault of its own.
    (is_much(paused_ns, trial.duration_ns) && trial.surroundings.shared_core.is_none()).then(|| {
        let [paused, all] = [paused_ns, trial.duration_ns].map(|ns| TIME.show(ns as f64));
        format!("the tester was paused for {paused} of {all}")
    })
}

fn shared_core(case: &Case, trial: &Trial) -> Option<Fault> {
    let fault = SharedCore.with(trial.surroundings.shared_core.clone()?);
    // A cost is counted thread by thread, so a guest that sleeps adds nothing to it.
    if case.test == Test::Cost && trial.surroundings.only_sleeping_guest_shares {
        return None;
    }
    if case.setup.has_real_guest() && case.setup.topology != Topology::Loop {
        let remedy = "a real guest needs a third core. On two, --guest builtin measures the datapath, and --topology loop \
                      compares the virtio paths";
        return Some(Fault { remedy: remedy.into(), ..fault });
    }
    Some(fault)
}
