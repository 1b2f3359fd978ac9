//! Classifies a load from the results of its trials, as RFC 9971 (MLRsearch) specifies.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Goal {
    /// A trial at least this long is a full-length trial.
    pub final_duration: Duration,
    pub duration_sum: Duration,
    pub loss_ratio: f64,
    pub exceed_ratio: f64,
}

/// A trial's length, and the share of its frames that it lost.
pub type Reading = (Duration, f64);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Lower,
    Upper,
    Undecided,
}

/// Durations are summed as whole nanoseconds, which avoids rounding errors.
fn ns(duration: Duration) -> f64 {
    duration.as_nanos() as f64
}

impl Goal {
    /// Returns the total duration of good (low-loss) and of bad (high-loss) trials. Only
    /// full-length trials count as good. Good short trials only cancel part of the bad short
    /// trials' time.
    fn good_and_bad(&self, readings: &[Reading]) -> (f64, f64) {
        let time = |full: bool, bad: bool| {
            let is_such = |&&(duration, loss): &&Reading| {
                (duration >= self.final_duration, loss > self.loss_ratio) == (full, bad)
            };
            readings.iter().filter(is_such).map(|reading| ns(reading.0)).sum::<f64>()
        };
        let offset = time(false, false) * self.exceed_ratio / (1.0 - self.exceed_ratio);
        (time(true, false), time(true, true) + (time(false, true) - offset).max(0.0))
    }

    pub fn classify(&self, readings: &[Reading]) -> Class {
        let (good, bad) = self.good_and_bad(readings);
        let whole = (good + bad).max(ns(self.duration_sum));
        if bad > whole * self.exceed_ratio {
            Class::Upper
        } else if whole - good <= whole * self.exceed_ratio {
            Class::Lower
        } else {
            Class::Undecided
        }
    }

    /// Predicts the load's class, assuming that the remaining trials go like those so far.
    pub fn leaning(&self, readings: &[Reading]) -> Class {
        let (good, bad) = self.good_and_bad(readings);
        match self.classify(readings) {
            Class::Undecided if bad > (good + bad) * self.exceed_ratio => Class::Upper,
            Class::Undecided if good > 0.0 => Class::Lower,
            class => class,
        }
    }

    /// RFC 9971's conditional throughput: `load` × (1 − loss). The loss is the (1 − exceed ratio)
    /// quantile of the full-length trials' loss ratios, weighted by duration. If those trials fall
    /// short of `duration_sum`, the missing time counts as 100% loss.
    pub fn conditional_throughput(&self, load: f64, readings: &[Reading]) -> f64 {
        let mut full: Vec<&Reading> =
            readings.iter().filter(|r| r.0 >= self.final_duration).collect();
        full.sort_by(|a, b| a.1.total_cmp(&b.1));
        let whole =
            full.iter().map(|reading| ns(reading.0)).sum::<f64>().max(ns(self.duration_sum));
        let mut left = whole;
        let quantile = full.into_iter().find(|reading| {
            left -= ns(reading.0);
            left <= whole * self.exceed_ratio
        });
        load * (1.0 - quantile.map_or(1.0, |reading| reading.1))
    }
}

#[cfg(test)]
mod tests {
    use super::Class::*;
    use super::*;

    fn goal(final_s: u64, sum_s: u64, loss_ratio: f64, exceed_ratio: f64) -> Goal {
        let [final_duration, duration_sum] = [final_s, sum_s].map(Duration::from_secs);
        Goal { final_duration, duration_sum, loss_ratio, exceed_ratio }
    }

    /// In the last two rows the RFC prints "lower" for the fourth goal, but its own exceed ratios
    /// there, 42.9% and 27.3%, are over that goal's 20%.
    #[test]
    fn the_table_in_appendix_c_of_rfc_9971() {
        let goals = [
            goal(60, 60, 0.0, 0.0),
            goal(60, 120, 0.0, 0.5),
            goal(1, 120, 0.005, 0.5),
            goal(60, 60, 0.005, 0.2),
        ];
        let mut readings = Vec::new();
        for (trials, seconds, loss, expected) in [
            (59, 1, 0.0, [Undecided, Undecided, Undecided, Undecided]),
            (1, 1, 0.01, [Upper, Undecided, Undecided, Undecided]),
            (59, 1, 0.01, [Upper, Undecided, Undecided, Upper]),
            (1, 1, 0.0, [Upper, Undecided, Lower, Upper]),
            (1, 60, 0.001, [Upper, Undecided, Lower, Upper]),
            (1, 60, 0.0, [Upper, Lower, Lower, Upper]),
        ] {
            readings.extend(vec![(Duration::from_secs(seconds), loss); trials]);
            assert_eq!(goals.map(|goal| goal.classify(&readings)), expected, "{}", readings.len());
        }
    }

    #[test]
    fn conditional_throughput_takes_a_quantile_of_the_full_trials() {
        let trials = [(2, 0.5), (2, 0.0), (1, 0.0), (2, 0.25)]
            .map(|(s, loss)| (Duration::from_secs(s), loss));
        let throughput =
            |sum, exceed| goal(2, sum, 0.3, exceed).conditional_throughput(100.0, &trials);
        assert_eq!(
            [throughput(6, 0.5), throughput(6, 0.0), throughput(13, 0.5)],
            [75.0, 50.0, 0.0]
        );
    }
}
