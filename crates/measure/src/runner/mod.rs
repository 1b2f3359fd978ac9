//! Takes cases through labs and trials to results.

mod agenda;
mod delegating;
mod event;
mod explaining;
mod floors;
mod inputs;
mod job;
mod records;
mod round;
mod schedule;
mod visiting;

use std::collections::HashSet;
use std::time::{Duration, Instant};

pub use agenda::Agenda;
use delegating::Delegate;
use event::{Ending, Event};
pub use explaining::Extras;
use hopbench_lab::Lab;
use hopbench_model::error::{Cause, ErrorKind, Result};
use hopbench_model::placement::Placement;
use hopbench_model::plan::{Case, DatapathId};
use hopbench_model::results::{Folder, Results};
pub use inputs::Inputs;
pub use job::{JOB_COMMAND, Job};
pub use records::Records;
pub use schedule::{Turn, Visit, visits};
use visiting::Visitor;

/// Told how far a run has come.
pub trait Progress {
    /// A repeat of those cases begins, which should take `expected`. That much has been done before it.
    fn begin(&mut self, cases: &[&Case], repeat: u32, done: Duration, expected: Duration);

    /// The first labs have given figures, and are gone.
    fn have_first(&mut self, results: &Results);
}

/// How long a run may go on adding repeats.
#[derive(Clone, Copy)]
pub struct Budget {
    pub time: Duration,
    /// It makes this many, however long they take.
    pub fewest_repeats: u32,
}

pub struct Runner<'a> {
    cases: &'a [Case],
    placement: &'a Placement,
    pub records: Records<'a>,
    pub folder: Folder,
    /// The expected time of what has been done.
    done: Duration,
    /// The time of profiles, captures and traces. It is outside the budget, so that they cost no repeats.
    explaining: Duration,
    /// The labs that did not work beside others.
    solitary: HashSet<usize>,
    /// How many cases have given figures, besides the bare wire's. `None` once they have been shown.
    first_figures: Option<usize>,
    /// A case was skipped, as its kernel has no module for it.
    pub has_lacked_a_module: bool,
}

impl Records<'_> {
    /// What of `visits` that repeat still needs.
    pub fn due(&self, visits: &[Visit], repeat: u32) -> Vec<Visit> {
        visits.iter().filter_map(|visit| visit.only(|turn| self.needs(turn.case, repeat))).collect()
    }
}

impl<'a> Runner<'a> {
    pub fn new(placement: &'a Placement, records: Records<'a>, folder: Folder) -> Self {
        let cases = &records.agenda.cases;
        let (done, explaining, solitary, has_lacked_a_module) = Default::default();
        Runner {
            cases,
            placement,
            records,
            folder,
            done,
            explaining,
            solitary,
            first_figures: Some(0),
            has_lacked_a_module,
        }
    }

    /// Repeats the visits. With a `budget`, it goes on until the comparisons are settled. With `hold`, it returns the
    /// last lab, if that still works.
    pub fn run(
        &mut self,
        visits: &[Visit],
        budget: Option<Budget>,
        progress: &mut dyn Progress,
        hold: bool,
    ) -> Result<Option<Lab>> {
        self.records.inputs.copy_to(&self.folder)?;
        self.save()?;
        let last_lab = self.repeat(visits, budget, progress).map(|lab| lab.filter(|_| hold));
        self.records.inputs.end_lab();
        self.records.run.complete = last_lab.is_ok();
        let saved = self.save();
        let last_lab = last_lab?;
        saved.map(|()| last_lab)
    }

    fn save(&mut self) -> Result<()> {
        self.records.inputs.has_news = false;
        self.folder.save(&self.records.results())
    }

