//! Takes cases through labs and trials to results.

mod agenda;
mod floors;
mod inputs;
mod records;
mod round;
mod schedule;
mod visiting;

use std::collections::HashSet;
use std::time::{Duration, Instant};

pub use agenda::Agenda;
use hopbench_lab::Lab;
use hopbench_model::error::Result;
use hopbench_model::placement::Placement;
use hopbench_model::plan::Case;
use hopbench_model::results::Folder;
pub use inputs::Inputs;
pub use records::Records;
pub use schedule::{Turn, Visit, visits};

/// Told how far a run has come.
pub trait Progress {
    /// A repeat of those cases begins, which should take `expected`. That much has been done before it.
    fn begin(&mut self, cases: &[&Case], repeat: u32, done: Duration, expected: Duration);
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
    /// The labs that did not work beside others.
    solitary: HashSet<usize>,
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
        Runner { cases, placement, records, folder, done: Duration::ZERO, solitary: HashSet::new() }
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
            let pace =
                if self.done.is_zero() { 1.0 } else { began.elapsed().div_duration_f64(self.done) };
            if let Some(Budget { time, fewest_repeats }) = budget
                && repeat > fewest_repeats.max(done_before)
                && began.elapsed() + expected.mul_f64(pace) > time
            {
                // Only one look may be the last, however often the run is resumed.
                self.records.run.aim.last_repeat.get_or_insert(repeat - 1);
                break;
            }
            let (repeat_began, done_after) = (Instant::now(), self.done + expected);
            for visit in &due {
                self.visit_all(visit, repeat, &mut last_lab, progress)?;
            }
            self.done = done_after;
            if !due.is_empty()
                && repeat <= self.records.run.repeats.max(budget.map_or(0, |_| repeat))
            {
                self.records.run.aim.repeat_seconds = Some(repeat_began.elapsed().as_secs_f64());
            }
        }
        Ok(last_lab)
    }
}
