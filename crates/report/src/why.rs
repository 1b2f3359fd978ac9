//! What the profiles and the traced trials say, in words.

use std::collections::{BTreeMap, BTreeSet};

use hopbench_model::compare::Verdict;
use hopbench_model::plan::Test;
use hopbench_model::results::{CaseResult, Part, Profile, Results, median};
use hopbench_model::units::{BYTES, RATIO, Scale, TIME};

use crate::notes::Section;
use crate::ratios::Relative;
use crate::{Names, Table, listed};

/// So many parts of a cost are named, and so many of what makes a difference.
const PARTS_NAMED: usize = 4;
const CAUSES_NAMED: usize = 3;
/// A share has grown if it has by this many standard errors. Many are looked at, so two would name some by chance.
const SURE: f64 = 3.0;

/// A profile, with the cost that its shares are of.
#[derive(Clone, Copy)]
pub struct Split<'a> {
    pub profile: &'a Profile,
    /// `None` for a test that counts no frames.
    pub cost: Option<(f64, Scale)>,
}

fn by_size<'a>(all: impl Iterator<Item = (&'a str, f64)>) -> Vec<(&'a str, f64)> {
    let mut all: Vec<_> = all.collect();
    all.sort_by(|one, other| other.1.total_cmp(&one.1));
    all
}

impl<'a> Split<'a> {
    pub fn of(result: &'a CaseResult) -> Option<Split<'a>> {
        let cost = match result.test()?.cost {
            Some(ids) => {
                result.metric(ids.whole).map(|metric| (metric.median, ids.whole.kind().scale))
            }
            None => {
                let trials = result.result_trials().filter(|trial| trial.pps > 0.0);
                let each: Vec<f64> = trials
                    .map(|trial| {
                        1e9 * trial.cpu.busy_ns as f64 / trial.duration_ns as f64 / trial.pps
                    })
                    .collect();
                (!each.is_empty()).then(|| (median(each.into_iter()), TIME))
            }
        };
        Some(Split { profile: result.profile.as_deref()?, cost })
    }

    /// The largest first.
    pub fn parts(self) -> Vec<(&'a str, f64)> {
        by_size(self.profile.parts.iter().map(|(name, share)| (Part::label_of(name), *share)))
    }

    fn functions(self) -> Vec<(&'a str, f64)> {
        self.profile.functions.iter().map(|own| (own.name.as_str(), own.share)).collect()
    }

    /// That share of the cost, or in percent if there is none.
    pub fn show(self, share: f64) -> String {
        self.cost.map_or_else(|| RATIO.show(share), |(cost, scale)| scale.show(cost * share))
    }

    /// Those of `shares` that cost more here than in `base`, beyond the noise of sampling. The largest first.
    fn grown(self, base: Split<'a>, shares: fn(Split<'a>) -> Vec<(&'a str, f64)>) -> Vec<String> {
        let Some(((cost, scale), (base_cost, _))) = self.cost.zip(base.cost) else {
            return Vec::new();
        };
        let before: BTreeMap<_, _> = shares(base).into_iter().collect();
        let variance = |split: Split, cost: f64, share: f64| {
            cost * cost * share * (1.0 - share) / split.profile.samples.max(1) as f64
        };
        let rise = |(name, share): (&'a str, f64)| {
            let was = before.get(name).copied().unwrap_or(0.0);
            let (rise, noise) = (
                cost * share - base_cost * was,
                (variance(self, cost, share) + variance(base, base_cost, was)).sqrt(),
            );
            (rise > SURE * noise && rise > 0.1 * (cost - base_cost)).then_some((name, rise))
        };
        let all = by_size(shares(self).into_iter().filter_map(rise));
        all.into_iter()
            .take(CAUSES_NAMED)
            .map(|(name, rise)| format!("{name} by {}", scale.show(rise)))
            .collect()
    }
}

/// The two, with the costs in the paired `ratio` if there is one. `None` unless the first costs more.
fn dearer<'a>(
    case: &'a CaseResult,
    base: &'a CaseResult,
    ratio: Option<f64>,
) -> Option<(Split<'a>, Split<'a>, String)> {
    let (mut own, base) = (Split::of(case)?, Split::of(base)?);
    let (base_cost, scale) = base.cost?;
    let cost = ratio.map_or(own.cost?.0, |ratio| ratio * base_cost);
    own.cost = Some((cost, scale));
    (cost > base_cost).then(|| (own, base, scale.show(cost - base_cost)))
}

