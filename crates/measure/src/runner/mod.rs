//! Takes cases through labs and trials to results.

mod inputs;
mod records;
mod schedule;

use std::time::Duration;

use hopbench_lab::Lab;
use hopbench_model::error::{ErrorKind, Result};
use hopbench_model::placement::Placement;
use hopbench_model::plan::Case;
use hopbench_model::results::{Folder, Sample, Trial, WarningKind};
pub use inputs::Inputs;
pub use records::{Agenda, Records};
pub use schedule::{Turn, Visit, schedule};

use crate::method;
use crate::tester::Tester;

/// Told how far a run has come.
pub trait Progress {
    /// A repeat of a case begins, which should take `expected`. That much has been done before it.
    fn begin(&mut self, case: &Case, repeat: u32, done: Duration, expected: Duration);
}

pub struct Runner<'a> {
    cases: &'a [Case],
    placement: &'a Placement,
    pub records: Records,
    pub folder: Folder,
    /// The expected time of what has been done.
    done: Duration,
}

impl<'a> Runner<'a> {
    pub fn new(
        agenda: &'a Agenda,
        placement: &'a Placement,
        records: Records,
        folder: Folder,
    ) -> Self {
        Runner { cases: &agenda.cases, placement, records, folder, done: Duration::ZERO }
    }

    /// Makes the visits. With `hold`, returns the last lab, if it still works.
    pub fn run(
        &mut self,
        visits: Vec<Visit>,
        progress: &mut dyn Progress,
        hold: bool,
    ) -> Result<Option<Lab>> {
        self.records.inputs.copy_to(&self.folder)?;
        self.save()?;
        let last_lab = self
            .visit_all(visits, None, progress)
            .and_then(|lab| {
                // Only now is it known which cases lack sound repeats.
                self.visit_all(schedule(self.cases, &self.records), lab, progress)
            })
            .map(|lab| if hold { lab } else { None });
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

    fn visit_all(
        &mut self,
        visits: Vec<Visit>,
        mut last_lab: Option<Lab>,
        progress: &mut dyn Progress,
    ) -> Result<Option<Lab>> {
        for mut visit in visits {
            let done_after = self.done + visit.expected_time();
            // A case that has failed waits for --resume: each try could cost a time-out.
            visit.turns.retain(|turn| self.records.needs(turn.case, visit.repeat));
            while let Some(first) = visit.turns.first() {
                drop(last_lab.take());
                self.records.inputs.end_lab();
                self.records.inputs.begin_lab(first.case)?;
                last_lab = self.visit(&mut visit, progress)?;
            }
            self.done = done_after;
        }
        Ok(last_lab)
    }

    /// Builds a lab and takes the visit's turns, until one fails: the next must not inherit what broke.
    fn visit(&mut self, visit: &mut Visit, progress: &mut dyn Progress) -> Result<Option<Lab>> {
        let Visit { repeat, building, turns: ref mut waiting } = *visit;
        let first = &self.cases[waiting[0].case];
        progress.begin(first, repeat, self.done, building);
        self.done += building;
        let mut tester = Tester::new(&first.setup, self.placement)?;

        match tester.connect().and_then(|()| tester.lab.side.programs()) {
            Ok(programs) => self.records.inputs.check_programs(programs)?,
            Err(error) => {
                let mut lab = tester.into_lab();
                let error = lab.explain(error);
                hopbench_host::interrupt::check().and_then(|()| lab.side.connection.check())?;
                // It ran before, so the host or the folder has changed: its figures must stay.
                if waiting.iter().any(|turn| self.records.inherited.contains(&turn.case)) {
                    return Err(error);
                }
                for turn in waiting.drain(..) {
                    self.finish(turn.case, repeat, Vec::new(), Err(error.clone()), &mut lab)?;
                }
                return Ok(None);
            }
        }
        while !waiting.is_empty() {
            let turn @ Turn { case: index, expected, .. } = waiting.remove(0);
            progress.begin(&self.cases[index], repeat, self.done, expected);
            self.done += expected;

            let mut trials = Vec::new();
            let mut outcome = self.measure(turn, repeat, &mut tester, &mut trials)?;
            if let Ok(Err(error)) =
                outcome.as_ref().map(|sample| self.records.check_modes(index, sample))
            {
                // The figures from before the run was resumed stay sound.
                if self.records.inherited.contains(&index) {
                    return Err(error);
                }
                outcome = Err(error);
            }
            let failed = outcome.is_err();
            self.finish(index, repeat, trials, outcome, &mut tester.lab)?;
            if failed {
                return Ok(None);
            }
        }
        Ok(Some(tester.into_lab()))
    }

    /// The outer error ends the run, and the inner one only the case.
    fn measure(
        &mut self,
        Turn { case: index, far_end, .. }: Turn,
        repeat: u32,
        tester: &mut Tester,
        trials: &mut Vec<Trial>,
    ) -> Result<Result<Sample>> {
        let case = &self.cases[index];
        let placed = tester.lab.place_far_end(far_end);
        let outcome = placed
            .and_then(|()| {
                let outcome;
                (outcome, *trials) = method::of(case).complete(|load| tester.run(load));
                outcome
            })
            .and_then(|mut sample| {
                sample.observed.extend(tester.observe()?);
                sample.warnings.extend(tester.zero_copy_warning(&sample.observed));
                let lab = &tester.lab.blueprint;
                if lab.vm().is_some() && lab.machine.is_emulated {
                    let message = "the guest is emulated, and so many times slower than under KVM";
                    sample.warnings.insert(0, WarningKind::EmulatedGuest.with(message));
                }
                sample.steps = lab.datapath_steps();
                Ok(sample)
            });
        hopbench_host::interrupt::check()?;
        if outcome.is_err() {
            // The trial may have failed because the other host has taken the lab down.
            let _ = tester.lab.side.check_alive();
        }
        tester.lab.side.connection.check()?;

        let raw = serde_json::to_string_pretty(&std::mem::take(&mut tester.raw))
            .expect("counters are plain data");
        self.folder.put(self.records.file(index, repeat, "counters.json"), &raw)?;
        Ok(outcome.map_err(|error| tester.lab.explain(error)))
    }

    /// Stores what one repeat of a case came to, with the lab's commands and logs.
    fn finish(
        &mut self,
        index: usize,
        repeat: u32,
        trials: Vec<Trial>,
        outcome: Result<Sample>,
        lab: &mut Lab,
    ) -> Result<()> {
        if let Some(error) =
            outcome.as_ref().err().filter(|error| error.kind == ErrorKind::Interrupted)
        {
            return Err(error.clone());
        }
        self.records.inputs.check_files(index)?;
        if self.records.inputs.has_news {
            self.save()?;
        }
        let update = self.records.add(index, repeat, trials, outcome);
        self.folder.record(&update, || self.records.results())?;

        self.folder.put(self.records.file(index, repeat, "commands.txt"), &lab.transcript)?;
        for (daemon, log) in lab.side.logs().unwrap_or_default() {
            self.folder.put(self.records.file(index, repeat, &format!("{daemon}.log")), &log)?;
        }
        Ok(())
    }
}
