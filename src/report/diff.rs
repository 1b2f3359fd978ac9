//! Whether each case of a run is better or worse than in another.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use super::headline::{self, Headline};
use super::layouts::median;
use super::notes::Section;
use super::{Names, Table, counted, listed};
use crate::results::{Bound, CaseResult, Metric, Results, Settings, Status, WarningKind};
use crate::units::PPS;

/// The chance that any of the intervals misses its ratio.
const RISK: f64 = 0.05;
/// Floors that differ by more than this show that the host's own speed has moved.
const DRIFT: f64 = 1.2;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Better,
    Worse,
    Indistinguishable,
    Failed,
    Vanished,
    New,
}

#[derive(Serialize)]
struct Row {
    case: Settings,
    metric: Option<String>,
    old: Option<f64>,
    new: Option<f64>,
    /// New over old, of the repeats' geometric means.
    ratio: Option<f64>,
    interval: Option<[f64; 2]>,
    verdict: Verdict,
    /// Why the interval did not decide.
    note: Option<&'static str>,
    #[serde(skip)]
    cells: [String; 3],
}

#[derive(Serialize)]
pub struct Difference {
    threshold: f64,
    pub regressions: usize,
    rows: Vec<Row>,
    warnings: Vec<String>,
}

/// The mean of the values' logarithms, the variance of that mean, and its degrees of freedom.
fn moments(values: impl Iterator<Item = f64>) -> (f64, f64, f64) {
    let logs: Vec<f64> = values.map(|value| value.max(1e-3).ln()).collect();
    let count = logs.len() as f64;
    let mean = logs.iter().sum::<f64>() / count;
    (
        mean,
        logs.iter().map(|log| (log - mean).powi(2)).sum::<f64>() / (count - 1.0) / count,
        count - 1.0,
    )
}

/// The ratio of the geometric means, and Welch's interval round it. A single repeat gives none.
fn ratio(
    old: impl Iterator<Item = f64>,
    new: impl Iterator<Item = f64>,
    risk: f64,
) -> (f64, Option<[f64; 2]>) {
    let ((a, spread_a, free_a), (b, spread_b, free_b)) = (moments(old), moments(new));
    let variance = spread_a + spread_b;
    let freedom = variance.powi(2) / (spread_a.powi(2) / free_a + spread_b.powi(2) / free_b);
    let reach = if variance > 0.0 {
        distrs::StudentsT::ppf(1.0 - risk / 2.0, freedom) * variance.sqrt()
    } else {
        0.0
    };
    (
        (b - a).exp(),
        (free_a > 0.0 && free_b > 0.0).then(|| [(b - a - reach).exp(), (b - a + reach).exp()]),
    )
}

/// Whether `larger` is that many times `smaller`, however their bounds fall.
fn exceeds(larger: &Metric, smaller: &Metric, factor: f64, risk: f64) -> bool {
    let (_, interval) =
        ratio(smaller.samples.iter().copied(), larger.figures().map(|figure| figure.least), risk);
    smaller.bound != Some(Bound::AtLeast) && interval.is_some_and(|[low, _]| low > factor)
}

/// A figure of a case that both runs have.
struct Pair<'a> {
    cases: [&'a CaseResult; 2],
    metrics: [&'a Metric; 2],
    headline: Headline,
    is_spoilt: bool,
}

fn pairs<'a>(cases: [&'a CaseResult; 2]) -> impl Iterator<Item = Pair<'a>> {
    let has = |kind| cases.iter().any(|case| case.has_warning(kind));
    // An overload spoils a cost or a latency, but is itself a change.
    let delivered =
        Headline { metric: "pps".into(), what: "delivered rate", scale: PPS, more_is_better: true };
    let delivered =
        has(WarningKind::Overload).then(|| (delivered, has(WarningKind::RateNotOffered)));
    let is_spoilt = cases.iter().any(|case| case.is_spoilt());
    let figures = headline::all(cases[1]).into_iter().map(move |headline| (headline, is_spoilt));
    figures.chain(delivered).filter_map(move |(headline, is_spoilt)| {
        let [old, new] = cases.map(|case| case.metrics.get(&headline.metric));
        Some(Pair { cases, metrics: [old?, new?], headline, is_spoilt })
    })
}

impl Row {
    fn of_case(case: &CaseResult, verdict: Verdict, names: &Names) -> Row {
        let cells = [names.case(case), "-".into(), "-".into()];
        Row {
            case: case.case.clone(),
            metric: None,
            old: None,
            new: None,
            ratio: None,
            interval: None,
            verdict,
            note: None,
            cells,
        }
    }