/// "1.30 µs more a frame: netfilter is dearer by 1.10 µs".
pub fn difference(case: &CaseResult, base: &CaseResult, ratio: Option<f64>) -> Option<String> {
    let (own, base, more) = dearer(case, base, ratio)?;
    Some(match &own.grown(base, Split::parts)[..] {
        [] => format!("{more} more a frame, and no part stands out"),
        parts => format!("{more} more a frame, and is dearer in {}", listed(parts)),
    })
}

/// For a case that has failed a gate.
pub fn grown_functions(case: &CaseResult, base: &CaseResult, ratio: Option<f64>) -> String {
    match dearer(case, base, ratio).map(|(own, base, _)| own.grown(base, Split::functions)) {
        None if case.profile.is_none() && case.test() != Some(Test::Program) => {
            " --profile would name the functions that grew.".into()
        }
        None => String::new(),
        Some(all) if all.is_empty() => " No one function is shown to have grown.".into(),
        Some(all) => format!(" What grew: {}.", listed(&all)),
    }
}

fn parts(result: &CaseResult, names: &Names) -> Option<String> {
    let split = Split::of(result)?;
    let all = split.parts().into_iter().take(PARTS_NAMED);
    let parts: Vec<String> =
        all.map(|(label, share)| format!("{label} {}", split.show(share))).collect();
    let whole = split.cost.map(|_| format!(", {} a frame", split.show(1.0))).unwrap_or_default();
    let idle = split
        .profile
        .idle
        .map(|idle| format!(" Its poller also spun idle for {} of its time.", RATIO.show(idle)));
    Some(format!(
        "{}{whole}: {}.{}",
        names.case(result),
        parts.join(", "),
        idle.unwrap_or_default()
    ))
}

fn differences(results: &Results, relative: &Relative, names: &Names) -> Vec<String> {
    let mut said = BTreeSet::new();
    let decided = relative
        .rows
        .iter()
        .flat_map(|row| &row.comparison)
        .filter(|own| matches!(own.verdict, Verdict::More | Verdict::Less));
    let line = |own: &hopbench_model::compare::Comparison| {
        let [case, base] = [own.case, own.against].map(|index| &results.results[index]);
        let test = case
            .test()
            .filter(|test| !test.times_delays && said.insert((own.case, own.against)))?;
        let ratio = test.cost.map(|_| own.ratio.median);
        [(case, base, ratio), (base, case, ratio.map(f64::recip))].into_iter().find_map(
            |(case, base, ratio)| {
                Some(format!(
                    "Against {}, {} takes {}.",
                    names.subject(base),
                    names.case(case),
                    difference(case, base, ratio)?
                ))
            },
        )
    };
    decided.filter_map(line).collect()
}

fn fates(result: &CaseResult, names: &Names) -> Option<String> {
    let trial = result
        .trials
        .iter()
        .rfind(|trial| trial.trace.is_some())
        .filter(|trial| trial.ledger.lost > 0)?;
    let (ledger, events) = (&trial.ledger, &trial.trace.as_ref()?.events);
    let mut places: Vec<String> =
        ledger.drops.iter().map(|(place, frames)| format!("{frames} at {place}")).collect();
    places.extend(
        (ledger.unattributed > 0).then(|| format!("{} that nothing explains", ledger.unattributed)),
    );
    let failed = events.iter().filter(|event| event.0.starts_with("could not"));
    let failed: String = failed.map(|(what, frames)| format!(" {frames} {what}.")).collect();
    Some(format!(
        "{}: of {} frames, {}.{failed}",
        names.case(result),
        ledger.offered,
        listed(&places)
    ))
}

