//! The ratio of two figures, with its confidence interval.
//!
//! A sample is the logarithm of the ratio in one repeat, that is in one pair of fresh labs. The interval is Student's,
//! round their mean. `simulation` checks the error rates that are claimed here.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FEWEST_REPEATS, MOST_REPEATS};
use crate::results::{Bound, Figure};

/// The chance that any interval of a family misses its true ratio.
const RISK: f64 = 0.05;
/// To look after every repeat, up to `MOST_REPEATS`, errs no more often than this many independent looks would.
const LOOKS: f64 = 14.0;
/// Histograms keep three digits, so samples that are all alike do not show that a ratio is exact.
const RESOLUTION: f64 = 0.001;
/// An interval that reaches further says nothing more, and might overflow.
const WIDEST: f64 = 20.0;

/// How the number of samples came about. A run that stops as soon as it likes the result needs wider intervals.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Look {
    /// It was fixed in advance.
    Only,
    /// The run may stop here because of what it sees. Such looks share half of the risk.
    Early,
    /// The budget has ended a run that could have stopped early. This look has the other half.
    Last,
}

impl Look {
    /// The risk of each of `family` intervals, so that all hold together (Bonferroni).
    pub fn risk(self, family: usize) -> f64 {
        let share = match self {
            Look::Only => 1.0,
            Look::Early => 0.5 / LOOKS,
            Look::Last => 0.5,
        };
        RISK * share / family.max(1) as f64
    }
}

/// `median` is the geometric mean of the repeats' ratios, and `low` to `high` its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ratio {
    pub median: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Same,
    More,
    Less,
    Undecided,
}

impl Ratio {
    pub fn inverse(self) -> Ratio {
        Ratio { median: 1.0 / self.median, low: 1.0 / self.high, high: 1.0 / self.low }
    }

    pub fn verdict(self, precision: f64) -> Verdict {
        match self {
            Ratio { low, high, .. } if 1.0 - precision <= low && high <= 1.0 + precision => {
                Verdict::Same
            }
            Ratio { low, .. } if low > 1.0 => Verdict::More,
            Ratio { high, .. } if high < 1.0 => Verdict::Less,
            _ => Verdict::Undecided,
        }
    }
}

#[derive(Clone, Copy)]
struct Moments {
    mean: f64,
    deviation: f64,
}

impl Moments {
    fn of(values: impl Iterator<Item = f64> + Clone) -> Moments {
        let count = values.clone().count() as f64;
        let mean = values.clone().sum::<f64>() / count;
        let squares: f64 = values.map(|value| (value - mean).powi(2)).sum();
        Moments { mean, deviation: (squares / (count - 1.0)).sqrt() }
    }
}

/// The logarithms of the ratios in the repeats. A figure that is only an upper bound widens the interval by its doubt.
#[derive(Clone, Copy)]
pub struct Samples {
    pub count: usize,
    least: Moments,
    mean: f64,
    most: Moments,
}

impl Samples {
    /// Each pair has a case's figure and the one that it is divided by. `None` if they are too few, or if one is zero
    /// or only a lower bound.
    pub fn of(pairs: &[[Figure; 2]]) -> Option<Samples> {
        let is_usable =
            |figure: &Figure| figure.least > 0.0 && figure.bound != Some(Bound::AtLeast);
        let logs = |ratio: fn(&[Figure; 2]) -> f64| {
            Moments::of(pairs.iter().map(move |pair| ratio(pair).ln()))
        };
        (pairs.len() >= FEWEST_REPEATS && pairs.iter().flatten().all(is_usable)).then(|| Samples {
            count: pairs.len(),
            least: logs(|[own, other]| own.least / other.value),
            mean: logs(|[own, other]| own.value / other.value).mean,
            most: logs(|[own, other]| own.value / other.least),
        })
    }

    pub fn ratio(&self, risk: f64) -> Ratio {
        let count = self.count as f64;
        let errors = distrs::StudentsT::ppf(1.0 - risk / 2.0, count - 1.0) / count.sqrt();
        let reach = |side: Moments| (errors * side.deviation).clamp(RESOLUTION, WIDEST);
        Ratio {
            median: self.mean.exp(),
            low: (self.least.mean - reach(self.least)).exp(),
            high: (self.most.mean + reach(self.most)).exp(),
        }
    }

    /// How many more repeats like these would give a ratio that `is_enough`. `None` if no run has that many.
    pub fn repeats_until(&self, risk: f64, is_enough: impl Fn(Ratio) -> bool) -> Option<u32> {
        let is_reached = |&count: &usize| is_enough(Samples { count, ..*self }.ratio(risk));
        (self.count + 1..=MOST_REPEATS as usize)
            .find(is_reached)
            .map(|count| (count - self.count) as u32)
    }
}
