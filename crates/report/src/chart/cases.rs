//! The charts of bars: a row for each case, or for each of its cores or queues.

use std::collections::BTreeMap;

use hopbench_model::compare::{Ratio, Verdict};
use hopbench_model::results::{CaseResult, Ledger, median};
use hopbench_model::units;
use hopbench_model::units::{PERCENT, Scale, TIMES};

use super::{Bar, Body, Chart, Colour, MOST_BARS, Value, bar, noted, split};
use crate::ratios::{NO_INTERVAL, Relative, Row, interval, times};
use crate::{Names, grouped, headline};

/// Each bar has the name of the chart that it goes in, if there must be several.
fn bars(title: &str, scale: Scale, bars: Vec<(Bar, String)>) -> Vec<Chart> {
    split(
        title,
        bars,
        MOST_BARS,
        |bar| bar.1.clone(),
        |bars| Body::Bars { scale, bars: bars.into_iter().map(|bar| bar.0).collect() },
    )
}

/// `results` are of one test.
pub fn headlines(results: &[&CaseResult], names: &Names) -> Vec<Chart> {
    let Some((headline, _)) = results.iter().find_map(|result| headline::main(result)) else {
        return Vec::new();
    };
    let of_case = |result: &&CaseResult| {
        let label = names.conditions(result).after(&names.subject(result), ", ");
        let bar = bar(label, result, headline::main(result)?.1, headline.scale);
        let floor =
            result.test()?.cost.and_then(|ids| result.metric(ids.floor)).map(|floor| floor.median);
        Some((Bar { reference: floor, ..bar }, String::new()))
    };
    let all: Vec<_> = results.iter().filter_map(of_case).collect();
    let floor = all
        .iter()
        .any(|bar| bar.0.reference.is_some())
        .then(|| "The black tick is the floor: what the wire alone costs.".into());
    noted(
        bars(&(headline.what[..1].to_uppercase() + &headline.what[1..]), headline.scale, all),
        floor,
    )
}

pub fn relative(relative: &Relative) -> Vec<Chart> {
    let of_row = |&Row { result, ref name, ratio: median, ref comparison, .. }: &Row| {
        let (Ratio { low, high, .. }, mark, verdict) = match comparison {
            Some(own) => {
                let mark = if own.verdict == Verdict::Undecided { "?" } else { "" };
                (own.ratio, mark, format!("{}: {}", interval(own.ratio), own.verdict))
            }
            None => (Ratio { median, low: median, high: median }, "?", NO_INTERVAL.into()),
        };
        // An interval from few repeats may reach so far that no bar could be seen beside it.
        let (value, text) = (
            Value { median, low, high: high.min(3.0 * median), mark },
            format!("{} ({verdict})", times(median)),
        );
        Bar { label: name.clone(), colour: Colour::of(result), value, text, reference: Some(1.0) }
    };
    let rows: Vec<&Row> = relative.rows.iter().collect();
    let of_metric = |(what, rows): (&str, Vec<&Row>)| {
        let each = rows.into_iter().map(|row| (of_row(row), String::new()));
        bars(&format!("{}: {what}", relative.title), TIMES, each.collect())
    };
    noted(
        grouped(&rows, |row| row.what).into_iter().flat_map(of_metric).collect(),
        ["Thin lines are 95% intervals, and the black tick is a ratio of 1.".into()],
    )
}

