//! The charts of lines: a figure against what was swept, against its own percentiles, or across runs.

use hopbench_model::metrics::MetricId;
use hopbench_model::plan::Test;
use hopbench_model::results::CaseResult;
use hopbench_model::units::{COUNT, PERCENT, PPS, RATIO, Scale, TIME};
use hopbench_traffic::{BitRate, Flows, FrameSize};

use super::{Across, Body, Chart, Colour, MOST_SERIES, Series, Value, noted, split, styled};
use crate::names::Conditions;
use crate::trend::Course;
use crate::{Names, cliffs, grouped, headline, layouts};

/// A series, with a case of it, and the conditions that it has.
type Line<'a> = (Series, &'a CaseResult, String);

fn line<'a>(
    result: &'a CaseResult,
    subject: String,
    conditions: Conditions,
    mut points: Vec<(f64, Value)>,
) -> Line<'a> {
    points.sort_by(|a, b| a.0.total_cmp(&b.0));
    let name = conditions.after(&subject, ", ");
    (Series { name, colour: Colour::of(result), style: Some(0), points }, result, conditions.text)
}

fn charts(
    title: &str,
    lines: Vec<Line>,
    body: impl Fn(Vec<Series>, &CaseResult) -> Body,
) -> Vec<Chart> {
    let chart = |lines: Vec<Line>| {
        let first = lines[0].1;
        body(styled(lines.into_iter().map(|line| line.0).collect()), first)
    };
    split(title, lines, MOST_SERIES, |line| line.2.clone(), chart)
}

/// A line for each set of cases that differ only in `setting`, and the cases that are in one. `kind`
/// keeps apart values that do not belong on one line.
fn against<'a>(
    setting: &str,
    results: &[&'a CaseResult],
    names: &Names,
    kind: impl Fn(&CaseResult) -> &'static str,
    point: impl Fn(&CaseResult) -> Option<(f64, Value)>,
) -> (Vec<Line<'a>>, Vec<&'a CaseResult>) {
    let (mut lines, mut shown) = (Vec::new(), Vec::new());
    let alike =
        |result| (names.subject(result) + kind(result), names.conditions_but(result, setting));
    for ((subject, conditions), mut group) in grouped(results, alike) {
        group.retain(|result| point(result).is_some());
        if group.len() > 1 {
            lines.push(line(
                group[0],
                subject,
                conditions,
                group.iter().filter_map(|result| point(result)).collect(),
            ));
            shown.extend(group);
        }
    }
    (lines, shown)
}

fn main_figure(result: &CaseResult) -> Option<Value> {
    headline::main(result).map(|(_, metric)| Value::of(metric, result))
}

fn line_rate(result: &CaseResult, series: &[Series]) -> Option<Series> {
    let speed: BitRate = result.setting("link_speed").parse().ok()?;
    let ways = if result.setting("direction") == "both" { 2 } else { 1 };
    let sizes = || series.iter().flat_map(|series| &series.points).map(|point| point.0 as u64);
    let point = |size| {
        Some((
            size as f64,
            Value::plain((ways * speed.pps(FrameSize::new(size).ok()?.wire_bits() as f64)) as f64),
        ))
    };
    let points = (sizes().min()?..=sizes().max()?)
        .step_by(8)
        .chain(sizes().max())
        .filter_map(point)
        .collect();
    Some(Series { name: format!("line rate of {speed}"), colour: Colour::INK, style: None, points })
}

fn capital(text: &str) -> String {
    text[..1].to_uppercase() + &text[1..]
}

