//! Which tables each test has, and their columns.

use hopbench_model::metrics::MetricId::{self, *};
use hopbench_model::metrics::{Summary, goal_parts, load_part, step_part};
use hopbench_model::plan::Test;
use hopbench_model::results::{Bound, CaseResult, LATENCIES, Metric};
use hopbench_model::units::Scale;
use strum::VariantArray;

/// A column, by its heading.
pub struct Column(pub &'static str, pub Cell);

/// What a column shows.
pub enum Cell {
    Figure(MetricId, Summary),
    /// The median of a metric in one part of the case.
    OfPart(&'static str, MetricId),
    Range(MetricId),
    LimitedBy,
}

/// A case's rows: for each its label, and how its metrics' names begin.
type Rows = fn(&CaseResult) -> Vec<(String, String)>;

pub struct Layout {
    pub title: &'static str,
    /// Where a case has several rows: the heading of their labels.
    pub parts: Option<(&'static str, Rows)>,
    pub columns: Vec<Column>,
}

pub fn goals(result: &CaseResult) -> Vec<(String, String)> {
    let losses = result.setting("loss_goals");
    losses.split('+').map(String::from).zip(goal_parts(losses.starts_with("0%"))).collect()
}

pub fn loads(result: &CaseResult) -> Vec<(String, String)> {
    result.setting("latency_at").split('+').map(|share| (share.into(), load_part(share))).collect()
}

pub fn steps(_: &CaseResult) -> Vec<(String, String)> {
    (1..=10).rev().map(|tenths| (format!("{tenths}0%"), step_part(10 * tenths))).collect()
}

fn column(metric: MetricId) -> Option<Column> {
    Some(Column(metric.kind().heading?, Cell::Figure(metric, metric.kind().summary)))
}

/// The `main` metric with its range, and then the others of `metrics`.
fn columns(main: Option<MetricId>, metrics: &[MetricId]) -> Vec<Column> {
    let range = main.map(|main| Column("range", Cell::Range(main)));
    let others = metrics.iter().copied().filter(|&metric| Some(metric) != main).filter_map(column);
    main.and_then(column).into_iter().chain(range).chain(others).collect()
}

/// A test has one table, with a column for each metric that it gave. Only those of RFC 2544 need more.
pub fn of(test: Test) -> Vec<Layout> {
    let main = test.headlines.first().map(|headline| headline.0);
    let mut table =
        Layout { title: test.title, parts: None, columns: columns(main, MetricId::VARIANTS) };
    table.columns.extend(test.finds_limit.then_some(Column("limited by", Cell::LimitedBy)));
    let mut further = None;
    match test {
        Test::Ndr => {
            (table.parts, table.columns[0].0) = (Some(("loss goal", goals as Rows)), "lower bound");
            let mut delays = columns(Some(LatencyP50Ns), &LATENCIES);
            delays.extend(
                BatchingNs
                    .kind()
                    .heading
                    .map(|heading| Column(heading, Cell::OfPart("", BatchingNs))),
            );
            further = Some(Layout {
                title: "One-way latency under load",
                parts: Some(("of throughput", loads)),
                columns: delays,
            });
        }
        Test::Loss => {
            table.parts = Some(("load", steps));
            table.columns = vec![
                Column("offered", Cell::Figure(Pps, Summary::Median)),
                Column("lost", Cell::Figure(LossRatio, Summary::Median)),
                Column("worst", Cell::Figure(LossRatio, Summary::Worst)),
            ];
        }
        Test::BackToBack => {
            table.columns.insert(0, Column("throughput", Cell::OfPart("ndr_", Pps)))
        }
        Test::TcpStream => table.columns[0].0 = "goodput",
        _ => {}
    }
    [table].into_iter().chain(further).collect()
}

/// What is written before a figure that is a bound, or is emulated.
pub fn marks(metric: &Metric) -> String {
    let mark = match metric.bound {
        Some(Bound::AtLeast) => "≥ ",
        Some(Bound::AtMost) => "≤ ",
        None => "",
    };
    format!(
        "{}{}{mark}",
        if metric.emulated { "~ " } else { "" },
        if metric.estimated { "≈ " } else { "" }
    )
}

pub fn median(metric: &Metric, scale: Scale) -> String {
    marks(metric) + &scale.show(metric.median)
}

impl Cell {
    pub fn text(&self, result: &CaseResult, prefix: &str) -> Option<String> {
        let of = |id: MetricId| {
            if prefix.is_empty() {
                result.metric(id)
            } else {
                result.metrics.get(&id.name_in(prefix))
            }
        };
        Some(match *self {
            // Memory that cannot be told apart is not no memory.
            Cell::Figure(MemoryBytes, _) if of(MemoryBytes)?.high == 0.0 => return None,
            Cell::Figure(id, Summary::Median) => {
                let figure = median(of(id)?, id.kind().scale);
                match (of(id)?.samples.len(), result.counted_repeats().len()) {
                    (some, all) if some < all => format!("{figure} ({some} of {all})"),
                    _ => figure,
                }
            }
            Cell::Figure(id, Summary::Worst) => id.kind().scale.show(of(id)?.high),
            Cell::Figure(id, Summary::Total) => of(id)?.samples.iter().sum::<f64>().to_string(),
            Cell::OfPart(part, id) => Cell::Figure(id, Summary::Median).text(result, part)?,
            Cell::Range(id) => {
                let metric = of(id).filter(|metric| metric.samples.len() > 1)?;
                id.kind().scale.range(metric.low, metric.high)
            }
            // The case's limit is that of its first goal.
            Cell::LimitedBy if prefix.is_empty() || goals(result)[0].1 == prefix => {
                result.limited_by?.to_string()
            }
            Cell::LimitedBy => return None,
        })
    }
}
