//! Builds a visit's labs as its rounds need them, and tells what each turn comes to.

use std::collections::{BTreeMap, HashSet};

use hopbench_lab::Lab;
use hopbench_lab::blueprint::Blueprint;
use hopbench_model::error::{Error, Result};
use hopbench_model::placement::Placement;
use hopbench_model::plan::{Case, DatapathId};

use super::agenda::Agenda;
use super::event::{Ending, Event};
use super::explaining::Extras;
use super::round;
use super::schedule::{Turn, Visit, building_time};
use crate::method::{self, Earlier};
use crate::tester::Tester;

/// Makes the visits of one repeat, on the kernel that it runs on.
pub(super) struct Visitor<'a> {
    pub agenda: &'a Agenda,
    pub placement: &'a Placement,
    /// For each case of the agenda.
    pub earlier: &'a [(Earlier, Extras)],
    /// The labs that did not work beside others.
    pub solitary: &'a mut HashSet<usize>,
    /// The cases that have had this repeat.
    pub ended: HashSet<usize>,
    /// An error ends the run.
    pub tell: &'a mut dyn FnMut(Event) -> Result<()>,
}

impl Visitor<'_> {
    /// Makes the visit, and then one to each of its labs that must be alone. `last_lab` is the latest that still works.
    pub fn visit_all(&mut self, visit: &Visit, last_lab: &mut Option<Lab>) -> Result<()> {
        let mut parts = vec![visit.only(|turn| !self.solitary.contains(&turn.lab))];
        parts.extend(visit.labs().into_iter().map(|lab| visit.only(|turn| turn.lab == lab)));
        for part in parts {
            let is_due = |turn: Turn| !self.ended.contains(&turn.case);
            if let Some(part) = part.and_then(|part| part.only(is_due)) {
                *last_lab = None;
                (self.tell)(Event::LabsAreGone)?;
                *last_lab = self.visit(part)?;
            }
        }
        Ok(())
    }

    fn visit(&mut self, mut visit: Visit) -> Result<Option<Lab>> {
        let (cases, labs, mut up) =
            (&self.agenda.cases, visit.labs(), BTreeMap::<usize, Tester>::new());
        let setups: Vec<_> = labs.iter().map(|&lab| &cases[lab].setup).collect();
        let blueprints: BTreeMap<usize, Blueprint> =
            labs.iter().copied().zip(Blueprint::together(&setups, self.placement)).collect();
        while let Some(round) = visit.rounds.first() {
            up.retain(|&lab, _| visit.turns().any(|turn| turn.lab == lab));
            let indices: Vec<usize> = round.iter().map(|turn| turn.case).collect();
            // Where a lab's memory lies depends on what was built before it, so a fixed order would favour one.
            let missing: Vec<usize> =
                round.iter().map(|turn| turn.lab).filter(|lab| !up.contains_key(lab)).collect();
            if let Some(lab) = fastrand::choice(missing) {
                (self.tell)(Event::Begins {
                    cases: indices,
                    expected: building_time(&cases[lab]),
                })?;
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
                            for case in own {
                                self.end(Ending::without_lab(case, error.clone()), &mut broken)?;
                            }
                        }
                        visit = visit
                            .only(|turn| turn.lab != lab)
                            .unwrap_or(Visit { rounds: Vec::new() });
                    }
                }
                continue;
            }
            let named: Vec<&Case> = indices.iter().map(|&case| &cases[case]).collect();
            let earlier: Vec<_> = indices.iter().map(|&case| self.earlier[case]).collect();
            let (round, expected) =
                (visit.rounds.remove(0), named.iter().copied().map(method::expected_time).sum());
            (self.tell)(Event::Begins { cases: indices, expected })?;
            let mut testers: Vec<Tester> =
                round.iter().filter_map(|turn| up.remove(&turn.lab)).collect();
            let measured = round::measure(&named, &earlier, &mut testers)?;
            for ((turn, mut tester), (outcome, trials, mut files, explaining)) in
                round.into_iter().zip(testers).zip(measured)
            {
                let raw = serde_json::to_string_pretty(&std::mem::take(&mut tester.raw));
                files.push(("counters.json".into(), raw.expect("counters are plain data").into()));
                let went_well = outcome.is_ok();
                self.end(
                    Ending { case: turn.case, had_lab: true, trials, outcome, files, explaining },
                    &mut tester.lab,
                )?;
                // The next case must not inherit what broke, so it gets a new lab.
                if went_well {
                    up.insert(turn.lab, tester);
                }
            }
        }
        let is_wanted = |&lab: &usize| {
            (cases[lab].setup.datapath != DatapathId::None, lab < self.agenda.first_twin)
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
        let setup = &self.agenda.cases[cases[0]].setup;
        (self.tell)(Event::Builds(cases.into()))?;
        // Each lab needs names of its own.
        let mut blueprint = Blueprint::new(setup, self.placement);
        (blueprint.hugepages, blueprint.has_company) = (like.hugepages, like.has_company);
        let mut tester = Tester::new(setup, blueprint)?;
        match tester.in_turn(|tester| tester.connect().and_then(|()| tester.lab.side.programs())) {
            Ok(programs) => (self.tell)(Event::Runs(programs)).map(|()| Ok(tester)),
            Err(error) => {
                let mut lab = tester.into_lab();
                let error = lab.explain(error);
                hopbench_host::interrupt::check().and_then(|()| lab.side.connection.check())?;
                Ok(Err(Box::new((error, lab))))
            }
        }
    }

    /// Tells of a case's repeat, with its lab's commands and logs.
    fn end(&mut self, mut ending: Ending, lab: &mut Lab) -> Result<()> {
        self.ended.insert(ending.case);
        ending.files.push(("commands.txt".into(), lab.transcript.clone().into()));
        let logs = lab.side.logs().unwrap_or_default().into_iter();
        ending.files.extend(logs.map(|(daemon, log)| (format!("{daemon}.log"), log.into())));
        (self.tell)(Event::Ends(ending.into()))
    }
}
