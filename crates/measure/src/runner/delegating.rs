//! Has a virtual machine make visits, and passes on what happens in it. Each repeat has a fresh boot.

use std::collections::BTreeSet;
use std::time::Duration;

use hopbench_host::machine::Machine;
use hopbench_lab::vm::lab_machine::{Heard, LabMachine, Order, qemu_version};
use hopbench_model::error::{Context, Error, ErrorKind, Result};
use hopbench_model::placement::Placement;
use hopbench_model::plan::Accel;
use hopbench_model::plan::lab_vm::LabVm;
use hopbench_model::results::{Input, Observed, WarningKind};

use super::agenda::Agenda;
use super::event::{Ending, Event};
use super::explaining::Extras;
use super::job::{JOB_COMMAND, Job};
use super::schedule::Visit;
use crate::method::Earlier;

/// A step may take this long, and this many times what it should.
const PATIENCE: Duration = Duration::from_secs(300);
const SLOWNESS: u32 = 50;

pub(super) struct Delegate<'a> {
    pub agenda: &'a Agenda,
    pub placement: &'a Placement,
    pub earlier: &'a [(Earlier, Extras)],
    pub plan: &'a str,
    /// An error ends the run.
    pub tell: &'a mut dyn FnMut(Event) -> Result<()>,
}

/// How far a machine has come.
struct Course {
    /// The cases that have not ended.
    open: BTreeSet<usize>,
    /// Those that it is at work on.
    at_work: Vec<usize>,
    console: String,
}

impl Delegate<'_> {
    /// If the machine fails, so do the cases that it was at work on, and another is booted for the rest.
    pub fn visit_all(&mut self, vm: &LabVm, mut visits: Vec<Visit>) -> Result<()> {
        // What earlier labs have left in the kernel's allocators changes a count, so no order may be favoured.
        fastrand::shuffle(&mut visits);
        while !visits.is_empty() {
            let open: BTreeSet<usize> =
                visits.iter().flat_map(Visit::turns).map(|turn| turn.case).collect();
            let mut course =
                Course { at_work: open.iter().copied().collect(), open, console: String::new() };
            let error = match self.boot_for(vm, &visits, &mut course)? {
                Ok(()) => return Ok(()),
                Err(error) if error.kind == ErrorKind::Interrupted => return Err(error),
                Err(error) => error,
            };
            course.at_work.retain(|case| course.open.contains(case));
            if course.at_work.is_empty() {
                course.at_work.extend(&course.open);
            }
            for case in course.at_work {
                course.open.remove(&case);
                let files = vec![("console.log".into(), course.console.clone().into())];
                (self.tell)(Event::Ends(
                    Ending { files, ..Ending::without_lab(case, error.clone()) }.into(),
                ))?;
            }
            visits = visits
                .iter()
                .filter_map(|visit| visit.only(|turn| course.open.contains(&turn.case)))
                .collect();
        }
        Ok(())
    }

    fn boot(
        &self,
        vm: &LabVm,
        visits: &[Visit],
        course: &Course,
    ) -> Result<(LabMachine, bool, String)> {
        let accel = if vm.counts_instructions { Accel::Tcg } else { vm.accel };
        let machine = Machine::find(vm.kernel.as_ref(), accel)?;
        let machine = Machine { counts_instructions: vm.counts_instructions, ..machine };
        let job = Job {
            plan: self.plan.into(),
            visits: visits.into(),
            cases: course
                .open
                .iter()
                .map(|&case| (case, self.agenda.cases[case].settings()))
                .collect(),
            earlier: self.earlier.into(),
            is_emulated: machine.is_emulated,
        };
        let order = Order {
            command: ["/proc/self/exe", JOB_COMMAND].map(String::from).into(),
            input: Some(serde_json::json!(job).to_string()),
            cpus: self.placement.for_machine(),
            nics: vm.nic.map(|model| [model; 2]),
        };
        Ok((LabMachine::boot(&machine, order)?, machine.is_emulated, qemu_version()?))
    }

    /// The outer error ends the run, and the inner one is the machine's.
    fn boot_for(
        &mut self,
        vm: &LabVm,
        visits: &[Visit],
        course: &mut Course,
    ) -> Result<Result<()>> {
        let (mut machine, is_emulated, qemu) = match self.boot(vm, visits, course) {
            Ok(booted) => booted,
            Err(error) => return Ok(Err(error)),
        };
        let mut patience = PATIENCE;
        while !course.open.is_empty() {
            let mut event = match listen(&mut machine, patience) {
                Ok(event) => event,
                Err(error) => {
                    course.console = machine.console();
                    return Ok(Err(error));
                }
            };
            match &mut event {
                Event::Begins { cases, expected } => {
                    (course.at_work, patience) = (cases.clone(), PATIENCE + *expected * SLOWNESS)
                }
                Event::Builds(cases) => course.at_work = cases.clone(),
                // They are the host's files, and far quicker to read here.
                Event::Runs(programs) => {
                    *programs =
                        programs.iter().flat_map(|own| Input::read(&own.path, &own.path)).collect()
                }
                Event::Ends(ending) => {
                    course.open.remove(&ending.case);
                    ending.files.push(("console.log".into(), machine.console().into()));
                    let facts = [
                        ("lab_kernel", machine.release.clone().unwrap_or_default()),
                        (
                            "accelerator",
                            if is_emulated { Accel::Tcg } else { Accel::Kvm }.to_string(),
                        ),
                        ("qemu_version", qemu.clone()),
                    ];
                    let facts = facts.into_iter().map(|(name, value)| (name.into(), value.into()));
                    self.complete(ending, facts.collect(), is_emulated);
                }
                Event::LabsAreGone => {}
            }
            (self.tell)(event)?;
        }
        Ok(Ok(()))
    }

    /// Adds what only the host knows.
    fn complete(&self, ending: &mut Ending, facts: Observed, is_emulated: bool) {
        let Ok(sample) = &mut ending.outcome else { return };
        sample.observed.extend(facts);
        if is_emulated && !self.agenda.cases[ending.case].test.only_counts {
            let message = "the lab's CPUs are emulated, so its times and rates rank nothing";
            sample.warnings.insert(0, WarningKind::EmulatedLab.with(message));
        }
    }
}

fn listen(machine: &mut LabMachine, patience: Duration) -> Result<Event, Error> {
    match machine.next(patience)? {
        Heard::Line(line) => serde_json::from_str(&line).cannot("understand the machine"),
        Heard::Ended(_) => {
            // The console may lag behind.
            hopbench_host::interrupt::sleep(Duration::from_millis(200))?;
            Err(machine.failure("stopped its work"))
        }
    }
}