/// Where the frames went, of the cases that lost any.
pub fn fates(results: &[&CaseResult], names: &Names) -> Vec<Chart> {
    type Frames = fn(&Ledger) -> u64;
    let fates: [(&str, Frames); 6] = [
        ("received", |ledger| ledger.received),
        ("refused by a full ring", |ledger| ledger.refused),
        ("dropped in the datapath", |ledger| {
            ledger
                .drops
                .values()
                .sum::<u64>()
                .saturating_sub(ledger.dropped_by_tester() + ledger.dropped_by_guests())
        }),
        ("dropped at a guest", Ledger::dropped_by_guests),
        ("dropped by the tester", Ledger::dropped_by_tester),
        ("corrupted or unattributed", |ledger| {
            ledger.corrupted + ledger.unattributed.max(0) as u64
        }),
    ];
    let row = |result: &&CaseResult| {
        let total = |frames: Frames| {
            result.result_trials().map(|trial| frames(&trial.ledger)).sum::<u64>() as f64
        };
        let shares =
            fates.map(|(_, frames)| 100.0 * total(frames) / total(|ledger| ledger.offered));
        let (worst, share) = fates.iter().zip(shares).skip(1).max_by(|a, b| a.1.total_cmp(&b.1))?;
        (share > 0.0).then(|| {
            (names.case(result), format!("{} {}", units::percent(share), worst.0), shares.to_vec())
        })
    };
    let rows: Vec<_> = results.iter().filter_map(row).collect();
    let parts: Vec<_> = fates.iter().map(|fate| fate.0).zip(Colour::FATES).collect();
    let charts = split(
        "Where the frames went",
        rows,
        MOST_BARS,
        |_| String::new(),
        |rows| Body::Shares { parts: parts.clone(), rows },
    );
    noted(charts, ["Of the frames that were offered. Cases that lost none are left out.".into()])
}

/// A bar for each part of a case that has one, from its share in each repeat.
fn shares(
    result: &CaseResult,
    names: &Names,
    each: impl Iterator<Item = (String, f64)>,
) -> Vec<(Bar, String)> {
    let mut parts = BTreeMap::<String, Vec<f64>>::new();
    each.filter(|part| part.1.is_finite())
        .for_each(|(part, share)| parts.entry(part).or_default().push(share));
    let of_part = |(part, shares): (String, Vec<f64>)| {
        let each = || shares.iter().copied();
        let value = Value {
            median: median(each()),
            low: each().fold(f64::MAX, f64::min),
            high: each().fold(0.0, f64::max),
            mark: "",
        };
        let (label, text) =
            (format!("{part}: {}", names.case(result)), units::percent(value.median));
        (Bar { label, colour: Colour::of(result), value, text, reference: None }, String::new())
    };
    parts.into_iter().map(of_part).collect()
}

pub fn cores(results: &[&CaseResult], names: &Names) -> Vec<Chart> {
    let of_case = |result: &&CaseResult| {
        let of_trials = result.result_trials().flat_map(|trial| {
            let mut busy = BTreeMap::<usize, u64>::new();
            trial
                .cpu
                .threads
                .iter()
                .for_each(|thread| *busy.entry(thread.cpu).or_default() += thread.busy_ns);
            busy.into_iter().map(|(cpu, ns)| {
                (format!("CPU {cpu}"), (100.0 * ns as f64 / trial.duration_ns as f64).min(100.0))
            })
        });
        shares(result, names, of_trials)
    };
    // At a set rate on one core, the cost says the same.
    let tells = |result: &&&CaseResult| {
        result.test().is_some_and(|test| test.finds_limit && !test.is_of_rfc2544)
            || result
                .observed
                .get("datapath_cpus")
                .and_then(|cpus| cpus.as_array())
                .is_some_and(|cpus| cpus.len() > 1)
    };
    let mut all: Vec<_> = results.iter().filter(tells).map(of_case).collect();
    // One full core in every case is what "limited by" says already.
    if all.iter().all(|cores| matches!(&cores[..], [(only, _)] if only.value.median >= 95.0)) {
        all.clear();
    }
    let charts =
        bars("Use of each of the datapath's cores", PERCENT, all.into_iter().flatten().collect());
    noted(charts, ["Busy time, without a poller's spinning.".into()])
}

pub fn queues(results: &[&CaseResult], names: &Names) -> Vec<Chart> {
    let of_case = |result: &&CaseResult| {
        let of_trials = result.result_trials().flat_map(|trial| &trial.ovs).flat_map(|ovs| {
            let first_port = || ovs.counts.queues.iter().filter(|queue| queue.port == 0);
            let all: u64 = first_port().map(|queue| queue.packets).sum();
            first_port().map(move |queue| {
                (
                    format!("queue {} on CPU {}", queue.queue, queue.cpu),
                    100.0 * queue.packets as f64 / all as f64,
                )
            })
        });
        Some(shares(result, names, of_trials)).filter(|bars| bars.len() > 1)
    };
    bars(
        "The first port's packets, by queue",
        PERCENT,
        results.iter().filter_map(of_case).flatten().collect(),
    )
}
