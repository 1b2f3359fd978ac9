//! In what order frames arrived, and with what delays.

use std::collections::BTreeMap;

use hopbench_traffic::{Analyser, Spread};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Figure;
use crate::metrics::MetricId::{self, *};

/// Each with its quantile, and the fewest samples that give it. That is a tenth under the number that would put one
/// sample beyond it, so that a trial of just that number may lose a few.
const PERCENTILES: [(&str, f64, u64); 7] = [
    ("min", 0.0, 1),
    ("p50", 0.5, 1),
    ("p90", 0.9, 9),
    ("p99", 0.99, 90),
    ("p999", 0.999, 900),
    ("p9999", 0.9999, 9000),
    ("max", 1.0, 1),
];

/// The metrics of those percentiles, for one-way delays and for round trips.
pub const LATENCIES: [MetricId; 7] = [
    LatencyMinNs,
    LatencyP50Ns,
    LatencyP90Ns,
    LatencyP99Ns,
    LatencyP999Ns,
    LatencyP9999Ns,
    LatencyMaxNs,
];
pub const ROUND_TRIPS: [MetricId; 7] =
    [RttMinNs, RttP50Ns, RttP90Ns, RttP99Ns, RttP999Ns, RttP9999Ns, RttMaxNs];

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Delays {
    pub samples: u64,
    pub percentiles: Vec<Percentile>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Percentile {
    pub name: String,
    pub ns: u64,
    /// The least that it can be, were the tester never late to look.
    pub at_least_ns: u64,
}

impl Percentile {
    pub fn figure(&self) -> Figure {
        Figure::within(self.at_least_ns as f64, self.ns as f64)
    }
}

impl Delays {
    /// `value` gives the time at a quantile, and the least that it can be.
    pub fn by(samples: u64, value: impl Fn(f64) -> (u64, u64)) -> Delays {
        let percentile = |(name, quantile, _): (&str, f64, u64)| {
            let (ns, at_least_ns) = value(quantile);
            Percentile { name: name.into(), ns, at_least_ns }
        };
        let known = PERCENTILES.into_iter().filter(|&(.., fewest)| samples >= fewest);
        Delays { samples, percentiles: known.map(percentile).collect() }
    }

    pub fn of(spread: &Spread) -> Delays {
        Delays::by(spread.samples(), |quantile| {
            (spread.quantile(quantile), spread.quantile_at_least(quantile))
        })
    }

    /// `metrics` are [`LATENCIES`] or [`ROUND_TRIPS`].
    pub fn figures(&self, metrics: [MetricId; 7]) -> impl Iterator<Item = (MetricId, Figure)> {
        let figure = |(metric, (name, ..)): (_, (&str, f64, u64))| {
            Some((metric, self.percentile(name)?.figure()))
        };
        metrics.into_iter().zip(PERCENTILES).filter_map(figure)
    }

    pub fn percentile(&self, name: &str) -> Option<&Percentile> {
        self.percentiles.iter().find(|percentile| percentile.name == name)
    }
}

/// As RFC 5481 defines it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DelayVariation {
    /// The size of the change in delay from one frame to the next that was sent.
    pub ipdv: Delays,
    pub ipdv_min_ns: i32,
    pub ipdv_max_ns: i32,
    /// Delay less the least delay. It needs one clock, as two drift apart.
    pub pdv: Option<Delays>,
}

impl DelayVariation {
    /// `None` unless two neighbours arrived.
    pub fn of(delays: &hopbench_traffic::Delays) -> Option<DelayVariation> {
        let (ipdv_min_ns, ipdv_max_ns) = delays.ipdv_range?;
        let pdv = delays
            .latency
            .as_ref()
            .map(|spread| Delays::by(spread.samples(), |q| spread.above_least(q)));
        Some(DelayVariation { ipdv: Delays::of(&delays.ipdv), ipdv_min_ns, ipdv_max_ns, pdv })
    }
}

/// As RFC 4737 defines it, within each flow.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Reordering {
    pub max_extent: u64,
    /// Each extent, with its number of frames.
    pub extents: Vec<(u64, u64)>,
    pub unjudged: u64,
}

impl Reordering {
    pub fn of<'a>(analysers: impl IntoIterator<Item = &'a Analyser>) -> Reordering {
        let (mut extents, mut unjudged) = (BTreeMap::new(), 0);
        for analyser in analysers {
            unjudged += analyser.arrivals().unjudged;
            for (extent, frames) in analyser.extents() {
                *extents.entry(extent).or_default() += frames;
            }
        }
        let extents = Vec::from_iter(extents);
        let max_extent = extents.last().map_or(0, |&(extent, _)| extent);
        Reordering { max_extent, extents, unjudged }
    }
}
