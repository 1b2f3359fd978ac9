//! Gathers the repeats of each case into results.

use std::collections::{HashMap, HashSet};

use hopbench_model::compare::{Aim, MOST_REPEATS, Outcome, Pair};
use hopbench_model::error::{Error, Result};
use hopbench_model::placement::Placement;
use hopbench_model::plan::Case;
use hopbench_model::results::{
    CaseResult, FORMAT, Host, MODES, REPEAT_PLAN, Results, Role, Sample, Status, Trial, Update,
    WarningKind,
};

use super::agenda::Agenda;
use super::explaining::Extras;
use super::floors;
use super::inputs::Inputs;
use crate::method::Earlier;

pub struct Records<'a> {
    pub(super) agenda: &'a Agenda,
    /// One for each case of the agenda, begun or not.
    all: Vec<CaseResult>,
    /// For each floor and each twin, the cases that it is measured for.
    serves: HashMap<usize, Vec<usize>>,
    /// The cases whose comparisons were not settled when this repeat began.
    unsettled: HashSet<usize>,
    /// The cases that were sound, and had figures, when the run was resumed.
    pub(super) inherited: HashSet<usize>,
    /// Those that had failed then, and have not been tried again yet.
    to_retry: HashSet<usize>,
    pub inputs: Inputs,
    pub extras: Extras,
    /// All but the cases and the inputs.
    pub run: Results,
}

impl<'a> Records<'a> {
    /// A case gets up to this many further repeats, to make up for those that failed a check.
    const MOST_MADE_UP: u32 = 2;

    pub fn new(
        agenda: &'a Agenda,
        label: String,
        (repeats, aim): (u32, Aim),
        placement: &Placement,
        dut: Option<Host>,
        inputs: Inputs,
    ) -> Self {
        let record = |(index, case): (usize, &Case)| CaseResult {
            case: case.settings(),
            files: agenda.folder_of(index),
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
            testbed: agenda
                .cases
                .iter()
                .find(|case| case.setup.lab_vm.is_none())
                .and_then(|case| case.setup.testbed.as_deref().cloned()),
            results: Vec::new(),
            floors: Vec::new(),
            twins: Vec::new(),
            aim,
            comparisons: Vec::new(),
            gate: None,
        };
        let all = agenda.cases.iter().enumerate().map(record).collect();
        let mut serves = HashMap::<_, Vec<_>>::new();
        let floors = agenda
            .floors
            .iter()
            .enumerate()
            .flat_map(|(case, floors)| floors.iter().map(move |&floor| (case, floor)));
        for (case, helper) in
            floors.chain(agenda.twins.clone()).filter(|(case, helper)| case != helper)
        {
            serves.entry(helper).or_default().push(case);
        }
        let (unsettled, inherited, to_retry) = Default::default();
        Records {
            agenda,
            all,
            serves,
            unsettled,
            inherited,
            to_retry,
            inputs,
            extras: Extras::default(),
            run,
        }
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
        let asked = earlier.results.len();
        let (floors, twins) = (asked + earlier.floors.len(), earlier.twins);
        for (nth, old) in earlier.results.into_iter().chain(earlier.floors).chain(twins).enumerate()
        {
            let place = places.get(&old.files);
            let Some(&index) = place.filter(|&&index| self.all[index].case == old.case) else {
                // A floor that this run has no use for is kept all the same.
                if place.is_none() && (asked..floors).contains(&nth) {
                    self.run.floors.push(old);
                    continue;
                }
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
        if !earlier.aim.may_stop_early {
            self.run.repeats = self.run.repeats.max(earlier.repeats);
        }
        // The intervals must allow for every look that the earlier run took.
        self.run.aim.may_stop_early |= earlier.aim.may_stop_early;
        (self.run.aim.last_repeat, self.run.aim.repeat_seconds) =
            (earlier.aim.last_repeat, earlier.aim.repeat_seconds);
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
        let (asked, first_twin) = (self.agenda.asked().len(), self.agenda.first_twin);
        let [results, floors, twins]: [Vec<_>; 3] =
            [0..asked, asked..first_twin, first_twin..self.all.len()].map(begun);
        let done = results
            .iter()
            .filter(|_| self.run.aim.may_stop_early)
            .map(|case| case.repeats_done() as u32);
        let (repeats, floors) =
            (done.fold(self.run.repeats, u32::max), [floors, self.run.floors.clone()].concat());
        Results { results, floors, twins, repeats, inputs: self.inputs.list(), ..self.run.clone() }
            .compared()
    }

    fn with_floor(&self, index: usize, case: CaseResult) -> CaseResult {
        let floors = self.agenda.floors.get(index).into_iter().flatten();
        floors::with_floor(case, floors.map(|&floor| &self.all[floor]).collect())
    }

    /// Finds the cases that should go on, beyond the repeats that every case gets.
    pub(super) fn find_unsettled(&mut self) {
        let aim = &self.run.aim;
        let wants_more = |pair: &&Pair| {
            let cases = [&self.all[pair.case], &self.all[pair.against]];
            let twin = self.agenda.twins.get(&pair.against).map(|&twin| &self.all[twin]);
            let waits_for_twin = pair
                .judge(cases, twin, aim)
                .is_some_and(|judged| judged.outcome == Outcome::TwinDiffers)
                && twin.is_some_and(|twin| !twin.is_spoilt());
            waits_for_twin || pair.wants_more(cases, aim)
        };
        self.unsettled = self
            .agenda
            .pairs
            .iter()
            .filter(wants_more)
            .flat_map(|pair| [pair.case, pair.against])
            .collect();
    }

    /// Whether the case still needs that repeat. A twin is needed as long as its baseline is. A floor decides
    /// nothing, so it has no part in the repeats that are added.
    pub fn needs(&self, index: usize, repeat: u32) -> bool {
        let goes_on =
            |index: usize| self.all[index].status == Status::Ok || self.to_retry.contains(&index);
        let (case, asked, is_asked) =
            (&self.all[index], self.run.repeats, index < self.agenda.asked().len());
        let mut served = self.serves.get(&index).into_iter().flatten().copied();
        if !goes_on(index) || case.repeats_done() >= repeat as usize {
            return false;
        } else if repeat <= asked {
            return is_asked || served.any(goes_on);
        }
        // If no repeat was sound, the fault is the case's own, and another would have it too.
        let is_short = repeat <= asked + Self::MOST_MADE_UP
            && case.repeats_done() >= asked as usize
            && (1..asked as usize).contains(&case.sound_repeats().len());
        let follows =
            index >= self.agenda.first_twin && served.any(|case| self.needs(case, repeat));
        is_short || follows || (self.unsettled.contains(&index) && repeat <= MOST_REPEATS)
    }

    /// What each case's repeats have settled, and the extras that it has not had yet.
    pub(super) fn earlier(&self) -> Vec<(Earlier, Extras)> {
        let of_case = |(index, case): (usize, &CaseResult)| {
            let is_asked = index < self.agenda.asked().len();
            let extras = Extras {
                profile: self.extras.profile
                    && is_asked
                    && case.profile.is_none()
                    && !case.has_warning(WarningKind::NotExplained),
                capture: self.extras.capture.filter(|_| is_asked && case.repeats_done() == 0),
                causes: case.trials.iter().all(|trial| trial.trace.is_none()),
            };
            (Earlier::of(&case.trials), extras)
        };
        self.all.iter().enumerate().map(of_case).collect()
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
            is_floor: (self.agenda.asked().len()..self.agenda.first_twin).contains(&index),
            is_twin: index >= self.agenda.first_twin,
            earlier_trials,
            case: self.with_floor(index, update),
        }
    }
}
