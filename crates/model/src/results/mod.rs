//! The stored format, results.json. docs/results.md describes it, and stored files must keep
//! opening: add fields, and never rename or reinterpret one.

mod arrival;
mod cpu;
mod folder;
mod host;
mod input;
mod ledger;
mod limit;
mod metric;
mod ovs;
mod stored;
mod trial;
mod warning;

use std::collections::BTreeMap;

pub use arrival::{DelayVariation, Delays, LATENCIES, Percentile, ROUND_TRIPS, Reordering};
pub use cpu::{CoreUse, CpuLoad, CpuUse, SOFTIRQ, ThreadUse};
pub use folder::{Folder, PLAN, REPORT};
pub use host::{Facts, Host};
pub use input::Input;
pub use ledger::{GUEST_RING, Ledger, NIC_DROPPED, SOCKET_RING, UPCALL_LOST, VHOST_RING};
pub use limit::LimitedBy;
pub use metric::{Bound, Comparison, DOUBT, Figure, Metric, median};
pub use ovs::{OvsCounts, OvsUse, PmdCounts, QueueCounts};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use stored::Update;
pub use trial::{GuestUse, Role, SpinnerUse, TcpUse, TesterUse, Trial};
pub use warning::{Warning, WarningKind};

use crate::error::{Error, ErrorKind};
use crate::metrics::MetricId;
use crate::plan::{self, DatapathId, Settings, Test, Topology, Wire};
use crate::testbed::Testbed;
use crate::text::excerpt;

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
}

impl Results {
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Ok,
    Skipped,
    Failed,
}

/// Those of `observed` that say how a case ran. Figures that differ in one are never taken for repeats of each other.
pub const MODES: [&str; 14] = [
    "xdp_mode",
    "xdp_tags",
    "mode",
    "receive_mode",
    "ring",
    "hugepages",
    "accelerator",
    "vhost_net",
    "guest_kernel",
    "bridge_netfilter",
    "tuning",
    "datapath_version",
    "datapath_queues",
    "datapath_zero_copy",
];

/// Figures by the names of their metrics.
pub type Figures = Vec<(String, Figure)>;

/// What one repeat of a case gave.
#[derive(Clone, Debug, Default)]
pub struct Sample {
    pub figures: Figures,
    pub limited_by: LimitedBy,
    pub warnings: Vec<Warning>,
    pub departures: Vec<String>,
    pub observed: Observed,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CaseResult {
    pub case: Settings,
    pub status: Status,
    pub reason: Option<String>,
    pub remedy: Option<String>,
    pub limited_by: Option<LimitedBy>,
    pub limited_by_repeat: Vec<LimitedBy>,
    pub warnings: Vec<Warning>,
    /// How the test departs from RFC 2544, if it is one of that standard's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub departures: Vec<String>,
    pub observed: Observed,
    pub metrics: BTreeMap<String, Metric>,
    pub trials: Vec<Trial>,
    /// Where its commands, logs and raw counters are, from the folder of results.json.
    pub files: String,
}

impl CaseResult {
    pub fn add(&mut self, sample: Sample) {
        let is_emulated =
            sample.warnings.iter().any(|warning| warning.kind == WarningKind::EmulatedGuest);
        for (name, figure) in sample.figures {
            let emulated = is_emulated && self.depends_on_guest(name.parse().ok());
            let metric = self.metrics.entry(name).or_default();
            metric.emulated |= emulated;
            metric.add_of_repeat(self.limited_by_repeat.len() + 1, figure);
        }
        self.limited_by_repeat.push(sample.limited_by);
        self.limited_by = Some(LimitedBy::of_repeats(&self.limited_by_repeat));
        for warning in sample.warnings {
            if !self.has_warning(warning.kind) {
                self.warnings.push(warning);
            }
        }
        self.departures = sample.departures;
        self.observed.extend(sample.observed);
    }

    /// Whether that metric, or else the test's main one, depends on the guest's speed. At a rate that the guest keeps up
    /// with, the datapath's own cost does not.
    fn depends_on_guest(&self, metric: Option<MetricId>) -> bool {
        match self.test() {
            Some(Test::Cost) => metric.is_some_and(|metric| metric.kind().depends_on_guest),
            test => test != Some(Test::Verify),
        }
    }

