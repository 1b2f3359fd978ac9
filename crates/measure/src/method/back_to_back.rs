//! `back-to-back`: the longest burst that is not lost, and the buffer that this implies (RFC 9004).

use hopbench_model::error::Result;
use hopbench_model::metrics::MetricId::{self, *};
use hopbench_model::results::{Figure, LimitedBy, Role, Trial, WarningKind};
use hopbench_traffic::{Pace, Pacer, Schedule};

use super::{Outcome, Session, TrialSpec, bottleneck, ndr, search};

/// RFC 2544, section 26.4.
pub(super) const STANDARD_REPETITIONS: u32 = 50;
/// Where the wire has no line rate, all of a burst is due at once. A flood would wait for a full
/// ring, and so never lose a frame.
const AT_ONCE_PPS: u64 = 1_000_000_000;
/// The search ends when its lengths are this close.
const CLOSE_ENOUGH: f64 = 1.02;

/// In a pause the datapath empties its buffer, and the burst is then no burst.
fn has_pause(trial: &Trial) -> bool {
    let turn_ns = trial.duration_ns * u64::from(Pacer::BATCH) / trial.ledger.offered.max(1);
    trial.tester.longest_pause_ns > (trial.duration_ns / 10).max(4 * turn_ns)
}

/// The index of a trial that shows that a burst of that many frames passes, and who lost it if not.
async fn try_burst(session: &mut Session<'_>, frames: u64) -> Result<Result<usize, LimitedBy>> {
    let pps = session.case.line_pps().unwrap_or(AT_ONCE_PPS);
    let schedule = Schedule { pace: Some(Pace::smooth(pps)), duration: None, count: Some(frames) };
    let spec =
        TrialSpec { schedule, covers_flows: false, ..session.load(None, session.duration()) };
    let mut culprit = LimitedBy::Datapath;
    // Loss is believed only if it comes again, as RFC 9004 suggests.
    for _ in 0..2 {
        let is_spoilt =
            |_: &Session, trial: &Trial| has_pause(trial) && trial.ledger.missing() == 0;
        let index = session.run_unless(&spec, Session::ATTEMPTS, is_spoilt).await?;
        let trial = &session.trials[index];
        if trial.ledger.missing() == 0 && !has_pause(trial) {
            return Ok(Ok(index));
        } else if session.datapath_loss(trial) == 0.0 {
            culprit = LimitedBy::Tester;
        }
    }
    Ok(Err(culprit))
}

/// The trial of the longest burst that passed, if one did, and what kept it from being longer.
async fn longest(session: &mut Session<'_>, most: u64) -> Result<(Option<usize>, LimitedBy)> {
    let (mut best, mut passed, mut failed, mut limited_by) = (None, 0, None, LimitedBy::Tester);
    loop {
        let frames = match failed {
            None if passed < most => (4 * passed).max(Pacer::BATCH.into()).min(most),
            Some(failed) if failed - passed > 1 && failed as f64 > CLOSE_ENOUGH * passed as f64 => {
                passed.midpoint(failed)
            }
            _ => return Ok((best, limited_by)),
        };
        match try_burst(session, frames).await? {
            Ok(index) => (best, passed) = (Some(index), frames),
            Err(culprit) => (failed, limited_by) = (Some(frames), culprit),
        }
    }
}