    fn of_pair(pair: Pair, threshold: f64, risk: f64, names: &Names) -> Row {
        let Pair { cases, metrics: [old, new], headline, is_spoilt } = pair;
        let (ratio, interval) =
            ratio(old.samples.iter().copied(), new.samples.iter().copied(), risk);
        let [rose, fell] = [(new, old), (old, new)]
            .map(|(a, b)| !is_spoilt && exceeds(a, b, 1.0 + threshold, risk));
        let verdict = match (rose, fell) {
            (false, false) => Verdict::Indistinguishable,
            _ if rose == headline.more_is_better => Verdict::Better,
            _ => Verdict::Worse,
        };
        let notes = [
            (is_spoilt, "spoilt"),
            (old.bound.or(new.bound).is_some(), "only a bound"),
            // It could not have shown a change of a half.
            (interval.is_none_or(|[low, _]| ratio / low * (1.0 + threshold) > 1.5), TOO_FEW),
        ];
        let note = notes
            .into_iter()
            .find(|note| note.0 && verdict == Verdict::Indistinguishable)
            .map(|note| note.1);
        Row {
            cells: [names.case(cases[1]), median(old, headline.scale), median(new, headline.scale)],
            metric: Some(headline.metric),
            old: Some(old.median),
            new: Some(new.median),
            ratio: Some(ratio),
            interval,
            note,
            ..Row::of_case(cases[1], verdict, names)
        }
    }
}

const TOO_FEW: &str = "too few repeats";

/// What about the two runs, other than their figures, is not the same.
fn warnings(
    old: &Results,
    new: &Results,
    matched: &[[&CaseResult; 2]],
    unmatched: [Vec<&CaseResult>; 2],
) -> Vec<String> {
    let in_words = |names: BTreeSet<String>| listed(&Vec::from_iter(names));
    let hosts = old.differences(new).into_iter().collect();
    let is_other =
        |[old, new]: [&CaseResult; 2], name: &str| old.observed.get(name) != new.observed.get(name);
    let observed = [
        "xdp_mode",
        "mode",
        "ring",
        "hugepages",
        "accelerator",
        "bridge_netfilter",
        "datapath_version",
        "datapath_queues",
        "datapath_zero_copy",
    ];
    let observed = observed
        .into_iter()
        .filter(|name| matched.iter().any(|&pair| is_other(pair, name)))
        .map(String::from)
        .collect();
    // For each case that has gone, the new one that is most like it.
    let apart = |gone: &CaseResult, come: &CaseResult| -> BTreeSet<String> {
        let names = gone.case.keys().chain(come.case.keys());
        names.filter(|&name| gone.case.get(name) != come.case.get(name)).cloned().collect()
    };
    let nearest = |gone: &&CaseResult| {
        unmatched[1].iter().map(|come| apart(gone, come)).min_by_key(BTreeSet::len)
    };
    let settings = unmatched[0].iter().take(20).filter_map(nearest).flatten().collect();
    let drifts = matched.iter().filter_map(|pair| {
        let [old, new] = pair.map(|case| case.metrics.get("floor_ns_per_packet"));
        Some(new?.median / old?.median).filter(|ratio| !(1.0 / DRIFT..=DRIFT).contains(ratio))
    });

    let differing = [
        ("the hosts differ in", hosts),
        ("the settings differ in", settings),
        ("what ran differs in", observed),
    ];
    let differing = differing.into_iter().filter(|(_, names): &(_, BTreeSet<_>)| !names.is_empty());
    let mut warnings: Vec<String> =
        differing.map(|(lead, names)| format!("{lead} {}", in_words(names))).collect();
    warnings.extend(drifts.take(1).map(|ratio| {
        format!("the bare wire's cost moved to {ratio:.2}x, so the host's own speed has changed")
    }));
    warnings.extend((!old.complete || !new.complete).then(|| "a run did not finish".into()));
    warnings
}

