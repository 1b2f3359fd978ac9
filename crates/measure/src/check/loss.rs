//! Tells the loss that overload causes from the loss that has another cause.
//!
//! A pause excuses loss only if the clock or the scheduler saw it. How the loss looks is no evidence, since a datapath's
//! own stall looks the same.

use hopbench_model::results::{CpuLoad, Trial};

/// A paced trial must offer this share of its rate.
const OFFERED_ENOUGH: f64 = 0.99;
/// Loss up to this ratio is noise.
const NOISE: f64 = 0.005;
/// The same for a flood, which fills a ring in any pause of a few hundred microseconds.
pub const FLOOD_NOISE: f64 = 0.02;
/// A tester that was idle for less than this share of a trial never was.
const NEGLIGIBLE: f64 = 0.05;

pub fn met_rate(asked_pps: Option<f64>, offered_pps: f64) -> bool {
    asked_pps.is_none_or(|asked| offered_pps >= OFFERED_ENOUGH * asked)
}

pub fn offered_enough(trial: &Trial) -> bool {
    met_rate(trial.asked_pps, trial.offered_pps)
}

pub fn share(trial: &Trial, ns: u64) -> f64 {
    ns as f64 / trial.duration_ns as f64
}

pub fn never_idle(trial: &Trial) -> bool {
    share(trial, trial.tester.idle_ns) < NEGLIGIBLE
}

fn noise(trial: &Trial) -> f64 {
    if never_idle(trial) { FLOOD_NOISE } else { NOISE }
}

/// The share of the trial for which the machine took a CPU from the datapath. It may lose that share of its frames.
pub fn datapath_paused(trial: &Trial) -> f64 {
    // Stolen time is rounded down to a step. A ring covers the brief turns of other work.
    let stolen = |load: &CpuLoad| load.stolen_ns + load.stolen_ns.min(CpuLoad::RESOLUTION_NS);
    let foreign =
        |load: &CpuLoad| if load.foreign_ns < CpuLoad::RESOLUTION_NS { 0 } else { load.foreign_ns };
    let own = trial.loads.iter().filter(|load| load.of_datapath);
    share(trial, own.map(|load| stolen(load) + foreign(load)).max().unwrap_or(0))
}

/// Whether that many of the trial's frames are more than noise and the pauses explain. After a pause of its own, the
/// tester sends the frames that it owes.
pub fn is_unexplained(trial: &Trial, frames: u64) -> bool {
    let explained = noise(trial) + datapath_paused(trial) + share(trial, trial.tester.paused_ns);
    frames as f64 > explained * trial.ledger.offered as f64
}

/// The frames that went missing, and that no program chose to drop.
pub fn not_carried(trial: &Trial) -> u64 {
    trial.ledger.missing().saturating_sub(trial.ledger.dropped_by_program())
}

/// Whether something could not keep up.
pub fn lossy(trial: &Trial) -> bool {
    is_unexplained(trial, not_carried(trial))
}

/// Whether it lost more than noise gives, and a pause explains that.
pub fn lost_in_a_pause(trial: &Trial) -> bool {
    not_carried(trial) as f64 > noise(trial) * trial.ledger.offered as f64 && !lossy(trial)
}
