//! What every form of a report says, before it is laid out.

use crate::verdict::{Finding, Topic};
use hopbench_model::compare::groups;
use hopbench_model::plan::Test;
use hopbench_model::results::{CaseResult, Results, Status};
use strum::VariantArray;

use crate::answer::Ranking;
use crate::notes::Section;
use crate::ratios::{Ratios, Relative};
use crate::{Names, Table, answer, cliffs, disagreements, gate, notes, tables, verdict, why};

pub const UNFINISHED: &str = "The run did not finish: cases and repeats are missing.";

pub struct Digest<'a> {
    pub results: &'a Results,
    pub names: Names,
    /// The cases that have figures, by their tests.
    pub tests: Vec<(Test, Vec<&'a CaseResult>)>,
    pub answer: Vec<String>,
    pub findings: Vec<String>,
    pub gate: Vec<String>,
    pub tables: Vec<Table>,
    pub legend: Vec<&'static str>,
    pub relative: Relative<'a>,
    /// Departures, warnings, and what was not measured.
    pub notes: Vec<Section>,
}

impl<'a> Digest<'a> {
    pub fn of(results: &'a Results) -> Digest<'a> {
        let all: Vec<&CaseResult> = results.results.iter().collect();
        // A case that failed still shows its earlier repeats, unless all they say is that nothing was wrong.
        let has_figures = |result: &&CaseResult| {
            result.status == Status::Ok
                || (!result.metrics.is_empty() && result.test() != Some(Test::Verify))
        };
        let measured: Vec<&CaseResult> = all.iter().copied().filter(has_figures).collect();
        let names = Names::among(&all);
        let of_test = |&test: &Test| {
            (test, measured.iter().copied().filter(|result| result.test() == Some(test)).collect())
        };
        let mut tests: Vec<(Test, Vec<_>)> = Test::VARIANTS.iter().map(of_test).collect();
        tests.retain(|(_, results)| !results.is_empty());
        tests.sort_by_key(|(test, _)| test.report_order);

        let ratios = Ratios::of(results);
        let with_figures = |group: Vec<usize>| {
            group.into_iter().map(|index| all[index]).filter(has_figures).collect()
        };
        let groups =
            groups(&all.iter().map(|result| &result.case).collect::<Vec<_>>(), None).into_iter();
        let groups: Vec<Vec<&CaseResult>> =
            groups.map(with_figures).filter(|group: &Vec<_>| !group.is_empty()).collect();
        let rankings: Vec<Ranking> = groups.iter().filter_map(|group| Ranking::of(group)).collect();
        let (need_pps, mut tables, mut findings) = (results.aim.need_pps, Vec::new(), Vec::new());
        let answer = answer::lines(&rankings, &ratios, need_pps, &names);
        for &(test, ref results) in &tests {
            tables.extend(tables::of_test(test, results, &names));
            if test == Test::Max {
                findings.extend(cliffs::sentences(results, &names).into_iter().map(Finding::from));
            } else if test == Test::Cost {
                findings.extend(verdict::curves(results, &names).into_iter().map(Finding::from));
            }
            let groups = || groups.iter().filter(|group| group[0].test() == Some(test));
            findings.extend(verdict::findings(test, groups().cloned().collect(), &ratios, &names));
            for group in groups().filter(|_| answer.is_empty()) {
                let cores = need_pps.and_then(|need| answer::cores(group, need, &names));
                findings.extend(cores.map(|cores| {
                    Finding::from(names.conditions_without(group[0], &["rules"]).lead() + &cores)
                }));
            }
        }
        findings.extend(
            disagreements::sentences(&measured, &ratios, &names).into_iter().map(Finding::from),
        );
        findings.sort_by_key(|finding| finding.topic == Topic::Spoilt);
        let findings = findings.into_iter().map(|finding| finding.text).collect();

        let relative = match results.chosen_baseline() {
            Some(baseline) => Relative::to_baseline(&ratios, &baseline, &names),
            None => Relative::to_the_best(
                results,
                rankings.iter().flat_map(|ranking| ranking.over_the_best(&ratios)),
                &names,
            ),
        };
        tables
            .extend((relative.has_baseline && !relative.rows.is_empty()).then(|| relative.table()));

        let with_floors: Vec<&CaseResult> = results.all_cases().collect();
        let notes = [
            notes::pairing(results, &names),
            notes::checks(&with_floors),
            notes::faults(&with_floors, &names),
            notes::departures(&measured),
            notes::warnings(&with_floors, &names),
        ]
        .into_iter()
        .flatten();
        tables.extend(why::programs(results, &names));
        let notes = why::sections(results, &relative, &names)
            .chain(notes)
            .chain(notes::not_measured(&with_floors, &names))
            .collect();
        Digest {
            results,
            legend: tables::legend(&tables, &measured),
            gate: gate::lines(results, &ratios, &names),
            answer,
            names,
            tests,
            findings,
            tables,
            relative,
            notes,
        }
    }

    /// The cases that have figures.
    pub fn measured(&self) -> Vec<&'a CaseResult> {
        self.tests.iter().flat_map(|test| test.1.clone()).collect()
    }

    pub fn title(&self) -> &str {
        let Results { description, label, .. } = self.results;
        description
            .as_deref()
            .or(Some(label.as_str()).filter(|label| !label.is_empty()))
            .unwrap_or("hopbench report")
    }

    /// The run's label and time, what the host is, and the versions of all that ran.
    pub fn facts(&self) -> Vec<(String, String)> {
        let Results { label, started, host, dut, testbed, hopbench_version, results, .. } =
            self.results;
        let named = |whose: &str, facts: Vec<(&str, String)>| -> Vec<(String, String)> {
            facts.into_iter().map(|(name, value)| (format!("{whose}{name}"), value)).collect()
        };
        let facts = vec![("label", label.clone()), ("started", started.clone())];
        let mut facts: Vec<(String, String)> = named("", facts);
        facts.extend(named(if dut.is_some() { "tester: " } else { "" }, host.facts()));
        facts.extend(dut.iter().flat_map(|dut| named("datapath: ", dut.facts())));
        if let Some(testbed) = testbed {
            let [tester, datapath] = testbed.ports_in_words();
            let tuning =
                testbed.tune.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
            facts.extend(named(
                "",
                vec![
                    ("tester's ports", tester),
                    ("datapath's ports", datapath),
                    ("tuning", tuning),
                ],
            ));
        }
        facts.push(("hopbench".into(), hopbench_version.clone()));
        for (what, name) in [
            ("datapath", "datapath_version"),
            ("guest's kernel", "guest_kernel"),
            ("lab's kernel", "lab_kernel"),
            ("accelerator", "accelerator"),
        ] {
            let values = results.iter().filter_map(|result| result.observed.get(name)?.as_str());
            facts.extend(
                values
                    .collect::<std::collections::BTreeSet<_>>()
                    .into_iter()
                    .map(|value| (what.into(), value.into())),
            );
        }
        facts.retain(|fact| !fact.1.is_empty());
        facts
    }
}
