//! The figures that a case is judged by.

use hopbench_model::plan::Test;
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
    let Ok(test) = result.setting("test").parse() else { return Vec::new() };
    match test {
        Test::Max => vec![rate("pps", "top rate", PPS)],
        Test::Ndr => layouts::goals(result)
            .into_iter()
            .map(|(_, goal)| rate(&(goal + "pps"), "throughput", PPS))
            .collect(),
        Test::BackToBack => {
            vec![rate("burst_frames", "longest burst", COUNT), rate("ndr_pps", "throughput", PPS)]
        }
        Test::Loss => vec![rate("pps", "highest delivered rate", PPS)],
        Test::Cost => vec![time("cpu_ns_per_packet", "CPU a packet")],
        Test::Latency => {
            vec![time("latency_p50_ns", "median latency"), time("latency_p99_ns", "p99 latency")]
        }
        Test::TcpStream => {
            vec![rate("gbps", "TCP goodput", GBPS), time("cpu_ns_per_byte", "CPU a byte")]
        }
        Test::TcpRr => {
            vec![time("rtt_p50_ns", "median round trip"), time("rtt_p99_ns", "p99 round trip")]
        }
        Test::TcpCrr => vec![
            time("rtt_p50_ns", "median connection time"),
            time("rtt_p99_ns", "p99 connection time"),
        ],
        Test::Verify => Vec::new(),
    }
}

pub fn main(result: &CaseResult) -> Option<(Headline, &Metric)> {
    let headline = all(result).into_iter().next()?;
    result.metrics.get(&headline.metric).map(|metric| (headline, metric))
}
