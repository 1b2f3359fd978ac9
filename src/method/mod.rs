//! The tests. They see only "run this trial", so a simulated device can stand in for a lab.

mod bottleneck;
mod max;
mod paced;
#[cfg(test)]
mod simulated;
mod verify;
mod warnings;

use std::time::Duration;

pub use bottleneck::met_rate;
use hopbench_traffic::{Schedule, Traffic};

use crate::datapath::DatapathId;
use crate::error::{Error, Result};
use crate::plan::{Case, Test, Topology};
use crate::results::{Figure, Figures, LimitedBy, Role, Sample, Trial};

#[derive(Clone, Debug)]
pub struct TrialSpec {
    pub traffic: Traffic,
    pub schedule: Schedule,
    pub latency: bool,
    /// Hold frames back rather than fill any ring.
    pub gentle: bool,
    /// Count frames and drop them as they come off the wire, which is the least that can be done.
    pub discard: bool,
}

impl TrialSpec {
    pub fn gentle(traffic: Traffic, schedule: Schedule) -> TrialSpec {
        TrialSpec { traffic, schedule, latency: false, gentle: true, discard: false }
    }
}

pub trait Bench {
    fn run(&mut self, spec: &TrialSpec) -> Result<Trial>;
}

/// Runs one repeat of a case. Its trials are added to `trials`, even when it fails.
pub fn measure(case: &Case, bench: &mut dyn Bench, trials: &mut Vec<Trial>) -> Result<Sample> {
    let mut session = Session { case, bench, trials };
    let outcome = match case.test {
        Test::Max => max::measure(&mut session),
        Test::Cost => paced::cost(&mut session),
        Test::Latency => paced::latency(&mut session),
        Test::Verify => verify::measure(&mut session),
    }?;

    let trial = &mut trials[outcome.trial];
    trial.role = Role::Result;
    let mut figures = outcome.figures;
    if !trial.ledger.is_empty() {
        figures.push(("loss_ratio".into(), Figure::exact(trial.ledger.loss_ratio())));
    }
    let cpus = trial.cpu.threads.iter().map(|thread| thread.cpu);
    let cpus: std::collections::BTreeSet<usize> = cpus.collect();
    Ok(Sample {
        figures,
        limited_by: outcome.limited_by,
        warnings: warnings::about(case, trial),
        observed: [("datapath_cpus".into(), cpus.into_iter().collect())].into(),
    })
}

/// About how long one repeat takes, for the progress bar.
pub fn expected_time(case: &Case) -> Duration {
    const TYPICAL_PPS: f64 = 400_000.0;
    const AROUND_A_TRIAL: Duration = Duration::from_millis(100);
    let schedule = case.schedule();
    let counted = schedule.count.map(|count| Duration::from_secs_f64(count as f64 / TYPICAL_PPS));
    let times = schedule.paced_time().into_iter().chain(schedule.duration);
    AROUND_A_TRIAL + times.min().or(counted).unwrap_or_default()
}

/// Fails a trial that must run its whole length, and did not.
fn check_unbroken(trial: &Trial) -> Result<()> {
    if trial.tester.gave_up {
        return Err(Error::failed(format!(
            "after {} frames, the datapath delivered nothing for seconds",
            trial.ledger.received
        )));
    }
    Ok(())
}

/// What a test concluded.
struct Outcome {
    /// The index of the trial that the figures come from.
    trial: usize,
    limited_by: LimitedBy,
    figures: Figures,
}

/// One repeat of a case, in progress.
struct Session<'a> {
    case: &'a Case,
    bench: &'a mut dyn Bench,
    trials: &'a mut Vec<Trial>,
}

impl Session<'_> {
    /// How often a trial is run before one that the tester spoilt is kept, with a warning.
    const ATTEMPTS: usize = 3;

    fn spec(&self) -> TrialSpec {
        TrialSpec {
            traffic: self.case.setup.traffic(),
            schedule: self.case.schedule(),
            latency: self.case.test == Test::Latency,
            gentle: false,
            discard: self.case.floor().as_ref() == Some(self.case),
        }
    }

    /// Runs a trial, names its bottleneck, and returns its index.
    fn run(&mut self, spec: &TrialSpec) -> Result<usize> {
        let mut trial = self.bench.run(spec)?;
        trial.limited_by = match bottleneck::name(&trial, self.case.line_pps(), spec.gentle) {
            // A loop has no tester, and the busier of its two sides is named already.
            _ if self.case.setup.topology == Topology::Loop => trial.limited_by,
            // The bare wire's one ring is the tester's own receive ring.
            LimitedBy::Datapath if self.case.setup.datapath == DatapathId::NONE => {
                LimitedBy::Tester
            }
            other => other,
        };
        self.trials.push(trial);
        Ok(self.trials.len() - 1)
    }

    /// The same, but a trial that the tester spoilt is run again.
    fn run_unspoilt(&mut self, spec: &TrialSpec) -> Result<usize> {
        for _ in 1..Self::ATTEMPTS {
            let index = self.run(spec)?;
            if !bottleneck::spoilt(&self.trials[index]) {
                return Ok(index);
            }
            self.trials[index].role = Role::Spoilt;
        }
        self.run(spec)
    }
}
