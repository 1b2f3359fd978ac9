//! A figure over its repeats.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::LimitedBy;
use crate::metrics::MetricId;

/// A figure of which more than this share may not be the datapath's is only an upper bound.
pub const DOUBT: f64 = 0.1;

/// The figure is not the true value, but a limit on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Bound {
    AtLeast,
    AtMost,
}

/// One figure of one repeat.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Figure {
    pub value: f64,
    pub bound: Option<Bound>,
    /// The least that the true value can be.
    pub least: f64,
}

impl MetricId {
    /// A figure, with its name.
    pub fn with(self, figure: Figure) -> (String, Figure) {
        (self.to_string(), figure)
    }

    pub fn exactly(self, value: f64) -> (String, Figure) {
        self.with(Figure::exact(value))
    }
}

impl Figure {
    pub fn exact(value: f64) -> Figure {
        Figure { value, bound: None, least: value }
    }

    pub fn at_least(value: f64) -> Figure {
        Figure { bound: Some(Bound::AtLeast), ..Figure::exact(value) }
    }

    /// Exact only if the datapath was what kept it from being higher.
    pub fn limited_by(limit: LimitedBy, value: f64) -> Figure {
        if limit == LimitedBy::Datapath { Figure::exact(value) } else { Figure::at_least(value) }
    }

    /// There must be one, and none that is a lower bound.
    pub fn mean(figures: &[Figure]) -> Figure {
        let mean =
            |part: fn(&Figure) -> f64| figures.iter().map(part).sum::<f64>() / figures.len() as f64;
        Figure::within(mean(|figure| figure.least), mean(|figure| figure.value))
    }

    /// The true value is from `least` to `value`.
    pub fn within(least: f64, value: f64) -> Figure {
        if least >= (1.0 - DOUBT) * value {
            return Figure::exact(value);
        }
        Figure { value, bound: Some(Bound::AtMost), least }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Metric {
    pub median: f64,
    pub low: f64,
    pub high: f64,
    /// One for each repeat, in order.
    pub samples: Vec<f64>,
    /// `AtLeast` when half of the samples are; `AtMost` when their doubt reaches the median.
    pub bound: Option<Bound>,
    /// With an upper bound: the least that the median can be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub least: Option<f64>,
    /// The repeats, from 1, that gave no sample though a later one did.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    missing_repeats: Vec<usize>,
    /// It depends on the speed of a guest or a lab that was emulated.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub emulated: bool,
    /// In some repeat it was worked out, and not measured.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
    /// The samples that are only bounds, by their places in `samples`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    bounded_samples: BTreeMap<usize, Figure>,
}

/// There must be a value.
pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut sorted: Vec<f64> = values.collect();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len() - 1;
    sorted[last / 2].midpoint(sorted[last.div_ceil(2)])
}

impl Metric {
    /// Whether it is as `add` could have left it.
    pub fn is_sound(&self) -> bool {
        let range = self.low..=self.high;
        (0.0..1e30).contains(&self.low)
            && self.high < 1e30
            && !self.samples.is_empty()
            && self.samples.iter().chain([&self.median]).all(|value| range.contains(value))
    }

    /// The geometric mean, by which cases are put in order: paired ratios agree with it, and may not with the median.
    pub fn typical(&self) -> f64 {
        (self.samples.iter().map(|value| value.ln()).sum::<f64>() / self.samples.len() as f64).exp()
    }

    /// The repeat of each sample.
    pub fn repeats(&self) -> impl Iterator<Item = usize> {
        (1..).filter(|repeat| !self.missing_repeats.contains(repeat)).take(self.samples.len())
    }

    pub fn add_of_repeat(&mut self, repeat: usize, figure: Figure) {
        self.missing_repeats.extend(self.samples.len() + self.missing_repeats.len() + 1..repeat);
        self.add(figure);
    }

    /// The same, with only the samples of those repeats.
    pub fn of_repeats(&self, kept: &[usize]) -> Metric {
        let mut metric =
            Metric { emulated: self.emulated, estimated: self.estimated, ..Metric::default() };
        for (repeat, figure) in
            self.repeats().zip(self.figures()).filter(|(repeat, _)| kept.contains(repeat))
        {
            metric.add_of_repeat(repeat, figure);
        }
        metric
    }

    pub fn figures(&self) -> impl Iterator<Item = Figure> {
        let figure =
            |(nth, &value)| self.bounded_samples.get(&nth).copied().unwrap_or(Figure::exact(value));
        self.samples.iter().enumerate().map(figure)
    }

    pub fn add(&mut self, figure: Figure) {
        self.bounded_samples.extend(figure.bound.map(|_| (self.samples.len(), figure)));
        self.samples.push(figure.value);
        let samples = || self.samples.iter().copied();
        self.median = median(samples());
        self.low = samples().fold(f64::MAX, f64::min);
        self.high = samples().fold(f64::MIN, f64::max);

        let least = median(self.figures().map(|figure| figure.least));
        let lower_bounds = self.figures().filter(|f| f.bound == Some(Bound::AtLeast)).count();
        self.bound = if 2 * lower_bounds >= self.samples.len() {
            Some(Bound::AtLeast)
        } else {
            Figure::within(least, self.median).bound
        };
        self.least = (self.bound == Some(Bound::AtMost)).then_some(least);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(figures: impl IntoIterator<Item = Figure>) -> Metric {
        let mut metric = Metric::default();
        figures.into_iter().for_each(|figure| metric.add(figure));
        metric
    }

    fn metric(samples: &[f64]) -> Metric {
        of(samples.iter().copied().map(Figure::exact))
    }

    #[test]
    fn a_metric_has_a_median_and_a_range() {
        let odd = metric(&[9.0, 1.0, 2.0]);
        assert_eq!((odd.low, odd.median, odd.high), (1.0, 2.0, 9.0));
        assert_eq!(metric(&[9.0, 1.0, 2.0, 4.0]).median, 3.0);
    }

    #[test]
    fn each_sample_keeps_its_repeat() {
        let mut some = Metric::default();
        [2, 3, 6].into_iter().for_each(|repeat| some.add_of_repeat(repeat, Figure::exact(1.0)));
        assert_eq!(some.repeats().collect::<Vec<_>>(), [2, 3, 6]);
    }

    #[test]
    fn a_little_doubt_makes_no_bound() {
        assert_eq!(
            [195.0, 100.0].map(|least| Figure::within(least, 200.0).bound),
            [None, Some(Bound::AtMost)]
        );
    }

    #[test]
    fn the_median_is_a_bound_when_half_the_samples_are() {
        let mut rate = of([Figure::exact(1.0), Figure::at_least(2.0)]);
        assert_eq!(rate.bound, Some(Bound::AtLeast));
        rate.add(Figure::exact(1.0));
        assert_eq!(rate.bound, None);
    }

    #[test]
    fn one_doubtful_sample_in_the_middle_makes_the_median_doubtful() {
        let delay = of([Figure::exact(10.0), Figure::within(5.0, 20.0), Figure::exact(30.0)]);
        assert_eq!((delay.bound, delay.least), (Some(Bound::AtMost), Some(10.0)));
    }
}
