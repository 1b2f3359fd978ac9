//! What the checks found, the warnings, and the cases that have no figures.

use std::collections::BTreeSet;

use hopbench_model::results::{CaseResult, Check, Effect, Fault, Results, Role, Status};
use hopbench_model::text::counted;

use crate::{Names, grouped, indented, listed};

/// The first few of `results` by name, and the number of the rest.
pub(super) fn some_of(results: &[&CaseResult], names: &Names) -> String {
    const NAMED: usize = 3;
    let mut items: Vec<String> =
        results.iter().take(NAMED).map(|result| names.case(result)).collect();
    if results.len() > NAMED {
        items.push(counted(results.len() - NAMED, "more case"));
    }
    listed(&items)
}

/// A list under a title.
pub struct Section {
    pub title: &'static str,
    pub entries: Vec<String>,
}

impl Section {
    pub fn of(title: &'static str, entries: Vec<String>) -> Option<Section> {
        (!entries.is_empty()).then_some(Section { title, entries })
    }

    pub fn text(&self) -> String {
        let entries: Vec<String> =
            self.entries.iter().map(|entry| indented("  - ", entry)).collect();
        format!("{}\n{}", self.title, entries.join("\n"))
    }
}

/// How the cases that are compared took turns.
pub(super) fn pairing(results: &Results, names: &Names) -> Option<Section> {
    let compared: BTreeSet<usize> = results
        .comparisons
        .iter()
        .filter(|own| own.may_drift())
        .flat_map(|own| [own.case, own.against])
        .collect();
    let (paired, unpaired): (Vec<&CaseResult>, Vec<_>) =
        compared.into_iter().map(|index| &results.results[index]).partition(|result| {
            result.counted_repeats().into_iter().any(|repeat| result.round_of(repeat).is_some())
        });
    let slices =
        || paired.iter().flat_map(|result| result.result_trials()).filter_map(|trial| trial.slices);
    let sliced = (!paired.is_empty()).then(|| {
        let (kept, again) = slices().fold((0, 0), |(kept, again), slices| (kept + slices.kept, again + slices.run_again));
        format!("{} took turns in {kept} slices. Run again, as the machine had taken a CPU away: {again}.", counted(paired.len(), "case"))
    });
    let whole = (!unpaired.is_empty()).then(|| {
        format!(
            "{} ran in whole trials, one after the other, so a drift of the machine widens their intervals.\nhelp: docs/method.md says what \
             cannot be cut into slices",
            some_of(&unpaired, names)
        )
    });
    Section::of("Paired", sliced.into_iter().chain(whole).collect())
}

pub(super) fn departures(results: &[&CaseResult]) -> Option<Section> {
    let all: Vec<&String> = results.iter().flat_map(|result| &result.departures).collect();
    let distinct = grouped(&all, |departure| departure).into_iter().map(|(text, _)| text.clone());
    let sizes =
        grouped(results, |result| (!result.departures.is_empty()).then(|| result.setting("size")));
    let is_short = !all.is_empty() && sizes.iter().filter(|size| size.0.is_some()).count() < 5;
    let few = is_short.then(|| "there are fewer than five frame sizes".into());
    Section::of("Departures from RFC 2544", distinct.chain(few).collect())
}

/// One entry for messages of one kind. Each message stands with its own cases, as it may quote their figures.
fn entry(all: &[(&CaseResult, String)], remedy: &str, names: &Names) -> String {
    const SHOWN: usize = 4;
    let groups = grouped(&all.iter().collect::<Vec<_>>(), |(_, message)| message);
    let cases = |group: &[&(&CaseResult, String)]| {
        some_of(&group.iter().map(|entry| entry.0).collect::<Vec<_>>(), names)
    };
    let mut lines: Vec<String> = groups
        .iter()
        .take(SHOWN)
        .map(|(message, group)| format!("{}: {message}", cases(group)))
        .collect();
    let rest: Vec<_> = groups.into_iter().skip(SHOWN).flat_map(|group| group.1).collect();
    lines.extend(
        (!rest.is_empty())
            .then(|| format!("{}: the same, with figures that results.json has", cases(&rest))),
    );
    format!("{}\nhelp: {remedy}", lines.join("\n"))
}

