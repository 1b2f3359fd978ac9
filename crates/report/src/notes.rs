//! Warnings, and the cases that have no figures.

use hopbench_model::results::{CaseResult, Status};
use hopbench_model::text::counted;

use crate::{Names, grouped, indented, listed};

/// The first few of `results` by name, and the number of the rest.
fn some_of(results: &[&CaseResult], names: &Names) -> String {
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

pub(super) fn departures(results: &[&CaseResult]) -> Option<Section> {
    let all: Vec<&String> = results.iter().flat_map(|result| &result.departures).collect();
    let distinct = grouped(&all, |departure| departure).into_iter().map(|(text, _)| text.clone());
    let sizes =
        grouped(results, |result| (!result.departures.is_empty()).then(|| result.setting("size")));
    let is_short = !all.is_empty() && sizes.iter().filter(|size| size.0.is_some()).count() < 5;
    let few = is_short.then(|| "there are fewer than five frame sizes".into());
    Section::of("Departures from RFC 2544", distinct.chain(few).collect())
}

/// One entry for each kind. results.json has every case's own message.
pub(super) fn warnings(results: &[&CaseResult], names: &Names) -> Option<Section> {
    let mut all: Vec<_> =
        results.iter().flat_map(|&r| r.warnings.iter().map(move |w| (r, w))).collect();
    all.sort_by_key(|(_, warning)| warning.kind);
    let entries = grouped(&all, |(_, warning)| warning.kind).into_iter().map(|(_, group)| {
        let first = group[0].1;
        let (same, alike): (Vec<_>, Vec<_>) =
            group.iter().partition(|(_, w)| w.message == first.message);
        let cases = |group: Vec<&(&CaseResult, _)>| {
            some_of(&group.iter().map(|entry| entry.0).collect::<Vec<_>>(), names)
        };
        let likewise =
            if alike.is_empty() { String::new() } else { format!(" (likewise {})", cases(alike)) };
        format!("{}: {}{likewise}\nhelp: {}", cases(same), first.message, first.remedy)
    });
    Section::of("Warnings", entries.collect())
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
