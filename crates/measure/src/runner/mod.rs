//! Takes cases through labs and trials to results.

mod inputs;
mod records;

use std::time::Duration;

use hopbench_host::other_runs;
use hopbench_lab::Lab;
use hopbench_lab::blueprint::Blueprint;
use hopbench_lab::devices::FarEnd;
use hopbench_model::error::{ErrorKind, Result};
use hopbench_model::placement::Placement;
use hopbench_model::plan;
use hopbench_model::plan::{Case, GuestApp, Test, Topology};
use hopbench_model::results::{Folder, Sample, Trial, Warning, WarningKind};
pub use inputs::Inputs;
pub use records::{Agenda, Records};

use crate::method;
use crate::tester::Tester;

/// About how long a lab takes to build and remove. DPDK is slow to start.
fn building_time(case: &Case) -> Duration {
    let datapath = case.setup.datapath.start_up_ms;
    // A NIC's link takes seconds to come up, and again when it is given back.
    let is_real = case.setup.testbed.as_ref().map(|testbed| !testbed.tester_ports[0].is_veth());
    let datapath = datapath + is_real.map_or(0, |is_real| if is_real { 8000 } else { 1000 });
    let guests = case.setup.guests.and_then(|guests| guests.vm.map(|_| u64::from(guests.count)));
    Duration::from_millis(datapath + 8000 * guests.unwrap_or(0))
}

/// Told how far a run has come.
pub trait Progress {
    /// A repeat of a case begins, which should take `expected`. That much has been done before it.
    fn begin(&mut self, case: &Case, repeat: u32, done: Duration, expected: Duration);
}

/// The time that one repeat of the cases of a lab should take.
fn lab_time(cases: &[Case], lab: &[usize]) -> Duration {
    building_time(&cases[lab[0]])
        + lab.iter().map(|&index| method::expected_time(&cases[index])).sum::<Duration>()
}

/// Each visit to a lab that is still to come: its repeat, and the cases that need it.
///
/// Each repeat goes through all the labs before the next begins, so that a drift in the host's
/// speed falls on every case alike.
fn visits(cases: &[Case], records: &Records) -> Vec<(u32, Vec<usize>)> {
    let labs = plan::labs(cases);
    let mut visits = Vec::new();
    for repeat in 1..=records.run.repeats {
        for lab in &labs {
            let waiting: Vec<usize> =
                lab.iter().copied().filter(|&index| records.needs(index, repeat)).collect();
            visits.extend((!waiting.is_empty()).then_some((repeat, waiting)));
        }
    }
    visits
}

