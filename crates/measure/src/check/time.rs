//! `time`: the busy time of the datapath's CPUs is all accounted for, and it did no work on others.

use hopbench_model::plan::Case;
use hopbench_model::results::FaultKind::{TimeLeftOver, WorkElsewhere};
use hopbench_model::results::{CpuLoad, Fault, Trial};
use hopbench_model::units::percent;

use super::found;

/// What is left over is too much once it passes this share of the cost, and this share of a CPU.
const OF_THE_COST: f64 = 0.2;
const OF_A_CPU: f64 = 0.02;

pub(super) fn faults(case: &Case, trial: &Trial) -> Vec<Fault> {
    // There the work follows the interrupts and belongs to no thread, and the spinners' time is the cost itself.
    if case.setup.wire.has_interrupts {
        return Vec::new();
    }
    found([(TimeLeftOver, too_much_left_over(trial)), (WorkElsewhere, work_elsewhere(trial))])
}

/// The busy time of the datapath's CPUs that belongs to no thread. `None` if no CPU's books could be closed.
pub fn left_over_ns(trial: &Trial) -> Option<i64> {
    let own = trial.loads.iter().filter(|load| load.of_datapath);
    own.filter_map(|load| load.left_over_ns).reduce(|sum, ns| sum + ns)
}

fn too_much_left_over(trial: &Trial) -> Option<String> {
    let (left_over, duration) = (left_over_ns(trial)? as f64, trial.duration_ns as f64);
    // Without a spinner, the books rest on idle and stolen time, which are read in steps.
    let is_spun = trial.spinner.is_some() && trial.cpu.poller_counted.is_none();
    let error = if is_spun { 0.0 } else { 3.0 * CpuLoad::RESOLUTION_NS as f64 };
    let most = (OF_THE_COST * trial.cpu.busy_ns as f64).max(OF_A_CPU * duration) + error;
    (left_over > most).then(|| {
        let [left_over, counted] = [left_over, trial.cpu.busy_ns as f64].map(|ns| percent(100.0 * ns / duration));
        format!("work that belongs to no thread took {left_over} of a CPU, beside the {counted} that the cost counts")
    })
}

fn work_elsewhere(trial: &Trial) -> Option<String> {
    let given = &trial.surroundings.datapath_cpus;
    if let Some(cpu) = trial.surroundings.rps_cpus.iter().find(|cpu| !given.contains(cpu)) {
        return Some(format!(
            "RPS passes the datapath's work to CPU {cpu}, where it is not counted"
        ));
    }
    let is_much =
        |load: &&CpuLoad| (load.own_ns + load.kernel_ns) as f64 > OF_A_CPU * load.window_ns as f64;
    let load = trial
        .loads
        .iter()
        .filter(is_much)
        .find(|load| load.of_datapath && !given.contains(&load.cpu))?;
    let thread = trial
        .cpu
        .threads
        .iter()
        .filter(|thread| thread.cpu == load.cpu)
        .max_by_key(|thread| thread.run_ns)?;
    Some(format!(
        "the datapath's thread {} ran on CPU {}, which it was not given",
        thread.name, load.cpu
    ))
}
