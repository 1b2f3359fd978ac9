//! In what order frames arrived, and with what delays.

use hopbench_traffic::{Analyser, Spread};
use serde::Serialize;

const PERCENTILES: [(&str, f64); 7] = [
    ("min", 0.0),
    ("p50", 0.5),
    ("p90", 0.9),
    ("p99", 0.99),
    ("p999", 0.999),
    ("p9999", 0.9999),
    ("max", 1.0),
];

#[derive(Clone, Debug, Serialize)]
pub struct Delays {
    pub samples: u64,
    pub percentiles: Vec<Percentile>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Percentile {
    pub name: &'static str,
    pub ns: u64,
    /// The least that it can be, were the tester never late to look.
    pub at_least_ns: u64,
}

impl Delays {
    fn by(spread: &Spread, value: impl Fn(f64) -> (u64, u64)) -> Delays {
        let percentile = |(name, quantile)| {
            let (ns, at_least_ns) = value(quantile);
            Percentile { name, ns, at_least_ns }
        };
        Delays { samples: spread.samples(), percentiles: PERCENTILES.map(percentile).into() }
    }

    pub fn of(spread: &Spread) -> Delays {
        Delays::by(spread, |quantile| {
            (spread.quantile(quantile), spread.quantile_at_least(quantile))
        })
    }

    pub fn percentile(&self, name: &str) -> Option<Percentile> {
        self.percentiles.iter().copied().find(|percentile| percentile.name == name)
    }
}

/// As RFC 5481 defines it.
#[derive(Clone, Debug, Serialize)]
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
        let pdv =
            delays.latency.as_ref().map(|spread| Delays::by(spread, |q| spread.above_least(q)));
        Some(DelayVariation { ipdv: Delays::of(&delays.ipdv), ipdv_min_ns, ipdv_max_ns, pdv })
    }
}

/// As RFC 4737 defines it, within each flow.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Reordering {
    pub max_extent: u64,
    /// Each extent, with its number of frames.
    pub extents: Vec<(u64, u64)>,
    pub unjudged: u64,
}

impl Reordering {
    pub fn of(analyser: &Analyser) -> Reordering {
        let extents = analyser.extents();
        let max_extent = extents.last().map_or(0, |&(extent, _)| extent);
        Reordering { max_extent, extents, unjudged: analyser.arrivals().unjudged }
    }
}
