//! Opens what an earlier run stored.

use std::collections::HashMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{CaseResult, FORMAT, Fault, Results, WarningKind};
use crate::error::{Context, Error, Result};
use crate::files::read_text;
use crate::plan::CpuIdle;

pub(super) const RESULTS: &str = "results.json";
/// The repeats that have ended since results.json was written, each as a line.
pub(super) const UPDATES: &str = "updates.jsonl";
const MOST_BYTES: u64 = 2_000_000_000;

/// A case as it stands after a repeat.
#[derive(Serialize, Deserialize)]
pub struct Update {
    pub is_floor: bool,
    #[serde(default)]
    pub is_twin: bool,
    /// The case has only the trials that follow these.
    pub earlier_trials: usize,
    pub case: CaseResult,
}

impl CaseResult {
    /// Results that do not say how idle CPUs were kept are from when they were left to sleep.
    fn take_idle_cpus_as_asleep(&mut self) {
        if self.test().is_some_and(|test| test.times_delays) && !self.metrics.is_empty() {
            self.observed.entry("cpu_idle".into()).or_insert(CpuIdle::Sleep.to_string().into());
        }
    }

    /// Results from before there were checks have their faults as warnings, which do not say in which repeat.
    fn make_faults_of_warnings(&mut self) {
        for warning in std::mem::take(&mut self.warnings) {
            let WarningKind::Fault(kind) = warning.kind else {
                self.warnings.push(warning);
                continue;
            };
            let fault = Fault { remedy: warning.remedy, ..kind.with(warning.message) };
            let repeats = 1..=self.limited_by_repeat.len().max(1);
            self.faults
                .extend(repeats.map(|repeat| Fault { repeat: Some(repeat), ..fault.clone() }));
        }
    }
}

impl Results {
    /// Takes in updates in their order. To take one in again changes nothing.
    fn update(&mut self, updates: Vec<Update>) {
        let (floors, asked): (Vec<_>, Vec<_>) =
            updates.into_iter().partition(|update| update.is_floor);
        let (twins, asked): (Vec<_>, Vec<_>) = asked.into_iter().partition(|update| update.is_twin);
        for (cases, updates) in
            [(&mut self.results, asked), (&mut self.floors, floors), (&mut self.twins, twins)]
        {
            let mut by_files: HashMap<_, _> =
                cases.drain(..).map(|case| (case.files.clone(), case)).collect();
            for Update { earlier_trials, mut case, .. } in updates {
                let mut earlier = by_files.remove(&case.files).unwrap_or_default().trials;
                earlier.truncate(earlier_trials);
                case.trials.splice(..0, earlier);
                by_files.insert(case.files.clone(), case);
            }
            cases.extend(by_files.into_values());
            cases.sort_by_cached_key(CaseResult::number);
        }
    }

    /// `path` is a folder of results, or its results.json.
    pub fn open(path: &Path) -> Result<Results> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }

        let path = if path.is_dir() { path.join(RESULTS) } else { path.into() };
        let text = read_text(&path, MOST_BYTES)?;
        let damaged =
            |error: Error| error.into_usage().help("it is damaged, or hopbench did not write it");
        let action = format!("read {}", path.display());
        let Header { format } = serde_json::from_str(&text).cannot(&action).map_err(damaged)?;
        if format != FORMAT {
            return Err(Error::usage(format!(
                "{} has format {format}, and this hopbench reads format {FORMAT}",
                path.display()
            ))
            .help("open it with the hopbench that wrote it, or a later one"));
        }
        let mut results: Results = serde_json::from_str(&text).cannot(&action).map_err(damaged)?;
        let updates = path.with_file_name(UPDATES);
        if path.ends_with(RESULTS) && updates.exists() {
            let text = read_text(&updates, MOST_BYTES)?;
            // A run that was killed may have left its last line unfinished.
            let lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            let all = lines.map(serde_json::from_str).collect::<Result<_, _>>();
            results.update(all.cannot(format!("read {}", updates.display())).map_err(damaged)?);
        }
        if results.aim.may_stop_early {
            results.repeats = results
                .all_cases()
                .map(|case| case.repeats_done() as u32)
                .fold(results.repeats, u32::max);
        }
        for case in results.all_cases_mut() {
            case.make_faults_of_warnings();
            case.take_idle_cpus_as_asleep();
        }
        let unsound = results
            .all_cases()
            .flat_map(|case| &case.metrics)
            .find(|(_, metric)| !metric.is_sound());
        match unsound {
            Some((name, _)) => Err(damaged(Error::usage(format!(
                "cannot {action}: the samples of a {name} do not fit it"
            )))),
            None => Ok(results.compared()),
        }
    }
}