pub fn expected_time(cases: &[Case], records: &Records) -> Duration {
    visits(cases, records).iter().map(|(_, lab)| lab_time(cases, lab)).sum()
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

    /// Runs every case. With `hold`, returns the last lab, if it still works.
    pub fn run(&mut self, progress: &mut dyn Progress, hold: bool) -> Result<Option<Lab>> {
        self.records.inputs.copy_to(&self.folder)?;
        self.save()?;
        let last_lab = self.visit_all(progress).map(|lab| lab.filter(|_| hold));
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

    fn visit_all(&mut self, progress: &mut dyn Progress) -> Result<Option<Lab>> {
        let mut last_lab = None;
        for (repeat, mut waiting) in visits(self.cases, &self.records) {
            let done_after = self.done + lab_time(self.cases, &waiting);
            // A case that has failed waits for --resume: each try could cost a time-out.
            waiting.retain(|&index| self.records.needs(index, repeat));
            while !waiting.is_empty() {
                drop(last_lab.take());
                self.records.inputs.end_lab();
                self.records.inputs.begin_lab(waiting[0])?;
                last_lab = self.visit(&mut waiting, repeat, progress)?;
            }
            self.done = done_after;
        }
        Ok(last_lab)
    }

    /// Builds a lab and takes the `waiting` cases through it, until one fails: the next must not
    /// inherit what broke.
    fn visit(
        &mut self,
        waiting: &mut Vec<usize>,
        repeat: u32,
        progress: &mut dyn Progress,
    ) -> Result<Option<Lab>> {
        let setup = self.cases[waiting[0]].setup.clone();
        let building = building_time(&self.cases[waiting[0]]);
        progress.begin(&self.cases[waiting[0]], repeat, self.done, building);
        self.done += building;
        let mut tester = Tester::new(&setup, self.placement)?;

        match tester.connect().and_then(|()| tester.lab.side.programs()) {
            Ok(programs) => self.records.inputs.check_programs(programs)?,
            Err(error) => {
                let mut lab = tester.into_lab();
                let error = lab.explain(error);
                hopbench_host::interrupt::check().and_then(|()| lab.side.connection.check())?;
                // It ran before, so the host or the folder has changed: its figures must stay.
                if waiting.iter().any(|index| self.records.inherited.contains(index)) {
                    return Err(error);
                }
                for index in waiting.drain(..) {
                    self.finish(index, repeat, Vec::new(), Err(error.clone()), &mut lab)?;
                }
                return Ok(None);
            }
        }
        while !waiting.is_empty() {
            let index = waiting.remove(0);
            let expected = method::expected_time(&self.cases[index]);
            progress.begin(&self.cases[index], repeat, self.done, expected);
            self.done += expected;

            let mut trials = Vec::new();
            let mut outcome = self.measure(index, repeat, &mut tester, &mut trials)?;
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
        index: usize,
        repeat: u32,
        tester: &mut Tester,
        trials: &mut Vec<Trial>,
    ) -> Result<Result<Sample>> {
        let others_before = other_runs::all();
        let case = &self.cases[index];
        let placed = tester.lab.place_far_end(FarEnd::for_test(case.test));
        let outcome =
            placed.and_then(|()| method::measure(case, tester, trials)).and_then(|mut sample| {
                sample.observed.extend(tester.observe()?);
                sample.warnings.extend(tester.zero_copy_warning(&sample.observed));
                let lab = &tester.lab.blueprint;
                sample.warnings.splice(..0, Self::surroundings(lab, case.test, others_before));
                Ok(sample)
            });
        hopbench_host::interrupt::check()?;
        if outcome.is_err() {
            // The trial may have failed because the other host has taken the lab down.
            let _ = tester.lab.side.cpu_times();
        }
        tester.lab.side.connection.check()?;

        let raw = serde_json::to_string_pretty(&std::mem::take(&mut tester.raw))
            .expect("counters are plain data");
        self.folder.put(self.records.file(index, repeat, "counters.json"), &raw)?;
        Ok(outcome.map_err(|error| tester.lab.explain(error)))
    }

    /// Warnings that no single trial shows.
    fn surroundings(
        lab: &Blueprint,
        test: Test,
        others_before: Vec<other_runs::OtherRun>,
    ) -> Vec<Warning> {
        let shared = lab.placement.shared_core(lab.topology, lab.tuning.pmd_cores).map(|who| {
            let mut alone = lab.placement.clone();
            alone.guests.clear();
            // A cost is counted thread by thread, so a guest that sleeps adds nothing to it.
            let is_harmless = test == Test::Cost
                && lab.vm().is_some_and(|vm| vm.app != GuestApp::Testpmd)
                && alone.shared_core(lab.topology, lab.tuning.pmd_cores).is_none();
            match lab.placement.guests[..] {
                _ if is_harmless => WarningKind::GuestSharesCore.with(who),
                [_, ..] if lab.topology != Topology::Loop => Warning {
                    remedy:
                        "a real guest needs a third core. On two, --guest builtin measures the \
                         datapath, and --topology loop compares the virtio paths"
                            .into(),
                    ..WarningKind::SharedCore.with(who)
                },
                _ => WarningKind::SharedCore.with(who),
            }
        });
        let other = others_before.into_iter().chain(other_runs::all()).next();
        let other = other.map(|run| {
            WarningKind::OtherRun
                .with(format!("another hopbench run (process {}) was loading this host", run.pid))
        });
        let emulated = (lab.vm().is_some() && lab.machine.is_emulated).then(|| {
            WarningKind::EmulatedGuest
                .with("the guest is emulated, and so many times slower than under KVM")
        });
        let pause = lab.nics().and_then(|nics| nics.warning());
        [shared, emulated, pause, other].into_iter().flatten().collect()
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