impl Difference {
    /// `threshold` is the share by which a figure may move without counting.
    pub fn between(old: &Results, new: &Results, threshold: f64) -> Difference {
        let ran = |result: &&CaseResult| result.status != Status::Skipped;
        let names = Names::among(&old.results.iter().chain(&new.results).collect::<Vec<_>>());
        let mut left: HashMap<&Settings, &CaseResult> =
            old.results.iter().filter(ran).map(|r| (&r.case, r)).collect();
        let (mut matched, mut others, mut come) = (Vec::new(), Vec::new(), Vec::new());
        for result in new.results.iter().filter(ran) {
            match left.remove(&result.case) {
                _ if result.status == Status::Failed => {
                    others.push(Row::of_case(result, Verdict::Failed, &names))
                }
                Some(earlier) if earlier.status == Status::Ok => matched.push([earlier, result]),
                _ => come.push(result),
            }
        }
        let gone: Vec<&CaseResult> =
            old.results.iter().filter(|result| left.contains_key(&result.case)).collect();
        others.extend(gone.iter().map(|result| Row::of_case(result, Verdict::Vanished, &names)));
        others.extend(come.iter().map(|result| Row::of_case(result, Verdict::New, &names)));

        let pairs: Vec<Pair> = matched.iter().copied().flat_map(pairs).collect();
        let risk = RISK / pairs.len().max(1) as f64;
        let rows: Vec<Row> = pairs
            .into_iter()
            .map(|pair| Row::of_pair(pair, threshold, risk, &names))
            .chain(others)
            .collect();
        let mut warnings = warnings(old, new, &matched, [gone, come]);
        if let few @ 1.. = rows.iter().filter(|row| row.note == Some(TOO_FEW)).count() {
            warnings.push(format!("for {}, the repeats are too few to show a change of a half: give a larger --repeat", counted(few, "figure")));
        }
        let is_regression = |row: &&Row| {
            matches!(row.verdict, Verdict::Worse | Verdict::Failed | Verdict::Vanished)
        };
        Difference {
            threshold,
            regressions: rows.iter().filter(is_regression).count(),
            rows,
            warnings,
        }
    }

    pub fn text(&self) -> String {
        let row = |row: &Row| {
            let [name, old, new] = row.cells.clone();
            let or_dash = |text: Option<String>| text.unwrap_or("-".into());
            let ratio = or_dash(row.ratio.map(|ratio| format!("{ratio:.2}")));
            let interval =
                or_dash(row.interval.map(|[low, high]| format!("{low:.2}–{:.2}", high.min(999.0))));
            let verdict = format!(
                "{:?}{}",
                row.verdict,
                row.note.map(|note| format!(" ({note})")).unwrap_or_default()
            );
            vec![
                name,
                or_dash(row.metric.clone()),
                old,
                new,
                ratio,
                interval,
                verdict.to_lowercase(),
            ]
        };
        let table = Table {
            title: format!(
                "New over old, with 95% intervals and a threshold of {}%",
                (1e6 * self.threshold).round() / 1e4
            ),
            header: ["case", "metric", "old", "new", "ratio", "interval", "verdict"]
                .map(String::from)
                .into(),
            rows: self.rows.iter().map(row).collect(),
        };
        let warnings = Section::of("Warnings", self.warnings.clone()).map(|section| section.text());
        let end = if self.regressions == 0 {
            "No regression.".into()
        } else {
            counted(self.regressions, "regression") + "."
        };
        [Some(table.text()), warnings, Some(end)]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("\n\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::Figure;

    fn metric(figure: fn(f64) -> Figure, samples: [f64; 3]) -> Metric {
        let mut metric = Metric::default();
        samples.into_iter().for_each(|value| metric.add(figure(value)));
        metric
    }

    /// The logarithms are -1, 0, 1 and 1, 2, 3, so there are 4 degrees of freedom, and t is 2.7764.
    #[test]
    fn the_interval_is_welch_s() {
        let (ratio, interval) = ratio(
            [-1.0, 0.0, 1.0].map(f64::exp).into_iter(),
            [1.0, 2.0, 3.0].map(f64::exp).into_iter(),
            0.05,
        );
        let reach = 2.7764 * (2.0f64 / 3.0).sqrt();
        let [low, high] = interval.unwrap().map(f64::ln);
        assert!(
            [ratio.ln() - 2.0, low - (2.0 - reach), high - (2.0 + reach)]
                .iter()
                .all(|miss| miss.abs() < 1e-3)
        );
    }

    #[test]
    fn a_bound_decides_only_in_the_direction_that_it_bounds() {
        let (slow, fast) = ([99.0, 100.0, 101.0], [199.0, 200.0, 201.0]);
        let is_larger =
            |larger, smaller| exceeds(&metric(larger, fast), &metric(smaller, slow), 1.1, 0.05);
        assert!(
            is_larger(Figure::at_least, Figure::exact)
                && !is_larger(Figure::exact, Figure::at_least)
        );
        assert!(!is_larger(|value| Figure::within(value / 2.0, value), Figure::exact));
    }
}
