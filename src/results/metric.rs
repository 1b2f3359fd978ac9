//! A figure over its repeats, and when two of them differ.

use serde::Serialize;

/// The figure is not the true value, but a limit on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Bound {
    AtLeast,
    AtMost,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Metric {
    pub median: f64,
    pub low: f64,
    pub high: f64,
    /// One for each repeat, in order.
    pub samples: Vec<f64>,
    /// Set when at least half of the samples are only bounds, so that the median is one.
    pub bound: Option<Bound>,
    #[serde(skip)]
    bounds: Vec<Bound>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Comparison {
    /// The ratio of the medians.
    Differs(f64),
    Indistinguishable,
    /// There are too few repeats to show the noise.
    Unknown,
}

impl Metric {
    pub const FEWEST_REPEATS: usize = 3;

    /// The ranges of three equal repeats each miss one another by chance one time in ten, so
    /// they must also miss by this much.
    const MARGIN: f64 = 1.05;

    pub fn add(&mut self, value: f64, bound: Option<Bound>) {
        self.samples.push(value);
        self.bounds.extend(bound);
        let mut sorted = self.samples.clone();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        self.median = (sorted[last / 2] + sorted[last.div_ceil(2)]) / 2.0;
        (self.low, self.high) = (sorted[0], sorted[last]);
        self.bound = self.bounds.first().copied().filter(|_| 2 * self.bounds.len() >= sorted.len());
    }

    pub fn compare(&self, other: &Metric) -> Comparison {
        if self.samples.len().min(other.samples.len()) < Self::FEWEST_REPEATS {
            Comparison::Unknown
        } else if self.high * Self::MARGIN < other.low || other.high * Self::MARGIN < self.low {
            Comparison::Differs(self.median / other.median)
        } else {
            Comparison::Indistinguishable
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn metric(samples: &[f64]) -> Metric {
        let mut metric = Metric::default();
        samples.iter().for_each(|&sample| metric.add(sample, None));
        metric
    }

    #[test]
    fn a_metric_has_a_median_and_a_range() {
        let odd = metric(&[9.0, 1.0, 2.0]);
        assert_eq!((odd.low, odd.median, odd.high), (1.0, 2.0, 9.0));
        assert_eq!(metric(&[9.0, 1.0, 2.0, 4.0]).median, 3.0);
    }

    #[test]
    fn a_difference_inside_the_noise_is_indistinguishable() {
        let base = metric(&[98.0, 100.0, 102.0]);
        assert_eq!(metric(&[40.0, 50.0, 60.0]).compare(&base), Comparison::Differs(0.5));
        assert_eq!(metric(&[40.0, 50.0, 99.0]).compare(&base), Comparison::Indistinguishable);
        assert_eq!(metric(&[103.0, 104.0, 105.0]).compare(&base), Comparison::Indistinguishable);
        assert_eq!(metric(&[50.0, 50.0]).compare(&base), Comparison::Unknown);
    }

    #[test]
    fn the_median_is_a_bound_when_half_the_samples_are() {
        let mut rate = metric(&[1.0]);
        rate.add(2.0, Some(Bound::AtLeast));
        assert_eq!(rate.bound, Some(Bound::AtLeast));
        rate.add(1.0, None);
        assert_eq!(rate.bound, None);
    }
}
