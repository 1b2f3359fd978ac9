//! Builds a visit's labs as its rounds need them, and stores what each turn comes to.

use std::collections::BTreeMap;

use hopbench_lab::Lab;
use hopbench_lab::blueprint::Blueprint;
use hopbench_model::error::{Error, ErrorKind, Result};
use hopbench_model::plan::{Case, DatapathId};
use hopbench_model::results::{Sample, Trial};

use super::schedule::building_time;
use super::{Progress, Runner, Turn, Visit, round};
use crate::method;
use crate::tester::Tester;

impl Runner<'_> {
    /// Makes the visit, and then one to each of its labs that must be alone. `last_lab` is the latest that still works.
    pub(super) fn visit_all(
        &mut self,
        visit: &Visit,
        repeat: u32,
        last_lab: &mut Option<Lab>,
        progress: &mut dyn Progress,
    ) -> Result<()> {
        let mut parts = vec![visit.only(|turn| !self.solitary.contains(&turn.lab))];
        parts.extend(visit.labs().into_iter().map(|lab| visit.only(|turn| turn.lab == lab)));
        for (nth, part) in parts.into_iter().enumerate() {
            // A case that has failed waits for --resume: each try could cost a time-out.
            let is_due = |turn: Turn| {
                (nth == 0 || self.solitary.contains(&turn.lab))
                    && self.records.needs(turn.case, repeat)
            };
            if let Some(part) = part.and_then(|part| part.only(is_due)) {
                *last_lab = None;
                self.records.inputs.end_lab();
                *last_lab = self.visit(part, repeat, progress)?;
            }
        }
        Ok(())
    }

    fn visit(
        &mut self,
        mut visit: Visit,
        repeat: u32,
        progress: &mut dyn Progress,
    ) -> Result<Option<Lab>> {
        let (cases, labs, mut up) = (self.cases, visit.labs(), BTreeMap::<usize, Tester>::new());
        let setups: Vec<_> = labs.iter().map(|&lab| &cases[lab].setup).collect();
        let blueprints: BTreeMap<usize, Blueprint> =
            labs.iter().copied().zip(Blueprint::together(&setups, self.placement)).collect();
        while let Some(round) = visit.rounds.first() {
            up.retain(|&lab, _| visit.turns().any(|turn| turn.lab == lab));
            let named: Vec<&Case> = round.iter().map(|turn| &cases[turn.case]).collect();
            // Where a lab's memory lies depends on what was built before it, so a fixed order would favour one.
            let missing: Vec<usize> =
                round.iter().map(|turn| turn.lab).filter(|lab| !up.contains_key(lab)).collect();
            if let Some(lab) = fastrand::choice(missing) {
                progress.begin(&named, repeat, self.done, building_time(&cases[lab]));
                self.done += building_time(&cases[lab]);
                let is_command = |lab: &usize| cases[*lab].setup.datapath == DatapathId::Command;
                let may_clash = is_command(&lab) && up.keys().any(is_command);
                let own: Vec<usize> =
                    visit.turns().filter(|turn| turn.lab == lab).map(|turn| turn.case).collect();
                match self.build(&own, &blueprints[&lab])? {
                    Ok(tester) => drop(up.insert(lab, tester)),
                    Err(failure) => {
                        let (error, mut broken) = *failure;
                        // Two commands may both need one file or device. This one is tried again by itself.
                        if may_clash {
                            self.solitary.insert(lab);
                        } else {
                            self.give_up(&own, repeat, error, &mut broken)?;
                        }
                        visit = visit
                            .only(|turn| turn.lab != lab)
                            .unwrap_or(Visit { rounds: Vec::new() });
                    }
                }
                continue;
            }
            let (round, expected) =
                (visit.rounds.remove(0), named.iter().copied().map(method::expected_time).sum());
            progress.begin(&named, repeat, self.done, expected);
            self.done += expected;
            let mut testers: Vec<Tester> =
                round.iter().filter_map(|turn| up.remove(&turn.lab)).collect();
            let earlier: Vec<_> = round.iter().map(|turn| self.records.trials(turn.case)).collect();
            let measured = round::measure(&named, &earlier, &mut testers)?;
            for ((turn, mut tester), (outcome, trials)) in
                round.into_iter().zip(testers).zip(measured)
            {
                // The next case must not inherit what broke, so it gets a new lab.
                if self.store(turn.case, repeat, &mut tester, trials, outcome)? {
                    up.insert(turn.lab, tester);
                }
            }
        }
        let is_wanted = |&lab: &usize| {
            (cases[lab].setup.datapath != DatapathId::None, lab < self.records.agenda.first_twin)
        };
        let last = up.keys().copied().max_by_key(is_wanted).and_then(|lab| up.remove(&lab));
        drop(up);
        last.map(|tester| {
            let mut lab = tester.into_lab();
            lab.thaw().map(|()| lab)
        })
        .transpose()
    }

    /// Builds the lab of those cases. The outer error ends the run. The inner one is only the lab's, and comes with it.
    fn build(
        &mut self,
        cases: &[usize],
        like: &Blueprint,
    ) -> Result<Result<Tester, Box<(Error, Lab)>>> {
        let setup = &self.cases[cases[0]].setup;
        self.records.inputs.begin_lab(cases[0])?;
        // Each lab needs names of its own.
        let mut blueprint = Blueprint::new(setup, self.placement);
        (blueprint.hugepages, blueprint.has_company) = (like.hugepages, like.has_company);
        let mut tester = Tester::new(setup, blueprint)?;
        match tester.in_turn(|tester| tester.connect().and_then(|()| tester.lab.side.programs())) {
            Ok(programs) => self.records.inputs.check_programs(programs).map(|()| Ok(tester)),
            Err(error) => {
                let mut lab = tester.into_lab();
                let error = lab.explain(error);
                hopbench_host::interrupt::check().and_then(|()| lab.side.connection.check())?;
                Ok(Err(Box::new((error, lab))))
            }
        }
    }

    /// Ends the cases of a lab that could not be built.
    fn give_up(&mut self, cases: &[usize], repeat: u32, error: Error, lab: &mut Lab) -> Result<()> {
        // It ran before, so the host or the folder has changed: its figures must stay.
        if cases.iter().any(|case| self.records.inherited.contains(case)) {
            return Err(error);
        }
        cases
            .iter()
            .try_for_each(|&case| self.finish(case, repeat, Vec::new(), Err(error.clone()), lab))
    }

    /// Stores a repeat that was measured, and returns whether it went well.
    fn store(
        &mut self,
        index: usize,
        repeat: u32,
        tester: &mut Tester,
        trials: Vec<Trial>,
        mut outcome: Result<Sample>,
    ) -> Result<bool> {
        let raw = serde_json::to_string_pretty(&std::mem::take(&mut tester.raw))
            .expect("counters are plain data");
        self.folder.put(self.records.file(index, repeat, "counters.json"), &raw)?;
        if let Ok(Err(error)) =
            outcome.as_ref().map(|sample| self.records.check_modes(index, sample))
        {
            // The figures from before the run was resumed stay sound.
            if self.records.inherited.contains(&index) {
                return Err(error);
            }
            outcome = Err(error);
        }
        let went_well = outcome.is_ok();
        self.finish(index, repeat, trials, outcome, &mut tester.lab).map(|()| went_well)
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
