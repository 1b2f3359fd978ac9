//! Gathers the repeats of each case into results.

use std::collections::{HashMap, HashSet};

use hopbench_model::error::{Error, Result};
use hopbench_model::metrics::MetricId::{CpuNsPerPacket, FloorNsPerPacket};
use hopbench_model::placement::Placement;
use hopbench_model::plan::Case;
use hopbench_model::results::{
    CaseResult, FORMAT, Host, MODES, REPEAT_PLAN, Results, Role, Sample, Status, Trial, Update,
};

use super::inputs::Inputs;

/// The cases of a run: those that were asked for, and then the floors that they lack.
pub struct Agenda {
    pub cases: Vec<Case>,
    /// For each case that was asked for, the one that gives it its floor.
    floors: Vec<Option<usize>>,
}

impl Agenda {
    pub fn new(mut cases: Vec<Case>) -> Agenda {
        let asked = cases.len();
        let bare = cases.iter().enumerate().filter(|(_, case)| case.floor().as_ref() == Some(case));
        let mut places: HashMap<_, _> =
            bare.map(|(index, case)| (case.settings(), index)).collect();
        let floor_of = |index: usize| {
            let floor = cases[index].floor()?;
            Some(*places.entry(floor.settings()).or_insert_with(|| {
                cases.push(floor);
                cases.len() - 1
            }))
        };
        let floors = (0..asked).map(floor_of).collect();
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
    /// For each floor, the cases that stand on it.
    standing_on: HashMap<usize, Vec<usize>>,
    /// The cases that were sound, and had figures, when the run was resumed.
    pub(super) inherited: HashSet<usize>,
    /// Those that had failed then, and have not been tried again yet.
    to_retry: HashSet<usize>,
    pub inputs: Inputs,
    /// All but the cases and the inputs.
    pub run: Results,
}

impl Records {
    /// A case gets up to this many further repeats, to make up for those that failed a check.
    pub const MOST_MADE_UP: u32 = 2;

    pub fn new(
        agenda: &Agenda,
        label: String,
        repeats: u32,
        placement: &Placement,
        dut: Option<Host>,
        inputs: Inputs,
    ) -> Records {
        let record = |(index, case): (usize, &Case)| CaseResult {
            case: case.settings(),
            files: format!("cases/{:02}-{}-{}", index + 1, case.setup.datapath, case.test),
            ..CaseResult::default()
        };
        let run = Results {
            format: FORMAT,
            label,
            hopbench_version: env!("CARGO_PKG_VERSION").into(),
            command: std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect(),
            plan: String::new(),
            working_directory: std::env::current_dir()
                .ok()
                .map(|folder| folder.display().to_string()),
            inputs: Vec::new(),
            repeat_plan: Some(REPEAT_PLAN.into()),
            description: None,
            caveat: None,
            baseline: None,
            started: format!("{:.0}", jiff::Timestamp::now()),
            complete: false,
            planned_cases: agenda.asked().len(),
            repeats,
            host: hopbench_host::describe::this_host(placement),
            dut,
            testbed: agenda.cases[0].setup.testbed.as_deref().cloned(),
            results: Vec::new(),
            floors: Vec::new(),
        };
        let all = agenda.cases.iter().enumerate().map(record).collect();
        let mut standing_on = HashMap::<_, Vec<_>>::new();
        for (case, floor) in agenda.floors.iter().enumerate() {
            floor.iter().for_each(|&floor| standing_on.entry(floor).or_default().push(case));
        }
        let (floors, inherited, to_retry) = (agenda.floors.clone(), HashSet::new(), HashSet::new());
        Records { all, floors, standing_on, inherited, to_retry, inputs, run }
    }

    /// Takes up what an earlier run of the same cases has done.
    pub fn resume(&mut self, earlier: Results) -> Result<()> {
        let refusal = |why: String| {
            Error::usage(format!("cannot resume: {why}")).help("start a new run in another folder")
        };
        let mut differences = self.run.differences(&earlier);
        differences.extend(
            (earlier.hopbench_version != self.run.hopbench_version).then(|| "hopbench".into()),
        );
        if !differences.is_empty() {
            return Err(refusal(format!("that run had another {}", differences.join(" and "))));
        }
        if earlier.planned_cases != self.run.planned_cases {
            let (then, now) = (earlier.planned_cases, self.run.planned_cases);
            return Err(refusal(format!(
                "its cases were {then}, and these flags or this plan give {now}"
            )));
        }
        let places: HashMap<_, _> = self.all.iter().map(|new| new.files.clone()).zip(0..).collect();
        let with_figures = earlier.results.iter().filter(|old| !old.metrics.is_empty());
        let begun: Vec<usize> =
            with_figures.filter_map(|old| places.get(&old.files).copied()).collect();
        self.inputs.resume(&earlier, &begun).map_err(|error| Error {
            message: format!("cannot resume: {}", error.message),
            ..error
        })?;
        for old in earlier.results.into_iter().chain(earlier.floors) {
            let Some(&index) =
                places.get(&old.files).filter(|&&index| self.all[index].case == old.case)
            else {
                return Err(refusal(format!(
                    "these flags or this plan do not give its {}",
                    old.files
                )));
            };
            self.inherited
                .extend((old.status == Status::Ok && !old.metrics.is_empty()).then_some(index));
            self.to_retry.extend(old.may_be_tried_again().then_some(index));
            self.all[index] = old;
        }
        self.run.started = earlier.started;
        self.run.command = earlier.command;
        self.run.working_directory =
            earlier.working_directory.or(self.run.working_directory.take());
        self.run.repeats = self.run.repeats.max(earlier.repeats);
        if self.run.label.is_empty() {
            self.run.label = earlier.label;
        }
        Ok(())
    }

