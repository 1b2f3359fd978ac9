//! What every method works with: its case, its trials so far, and the way to ask for another.

use std::rc::Rc;
use std::time::Duration;

use hopbench_model::error::{Error, Result};
use hopbench_model::plan::{Case, DatapathId, Test, Topology};
use hopbench_model::results::{Figure, Figures, LimitedBy, Role, Trial, Warning};
use hopbench_traffic::{Pace, Schedule};

use super::bottleneck;
use super::exchange::Exchange;
use super::spec::{Load, Manner, TrialSpec};

/// Fails a trial that must run its whole length, and did not.
pub fn check_unbroken(trial: &Trial) -> Result<()> {
    if trial.tester.gave_up {
        return Err(Error::failed(format!(
            "after {} frames, the datapath delivered nothing for seconds",
            trial.ledger.received
        )));
    }
    Ok(())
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
    pub exchange: Rc<Exchange>,
    pub trials: Vec<Trial>,
    /// Those that no single trial shows.
    pub warnings: Vec<Warning>,
}

impl Session<'_> {
    /// How often a trial is run before one that the tester spoilt is kept, with a warning.
    pub const ATTEMPTS: usize = 3;

    pub fn spec(&self) -> TrialSpec {
        TrialSpec {
            traffic: self.case.setup.traffic(),
            schedule: self.case.schedule(),
            latency: self.case.test == Test::Latency,
            manner: Manner::Plain,
            pauses: self.case.is_full_standard,
            spinner: None,
            discard: self.case.floor().as_ref() == Some(self.case),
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

    /// The share of the trial's frames that the datapath lost. The bare wire has only the tester's
    /// rings.
    pub fn datapath_loss(&self, trial: &Trial) -> f64 {
        if self.case.setup.datapath == DatapathId::None {
            0.0
        } else {
            trial.ledger.datapath_loss_ratio()
        }
    }

    /// Runs a trial, names its bottleneck, and returns its index.
    pub async fn run(&mut self, spec: &TrialSpec) -> Result<usize> {
        let mut trial = self.exchange.run(Load::Frames(spec.clone().into())).await?;
        trial.limited_by =
            match bottleneck::name(&trial, self.case.line_pps(), spec.manner == Manner::Gentle) {
                // A loop has no tester, and the busier of its two sides is named already.
                _ if self.case.setup.topology == Topology::Loop => trial.limited_by,
                // The bare wire's one ring is the tester's own receive ring.
                LimitedBy::Datapath if self.case.setup.datapath == DatapathId::None => {
                    LimitedBy::Tester
                }
                other => other,
            };
        self.trials.push(trial);
        Ok(self.trials.len() - 1)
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
