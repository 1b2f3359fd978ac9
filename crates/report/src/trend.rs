//! Each case's main figure across several runs.

use std::collections::HashMap;

use hopbench_model::results::{CaseResult, Metric, Results, Status};

use crate::headline::Headline;
use crate::layouts::median;
use crate::matching::Matcher;
use crate::{Names, Table, headline};

pub struct Trend<'a> {
    /// Each run's label, or its date.
    pub runs: Vec<String>,
    pub cases: Vec<Course<'a>>,
    pub warnings: Vec<String>,
}

pub struct Course<'a> {
    /// The case's result in the first run that measured it.
    pub result: &'a CaseResult,
    pub name: String,
    pub headline: Headline,
    /// One for each run.
    pub metrics: Vec<Option<&'a Metric>>,
}

impl<'a> Trend<'a> {
    /// `None` for a single run.
    pub fn of(runs: &'a [Results]) -> Option<Trend<'a>> {
        let [first, _, ..] = runs else { return None };
        let name =
            |run: &Results| match runs.iter().filter(|other| other.label == run.label).count() {
                1 if !run.label.is_empty() => run.label.clone(),
                _ => run.started.chars().take(16).collect::<String>().replace('T', " "),
            };
        let all: Vec<&Results> = runs.iter().collect();
        let matcher = Matcher::among(&all);
        let names = Names::across(&all, &matcher);

        let (mut places, mut cases) = (HashMap::new(), Vec::<Course>::new());
        let keyed = runs
            .iter()
            .enumerate()
            .flat_map(|(nth, run)| matcher.keys(run).into_iter().map(move |case| (nth, case)));
        for (nth, (key, result)) in keyed.filter(|(_, (_, result))| result.status == Status::Ok) {
            let Some((headline, metric)) = headline::main(result) else { continue };
            let place = *places.entry(key).or_insert_with(|| {
                cases.push(Course {
                    result,
                    name: names.case(result),
                    headline,
                    metrics: vec![None; runs.len()],
                });
                cases.len() - 1
            });
            cases[place].metrics[nth] = Some(metric);
        }
        let warning = |run: &Results| {
            let differences = Some(run.differences(first)).filter(|all| !all.is_empty())?;
            Some(format!(
                "{} had another {} than {}.",
                name(run),
                differences.join(" and "),
                name(first)
            ))
        };
        Some(Trend {
            runs: runs.iter().map(name).collect(),
            cases,
            warnings: runs.iter().filter_map(warning).collect(),
        })
    }

    pub fn table(&self) -> Table {
        let row = |Course { name, headline, metrics, .. }: &Course| {
            let cells = metrics
                .iter()
                .map(|metric| metric.map_or("-".into(), |metric| median(metric, headline.scale)));
            [name.clone(), headline.what.into()].into_iter().chain(cells).collect()
        };
        Table {
            title: "Trend".into(),
            header: ["case".into(), "figure".into()].into_iter().chain(self.runs.clone()).collect(),
            rows: self.cases.iter().map(row).collect(),
        }
    }
}
