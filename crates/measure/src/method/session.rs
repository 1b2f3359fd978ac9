//! What every method works with: its case, its trials so far, and the way to ask for another.

use std::rc::Rc;
use std::time::Duration;

use hopbench_model::error::{Error, Result};
use hopbench_model::plan::{Case, CpuIdle, DatapathId, Test, Topology};
use hopbench_model::results::{
    Effect, Fault, FaultKind, Figure, Figures, LimitedBy, Role, Trial, Warning,
};
use hopbench_traffic::{Pace, Schedule};
use serde::{Deserialize, Serialize};

use super::bottleneck;
use super::exchange::Exchange;
use super::spec::{Load, Manner, TrialSpec};
use crate::check::{self, loss};

/// Fails a trial that must run its whole length, and did not.
pub fn check_unbroken(trial: &Trial) -> Result<()> {
    if trial.tester.gave_up {
        return Err(Error::failed(format!(
            "after {} frames, the datapath delivered nothing for seconds",
            trial.ledger.done()
        )));
    }
    Ok(())
}

/// The same, and fails one that delivered nothing.
pub fn check_delivered(trial: &Trial) -> Result<()> {
    check_unbroken(trial)?;
    if trial.ledger.done() == 0 {
        return Err(Error::failed(format!("none of {} frames arrived", trial.ledger.offered))
            .help("ask for a lower --rate"));
    }
    Ok(())
}

/// What a case's repeats so far have settled.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Earlier {
    /// Those in which a trial of its own closed the CPUs' books.
    pub(super) closed_books: usize,
}

impl Earlier {
    pub fn of(trials: &[Trial]) -> Earlier {
        let has_closed = |trial: &&Trial| {
            trial.role == Role::Extra && trial.trace.is_none() && trial.faults.is_empty()
        };
        Earlier { closed_books: trials.iter().filter(has_closed).count() }
    }
}

/// A trial that fails a check is run 4 times. A short one is run up to 12 times, to outlast a busy spell of 3 s.
fn has_tries_left(tries: &[Trial]) -> bool {
    let spent = Duration::from_nanos(tries.iter().map(|trial| trial.duration_ns).sum());
    tries.len() < if spent < Duration::from_secs(3) { 12 } else { 4 }
}

/// What a test concluded.
pub struct Outcome {
    /// The index of the trial that the figures come from.
    pub trial: usize,
    pub limited_by: LimitedBy,
    pub figures: Figures,
}

/// One repeat of a case, in progress.
pub struct Session<'a> {
    pub case: &'a Case,
    pub earlier: Earlier,
    pub exchange: Rc<Exchange>,
    pub trials: Vec<Trial>,
    /// Those that no single trial shows.
    pub warnings: Vec<Warning>,
    /// Those of other trials than the one that the figures come from, where they bear on the figures.
    pub faults: Vec<Fault>,
}