    fn repeat(
        &mut self,
        visits: &[Visit],
        budget: Option<Budget>,
        progress: &mut dyn Progress,
    ) -> Result<Option<Lab>> {
        let (began, mut last_lab) = (Instant::now(), None);
        let done_before = self
            .records
            .results()
            .results
            .iter()
            .map(|case| case.repeats_done() as u32)
            .max()
            .unwrap_or(0);
        for repeat in 1.. {
            if budget.is_some() && repeat > self.records.run.repeats {
                self.records.find_unsettled();
            }
            let due = self.records.due(visits, repeat);
            if due.is_empty() && repeat > self.records.run.repeats.max(done_before) {
                break;
            }
            let expected: Duration = due.iter().map(|visit| visit.expected_time(self.cases)).sum();
            let spent = began.elapsed().saturating_sub(self.explaining);
            let pace = if self.done.is_zero() { 1.0 } else { spent.div_duration_f64(self.done) };
            if let Some(Budget { time, fewest_repeats }) = budget
                && repeat > fewest_repeats.max(done_before)
                && spent + expected.mul_f64(pace) > time
            {
                // Only one look may be the last, however often the run is resumed.
                self.records.run.aim.last_repeat.get_or_insert(repeat - 1);
                break;
            }
            let (repeat_began, done_after) = (Instant::now(), self.done + expected);
            self.visit_all(due.clone(), repeat, &mut last_lab, progress)?;
            self.done = done_after;
            if !due.is_empty()
                && repeat <= self.records.run.repeats.max(budget.map_or(0, |_| repeat))
            {
                self.records.run.aim.repeat_seconds = Some(repeat_began.elapsed().as_secs_f64());
            }
        }
        Ok(last_lab)
    }

    /// Makes the visits that are on this host's kernel, and then each machine's.
    fn visit_all(
        &mut self,
        visits: Vec<Visit>,
        repeat: u32,
        last_lab: &mut Option<Lab>,
        progress: &mut dyn Progress,
    ) -> Result<()> {
        let (agenda, placement, cases) = (self.records.agenda, self.placement, self.cases);
        let (earlier, plan) = (&self.records.earlier(), &self.records.run.plan.clone());
        let solitary = &mut self.solitary.clone();
        let tell = &mut |event| self.take_in(event, repeat, progress);

        let (own, mut rest): (Vec<_>, Vec<_>) =
            visits.into_iter().partition(|visit| visit.lab_vm(cases).is_none());
        let mut visitor =
            Visitor { agenda, placement, earlier, solitary, ended: HashSet::new(), tell };
        own.iter().try_for_each(|visit| visitor.visit_all(visit, last_lab))?;
        while let Some(vm) = rest.first().and_then(|visit| visit.lab_vm(cases)) {
            *last_lab = None;
            let visits = rest.extract_if(.., |visit| visit.lab_vm(cases) == Some(vm)).collect();
            Delegate { agenda, placement, earlier, plan, tell }.visit_all(vm, visits)?;
        }
        self.solitary = std::mem::take(solitary);
        Ok(())
    }

    fn take_in(&mut self, event: Event, repeat: u32, progress: &mut dyn Progress) -> Result<()> {
        match event {
            Event::Begins { cases, expected } => {
                let cases: Vec<&Case> = cases.into_iter().map(|case| &self.cases[case]).collect();
                progress.begin(&cases, repeat, self.done, expected);
                self.done += expected;
            }
            Event::Builds(cases) => self.records.inputs.begin_lab(cases[0])?,
            Event::Runs(programs) => self.records.inputs.check_programs(programs)?,
            Event::Ends(ending) => self.store(*ending, repeat)?,
            Event::LabsAreGone => {
                self.records.inputs.end_lab();
                if repeat == 1 && self.first_figures.take_if(|cases| *cases > 1).is_some() {
                    progress.have_first(&self.records.results());
                }
            }
        }
        Ok(())
    }

    fn store(&mut self, ending: Ending, repeat: u32) -> Result<()> {
        let Ending { case, had_lab, trials, outcome, files, explaining } = ending;
        self.explaining += explaining;
        let had_figures = outcome.is_ok();
        let outcome =
            outcome.and_then(|sample| self.records.check_modes(case, &sample).map(|()| sample));
        if let Err(error) = &outcome {
            // It ran before the run was resumed, so the host or the folder has changed. Its figures must stay.
            let has_changed = self.records.inherited.contains(&case) && (had_figures || !had_lab);
            if has_changed || error.kind == ErrorKind::Interrupted {
                return Err(error.clone());
            }
            self.has_lacked_a_module |= error.cause == Some(Cause::NoModule);
        }
        if let Some(cases) = &mut self.first_figures {
            *cases +=
                usize::from(outcome.is_ok() && self.cases[case].setup.datapath != DatapathId::None);
        }
        self.records.inputs.check_files(case)?;
        if self.records.inputs.has_news {
            self.save()?;
        }
        for (name, content) in files {
            self.folder.put(self.records.file(case, repeat, &name), &content)?;
        }
        let update = self.records.add(case, repeat, trials, outcome);
        self.folder.record(&update, || self.records.results())
    }
}
