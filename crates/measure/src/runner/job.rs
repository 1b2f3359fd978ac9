//! The visits that a virtual machine is given, and how it makes them.

use std::collections::HashSet;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use hopbench_host::interrupt;
use hopbench_host::placement::{Asked, choose};
use hopbench_host::process::IP;
use hopbench_host::sysfs::read_value;
use hopbench_lab::survey::{Surveyed, Wishes};
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::plan::lab_vm::emulated_ports;
use hopbench_model::plan::{DatapathId, Settings};
use hopbench_model::testbed::PortName;
use serde::{Deserialize, Serialize};

use super::agenda::Agenda;
use super::event::Event;
use super::explaining::Extras;
use super::schedule::Visit;
use super::visiting::Visitor;
use crate::method::Earlier;

/// The hidden command that reads a [`Job`] from its input, and carries it out.
pub const JOB_COMMAND: &str = "internal-job";

#[derive(Serialize, Deserialize)]
pub struct Job {
    /// The run's, from which the machine works the same agenda out.
    pub plan: String,
    pub(super) visits: Vec<Visit>,
    /// The cases that the visits have.
    pub(super) cases: Vec<(usize, Settings)>,
    pub(super) earlier: Vec<(Earlier, Extras)>,
    pub(super) is_emulated: bool,
}

/// Brings the emulated NICs up, and finds what they are.
fn survey(is_bare: bool) -> Result<Surveyed> {
    let names = emulated_ports(is_bare);
    let all = || names.iter().copied().flatten();
    all().try_for_each(|name| IP.with(format!("link set {name} up")).run().map(drop))?;
    let is_up = |name| read_value(format!("/sys/class/net/{name}/carrier")).as_deref() == Some("1");
    interrupt::retry(Duration::from_secs(20), || Ok(all().all(is_up).then_some(())))?
        .ok_or_else(|| Error::failed("the emulated NICs have no link"))?;
    let [tester_ports, datapath_ports] =
        names.map(|names| names.iter().map(|name| PortName::Interface(name.to_string())).collect());
    let (dut, gateways, tune, force) = Default::default();
    Wishes { tester_ports, datapath_ports, dut, gateways, tune, force }.survey(Asked::default())
}

impl Job {
    /// Prints each event as a line of JSON.
    pub fn carry_out(self, mut agenda: Agenda) -> Result<()> {
        let (placement, mut testbeds) = (choose(&Asked::default())?, [None, None]);
        for (index, settings) in &self.cases {
            let case = agenda.cases.get_mut(*index).filter(|case| case.settings() == *settings);
            let setup = &mut case
                .ok_or_else(|| Error::failed("the plan gives other cases in the machine"))?
                .setup;
            let vm = setup.lab_vm.as_mut().expect("it was sent to a machine");
            vm.is_emulated = self.is_emulated;
            if vm.nic.is_some() {
                let is_bare = setup.datapath == DatapathId::None;
                let known = &mut testbeds[usize::from(is_bare)];
                if known.is_none() {
                    *known = Some(Arc::new(survey(is_bare)?.testbed));
                }
                setup.testbed = known.clone();
            }
        }
        let mut tell = |event: Event| {
            writeln!(std::io::stdout(), "{}", serde_json::json!(event)).cannot("tell the host")
        };
        let mut visitor = Visitor {
            agenda: &agenda,
            placement: &placement,
            earlier: &self.earlier,
            solitary: &mut HashSet::new(),
            ended: HashSet::new(),
            tell: &mut tell,
        };
        self.visits.iter().try_for_each(|visit| visitor.visit_all(visit, &mut None))
    }
}
