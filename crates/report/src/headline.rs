//! The figures that a case is judged by.

use hopbench_model::metrics::MetricId;
use hopbench_model::plan::Test;
use hopbench_model::results::{CaseResult, Metric};
use hopbench_model::units::Scale;

use crate::layouts;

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
    let Some(test) = result.test() else { return Vec::new() };
    let mut all: Vec<Headline> =
        test.headlines.iter().map(|&(id, what)| Headline::of(id, what)).collect();
    let throughput = |goal: &str| Headline {
        metric: MetricId::Pps.name_in(goal),
        ..Headline::of(MetricId::Pps, "throughput")
    };
    if test == Test::Ndr {
        all = layouts::goals(result).iter().map(|(_, goal)| throughput(goal)).collect();
    } else if test.searches {
        all.push(throughput("ndr_"));
    }
    all
}

pub fn main(result: &CaseResult) -> Option<(Headline, &Metric)> {
    let headline = all(result).into_iter().next()?;
    result.metrics.get(&headline.metric).map(|metric| (headline, metric))
}
