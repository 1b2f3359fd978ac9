//! The stored format, results.json. docs/results.md describes it, and stored files must keep
//! opening: add fields, and never rename or reinterpret one.

mod arrival;
mod case;
mod check;
mod cpu;
mod folder;
mod host;
mod input;
mod ledger;
mod limit;
mod metric;
mod ovs;
mod parts;
mod profile;
mod stored;
mod trial;
mod warning;

use std::collections::BTreeMap;

pub use arrival::{DelayVariation, Delays, LATENCIES, Percentile, ROUND_TRIPS, Reordering};
pub use case::{CaseResult, Figures, MODES, Sample, Status};
pub use check::{Check, Effect, Fault, FaultKind, Surroundings};
pub use cpu::{CoreUse, CpuLoad, CpuUse, SOFTIRQ, ThreadUse};
pub use folder::{Folder, PLAN, REPEAT_PLAN, REPORT};
pub use host::{Facts, Host};
pub use input::Input;
pub use ledger::{
    GUEST_RING, HANDSHAKE_RING, IN_KERNEL, KERNEL_DROP, Ledger, NIC_ALLOWANCE, NIC_DROPPED,
    NO_RULE, OVS_DROP, OVS_METER, OVS_RULE, PACKET_SOCKET, SOCKET_RING, TABLE_FULL, UPCALL_LOST,
    VHOST_RING,
};
pub use limit::LimitedBy;
pub use metric::{Bound, DOUBT, Figure, Metric, median};
pub use ovs::{OvsCounts, OvsUse, PmdCounts, QueueCounts};
pub use parts::{PARTS, Part};
pub use profile::{BpfProgram, Call, Function, Profile, Trace};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use stored::Update;
pub use trial::{
    Connections, GuestUse, ProgramUse, Role, Slices, SpinnerUse, TcpUse, TesterUse, Trial,
    rate_as_json,
};
pub use warning::{Warning, WarningKind};

use crate::compare::{Aim, Comparison, Gate};
use crate::testbed::Testbed;

pub const FORMAT: u32 = 1;

/// Named places, each with a number of frames.
pub type Counters = BTreeMap<String, u64>;
/// What was seen to run, as against what was asked for.
pub type Observed = BTreeMap<String, serde_json::Value>;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Results {
    pub format: u32,
    pub label: String,
    pub hopbench_version: String,
    pub command: Vec<String>,
    /// All that the run was asked for, as a plan.
    pub plan: String,
    /// The folder in which it was started, and in which its commands run.
    pub working_directory: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Input>,
    /// The name of a plan in its folder that needs no file from outside it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat_plan: Option<String>,
    /// What its plan is for, and what of that this lab cannot show.
    pub description: Option<String>,
    pub caveat: Option<String>,
    /// What its report gives figures relative to.
    pub baseline: Option<String>,
    pub started: String,
    /// False while the run goes on, and so in what an interrupted run leaves.
    pub complete: bool,
    pub repeats: u32,
    /// How many `results` it has when it is complete.
    pub planned_cases: usize,
    /// The tester's, and without a `dut` the datapath's too.
    pub host: Host,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dut: Option<Host>,
    /// The ports of the nic wire, as they were found.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub testbed: Option<Testbed>,
    pub results: Vec<CaseResult>,
    /// Cases of the bare wire that were not asked for, and ran only to give a cost its floor.
    pub floors: Vec<CaseResult>,
    /// Under a gate, each baseline is measured a second time, in a lab of its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub twins: Vec<CaseResult>,
    #[serde(default)]
    pub aim: Aim,
    /// These two are worked out from the cases whenever results are written or opened.
    #[serde(default)]
    pub comparisons: Vec<Comparison>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<Gate>,
}

impl Results {
    /// The cases that were asked for, and then the floors and the twins.
    pub fn all_cases(&self) -> impl Iterator<Item = &CaseResult> {
        self.results.iter().chain(&self.floors).chain(&self.twins)
    }

    pub fn all_cases_mut(&mut self) -> impl Iterator<Item = &mut CaseResult> {
        self.results.iter_mut().chain(&mut self.floors).chain(&mut self.twins)
    }

    /// What about their hosts and testbeds keeps the figures of two runs from being taken together.
    pub fn differences(&self, other: &Results) -> Vec<String> {
        let mut all = self.host.differences(&other.host);
        match (&self.dut, &other.dut) {
            (Some(own), Some(other)) => {
                let differences = own
                    .differences(other)
                    .into_iter()
                    .filter(|what| !all.iter().any(|said| said == what));
                all.extend(
                    differences
                        .map(|what| format!("{what} of the datapath's host"))
                        .collect::<Vec<_>>(),
                )
            }
            (None, None) => {}
            _ => all.push("number of hosts".into()),
        }
        let ports = |results: &Results| results.testbed.as_ref().map(Testbed::ports_in_words);
        let tune = |results: &Results| results.testbed.as_ref().map(|testbed| testbed.tune.clone());
        all.extend((ports(self) != ports(other)).then(|| "set of ports".into()));
        all.extend(
            (tune(self).unwrap_or_default() != tune(other).unwrap_or_default())
                .then(|| "tuning".into()),
        );
        all
    }
}