    /// The first `among` the modes that both know, and that `observed` has otherwise.
    pub fn other_mode(&self, observed: &Observed, among: &[&'static str]) -> Option<&'static str> {
        let differs = |name: &&str| {
            self.observed
                .get(*name)
                .zip(observed.get(*name))
                .is_some_and(|(own, other)| own != other)
        };
        among.iter().copied().find(differs)
    }

    /// Ends the case. It keeps the figures of the repeats before, and all its trials as evidence.
    pub fn stop(&mut self, error: Error) {
        let has_run = !self.metrics.is_empty() || self.has_warning(WarningKind::FailedRepeat);
        self.status = match error.kind {
            ErrorKind::Unsupported if !has_run => Status::Skipped,
            _ => Status::Failed,
        };
        (self.reason, self.remedy) = (Some(excerpt(&error.message)), error.help);
    }

    /// Whether it failed in a way that another try may mend. A fault that `verify` found is its result.
    pub fn may_be_tried_again(&self) -> bool {
        let has_failed_trial = self
            .trials
            .last()
            .is_some_and(|trial| trial.repeat as usize > self.limited_by_repeat.len());
        self.status == Status::Failed && !(self.test() == Some(Test::Verify) && has_failed_trial)
    }

    /// The repeats that it has figures of.
    pub fn repeats_done(&self) -> usize {
        if self.metrics.is_empty() && self.status != Status::Ok {
            0
        } else {
            self.limited_by_repeat.len()
        }
    }

    /// Makes a failed case ready for another try, and keeps the failure as a warning.
    pub fn reopen(&mut self) {
        let reason = self.reason.take().unwrap_or_default();
        let (repeat, cause) =
            (self.limited_by_repeat.len() + 1, reason.lines().next().unwrap_or_default());
        self.warnings.push(
            WarningKind::FailedRepeat
                .with(format!("repeat {repeat} failed, and was run again: {cause}")),
        );
        let done = self.repeats_done();
        self.limited_by_repeat.truncate(done);
        for trial in self.trials.iter_mut().filter(|trial| trial.repeat as usize > done) {
            trial.role = Role::Spoilt;
        }
        (self.status, self.remedy) = (Status::Ok, None);
    }

    /// Its place among the run's cases, from 1.
    fn number(&self) -> Option<usize> {
        self.files.strip_prefix("cases/")?.split('-').next()?.parse().ok()
    }

    /// Whether a repeat has been measured, or the case has ended.
    pub fn has_begun(&self) -> bool {
        self.status != Status::Ok || !self.limited_by_repeat.is_empty()
    }

    pub fn has_warning(&self, kind: WarningKind) -> bool {
        self.warnings.iter().any(|warning| warning.kind == kind)
    }

    /// Whether its figures say too little about the datapath to rank it by.
    pub fn is_spoilt(&self) -> bool {
        self.status != Status::Ok || self.has_spoilt_figures()
    }

    /// The same of the repeats that it has figures of, though a later one may have failed.
    pub fn has_spoilt_figures(&self) -> bool {
        use WarningKind::{FewBursts, Overload, RateNotOffered, SharedCore};
        [SharedCore, RateNotOffered, Overload, FewBursts]
            .into_iter()
            .any(|kind| self.has_warning(kind))
            || (self.has_warning(WarningKind::EmulatedGuest) && self.depends_on_guest(None))
    }

    /// The trials that its figures come from, one for each repeat.
    pub fn result_trials(&self) -> impl Iterator<Item = &Trial> {
        self.trials.iter().filter(|trial| trial.role == Role::Result)
    }

    /// The setting's text, or nothing where it does not apply.
    pub fn setting(&self, name: &str) -> &str {
        plan::value_of(&self.case, name).unwrap_or_default()
    }

    /// These four are `None` for a name that only a later hopbench has.
    pub fn test(&self) -> Option<Test> {
        self.setting("test").parse().ok()
    }

    pub fn datapath(&self) -> Option<DatapathId> {
        self.setting("datapath").parse().ok()
    }

    pub fn wire(&self) -> Option<Wire> {
        self.setting("wire").parse().ok()
    }

    pub fn topology(&self) -> Option<Topology> {
        self.setting("topology").parse().ok()
    }

    pub fn metric(&self, id: MetricId) -> Option<&Metric> {
        self.metrics.get(&id.to_string())
    }
}