pub(super) async fn measure(session: &mut Session<'_>) -> Result<Outcome> {
    let case = session.case;
    let throughput =
        search::run(session, case.search.as_ref().expect("the test has a goal")).await?[0];
    let mut figures = ndr::figures_of(session, "ndr_", &throughput);
    let (mut trial, mut limited_by) = (throughput.trial, throughput.limited_by);
    // A datapath that keeps up never fills its buffer (RFC 9004, section 6.1).
    if limited_by != LimitedBy::Datapath {
        let message =
            "the datapath was not seen to limit the throughput, so no burst can show its buffer";
        session.warnings.push(WarningKind::NoBuffer.with(message));
        return Ok(Outcome { trial, limited_by, figures });
    }

    session.trials[trial].role = Role::Extra;
    let most = (throughput.upper_pps.unwrap_or(0) as f64 * session.duration().as_secs_f64()) as u64;
    let repetitions = if case.is_full_standard { STANDARD_REPETITIONS } else { 1 };
    let (mut lengths, mut ns, mut is_short) = (Vec::new(), 0.0, false);
    for _ in 0..repetitions {
        let (best, limit) = longest(session, most.max(1 << 16)).await?;
        limited_by = if limit == LimitedBy::Datapath { limited_by } else { limit };
        lengths.push(best.map_or(0, |best| session.trials[best].ledger.offered) as f64);
        let Some(best) = best else { continue };
        trial = best;
        let best = &mut session.trials[best];
        best.role = Role::Extra;
        ns += best.duration_ns as f64 / f64::from(repetitions);
        is_short |= case.link_speed.is_some() && !bottleneck::offered_enough(best);
    }

    let figure = |metric: MetricId, value| metric.with(Figure::limited_by(limited_by, value));
    let frames = lengths.iter().sum::<f64>() / f64::from(repetitions);
    figures.push(figure(BurstFrames, frames));
    if repetitions > 1 {
        let squares: f64 = lengths.iter().map(|length| (length - frames).powi(2)).sum();
        figures.extend([
            figure(BurstLeastFrames, lengths.iter().copied().fold(f64::MAX, f64::min)),
            figure(BurstMostFrames, lengths.iter().copied().fold(0.0, f64::max)),
            BurstDeviationFrames.exactly((squares / f64::from(repetitions - 1)).sqrt()),
        ]);
    }
    if frames > 0.0 {
        // The burst's own rate stands for the line rate. What was forwarded meanwhile was not held.
        let burst_pps = frames * 1e9 / ns;
        let held = (1.0 - throughput.lower_pps as f64 / burst_pps).max(0.0);
        figures.push(BurstPps.exactly(burst_pps));
        figures.extend([
            figure(ImpliedBufferNs, ns),
            figure(BufferNs, ns * held),
            figure(BufferFrames, frames * held),
        ]);
    }
    session.warnings.extend(is_short.then(|| {
        WarningKind::StepsLeftOut.with("the bursts left at less than the line rate: see burst_pps")
    }));
    Ok(Outcome { trial, limited_by, figures })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::method::simulated::{Device, figure};

    #[test]
    fn what_was_forwarded_during_the_burst_is_taken_off_the_buffer() {
        let device = Device { buffer: 3000, ..Device::delivering(|offered| offered.min(250e3)) };
        let sample = device.measure("test=back-to-back").0.unwrap();
        assert_eq!(sample.limited_by, LimitedBy::Datapath);
        for (name, truth) in
            [("burst_frames", 4000.0), ("buffer_frames", 3000.0), ("buffer_ns", 3e6)]
        {
            assert!(
                (figure(&sample, name).value / truth - 1.0).abs() < 0.025,
                "{:?}",
                sample.figures
            );
        }
    }

    #[test]
    fn the_standard_s_repetitions_give_their_spread() {
        let mut rate = [250e3, 350e3].into_iter().flat_map(|rate| [rate; 40]).cycle();
        let delivers = move |offered: f64| offered.min(rate.next().unwrap());
        let device = Device { buffer: 3000, ..Device::delivering(delivers) };
        let sample = device.measure("test=back-to-back standard=rfc2544").0.unwrap();
        let [least, mean, most, deviation] = ["least_", "", "most_", "deviation_"]
            .map(|part| figure(&sample, &format!("burst_{part}frames")).value);
        assert!(least < mean && mean < most, "{:?}", sample.figures);
        assert!((0.2..0.6).contains(&(deviation / (most - least))), "{:?}", sample.figures);
    }

    #[test]
    fn a_datapath_that_keeps_up_gets_no_buffer() {
        let sample = Device::delivering(|offered| offered).measure("test=back-to-back").0.unwrap();
        assert!(sample.figures.iter().all(|(name, _)| name.starts_with("ndr_")));
        assert_eq!(sample.warnings[0].kind, WarningKind::NoBuffer);
    }
}