/// The charts of one test against what was swept, and the cases that they show.
pub fn of_test<'a>(
    test: Test,
    results: &[&'a CaseResult],
    names: &Names,
) -> (Vec<Chart>, Vec<&'a CaseResult>) {
    let Some(headline) = headline::all(results[0]).into_iter().next() else {
        return Default::default();
    };
    let (what, scale, is_rate) =
        (capital(headline.what), headline.scale, matches!(test, Test::Max | Test::Ndr));
    let lines = |across, scale, is_logarithmic, series| Body::Lines {
        across,
        scale,
        is_logarithmic,
        series,
    };

    let size = |result: &CaseResult| result.setting("size").parse().ok();
    let (by_size, mut shown) =
        against("size", results, names, |_| "", |result| size(result).zip(main_figure(result)));
    let one_link = by_size.windows(2).all(|two| {
        ["link_speed", "direction"]
            .iter()
            .all(|name| two[0].1.setting(name) == two[1].1.setting(name))
    });
    let mut all = charts(&format!("{what} against frame size"), by_size, |mut series, first| {
        series.extend(line_rate(first, &series).filter(|_| is_rate && one_link));
        lines(Across::Logarithmic("bytes in a frame"), scale, false, series)
    });

    let flows = |result: &CaseResult| result.setting("flows").parse::<Flows>().ok();
    let kind = |result: &CaseResult| {
        if matches!(flows(result), Some(Flows::L2(_))) { ", MACs" } else { ", 5-tuples" }
    };
    let count = |result: &CaseResult| flows(result).map(|flows| flows.count() as f64);
    let (by_flows, of_flows) =
        against("flows", results, names, kind, |result| count(result).zip(main_figure(result)));
    let rates = charts(&format!("{what} against flows"), by_flows, |series, _| {
        lines(Across::Logarithmic("flows"), scale, false, series)
    });
    all.extend(noted(
        rates,
        if test == Test::Max { cliffs::sentences(&of_flows, names) } else { Vec::new() },
    ));
    let in_ovs = |result: &CaseResult| {
        cliffs::counted(result, |used| Some(used.counts.datapath_flows? as f64)).map(Value::plain)
    };
    let (tables, _) =
        against("flows", results, names, kind, |result| count(result).zip(in_ovs(result)));
    all.extend(charts("Datapath flows in Open vSwitch", tables, |series, _| {
        lines(Across::Logarithmic("flows sent"), COUNT, true, series)
    }));
    shown.extend(of_flows);

    let busy = |result: &CaseResult| {
        Some((
            result.metric(MetricId::Pps)?.median,
            Value::of(result.metric(MetricId::BusyPercent)?, result),
        ))
    };
    let (by_load, _) = against("rate", results, names, |_| "", busy);
    let loads = charts("CPU against load", by_load, |series, _| {
        lines(Across::Linear("delivered", PPS), PERCENT, false, series)
    });
    all.extend(noted(
        loads,
        ["The share of a core that is busy. A poller occupies all of its core besides.".into()],
    ));
    (all, shown)
}

/// The charts in which each case is a line: its percentiles, or its curve of loss.
pub fn within_cases<'a>(test: Test, results: &[&'a CaseResult], names: &Names) -> Vec<Chart> {
    const PERCENTILES: [(&str, &str); 6] = [
        ("p50", "p50"),
        ("p90", "p90"),
        ("p99", "p99"),
        ("p999", "p99.9"),
        ("p9999", "p99.99"),
        ("max", "max"),
    ];
    let tail = |kind: &str| {
        (0..)
            .zip(PERCENTILES)
            .map(|(nth, (name, _))| (f64::from(nth), format!("{kind}{name}_ns")))
            .collect::<Vec<_>>()
    };
    let places = |result: &CaseResult| match test {
        Test::Loss => (1..=10)
            .map(|tenths| (10.0 * f64::from(tenths), format!("step_{tenths}0_loss_ratio")))
            .collect(),
        Test::Ndr => layouts::loads(result).last().map(|(_, kind)| tail(kind)).unwrap_or_default(),
        Test::Latency => tail("latency_"),
        _ => tail("rtt_"),
    };
    let (title, scale): (_, Scale) = match test {
        Test::Loss => ("Loss against load", RATIO),
        Test::Ndr => ("One-way latency at the highest load", TIME),
        Test::Latency => ("One-way latency, out to the tail", TIME),
        Test::TcpRr => ("TCP round trips, out to the tail", TIME),
        Test::TcpCrr => ("TCP connections, out to the tail", TIME),
        _ => return Vec::new(),
    };
    let of_case = |&result: &&'a CaseResult| {
        let point =
            |(x, name): (f64, String)| Some((x, Value::of(result.metrics.get(&name)?, result)));
        let points: Vec<_> = places(result).into_iter().filter_map(point).collect();
        (!points.is_empty())
            .then(|| line(result, names.subject(result), names.conditions(result), points))
    };
    let mut lines: Vec<Line> = results.iter().filter_map(of_case).collect();
    // Where they are too many for one chart, one for each case would compare nothing.
    if grouped(&lines.iter().collect::<Vec<_>>(), |line| &line.2).len() == lines.len() {
        lines.iter_mut().for_each(|line| line.2.clear());
    }
    charts(title, lines, |series, _| {
        let across = match test {
            Test::Loss => Across::Linear("share of the full load", PERCENT),
            _ => Across::Names(PERCENTILES.map(|(_, name)| name.into()).into()),
        };
        Body::Lines { across, scale, is_logarithmic: test != Test::Loss, series }
    })
}

pub fn trends(runs: &[String], courses: &[&Course]) -> Vec<Chart> {
    let of_figure = |(what, courses): (&str, Vec<&Course>)| {
        let of_case = |course: &&Course<'_>| {
            let points = (0..).zip(&course.metrics).filter_map(|(nth, metric)| {
                Some((f64::from(nth), Value::of((*metric)?, course.result)))
            });
            line(course.result, course.name.clone(), Conditions::default(), points.collect()).0
        };
        let scale = courses[0].headline.scale;
        split(
            &format!("Trend of the {what}"),
            courses.iter().map(of_case).collect(),
            MOST_SERIES,
            |_| String::new(),
            |series| Body::Lines {
                across: Across::Names(runs.into()),
                scale,
                is_logarithmic: false,
                series: styled(series),
            },
        )
    };
    grouped(courses, |course| course.headline.what).into_iter().flat_map(of_figure).collect()
}
