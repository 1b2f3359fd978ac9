//! The figures that a case is judged by.

use hopbench_model::results::{CaseResult, Metric};
use hopbench_model::units::{COUNT, GBPS, PPS, Scale, TIME};

use crate::layouts;

#[derive(Clone)]
pub struct Headline {
    pub metric: String,
    /// What people call it.
    pub what: &'static str,
    pub scale: Scale,
    pub more_is_better: bool,
}

/// The main one first.
pub fn all(result: &CaseResult) -> Vec<Headline> {
    let rate = |metric: &str, what, scale| Headline {
        metric: metric.into(),
        what,
        scale,
        more_is_better: true,
    };
    let time = |metric: &str, what| Headline { more_is_better: false, ..rate(metric, what, TIME) };
    match result.setting("test") {
        "max" => vec![rate("pps", "top rate", PPS)],
        "ndr" => layouts::goals(result)
            .into_iter()
            .map(|(_, goal)| rate(&(goal + "pps"), "throughput", PPS))
            .collect(),
        "back-to-back" => {
            vec![rate("burst_frames", "longest burst", COUNT), rate("ndr_pps", "throughput", PPS)]
        }
        "loss" => vec![rate("pps", "highest delivered rate", PPS)],
        "cost" => vec![time("cpu_ns_per_packet", "CPU a packet")],
        "latency" => {
            vec![time("latency_p50_ns", "median latency"), time("latency_p99_ns", "p99 latency")]
        }
        "tcp-stream" => {
            vec![rate("gbps", "TCP goodput", GBPS), time("cpu_ns_per_byte", "CPU a byte")]
        }
        "tcp-rr" => {
            vec![time("rtt_p50_ns", "median round trip"), time("rtt_p99_ns", "p99 round trip")]
        }
        "tcp-crr" => vec![
            time("rtt_p50_ns", "median connection time"),
            time("rtt_p99_ns", "p99 connection time"),
        ],
        _ => Vec::new(),
    }
}

pub fn main(result: &CaseResult) -> Option<(Headline, &Metric)> {
    let headline = all(result).into_iter().next()?;
    result.metrics.get(&headline.metric).map(|metric| (headline, metric))
}
