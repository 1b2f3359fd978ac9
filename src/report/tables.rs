//! A table for each test.

use comfy_table::{CellAlignment, Table, presets};

use super::{CONDITIONS, Names, indented};
use crate::results::{Bound, CaseResult, Metric};
use crate::units::{self, BYTES, GBPS, PPS, Scale, TIME};

/// A column, by its heading.
struct Column(&'static str, Cell);

/// What a column shows. The text names a metric.
enum Cell {
    Median(&'static str, Scale),
    Range(&'static str, Scale),
    Percent(&'static str),
    /// A median would hide the loss of a single repeat.
    WorstLoss,
    Total(&'static str),
    LimitedBy,
}

/// A title gives the conditions that are not swept, unless they have these values.
const UNSAID: [&str; 4] = ["veth", "p2p", "port", "auto"];

const LOSS: Column = Column("worst loss", Cell::WorstLoss);

fn layout(test: &str) -> (&'static str, &'static [Column]) {
    use Cell::*;
    match test {
        "max" => (
            "Top rate",
            &[
                Column("delivered", Median("pps", PPS)),
                Column("range", Range("pps", PPS)),
                Column("on the wire", Median("gbps", GBPS)),
                LOSS,
                Column("limited by", LimitedBy),
            ],
        ),
        "cost" => (
            "Cost",
            &[
                Column("CPU a packet", Median("cpu_ns_per_packet", TIME)),
                Column("range", Range("cpu_ns_per_packet", TIME)),
                Column("floor", Median("floor_ns_per_packet", TIME)),
                Column("CPU", Percent("cpu_percent")),
                Column("memory", Median("memory_bytes", BYTES)),
                LOSS,
            ],
        ),
        "latency" => (
            "One-way latency",
            &[
                Column("p50", Median("latency_p50_ns", TIME)),
                Column("range", Range("latency_p50_ns", TIME)),
                Column("p99", Median("latency_p99_ns", TIME)),
                Column("p99.9", Median("latency_p999_ns", TIME)),
                Column("p99.99", Median("latency_p9999_ns", TIME)),
                LOSS,
            ],
        ),
        _ => ("Order and content", &[Column("frames verified", Total("verified_frames"))]),
    }
}

pub(super) fn median(metric: &Metric, scale: Scale) -> String {
    let mark = match metric.bound {
        Some(Bound::AtLeast) => "≥ ",
        Some(Bound::AtMost) => "≤ ",
        None => "",
    };
    format!("{mark}{}", scale.show(metric.median))
}

impl Cell {
    fn text(&self, result: &CaseResult) -> Option<String> {
        let metric = |name: &str| result.metrics.get(name);
        Some(match *self {
            Cell::Median(name, scale) => median(metric(name).filter(|m| m.high > 0.0)?, scale),
            Cell::Range(name, scale) => {
                metric(name).filter(|m| m.samples.len() > 1).map(|m| scale.range(m.low, m.high))?
            }
            Cell::Percent(name) => units::percent(metric(name)?.median),
            Cell::WorstLoss => units::percent(100.0 * metric("loss_ratio")?.high),
            Cell::Total(name) => metric(name)?.samples.iter().sum::<f64>().to_string(),
            Cell::LimitedBy => result.limited_by?.to_string(),
        })
    }
}

/// The settings that all rows share go in the title, and the swept ones in columns.
pub(super) fn table(test: &str, results: &[&CaseResult], names: &Names) -> String {
    let (title, columns) = layout(test);
    let swept: Vec<&str> =
        CONDITIONS.into_iter().filter(|name| names.is_swept(test, name)).collect();
    let shared = CONDITIONS.into_iter().filter_map(|name| {
        let value = results[0]
            .case
            .get(name)
            .filter(|value| !swept.contains(&name) && !UNSAID.contains(&value.as_str()))?;
        Some(format!("{} {value}", name.replace('_', " ")))
    });

    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header(
        ["datapath"].iter().chain(&swept).chain(columns.iter().map(|column| &column.0)),
    );
    for result in results {
        let mut name = names.subject(result);
        if result.is_spoilt() {
            name += " (!)";
        }
        let settings = swept.iter().map(|name| result.setting(name).to_owned());
        let cells = columns.iter().map(|column| column.1.text(result).unwrap_or("-".into()));
        table.add_row([name].into_iter().chain(settings).chain(cells));
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((2, 0));
        column.set_cell_alignment(if index == 0 {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    format!("{title} ({})\n{}", shared.collect::<Vec<_>>().join(", "), table.trim_fmt())
}

/// Whether the case's row has a figure that is only such a bound.
fn shows(result: &CaseResult, bound: Bound) -> bool {
    layout(result.setting("test")).1.iter().any(|column| match column.1 {
        Cell::Median(name, _) => result.metrics.get(name).is_some_and(|m| m.bound == Some(bound)),
        _ => false,
    })
}

/// Explains the marks that the tables have.
pub(super) fn legend(results: &[&CaseResult]) -> Option<String> {
    let mut lines = Vec::new();
    let mut explain = |applies: &dyn Fn(&CaseResult) -> bool, line| {
        lines.extend(results.iter().any(|result| applies(result)).then_some(line));
    };
    explain(&|r| shows(r, Bound::AtLeast), "≥ the datapath was not the limit, and may be faster.");
    explain(&|r| shows(r, Bound::AtMost), "≤ includes time that may not be the datapath's.");
    explain(&CaseResult::is_spoilt, "(!) spoilt: see the warnings.");
    explain(
        &|r| r.setting("test") == "cost" && !r.setting("xdp_mode").is_empty(),
        "XDP's cost and the floor include a copy that veth needs and a NIC does not; a bridge's does not.",
    );
    (!lines.is_empty()).then(|| indented("  ", &lines.join("\n")))
}
