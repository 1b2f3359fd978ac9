//! Judges a rate, a cost or a time by the ratio of its geometric means.

use hopbench_model::metrics::MetricId;
use hopbench_model::results::{Bound, CaseResult, FaultKind, LimitedBy, Metric};

use super::{Doubt, Judgement, Rule, Verdict, welch};
use crate::headline;
use crate::headline::Headline;

/// Floors that differ by more than this show that the host's own speed has moved.
const DRIFT: f64 = 1.2;

/// A figure that a case has, or should have, in both runs.
pub struct Pair<'a> {
    pub cases: [&'a CaseResult; 2],
    pub headline: Headline,
    is_spoilt: bool,
}

/// How far the bare wire's cost has moved, if that is far.
pub fn drift(cases: [&CaseResult; 2]) -> Option<f64> {
    let [old, new] = cases.map(|case| case.metric(MetricId::FloorNsPerPacket));
    Some(new?.median / old?.median).filter(|ratio| !(1.0 / DRIFT..=DRIFT).contains(ratio))
}

pub fn pairs(cases: [&CaseResult; 2]) -> Vec<Pair<'_>> {
    let has = |kind| cases.iter().any(|case| case.has_fault(kind));
    let is_spoilt = cases.iter().any(|case| case.is_spoilt());
    let mut headlines = headline::all(cases[1]);
    // The first is the test's own figure. A further one that neither run has does not apply.
    let is_known =
        |headline: &Headline| cases.iter().any(|case| case.metrics.contains_key(&headline.metric));
    let further: Vec<_> =
        headlines.split_off(headlines.len().min(1)).into_iter().filter(is_known).collect();
    let mut pairs: Vec<_> = headlines
        .into_iter()
        .chain(further)
        .map(|headline| Pair { cases, headline, is_spoilt })
        .collect();
    // An overload spoils a cost or a latency, but is itself a change.
    if has(FaultKind::Overload) {
        let headline = Headline::of(MetricId::Pps, "delivered rate");
        pairs.push(Pair { cases, headline, is_spoilt: has(FaultKind::RateNotOffered) });
    }
    pairs
}

fn logs(values: impl Iterator<Item = f64>) -> Vec<f64> {
    values.map(f64::ln).collect()
}

fn geometric_mean(metric: &Metric) -> f64 {
    welch::mean(&logs(metric.samples.iter().copied())).exp()
}

/// The least and the most that new over old can be, however their bounds fall. `is_open` says of each that it
/// may be any amount higher.
fn extremes([old, new]: [&Metric; 2], is_open: [bool; 2], risk: f64) -> Option<[f64; 2]> {
    let most = |metric: &Metric| logs(metric.samples.iter().copied());
    let least = |metric: &Metric| logs(metric.figures().map(|figure| figure.least));
    // A figure that may be as low as zero gives no number.
    let [low, _] = welch::interval(&most(old), &least(new), risk)?;
    let [_, high] = welch::interval(&least(old), &most(new), risk)?;
    let low = if is_open[0] || low.is_nan() { 0.0 } else { low.exp() };
    let high = if is_open[1] || high.is_nan() { f64::INFINITY } else { high.exp() };
    Some([low, high])
}

impl Pair<'_> {
    pub fn metrics(&self) -> [Option<&Metric>; 2] {
        self.cases.map(|case| case.metrics.get(&self.headline.metric))
    }

    fn verdict(&self, [low, high]: [f64; 2], threshold: f64) -> Verdict {
        match (low > 1.0 + threshold, 1.0 / high > 1.0 + threshold) {
            (false, false) => Verdict::Indistinguishable,
            (rose, _) if rose == self.headline.more_is_better => Verdict::Better,
            _ => Verdict::Worse,
        }
    }

    pub fn judge(&self, Rule { threshold, risk }: Rule) -> Judgement {
        let means = self.metrics().map(|metric| metric.map(geometric_mean));
        let mut judgement = Judgement { means, ..Judgement::default() };
        let [Some(old), Some(new)] = self.metrics() else {
            return judgement.unjudged(Doubt::Missing);
        };
        if old.low == 0.0 || new.low == 0.0 {
            let has_stopped =
                self.headline.more_is_better && old.low > 0.0 && new.high == 0.0 && !self.is_spoilt;
            return match has_stopped {
                true => Judgement { verdict: Verdict::Worse, ratio: Some(0.0), ..judgement },
                false => judgement.unjudged(Doubt::Zero),
            };
        }
        judgement.ratio = Some(geometric_mean(new) / geometric_mean(old));
        let [old_logs, new_logs] = [old, new].map(|metric| logs(metric.samples.iter().copied()));
        judgement.interval =
            welch::interval(&old_logs, &new_logs, risk).map(|ends| ends.map(f64::exp));
        if self.is_spoilt {
            return judgement.unjudged(Doubt::Spoilt);
        }

        // A rate that fills the link is all that there is to have.
        let is_open = [(self.cases[0], old), (self.cases[1], new)].map(|(case, metric)| {
            let is_full =
                self.headline.more_is_better && case.limited_by == Some(LimitedBy::LineRate);
            metric.bound == Some(Bound::AtLeast) && !is_full
        });
        let Some([low, high]) = extremes([old, new], is_open, risk) else {
            return judgement.unjudged(Doubt::OneRepeat);
        };
        judgement.verdict = self.verdict([low, high], threshold);
        if drift(self.cases).is_some_and(|drift| {
            self.verdict([low / drift, high / drift], threshold) != judgement.verdict
        }) {
            return judgement.unjudged(Doubt::HostSpeed);
        }
        // The most times worse that it can be.
        let worst = if self.headline.more_is_better { 1.0 / low } else { high };
        match judgement.verdict {
            Verdict::Indistinguishable if worst.is_infinite() => {
                judgement.unjudged(Doubt::OnlyBound)
            }
            Verdict::Indistinguishable if worst > 1.0 + threshold => {
                let missed = if self.headline.more_is_better { 1.0 - low } else { high - 1.0 };
                Judgement { may_have_missed: Some(missed), ..judgement }
            }
            _ => judgement,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hopbench_model::results::Figure;

    fn metric(figure: fn(f64) -> Figure, samples: [f64; 3]) -> Metric {
        let mut metric = Metric::default();
        samples.into_iter().for_each(|value| metric.add(figure(value)));
        metric
    }

    #[test]
    fn a_bound_decides_only_in_the_direction_that_it_bounds() {
        let has_risen = |old, new| {
            let both = [metric(old, [99.0, 100.0, 101.0]), metric(new, [199.0, 200.0, 201.0])];
            let is_open = both.each_ref().map(|metric| metric.bound == Some(Bound::AtLeast));
            extremes(both.each_ref(), is_open, 0.05).unwrap()[0] > 1.1
        };
        assert!(has_risen(Figure::exact, Figure::at_least));
        assert!(!has_risen(Figure::at_least, Figure::exact));
        assert!(!has_risen(Figure::exact, |value| Figure::within(value / 2.0, value)));
    }
}
