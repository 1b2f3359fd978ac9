//! Which tables each test has, and their columns.

use hopbench_model::plan::Test;
use hopbench_model::results::{Bound, CaseResult, Metric, goal_names};
use hopbench_model::units::{BYTES, COUNT, GBPS, PERCENT, PPS, RATIO, Scale, TIME};

/// A column, by its heading.
pub struct Column(pub &'static str, pub Cell);

/// What a column shows. The text names a metric, after the row's prefix.
pub enum Cell {
    Median(&'static str, Scale),
    Range(&'static str, Scale),
    /// A median would hide what a single repeat lost.
    Worst(&'static str, Scale),
    Total(&'static str),
    LimitedBy,
}

/// A case's rows: for each its label, and how its metrics' names begin.
type Rows = fn(&CaseResult) -> Vec<(String, String)>;

pub struct Layout {
    pub title: &'static str,
    /// Where a case has several rows: the heading of their labels.
    pub parts: Option<(&'static str, Rows)>,
    pub columns: &'static [Column],
}

pub fn goals(result: &CaseResult) -> Vec<(String, String)> {
    let losses = result.setting("loss_goals");
    let names = goal_names(losses.starts_with("0%"));
    losses.split('+').zip(names).map(|(loss, name)| (loss.into(), name + "_")).collect()
}

pub fn loads(result: &CaseResult) -> Vec<(String, String)> {
    let row = |share: &str| (share.into(), format!("latency_at_{}_", share.trim_end_matches('%')));
    result.setting("latency_at").split('+').map(row).collect()
}

pub fn steps(_: &CaseResult) -> Vec<(String, String)> {
    (1..=10).rev().map(|tenths| (format!("{tenths}0%"), format!("step_{tenths}0_"))).collect()
}

pub fn of(test: Test) -> Vec<Layout> {
    use Cell::*;
    const LOSS: Column = Column("worst loss", Worst("loss_ratio", RATIO));
    const LIMIT: Column = Column("limited by", LimitedBy);
    const CPU: Column = Column("CPU", Median("cpu_percent", PERCENT));
    const TRANSACTIONS: &[Column] = &[
        Column("a second", Median("transactions_per_second", COUNT)),
        Column("mean", Median("rtt_mean_ns", TIME)),
        Column("deviation", Median("rtt_stddev_ns", TIME)),
        Column("p50", Median("rtt_p50_ns", TIME)),
        Column("p90", Median("rtt_p90_ns", TIME)),
        Column("p99", Median("rtt_p99_ns", TIME)),
        Column("p99.9", Median("rtt_p999_ns", TIME)),
        Column("p99.99", Median("rtt_p9999_ns", TIME)),
        Column("max", Median("rtt_max_ns", TIME)),
        Column("CPU each", Median("cpu_ns_per_transaction", TIME)),
    ];
    let plain = |title, columns| Layout { title, parts: None, columns };
    let parted = |title, heading, rows: Rows, columns| Layout {
        title,
        parts: Some((heading, rows)),
        columns,
    };
    match test {
        Test::Max => vec![plain(
            "Top rate",
            &[
                Column("delivered", Median("pps", PPS)),
                Column("range", Range("pps", PPS)),
                Column("on the wire", Median("gbps", GBPS)),
                Column("of line rate", Median("line_percent", PERCENT)),
                Column("beside a process", Median("contended_pps", PPS)),
                LOSS,
                LIMIT,
            ],
        )],
        Test::Ndr => vec![
            parted(
                "Throughput",
                "loss goal",
                goals,
                &[
                    Column("lower bound", Median("pps", PPS)),
                    Column("range", Range("pps", PPS)),
                    Column("upper bound", Median("upper_pps", PPS)),
                    Column("conditional", Median("conditional_pps", PPS)),
                    Column("of line rate", Median("line_percent", PERCENT)),
                    LIMIT,
                ],
            ),
            parted(
                "One-way latency under load",
                "of throughput",
                loads,
                &[
                    Column("p50", Median("p50_ns", TIME)),
                    Column("range", Range("p50_ns", TIME)),
                    Column("p99", Median("p99_ns", TIME)),
                    Column("p99.9", Median("p999_ns", TIME)),
                    Column("max", Median("max_ns", TIME)),
                ],
            ),
        ],
        Test::Loss => vec![parted(
            "Loss",
            "load",
            steps,
            &[
                Column("offered", Median("pps", PPS)),
                Column("lost", Median("loss_ratio", RATIO)),
                Column("worst", Worst("loss_ratio", RATIO)),
            ],
        )],
        Test::BackToBack => vec![plain(
            "Back-to-back frames",
            &[
                Column("throughput", Median("ndr_pps", PPS)),
                Column("longest burst", Median("burst_frames", COUNT)),
                Column("range", Range("burst_frames", COUNT)),
                Column("at", Median("burst_pps", PPS)),
                Column("buffer time", Median("buffer_ns", TIME)),
                Column("frames", Median("buffer_frames", COUNT)),
                LIMIT,
            ],
        )],
        Test::Cost => vec![plain(
            "Cost",
            &[
                Column("CPU a packet", Median("cpu_ns_per_packet", TIME)),
                Column("range", Range("cpu_ns_per_packet", TIME)),
                Column("floor", Median("floor_ns_per_packet", TIME)),
                CPU,
                Column("user", Median("user_percent", PERCENT)),
                Column("system", Median("system_percent", PERCENT)),
                Column("softirq", Median("softirq_percent", PERCENT)),
                Column("vhost a packet", Median("vhost_ns_per_packet", TIME)),
                Column("vCPUs", Median("vcpu_percent", PERCENT)),
                Column("by spinner", Median("spinner_ns_per_packet", TIME)),
                Column("core left", Median("spinner_left_percent", PERCENT)),
                Column("memory", Median("memory_bytes", BYTES)),
                LOSS,
            ],
        )],
        Test::Latency => vec![plain(
            "One-way latency",
            &[
                Column("p50", Median("latency_p50_ns", TIME)),
                Column("range", Range("latency_p50_ns", TIME)),
                Column("p99", Median("latency_p99_ns", TIME)),
                Column("p99.9", Median("latency_p999_ns", TIME)),
                Column("p99.99", Median("latency_p9999_ns", TIME)),
                LOSS,
            ],
        )],
        Test::TcpStream => vec![plain(
            "TCP stream",
            &[
                Column("goodput", Median("gbps", GBPS)),
                Column("range", Range("gbps", GBPS)),
                Column("retransmits", Median("retransmits", COUNT)),
                Column("CPU a byte", Median("cpu_ns_per_byte", TIME)),
                Column("busy", Median("busy_percent", PERCENT)),
                CPU,
                LIMIT,
            ],
        )],
        Test::TcpRr => vec![plain("TCP request and response", TRANSACTIONS)],
        Test::TcpCrr => vec![plain("TCP connect, request and response", TRANSACTIONS)],
        Test::Verify => {
            vec![plain("Order and content", &[Column("frames verified", Total("verified_frames"))])]
        }
    }
}

/// What is written before a figure that is a bound, or is emulated.
pub fn marks(metric: &Metric) -> String {
    let mark = match metric.bound {
        Some(Bound::AtLeast) => "≥ ",
        Some(Bound::AtMost) => "≤ ",
        None => "",
    };
    format!("{}{mark}", if metric.emulated { "~ " } else { "" })
}

pub fn median(metric: &Metric, scale: Scale) -> String {
    marks(metric) + &scale.show(metric.median)
}

impl Cell {
    pub fn text(&self, result: &CaseResult, prefix: &str) -> Option<String> {
        let metric = |name: &str| result.metrics.get(&format!("{prefix}{name}"));
        Some(match *self {
            // Memory that cannot be told apart is not no memory.
            Cell::Median("memory_bytes", _) if metric("memory_bytes")?.high == 0.0 => return None,
            Cell::Median(name, scale) => {
                match (metric(name)?.samples.len(), result.limited_by_repeat.len()) {
                    (some, all) if some < all => {
                        format!("{} ({some} of {all})", median(metric(name)?, scale))
                    }
                    _ => median(metric(name)?, scale),
                }
            }
            Cell::Range(name, scale) => {
                metric(name).filter(|m| m.samples.len() > 1).map(|m| scale.range(m.low, m.high))?
            }
            Cell::Worst(name, scale) => scale.show(metric(name)?.high),
            Cell::Total(name) => metric(name)?.samples.iter().sum::<f64>().to_string(),
            // The case's limit is that of its first goal.
            Cell::LimitedBy if prefix.is_empty() || goals(result)[0].1 == prefix => {
                result.limited_by?.to_string()
            }
            Cell::LimitedBy => return None,
        })
    }
}
