//! The figures that a case is judged by.

use hopbench_model::compare::compared_metrics;
use hopbench_model::metrics::MetricId;
use hopbench_model::results::{CaseResult, Metric};
use hopbench_model::units::Scale;

#[derive(Clone)]
pub struct Headline {
    pub metric: String,
    /// What people call it.
    pub what: &'static str,
    pub scale: Scale,
    pub more_is_better: bool,
}

impl Headline {
    pub fn of(id: MetricId, what: &'static str) -> Headline {
        let kind = id.kind();
        Headline {
            metric: id.to_string(),
            what,
            scale: kind.scale,
            more_is_better: kind.more_is_better,
        }
    }
}

/// The main one first.
pub fn all(result: &CaseResult) -> Vec<Headline> {
    let headline = |(metric, id, what)| Headline { metric, ..Headline::of(id, what) };
    compared_metrics(&result.case).into_iter().map(headline).collect()
}

pub fn main(result: &CaseResult) -> Option<(Headline, &Metric)> {
    let headline = all(result).into_iter().next()?;
    result.metrics.get(&headline.metric).map(|metric| (headline, metric))
}