impl Session<'_> {
    /// How often a trial is run before one that the tester spoilt is kept.
    pub const ATTEMPTS: usize = 3;

    pub fn spec(&self) -> TrialSpec {
        TrialSpec {
            traffic: self.case.setup.traffic(),
            schedule: self.case.schedule(),
            latency: self.case.test == Test::Latency,
            manner: Manner::Plain,
            pauses: self.case.is_full_standard,
            spinner: None,
            discard: self.case.is_floor(),
            covers_flows: true,
            slice: self.case.slice(),
            times_poller: matches!(self.case.test, Test::Cost | Test::Max),
            keeps_awake: self.case.test.times_delays && self.case.cpu_idle == CpuIdle::Awake,
            is_unbatched: false,
        }
    }

    /// The length of a full trial, in a test that has no other bound.
    pub fn duration(&self) -> Duration {
        self.case.duration.expect("such a test is given a duration").0
    }

    /// A trial at `pps`, or else a flood.
    pub fn load(&self, pps: Option<u64>, duration: Duration) -> TrialSpec {
        let schedule =
            Schedule { pace: pps.map(Pace::smooth), duration: Some(duration), count: None };
        TrialSpec { schedule, manner: Manner::Steady, ..self.spec() }
    }

    /// A rate in percent of the line's, if there is one. A full line is no bound: there is no more.
    pub fn line_percent(&self, pps: f64, limit: LimitedBy) -> Option<Figure> {
        let percent = 100.0 * pps / self.case.line_pps()? as f64;
        Some(if limit == LimitedBy::LineRate {
            Figure::exact(percent)
        } else {
            Figure::limited_by(limit, percent)
        })
    }

    /// The share of the trial's frames that the datapath lost, beyond what it may have lost while the machine had taken
    /// its CPU. The bare wire has only the tester's rings.
    pub fn datapath_loss(&self, trial: &Trial) -> f64 {
        if self.case.setup.datapath == DatapathId::None {
            0.0
        } else {
            (trial.ledger.datapath_loss_ratio() - loss::datapath_paused(trial)).max(0.0)
        }
    }

    /// Runs a trial of frames that passes its checks, and returns its index.
    pub async fn run(&mut self, spec: &TrialSpec) -> Result<usize> {
        self.run_checked(Load::Frames(spec.clone().into())).await
    }

    /// Runs `load` until no check asks for it again. What is left of its faults keeps its figures from ranking.
    pub async fn run_checked(&mut self, mut load: Load) -> Result<usize> {
        let (first, needed) = (self.trials.len(), self.case.frames_for_all_flows());
        if let Load::Frames(spec) = &mut load
            && spec.schedule.frames().is_some_and(|frames| frames < needed)
        {
            self.lengthen(spec);
        }
        loop {
            let mut trial = self.exchange.run(load.clone()).await?;
            trial.faults = check::faults(self.case, &trial);
            if let Load::Frames(spec) = &load {
                trial.limited_by = self.bottleneck(&trial, spec);
                trial.faults.retain(|fault| spec.covers_flows || fault.kind != FaultKind::FewFlows);
            }
            let gravest = trial
                .faults
                .first()
                .filter(|fault| fault.kind.effect() <= Effect::RunsAgain)
                .cloned();
            // A trial that gave up has a better cause to tell than the pause that the tester then made.
            let Some(fault) = gravest
                .filter(|fault| fault.kind.effect() == Effect::Fails || !trial.tester.gave_up)
            else {
                self.trials.push(trial);
                return Ok(self.trials.len() - 1);
            };
            self.trials.push(Trial { role: Role::Spoilt, ..trial });
            let tries = &self.trials[first..];
            let failure = match &mut load {
                Load::Frames(spec)
                    if fault.kind == FaultKind::FewFlows && spec.schedule.count.is_none() =>
                {
                    self.lengthen(spec);
                    continue;
                }
                _ if fault.kind.effect() == Effect::Fails => "failed".to_owned(),
                _ if has_tries_left(tries) => continue,
                _ => format!("still failed after {} tries", tries.len()),
            };
            return Err(Error::failed(format!(
                "the {} check {failure}: {}",
                fault.check, fault.message
            ))
            .help(fault.remedy));
        }
    }

    /// Has a trial end when it has sent each flow once.
    fn lengthen(&self, spec: &mut TrialSpec) {
        if spec.covers_flows {
            spec.schedule.count = Some(self.case.frames_for_all_flows());
            spec.schedule.duration = Some(self.case.longest_trial());
        }
    }

    fn bottleneck(&self, trial: &Trial, spec: &TrialSpec) -> LimitedBy {
        match bottleneck::name(trial, self.case.line_pps(), spec.manner == Manner::Gentle) {
            // A loop has no tester, and the busier of its two sides is named already.
            _ if self.case.setup.topology == Topology::Loop => trial.limited_by,
            // The bare wire's one ring is the tester's own receive ring.
            LimitedBy::Datapath if self.case.setup.datapath == DatapathId::None => {
                LimitedBy::Tester
            }
            other => other,
        }
    }

    /// The same, but a trial that the tester spoilt is run again.
    pub async fn run_unspoilt(&mut self, spec: &TrialSpec) -> Result<usize> {
        self.run_unless(spec, Self::ATTEMPTS, |_, trial| bottleneck::spoilt(trial)).await
    }

    pub async fn run_unless(
        &mut self,
        spec: &TrialSpec,
        attempts: usize,
        is_spoilt: impl Fn(&Self, &Trial) -> bool,
    ) -> Result<usize> {
        for _ in 1..attempts {
            let index = self.run(spec).await?;
            if !is_spoilt(self, &self.trials[index]) {
                return Ok(index);
            }
            self.trials[index].role = Role::Spoilt;
        }
        self.run(spec).await
    }
}
