//! The result of one case, and how its repeats add up to it.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Check, Effect, Fault, FaultKind, Figure, LimitedBy, Metric, Observed, Profile, Role, Trial,
    Warning, WarningKind,
};
use crate::error::{Error, ErrorKind};
use crate::metrics::{MetricId, Summary};
use crate::plan::{self, DatapathId, Settings, Test, Topology, Wire};
use crate::text::excerpt;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    #[default]
    Ok,
    Skipped,
    Failed,
}

/// Those of `observed` that say how a case ran. Figures that differ in one are never taken for repeats of each other.
pub const MODES: [&str; 18] = [
    "cpu_idle",
    "xdp_verdicts",
    "xdp_mode",
    "xdp_tags",
    "mode",
    "receive_mode",
    "ring",
    "hugepages",
    "accelerator",
    "vhost_net",
    "guest_kernel",
    "lab_kernel",
    "qemu_version",
    "bridge_netfilter",
    "tuning",
    "datapath_version",
    "datapath_queues",
    "datapath_zero_copy",
];

/// Figures by the names of their metrics.
pub type Figures = Vec<(String, Figure)>;

/// What one repeat of a case gave.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sample {
    pub figures: Figures,
    pub limited_by: LimitedBy,
    pub checks: Vec<Check>,
    pub faults: Vec<Fault>,
    pub steps: Vec<String>,
    pub warnings: Vec<Warning>,
    pub departures: Vec<String>,
    pub observed: Observed,
    pub profile: Option<Box<Profile>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CaseResult {
    pub case: Settings,
    pub status: Status,
    pub reason: Option<String>,
    pub remedy: Option<String>,
    pub limited_by: Option<LimitedBy>,
    pub limited_by_repeat: Vec<LimitedBy>,
    /// The checks that its trials were put to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<Check>,
    /// What they found in the repeats that have figures.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Fault>,
    /// The commands and rules that started its datapath.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<String>,
    pub warnings: Vec<Warning>,
    /// How the test departs from RFC 2544, if it is one of that standard's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub departures: Vec<String>,
    pub observed: Observed,
    pub metrics: BTreeMap<String, Metric>,
    pub trials: Vec<Trial>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub profile: Option<Box<Profile>>,
    /// Where its commands, logs and raw counters are, from the folder of results.json.
    pub files: String,
}

impl CaseResult {
    pub fn add(&mut self, sample: Sample) {
        let has = |kind| sample.warnings.iter().any(|warning| warning.kind == kind);
        let [has_emulated_guest, is_emulated] =
            [WarningKind::EmulatedGuest, WarningKind::EmulatedLab].map(has);
        let pps = sample.figures.iter().find(|figure| figure.0.parse() == Ok(MetricId::Pps));
        let top_pps =
            pps.map(|figure| figure.1.value).filter(|_| sample.limited_by == LimitedBy::Datapath);
        for (name, figure) in sample.figures {
            let emulated = (is_emulated && name.parse() != Ok(MetricId::MemoryBytes))
                || (has_emulated_guest && self.depends_on_guest(name.parse().ok()));
            let is_estimate =
                name.parse() == Ok(MetricId::CapacityPps) && top_pps != Some(figure.value);
            let metric = self.metrics.entry(name).or_default();
            metric.estimated |= is_estimate;
            metric.emulated |= emulated;
            metric.add_of_repeat(self.limited_by_repeat.len() + 1, figure);
        }
        self.limited_by_repeat.push(sample.limited_by);
        let repeat = Some(self.limited_by_repeat.len());
        self.faults.extend(sample.faults.into_iter().map(|fault| Fault { repeat, ..fault }));
        self.keep_to_sound_repeats();
        (self.checks, self.steps) = (sample.checks, sample.steps);
        for warning in sample.warnings {
            if !self.has_warning(warning.kind) {
                self.warnings.push(warning);
            }
        }
        self.departures = sample.departures;
        self.profile = sample.profile.or(self.profile.take());
        self.observed.extend(sample.observed);
    }

    /// The repeats, from 1, that passed every check.
    pub fn sound_repeats(&self) -> Vec<usize> {
        let spoils = |fault: &Fault, repeat| {
            fault.repeat == Some(repeat) && fault.kind.effect() != Effect::Noted
        };
        let all = 1..=self.limited_by_repeat.len();
        all.filter(|&repeat| !self.faults.iter().any(|fault| spoils(fault, repeat))).collect()
    }

    /// The repeats that its figures come from: the sound ones, or all if none is.
    pub fn counted_repeats(&self) -> Vec<usize> {
        let sound = self.sound_repeats();
        if sound.is_empty() { (1..=self.limited_by_repeat.len()).collect() } else { sound }
    }

    /// What limited each of those.
    pub fn counted_limits(&self) -> Vec<LimitedBy> {
        self.counted_repeats()
            .into_iter()
            .map(|repeat| self.limited_by_repeat[repeat - 1])
            .collect()
    }

    /// The worst loss stays that of all the repeats, so that a datapath's own rare stall is not hidden.
    fn keep_to_sound_repeats(&mut self) {
        let counted = self.counted_repeats();
        self.metrics.retain(|name, metric| {
            if !name.parse().is_ok_and(|id: MetricId| id.kind().summary == Summary::Worst) {
                *metric = metric.of_repeats(&counted);
            }
            !metric.samples.is_empty()
        });
        self.limited_by = Some(LimitedBy::of_repeats(&self.counted_limits()));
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

    /// Whether it failed only because the machine kept disturbing it.
    pub fn was_crowded_out(&self) -> bool {
        let last = self.trials.last().filter(|trial| trial.repeat as usize > self.repeats_done());
        let gravest = last.and_then(|trial| trial.faults.first());
        self.status == Status::Failed
            && gravest.is_some_and(|fault| {
                fault.check == Check::Machine && fault.kind.effect() == Effect::RunsAgain
            })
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
    pub(super) fn number(&self) -> Option<usize> {
        self.files.strip_prefix("cases/")?.split('-').next()?.parse().ok()
    }

    /// Whether a repeat has been measured, or the case has ended.
    pub fn has_begun(&self) -> bool {
        self.status != Status::Ok || !self.limited_by_repeat.is_empty()
    }

    pub fn has_warning(&self, kind: WarningKind) -> bool {
        self.warnings.iter().any(|warning| warning.kind == kind)
    }

    /// Whether a repeat that its figures come from has that fault.
    pub fn has_fault(&self, kind: FaultKind) -> bool {
        let counted = self.counted_repeats();
        self.faults.iter().any(|fault| {
            fault.kind == kind && fault.repeat.is_some_and(|own| counted.contains(&own))
        })
    }

    /// Whether its figures say too little about the datapath to rank it by.
    pub fn is_spoilt(&self) -> bool {
        self.status != Status::Ok || self.has_spoilt_figures()
    }

    /// The same of the repeats that it has figures of, though a later one may have failed.
    pub fn has_spoilt_figures(&self) -> bool {
        (self.sound_repeats().is_empty() && !self.faults.is_empty())
            || self.has_warning(WarningKind::EmulatedLab)
            || (self.has_warning(WarningKind::EmulatedGuest) && self.depends_on_guest(None))
    }

    /// The trials that its figures come from, one for each repeat.
    pub fn result_trials(&self) -> impl Iterator<Item = &Trial> {
        self.trials.iter().filter(|trial| trial.role == Role::Result)
    }

    /// The round in which that repeat's figures were measured, if it took turns with other labs.
    pub fn round_of(&self, repeat: usize) -> Option<u32> {
        self.result_trials().find(|trial| trial.repeat as usize == repeat)?.slices?.round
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
