//! Whether each case of a run is better or worse than in another, or cannot be judged.

mod faults;
mod figures;
mod text;
mod welch;

use std::collections::{BTreeSet, HashMap};

use hopbench_model::plan::Settings;
use hopbench_model::results::{CaseResult, MODES, Results, Status};
use hopbench_model::units::{RATIO, Scale};
use serde::Serialize;

use crate::matching::{Matcher, values};
use crate::{Names, listed};

/// The chance that any of the intervals misses its truth.
const RISK: f64 = 0.05;
/// The modes that are the lab's, and not the datapath's. With another of these it is another experiment.
const LAB_MODES: [&str; 6] = ["mode", "receive_mode", "ring", "accelerator", "vhost_net", "tuning"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Verdict {
    Better,
    Worse,
    #[default]
    Indistinguishable,
    Unjudged,
    Failed,
    Vanished,
    New,
}

/// Why something was not judged.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
enum Doubt {
    #[serde(rename = "spoilt")]
    Spoilt,
    #[serde(rename = "too few repeats")]
    OneRepeat,
    #[serde(rename = "a zero")]
    Zero,
    #[serde(rename = "a run lacks it")]
    Missing,
    #[serde(rename = "only a bound")]
    OnlyBound,
    #[serde(rename = "the host's speed changed")]
    HostSpeed,
    #[serde(rename = "higher in every repeat, by uneven amounts")]
    UnevenLoss,
    #[serde(rename = "the lab ran in another mode")]
    OtherLab,
    #[serde(rename = "it failed in the old run")]
    OldFailed,
}

/// How a figure is judged.
#[derive(Clone, Copy)]
struct Rule {
    /// The share by which it may move without counting.
    threshold: f64,
    /// The chance that its own interval misses.
    risk: f64,
}

#[derive(Clone, Copy, Default)]
struct Judgement {
    /// The old one and the new.
    means: [Option<f64>; 2],
    ratio: Option<f64>,
    interval: Option<[f64; 2]>,
    verdict: Verdict,
    doubt: Option<Doubt>,
    may_have_missed: Option<f64>,
}

impl Judgement {
    fn unjudged(self, doubt: Doubt) -> Judgement {
        Judgement { verdict: Verdict::Unjudged, doubt: Some(doubt), may_have_missed: None, ..self }
    }
}

#[derive(Serialize)]
struct Row {
    case: Settings,
    metric: Option<String>,
    /// The geometric means of the repeats; of loss and damage, the plain means.
    old: Option<f64>,
    new: Option<f64>,
    /// New over old.
    ratio: Option<f64>,
    interval: Option<[f64; 2]>,
    verdict: Verdict,
    note: Option<Doubt>,
    /// The largest regression that the interval allows, if that is past the threshold: a share of the old figure,
    /// or for loss and damage, of the frames.
    may_have_missed: Option<f64>,
    #[serde(skip)]
    name: String,
    /// The two means, for people.
    #[serde(skip)]
    cells: [String; 2],
}

impl Row {
    fn new(
        case: &CaseResult,
        figure: Option<(&str, Scale)>,
        judgement: Judgement,
        names: &Names,
    ) -> Row {
        let Judgement { means, ratio, interval, verdict, doubt, may_have_missed } = judgement;
        let cell = |mean: Option<f64>| {
            figure.zip(mean).map_or("-".into(), |((_, scale), mean)| scale.show(mean))
        };
        Row {
            case: case.case.clone(),
            metric: figure.map(|(metric, _)| metric.into()),
            old: means[0],
            new: means[1],
            ratio,
            interval,
            verdict,
            note: doubt,
            may_have_missed,
            name: names.case(case),
            cells: means.map(cell),
        }
    }
}

#[derive(Serialize)]
pub struct Difference {
    threshold: f64,
    pub regressions: usize,
    /// The rows that were not judged; or one, if the runs have no case in common.
    pub unjudged: usize,
    /// The cases that both runs have measured.
    matched: usize,
    rows: Vec<Row>,
    warnings: Vec<String>,
}

/// The cases of two runs, by what became of them. One that was skipped is as good as absent.
#[derive(Default)]
struct Cases<'a> {
    matched: Vec<[&'a CaseResult; 2]>,
    failed: Vec<&'a CaseResult>,
    /// They failed only in the old run.
    mended: Vec<&'a CaseResult>,
    vanished: Vec<&'a CaseResult>,
    new: Vec<&'a CaseResult>,
}

impl<'a> Cases<'a> {
    fn of(old: &'a Results, new: &'a Results, matcher: &Matcher) -> Cases<'a> {
        let [old, new] = [old, new].map(|run| {
            let mut keys = matcher.keys(run);
            keys.retain(|(_, result)| result.status != Status::Skipped);
            keys
        });
        let mut left: HashMap<&Settings, &CaseResult> =
            old.iter().map(|(key, result)| (key, *result)).collect();
        let mut cases = Cases::default();
        for (key, result) in &new {
            match left.remove(key) {
                _ if result.status == Status::Failed => cases.failed.push(result),
                Some(earlier) if earlier.status == Status::Ok => {
                    cases.matched.push([earlier, result])
                }
                Some(_) => cases.mended.push(result),
                None => cases.new.push(result),
            }
        }
        cases.vanished =
            old.iter().filter(|(key, _)| left.contains_key(key)).map(|case| case.1).collect();
        cases
    }
}

