//! Charts as data. `sweeps` and `cases` choose those that fit a run, and `draw` makes SVG of them.

mod cases;
mod draw;
mod sweeps;

pub use draw::{Colour, key};
use hopbench_model::plan::Test;
use hopbench_model::results::{Bound, CaseResult, Metric};
use hopbench_model::units::Scale;

use crate::digest::Digest;
use crate::trend::{Course, Trend};
use crate::{Names, grouped, layouts};

/// More than these cannot be told apart in one chart.
const MOST_SERIES: usize = 6;
const MOST_BARS: usize = 14;
/// Of one kind. The tables have the rest.
const MOST_CHARTS: usize = 8;

#[derive(Clone, Copy)]
pub struct Value {
    pub median: f64,
    pub low: f64,
    pub high: f64,
    /// What is written at a figure that is a bound, is emulated or is spoilt. It is then drawn hollow.
    pub mark: &'static str,
}

impl Value {
    fn plain(value: f64) -> Value {
        Value { median: value, low: value, high: value, mark: "" }
    }

    fn of(metric: &Metric, result: &CaseResult) -> Value {
        let mark = match metric.bound {
            _ if metric.emulated => "~",
            Some(Bound::AtLeast) => "≥",
            Some(Bound::AtMost) => "≤",
            None if result.is_spoilt() || metric.samples.len() < result.counted_repeats().len() => {
                "!"
            }
            None => "",
        };
        Value { median: metric.median, low: metric.low, high: metric.high, mark }
    }
}

pub struct Series {
    pub name: String,
    pub colour: Colour,
    /// Tells apart those of one colour. `None` for a line to compare with, which has no points.
    pub style: Option<usize>,
    pub points: Vec<(f64, Value)>,
}

pub struct Bar {
    pub label: String,
    pub colour: Colour,
    pub value: Value,
    pub text: String,
    /// Where a black tick goes.
    pub reference: Option<f64>,
}

pub enum Across {
    Linear(&'static str, Scale),
    Logarithmic(&'static str),
    /// Points are at the indices of these.
    Names(Vec<String>),
}

pub enum Body {
    Lines {
        across: Across,
        scale: Scale,
        is_logarithmic: bool,
        series: Vec<Series>,
    },
    Bars {
        scale: Scale,
        bars: Vec<Bar>,
    },
    /// Each row's label and text, and its parts in percent.
    Shares {
        parts: Vec<(&'static str, Colour)>,
        rows: Vec<(String, String, Vec<f64>)>,
    },
}

pub struct Chart {
    pub title: String,
    pub notes: Vec<String>,
    pub body: Body,
}

fn bar(label: String, result: &CaseResult, metric: &Metric, scale: Scale) -> Bar {
    let text = layouts::median(metric, scale) + if result.is_spoilt() { " (!)" } else { "" };
    Bar {
        label,
        colour: Colour::of(result),
        value: Value::of(metric, result),
        text,
        reference: None,
    }
}

/// Gives each series a style that no earlier one of its colour has.
fn styled(mut series: Vec<Series>) -> Vec<Series> {
    for nth in 0..series.len() {
        let earlier =
            series[..nth].iter().filter(|other| other.colour == series[nth].colour).count();
        series[nth].style = series[nth].style.and(Some(earlier));
    }
    series
}

/// `items` in one chart if they are few, and else in one for each `facet`, of up to `most` each.
fn split<T>(
    title: &str,
    items: Vec<T>,
    most: usize,
    facet: impl Fn(&T) -> String,
    chart: impl Fn(Vec<T>) -> Body,
) -> Vec<Chart> {
    let places: Vec<usize> = (0..items.len()).collect();
    let groups =
        grouped(&places, |nth| if items.len() > most { facet(&items[nth]) } else { String::new() });
    let parts: Vec<_> = groups
        .iter()
        .flat_map(|(name, places)| places.chunks(most).map(move |part| (name, part)))
        .collect();
    let mut items: Vec<Option<T>> = items.into_iter().map(Some).collect();
    let of_part = |&(name, places): &(&String, &[usize])| Chart {
        title: if name.is_empty() { title.into() } else { format!("{title} ({name})") },
        notes: Vec::new(),
        body: chart(places.iter().filter_map(|&nth| items[nth].take()).collect()),
    };
    let mut charts: Vec<Chart> = parts.iter().take(MOST_CHARTS).map(of_part).collect();
    if parts.len() > MOST_CHARTS
        && let Some(last) = charts.last_mut()
    {
        last.notes.push(format!(
            "{} more such charts are left out. The tables have their figures.",
            parts.len() - MOST_CHARTS
        ));
    }
    charts
}

fn noted(mut charts: Vec<Chart>, notes: impl IntoIterator<Item = String>) -> Vec<Chart> {
    if let Some(first) = charts.first_mut() {
        first.notes.splice(..0, notes);
    }
    charts
}

/// The charts of one test's cases, which are all on one wire.
fn of_test(test: Test, results: &[&CaseResult], names: &Names) -> Vec<Chart> {
    let (mut charts, shown) = sweeps::of_test(test, results, names);
    // A case that is a point of a curve needs no bar, except for a cost and its floor.
    let needs_bar = |result: &&CaseResult| {
        test.cost.is_some() || !shown.iter().any(|point| std::ptr::eq(*point, *result))
    };
    charts.extend(cases::headlines(
        &results.iter().copied().filter(needs_bar).collect::<Vec<_>>(),
        names,
    ));
    charts.extend(sweeps::within_cases(test, results, names));
    charts
}

/// A wire has a cost and a limit of its own, so figures from different wires never share an axis.
fn by_wire<T: Copy>(
    items: &[T],
    wire: impl Fn(T) -> String,
    charts: impl Fn(&[T]) -> Vec<Chart>,
) -> Vec<Chart> {
    let wires = grouped(items, wire);
    let of_wire = |(wire, items): &(String, Vec<T>)| {
        let mut charts = charts(items);
        if wires.len() > 1 {
            charts.iter_mut().for_each(|chart| chart.title += &format!(", on {wire}"));
        }
        charts
    };
    wires.iter().flat_map(of_wire).collect()
}

pub fn all(digest: &Digest) -> Vec<Chart> {
    let wire = |result: &CaseResult| result.setting("wire").to_owned();
    let mut charts = cases::relative(&digest.relative);
    for (test, results) in &digest.tests {
        charts.extend(by_wire(results, wire, |results| of_test(*test, results, &digest.names)));
    }
    for kind in [cases::fates, cases::cores, cases::queues] {
        charts.extend(by_wire(&digest.measured(), wire, |results| kind(results, &digest.names)));
    }
    charts
}

pub fn trends(trend: &Trend) -> Vec<Chart> {
    let courses: Vec<&Course> = trend.cases.iter().collect();
    by_wire(
        &courses,
        |course| course.result.setting("wire").into(),
        |courses| sweeps::trends(&trend.runs, courses),
    )
}