pub(super) fn warnings(results: &[&CaseResult], names: &Names) -> Option<Section> {
    let mut all: Vec<_> =
        results.iter().flat_map(|&r| r.warnings.iter().map(move |w| (r, w))).collect();
    all.sort_by_key(|(_, warning)| warning.kind);
    let entries = grouped(&all, |(_, warning)| warning.kind).into_iter().map(|(_, group)| {
        let messages: Vec<_> =
            group.iter().map(|(result, warning)| (*result, warning.message.clone())).collect();
        entry(&messages, &group[0].1.remedy, names)
    });
    Section::of("Warnings", entries.collect())
}

/// The faults that keep a case, or some of its repeats, out of the ranking.
pub(super) fn faults(results: &[&CaseResult], names: &Names) -> Option<Section> {
    let mut all = Vec::new();
    for &result in results {
        let faults: Vec<&Fault> =
            result.faults.iter().filter(|fault| fault.kind.effect() != Effect::Noted).collect();
        for (_, same) in grouped(&faults, |fault| fault.kind) {
            let repeats: Vec<String> =
                same.iter().flat_map(|fault| fault.repeat).map(|nth| nth.to_string()).collect();
            let message = match &repeats[..] {
                _ if result.sound_repeats().is_empty() => same[0].message.clone(),
                [only] => format!("repeat {only} is left out, as {}", same[0].message),
                several => format!(
                    "repeats {} are left out. In the first, {}",
                    listed(several),
                    same[0].message
                ),
            };
            all.push((same[0], (result, message)));
        }
    }
    all.sort_by_key(|(fault, _)| fault.kind);
    let entries = grouped(&all.iter().collect::<Vec<_>>(), |(fault, _)| fault.kind)
        .into_iter()
        .map(|(_, group)| {
            let (fault, messages) =
                (group[0].0, group.iter().map(|entry| entry.1.clone()).collect::<Vec<_>>());
            format!("[{}] {}", fault.check, entry(&messages, &fault.remedy, names))
        });
    Section::of("Checks that did not hold", entries.collect())
}

/// What was checked, and how many trials were run again for it.
pub(super) fn checks(results: &[&CaseResult]) -> Option<Section> {
    let checks: BTreeSet<Check> = results.iter().flat_map(|result| result.checks.clone()).collect();
    if checks.is_empty() {
        return None;
    }
    let trials = || results.iter().flat_map(|result| &result.trials);
    let checks: Vec<String> = checks.iter().map(Check::to_string).collect();
    let mut text =
        format!("{} had the checks {}", counted(trials().count(), "trial"), listed(&checks));
    if let frames @ 1.. = trials().map(|trial| trial.ledger.inspected).sum::<u64>() {
        text += &format!(", with {frames} frames checked in full");
    }
    let again = trials()
        .filter(|trial| trial.role == Role::Spoilt)
        .filter_map(|trial| trial.faults.first());
    let again: Vec<&Fault> =
        again.filter(|fault| fault.kind.effect() == Effect::RunsAgain).collect();
    let causes: Vec<String> = grouped(&again, |fault| fault.kind)
        .iter()
        .map(|(kind, same)| format!("{} for {kind}", same.len()))
        .collect();
    if !causes.is_empty() {
        text += &format!(". Thrown away: {}", listed(&causes));
    }
    Section::of("Checked", vec![text + "."])
}

pub(super) fn not_measured(results: &[&CaseResult], names: &Names) -> Vec<Section> {
    let sections =
        [("Skipped", Status::Skipped), ("Failed", Status::Failed)].map(|(title, status)| {
            let results: Vec<&CaseResult> =
                results.iter().copied().filter(|r| r.status == status).collect();
            let entries = grouped(&results, |result| (&result.reason, &result.remedy));
            let entries = entries.into_iter().map(|((reason, remedy), results)| {
                let help =
                    remedy.as_ref().map_or(String::new(), |remedy| format!("\nhelp: {remedy}"));
                format!(
                    "{}: {}{help}",
                    some_of(&results, names),
                    reason.as_deref().unwrap_or_default()
                )
            });
            Section::of(title, entries.collect())
        });
    sections.into_iter().flatten().collect()
}