/// What about the two runs, other than their figures, is not the same.
fn warnings(old: &Results, new: &Results, cases: &Cases, matcher: &Matcher) -> Vec<String> {
    let hosts = old.differences(new).into_iter().collect();
    let is_other = |mode: &&'static str| {
        cases.matched.iter().any(|[old, new]| old.other_mode(&new.observed, &[mode]).is_some())
    };
    // Another program is what a diff is for.
    let modes = MODES
        .into_iter()
        .filter(|&mode| mode != "xdp_tags")
        .filter(is_other)
        .map(String::from)
        .collect();
    // For each case that has gone, the new one that is most like it.
    let apart = |gone: &CaseResult, come: &CaseResult| -> BTreeSet<String> {
        let names = gone.case.keys().chain(come.case.keys());
        names.filter(|&name| gone.case.get(name) != come.case.get(name)).cloned().collect()
    };
    let nearest = |gone: &&CaseResult| {
        cases.new.iter().map(|come| apart(gone, come)).min_by_key(BTreeSet::len)
    };
    let settings = cases.vanished.iter().take(20).filter_map(nearest).flatten().collect();

    let differing = [
        ("the hosts differ in", hosts),
        ("the settings differ in", settings),
        ("what ran differs in", modes),
    ];
    let differing = differing.into_iter().filter(|(_, names): &(_, BTreeSet<_>)| !names.is_empty());
    let mut warnings: Vec<String> = differing
        .map(|(lead, names)| format!("{lead} {}", listed(&Vec::from_iter(names))))
        .collect();
    for setting in &matcher.single {
        let last_part = |run| values(run, setting).first().and_then(|path| path.rsplit('/').next());
        if let Some((old, new)) = last_part(old).zip(last_part(new)).filter(|(old, new)| old != new)
        {
            warnings.push(format!("the {setting} `{new}` is compared with `{old}`"));
        }
    }
    warnings.extend(cases.matched.iter().find_map(|&pair| figures::drift(pair)).map(|ratio| {
        format!("the bare wire's cost moved to {ratio:.2}x, so the host's own speed has changed")
    }));
    warnings.extend((!old.complete || !new.complete).then(|| "a run did not finish".into()));
    warnings
}

impl Difference {
    /// `threshold` is the share by which a figure may move without counting.
    pub fn between(old: &Results, new: &Results, threshold: f64) -> Difference {
        let matcher = Matcher::among(&[old, new]);
        let (names, cases) = (Names::across(&[old, new], &matcher), Cases::of(old, new, &matcher));
        let pairs: Vec<_> =
            cases.matched.iter().map(|&both| (figures::pairs(both), faults::pairs(both))).collect();
        let count: usize = pairs.iter().map(|(figures, faults)| figures.len() + faults.len()).sum();
        let rule = Rule { threshold, risk: RISK / count.max(1) as f64 };

        let mut rows = Vec::new();
        for (figures, faults) in &pairs {
            for pair in figures {
                let [old, new] = pair.cases;
                let judgement = match old.other_mode(&new.observed, &LAB_MODES) {
                    Some(_) => pair.judge(rule).unjudged(Doubt::OtherLab),
                    None => pair.judge(rule),
                };
                let mut row = Row::new(
                    new,
                    Some((&pair.headline.metric, pair.headline.scale)),
                    judgement,
                    &names,
                );
                for (cell, metric) in row.cells.iter_mut().zip(pair.metrics()) {
                    cell.insert_str(0, &metric.map(super::layouts::marks).unwrap_or_default());
                }
                rows.push(row);
            }
            let row = |pair: &faults::Pair| {
                Row::new(pair.cases[1], Some((pair.metric, RATIO)), pair.judge(rule), &names)
            };
            rows.extend(faults.iter().map(row));
        }
        let plain = |verdict| Judgement { verdict, ..Judgement::default() };
        for (cases, judgement) in [
            (&cases.failed, plain(Verdict::Failed)),
            (&cases.vanished, plain(Verdict::Vanished)),
            (&cases.mended, Judgement::default().unjudged(Doubt::OldFailed)),
            // An old run that was cut short might have had them.
            (
                &cases.new,
                if old.complete {
                    plain(Verdict::New)
                } else {
                    Judgement::default().unjudged(Doubt::Missing)
                },
            ),
        ] {
            rows.extend(cases.iter().map(|case| Row::new(case, None, judgement, &names)));
        }

        let with = |verdicts: &[Verdict]| {
            rows.iter().filter(|row| verdicts.contains(&row.verdict)).count()
        };
        let mut warnings = warnings(old, new, &cases, &matcher);
        if rows.iter().any(|row| row.note == Some(Doubt::OneRepeat)) {
            warnings.push("one repeat is too few to show the noise: give a larger --repeat".into());
        }
        Difference {
            threshold,
            regressions: with(&[Verdict::Worse, Verdict::Failed, Verdict::Vanished]),
            unjudged: with(&[Verdict::Unjudged]).max(cases.matched.is_empty().into()),
            matched: cases.matched.len(),
            rows,
            warnings,
        }
    }
}
