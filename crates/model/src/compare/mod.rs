//! Which cases are compared, and what their repeats show: each ratio with its interval, and the gate's outcome.

mod gate;
mod groups;
mod interval;
mod pairs;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;

pub use gate::{Gate, Judgement, Outcome};
pub use groups::{Baseline, groups};
pub use interval::{Look, Ratio, Samples, Verdict};
pub use pairs::{Comparison, Pair, compared_metrics};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The fewest repeats that give a comparison.
pub const FEWEST_REPEATS: usize = 3;
/// The most that a run adds by itself. The intervals of a run that may stop early hold up to this many.
pub const MOST_REPEATS: u32 = 200;

/// What a run wants to know of its comparisons, and how it came to stop.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Aim {
    /// Two figures are the same if their ratio is known to lie this close to 1.
    pub precision: f64,
    /// A case fails the gate if it is worse than its baseline by more than this share.
    pub gate: Option<f64>,
    /// Repeats are added until each comparison is settled.
    pub may_stop_early: bool,
    /// The repeat after which the budget ended it.
    pub last_repeat: Option<u32>,
    /// How long one more repeat would take.
    pub repeat_seconds: Option<f64>,
    /// The load for which a report works out the cores.
    pub need_pps: Option<u64>,
}

impl Default for Aim {
    fn default() -> Aim {
        Aim {
            precision: 0.02,
            gate: None,
            may_stop_early: false,
            last_repeat: None,
            repeat_seconds: None,
            need_pps: None,
        }
    }
}
