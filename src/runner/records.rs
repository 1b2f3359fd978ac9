//! Gathers the repeats of each case into results.

use crate::error::Result;
use crate::lab::placement::Placement;
use crate::plan::Case;
use crate::results::{CaseResult, FORMAT, Host, Results, Sample, Status, Trial};

/// The cases of a run: those that were asked for, and then the floors that they lack.
pub struct Agenda {
    pub cases: Vec<Case>,
    /// For each case that was asked for, the one that gives it its floor.
    floors: Vec<Option<usize>>,
}

impl Agenda {
    pub fn new(mut cases: Vec<Case>) -> Agenda {
        let asked = cases.len();
        let mut floor_of = |index: usize| {
            let floor = cases[index].floor()?;
            cases.iter().position(|case| *case == floor).or_else(|| {
                cases.push(floor);
                Some(cases.len() - 1)
            })
        };
        let floors = (0..asked).map(&mut floor_of).collect();
        Agenda { cases, floors }
    }

    pub fn asked(&self) -> &[Case] {
        &self.cases[..self.floors.len()]
    }
}

pub struct Records {
    /// One for each case of the agenda, begun or not.
    all: Vec<CaseResult>,
    floors: Vec<Option<usize>>,
    results: Results,
}

impl Records {
    pub fn new(agenda: &Agenda, label: String, repeats: u32, placement: &Placement) -> Records {
        let record = |(index, case): (usize, &Case)| CaseResult {
            case: case.settings(),
            files: format!("cases/{:02}-{}-{}", index + 1, case.setup.datapath, case.test),
            ..CaseResult::default()
        };
        let results = Results {
            format: FORMAT,
            label,
            hopbench_version: env!("CARGO_PKG_VERSION"),
            command: std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect(),
            started: format!("{:.0}", jiff::Timestamp::now()),
            complete: false,
            repeats,
            host: Host::describe(placement),
            results: Vec::new(),
            floors: Vec::new(),
        };
        let all = agenda.cases.iter().enumerate().map(record).collect();
        Records { all, floors: agenda.floors.clone(), results }
    }

    /// The cases that have begun.
    pub fn results(&self) -> &Results {
        &self.results
    }

    /// Whether the case still needs its next repeat. A floor that was not asked for is needed only
    /// as long as a case that stands on it.
    pub fn is_live(&self, index: usize) -> bool {
        let is_ok = |index: usize| self.all[index].status == Status::Ok;
        let asked = self.floors.len();
        is_ok(index)
            && (index < asked
                || (0..asked).any(|case| self.floors[case] == Some(index) && is_ok(case)))
    }

    pub fn file(&self, index: usize, repeat: u32, name: &str) -> String {
        format!("{}/repeat-{repeat}/{name}", self.all[index].files)
    }

    pub fn add_trials(&mut self, index: usize, repeat: u32, trials: Vec<Trial>) {
        self.all[index].trials.extend(trials.into_iter().map(|trial| Trial { repeat, ..trial }));
    }

    pub fn add(&mut self, index: usize, outcome: Result<Sample>) {
        match outcome {
            Ok(sample) => self.all[index].add(sample),
            Err(error) => self.all[index].stop(error),
        }
        let mut all = self.all.clone();
        for (result, floor) in all.iter_mut().zip(&self.floors) {
            let sound = floor.map(|floor| &self.all[floor]).filter(|floor| !floor.is_spoilt());
            let cost = sound.and_then(|floor| floor.metrics.get("cpu_ns_per_packet"));
            if let Some(cost) = cost.filter(|_| !result.metrics.is_empty()) {
                result.metrics.insert("floor_ns_per_packet".into(), cost.clone());
            }
        }
        let begun =
            |results: Vec<CaseResult>| results.into_iter().filter(CaseResult::has_begun).collect();
        self.results.floors = begun(all.split_off(self.floors.len()));
        self.results.results = begun(all);
    }

    pub fn complete(&mut self) {
        self.results.complete = true;
    }
}
