//! Gathers the repeats of each case into results.

use std::collections::HashMap;

use crate::error::{Error, Result};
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
    /// The cases that have figures from before the run was resumed.
    pub(super) inherited: Vec<usize>,
    results: Results,
}

impl Records {
    pub fn new(
        agenda: &Agenda,
        label: String,
        repeats: u32,
        placement: &Placement,
        dut: Option<Host>,
    ) -> Records {
        let record = |(index, case): (usize, &Case)| CaseResult {
            case: case.settings(),
            files: format!("cases/{:02}-{}-{}", index + 1, case.setup.datapath, case.test),
            ..CaseResult::default()
        };
        let results = Results {
            format: FORMAT,
            label,
            hopbench_version: env!("CARGO_PKG_VERSION").into(),
            command: std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect(),
            plan: String::new(),
            description: None,
            caveat: None,
            baseline: None,
            started: format!("{:.0}", jiff::Timestamp::now()),
            complete: false,
            planned_cases: agenda.asked().len(),
            repeats,
            host: Host::describe(placement),
            dut,
            testbed: agenda.cases[0].setup.testbed.as_deref().cloned(),
            results: Vec::new(),
            floors: Vec::new(),
        };
        let all = agenda.cases.iter().enumerate().map(record).collect();
        Records { all, floors: agenda.floors.clone(), inherited: Vec::new(), results }
    }

    /// Takes up what an earlier run of the same cases has done.
    pub fn resume(&mut self, earlier: Results) -> Result<()> {
        let refusal = |why: String| {
            Error::usage(format!("cannot resume: {why}")).help("start a new run in another folder")
        };
        let mut differences = self.results.differences(&earlier);
        differences.extend(
            (earlier.hopbench_version != self.results.hopbench_version).then(|| "hopbench".into()),
        );
        if !differences.is_empty() {
            return Err(refusal(format!("that run had another {}", differences.join(" and "))));
        }
        if earlier.planned_cases != self.results.planned_cases {
            let (then, now) = (earlier.planned_cases, self.results.planned_cases);
            return Err(refusal(format!(
                "its cases were {then}, and these flags or this plan give {now}"
            )));
        }
        let places: HashMap<_, _> = self.all.iter().map(|new| new.files.clone()).zip(0..).collect();
        for old in earlier.results.into_iter().chain(earlier.floors) {
            let Some(&index) =
                places.get(&old.files).filter(|&&index| self.all[index].case == old.case)
            else {
                return Err(refusal(format!(
                    "these flags or this plan do not give its {}",
                    old.files
                )));
            };
            self.inherited.extend((!old.metrics.is_empty()).then_some(index));
            self.all[index] = old;
        }
        self.results.started = earlier.started;
        self.results.command = earlier.command;
        self.results.repeats = self.results.repeats.max(earlier.repeats);
        if self.results.label.is_empty() {
            self.results.label = earlier.label;
        }
        self.gather();
        Ok(())
    }

    /// Keeps what the run was asked for with its results.
    pub fn describe(&mut self, plan: String, [description, caveat, baseline]: [Option<String>; 3]) {
        let results = &mut self.results;
        (results.plan, results.description, results.caveat, results.baseline) =
            (plan, description, caveat, baseline);
    }

    /// The cases that have begun.
    pub fn results(&self) -> &Results {
        &self.results
    }

    /// Whether the case still needs that repeat. A floor that was not asked for is needed only
    /// as long as a case that stands on it.
    pub fn needs(&self, index: usize, repeat: u32) -> bool {
        let is_ok = |index: usize| self.all[index].status == Status::Ok;
        let asked = self.floors.len();
        is_ok(index)
            && self.all[index].limited_by_repeat.len() < repeat as usize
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
        self.gather();
    }

    fn gather(&mut self) {
        let mut all = self.all.clone();
        for (result, floor) in all.iter_mut().zip(&self.floors) {
            let sound = floor.map(|floor| &self.all[floor]).filter(|floor| !floor.is_spoilt());
            let cost = sound.and_then(|floor| floor.metrics.get("cpu_ns_per_packet"));
            result.metrics.remove("floor_ns_per_packet");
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