    /// Keeps what the run was asked for with its results.
    pub fn describe(&mut self, plan: String, [description, caveat, baseline]: [Option<String>; 3]) {
        let results = &mut self.run;
        (results.plan, results.description, results.caveat, results.baseline) =
            (plan, description, caveat, baseline);
    }

    /// The run so far, with the cases that have begun.
    pub fn results(&self) -> Results {
        let begun = |cases: std::ops::Range<usize>| {
            let cases = cases.filter(|&index| self.all[index].has_begun());
            cases.map(|index| self.with_floor(index, self.all[index].clone())).collect()
        };
        let asked = self.floors.len();
        let (results, floors) = (begun(0..asked), begun(asked..self.all.len()));
        Results { results, floors, inputs: self.inputs.list(), ..self.run.clone() }
    }

    fn with_floor(&self, index: usize, mut case: CaseResult) -> CaseResult {
        let floor = self.floors.get(index).copied().flatten().map(|floor| &self.all[floor]);
        let cost = floor
            .filter(|floor| !floor.has_spoilt_figures())
            .and_then(|floor| floor.metric(CpuNsPerPacket));
        case.metrics.remove(&FloorNsPerPacket.to_string());
        if let Some(cost) = cost
            && !case.metrics.is_empty()
        {
            case.metrics.insert(FloorNsPerPacket.to_string(), cost.clone());
        }
        case
    }

    /// Whether the case still needs that repeat. A floor that was not asked for is needed only
    /// as long as a case that stands on it.
    pub fn needs(&self, index: usize, repeat: u32) -> bool {
        let goes_on =
            |index: &usize| self.all[*index].status == Status::Ok || self.to_retry.contains(index);
        // If no repeat was sound, the fault is the case's own, and another would have it too.
        let (case, asked) = (&self.all[index], self.run.repeats as usize);
        let is_short =
            || case.repeats_done() >= asked && (1..asked).contains(&case.sound_repeats().len());
        goes_on(&index)
            && (repeat as usize <= asked || is_short())
            && self.all[index].repeats_done() < repeat as usize
            && (index < self.floors.len() || self.standing_on[&index].iter().any(goes_on))
    }

    pub fn file(&self, index: usize, repeat: u32, name: &str) -> String {
        format!("{}/repeat-{repeat}/{name}", self.all[index].files)
    }

    /// Fails if a repeat ran in another way than the case's earlier ones.
    pub fn check_modes(&self, index: usize, sample: &Sample) -> Result<()> {
        let case = &self.all[index];
        let Some(mode) =
            case.other_mode(&sample.observed, &MODES).filter(|_| case.repeats_done() > 0)
        else {
            return Ok(());
        };
        let [now, then] = [&sample.observed, &case.observed].map(|observed| &observed[mode]);
        Err(Error::failed(format!(
            "this repeat ran with {mode} {now}, and the earlier ones with {then}"
        ))
        .help("start a new run, or resume this one when all is as it was"))
    }

    /// Takes in a repeat, and gives what must be stored of it.
    pub fn add(
        &mut self,
        index: usize,
        repeat: u32,
        trials: Vec<Trial>,
        outcome: Result<Sample>,
    ) -> Update {
        let case = &mut self.all[index];
        let is_retry = self.to_retry.remove(&index);
        if is_retry {
            case.reopen();
        }
        // A retry has changed the roles of earlier trials.
        let earlier_trials = if is_retry { 0 } else { case.trials.len() };
        case.trials.extend(trials.into_iter().map(|trial| {
            let is_void = outcome.is_err() && trial.role == Role::Result;
            Trial { repeat, role: if is_void { Role::Spoilt } else { trial.role }, ..trial }
        }));
        match outcome {
            Ok(sample) => case.add(sample),
            Err(error) => case.stop(error),
        }
        let trials = std::mem::take(&mut case.trials);
        let update = CaseResult { trials: trials[earlier_trials..].into(), ..case.clone() };
        case.trials = trials;
        Update {
            is_floor: index >= self.floors.len(),
            earlier_trials,
            case: self.with_floor(index, update),
        }
    }
}