pub fn sections(
    results: &Results,
    relative: &Relative,
    names: &Names,
) -> impl Iterator<Item = Section> + use<> {
    let each = |line: fn(&CaseResult, &Names) -> Option<String>| {
        results.results.iter().filter_map(|result| line(result, names)).collect()
    };
    let all = [
        Section::of("What makes the difference", differences(results, relative, names)),
        Section::of("Where the time goes", each(parts)),
        Section::of("Where frames were lost, in a traced trial", each(fates)),
    ];
    all.into_iter().flatten()
}

pub fn programs(results: &Results, names: &Names) -> Option<Table> {
    let mut rows = Vec::new();
    for result in &results.results {
        let Some(trace) = result.trials.iter().rev().find_map(|trial| trial.trace.as_ref()) else {
            continue;
        };
        let verdicts: Vec<String> = trace
            .xdp_verdicts
            .iter()
            .map(|(verdict, frames)| format!("{verdict} {frames}"))
            .collect();
        for program in &trace.programs {
            let (large, small): (Vec<_>, Vec<_>) =
                program.maps.iter().partition(|map| map.1 >= 1000);
            let mut maps: Vec<String> = large
                .iter()
                .map(|(name, bytes)| format!("{name} {}", BYTES.show(*bytes as f64)))
                .collect();
            maps.extend((!small.is_empty()).then(|| format!("{} under 1 kB", small.len())));
            rows.push(vec![
                names.case(result),
                program.name.clone(),
                program.runs.to_string(),
                TIME.show(program.run_ns as f64 / program.runs as f64),
                program.verified_instructions.map_or("-".into(), |count| count.to_string()),
                BYTES.show(program.jited_bytes.into()),
                verdicts.join(", "),
                maps.join(", "),
            ]);
        }
    }
    let header = ["case", "program", "runs", "a run", "verified", "compiled", "verdicts", "maps"]
        .map(String::from)
        .into();
    (!rows.is_empty()).then(|| Table {
        title: "BPF programs, as the kernel counts them in a traced trial".into(),
        header,
        rows,
    })
}

#[cfg(test)]
mod tests {
    use hopbench_model::results::{Figure, Function, Sample};

    use super::*;

    fn result(ns: f64, samples: u64, parts: &[(&str, f64)]) -> CaseResult {
        let mut result =
            CaseResult { case: [("test".into(), "cost".into())].into(), ..CaseResult::default() };
        let profile = Profile {
            samples,
            parts: parts.iter().map(|&(name, share)| (name.into(), share)).collect(),
            functions: parts
                .iter()
                .map(|&(name, share)| Function { name: format!("in_{name}"), share })
                .collect(),
            ..Profile::default()
        };
        result.add(Sample {
            figures: vec![("cpu_ns_per_packet".into(), Figure::exact(ns))],
            profile: Some(profile.into()),
            ..Sample::default()
        });
        result
    }

    #[test]
    fn a_difference_is_of_the_paired_costs() {
        let (base, case) = (
            result(1000.0, 4000, &[("bridge", 1.0)]),
            result(2300.0, 4000, &[("bridge", 0.5), ("netfilter", 0.5)]),
        );
        assert_eq!(
            difference(&case, &base, Some(2.0)).unwrap(),
            "1.00 µs more a frame, and is dearer in netfilter by 1.00 µs"
        );
        assert_eq!(
            grown_functions(&case, &base, Some(2.0)),
            " What grew: in_netfilter by 1.00 µs."
        );
        assert_eq!(difference(&base, &case, None), None);
    }

    #[test]
    fn the_noise_of_sampling_names_nothing() {
        let (base, case) = (
            result(1000.0, 200, &[("bridge", 0.5), ("skb", 0.5)]),
            result(1030.0, 200, &[("bridge", 0.55), ("skb", 0.45)]),
        );
        assert!(difference(&case, &base, None).unwrap().ends_with("no part stands out"));
    }
}
