//! The tests. They see only "run this trial", so a simulated device can stand in for a lab.

mod back_to_back;
mod bottleneck;
mod cores;
mod departures;
mod goal;
mod loss;
mod max;
mod ndr;
mod paced;
mod search;
#[cfg(test)]
mod simulated;
mod tcp;
mod verify;
mod warnings;

use std::time::Duration;

pub use bottleneck::met_rate;
use hopbench_lab::meter::Spinning;
use hopbench_model::error::{Error, Result};
use hopbench_model::metrics::MetricId::*;
use hopbench_model::plan::{Case, DatapathId, Test, Topology};
use hopbench_model::results::{Figure, Figures, LimitedBy, Role, Sample, Trial, Warning};
use hopbench_traffic::{Pace, Schedule, Traffic};

/// What the tester does about the frames that are due.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    /// After a stall, it catches up.
    Plain,
    /// It holds frames back rather than fill any ring.
    Gentle,
    /// It does not catch up, so that the datapath never sees more than the rate.
    Steady,
}

#[derive(Clone, Debug)]
pub struct TrialSpec {
    pub traffic: Traffic,
    pub schedule: Schedule,
    pub latency: bool,
    pub manner: Manner,
    /// Keep RFC 2544's pauses before and after the frames.
    pub pauses: bool,
    /// Spinners on the datapath's CPUs.
    pub spinner: Option<Spinning>,
    /// Count frames and drop them as they come off the wire, which is the least that can be done.
    pub discard: bool,
}

impl TrialSpec {
    pub fn gentle(traffic: Traffic, schedule: Schedule) -> TrialSpec {
        let manner = Manner::Gentle;
        TrialSpec {
            traffic,
            schedule,
            latency: false,
            manner,
            pauses: false,
            spinner: None,
            discard: false,
        }
    }
}

pub trait Bench {
    fn run(&mut self, spec: &TrialSpec) -> Result<Trial>;

    /// Runs the trial of a TCP test.
    fn converse(&mut self, case: &Case) -> Result<Trial>;
}

/// Runs one repeat of a case. Its trials are added to `trials`, even when it fails.
pub fn measure(case: &Case, bench: &mut dyn Bench, trials: &mut Vec<Trial>) -> Result<Sample> {
    let mut session = Session { case, bench, trials, warnings: Vec::new() };
    let outcome = match case.test {
        Test::Max => max::measure(&mut session),
        Test::Cost => paced::cost(&mut session),
        Test::Latency => paced::latency(&mut session),
        Test::Verify => verify::measure(&mut session),
        Test::Ndr => ndr::measure(&mut session),
        Test::Loss => loss::measure(&mut session),
        Test::BackToBack => back_to_back::measure(&mut session),
        Test::TcpStream | Test::TcpRr | Test::TcpCrr => tcp::measure(&mut session),
    }?;
    let mut of_test = session.warnings;
    // Any of a search's trials may have moved a bound.
    let steps = trials.iter().filter(|trial| case.test.is_of_rfc2544 && trial.role != Role::Spoilt);
    of_test.extend(steps.flat_map(warnings::about_the_host));

    let trial = &mut trials[outcome.trial];
    trial.role = Role::Result;
    let mut figures = outcome.figures;
    if !trial.ledger.is_empty() && !case.test.is_of_rfc2544 {
        figures.push(LossRatio.exactly(trial.ledger.loss_ratio()));
    }
    let cpus = trial.cpu.threads.iter().map(|thread| thread.cpu);
    let cpus: std::collections::BTreeSet<usize> = cpus.collect();
    Ok(Sample {
        figures,
        limited_by: outcome.limited_by,
        warnings: [of_test, warnings::about(case, trial)].concat(),
        departures: departures::of(case),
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
    let duration = times.min().or(counted).unwrap_or_default();
    let around = AROUND_A_TRIAL + Duration::from_secs(if case.is_full_standard { 9 } else { 0 });
    let (trial, short_trial) = (around + duration, around + duration.min(search::SHORT_TRIAL));
    let repetitions = |standard| if case.is_full_standard { standard } else { 1 };
    let Some(search) = &case.search else {
        let is_on_cores =
            case.setup.wire.has_interrupts && matches!(case.test, Test::Max | Test::Cost);
        return trial
            * if case.test == Test::Loss { 8 } else { 1 + u32::from(case.spinner || is_on_cores) };
    };
    // About a dozen loads are tried for a goal, and three of them until they are judged.
    let to_judge =
        (search.duration_sum.div_duration_f64(duration) * (1.0 - search.exceed.ratio())).ceil();
    let goal = short_trial * 12 + trial.mul_f64(3.0 * to_judge);
    let latency = (around + ndr::latency_duration(case)) * repetitions(ndr::STANDARD_REPETITIONS);
    let bursts = around * 16 * repetitions(back_to_back::STANDARD_REPETITIONS);
    goal * search.losses.len() as u32
        + latency * search.latency_at.len() as u32
        + bursts * u32::from(case.test == Test::BackToBack)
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
    /// Those that no single trial shows.
    warnings: Vec<Warning>,
}

impl Session<'_> {
    /// How often a trial is run before one that the tester spoilt is kept, with a warning.
    const ATTEMPTS: usize = 3;

    fn spec(&self) -> TrialSpec {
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
    fn duration(&self) -> Duration {
        self.case.duration.expect("such a test is given a duration").0
    }

    /// A trial at `pps`, or else a flood.
    fn load(&self, pps: Option<u64>, duration: Duration) -> TrialSpec {
        let schedule =
            Schedule { pace: pps.map(Pace::smooth), duration: Some(duration), count: None };
        TrialSpec { schedule, manner: Manner::Steady, ..self.spec() }
    }

    /// A rate in percent of the line's, if there is one. A full line is no bound: there is no more.
    fn line_percent(&self, pps: f64, limit: LimitedBy) -> Option<Figure> {
        let percent = 100.0 * pps / self.case.line_pps()? as f64;
        Some(if limit == LimitedBy::LineRate {
            Figure::exact(percent)
        } else {
            Figure::limited_by(limit, percent)
        })
    }

    /// The share of the trial's frames that the datapath lost. The bare wire has only the tester's
    /// rings.
    fn datapath_loss(&self, trial: &Trial) -> f64 {
        if self.case.setup.datapath == DatapathId::None {
            0.0
        } else {
            trial.ledger.datapath_loss_ratio()
        }
    }

    /// Runs a trial, names its bottleneck, and returns its index.
    fn run(&mut self, spec: &TrialSpec) -> Result<usize> {
        let mut trial = self.bench.run(spec)?;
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
    fn run_unspoilt(&mut self, spec: &TrialSpec) -> Result<usize> {
        self.run_unless(spec, Self::ATTEMPTS, |_, trial| bottleneck::spoilt(trial))
    }

    fn run_unless(
        &mut self,
        spec: &TrialSpec,
        attempts: usize,
        is_spoilt: impl Fn(&Self, &Trial) -> bool,
    ) -> Result<usize> {
        for _ in 1..attempts {
            let index = self.run(spec)?;
            if !is_spoilt(self, &self.trials[index]) {
                return Ok(index);
            }
            self.trials[index].role = Role::Spoilt;
        }
        self.run(spec)
    }
}
