//! `verify`: the order and content of every frame.

use hopbench_model::error::Result;
use hopbench_model::metrics::MetricId::*;
use hopbench_model::plan::Fate;
use hopbench_model::results::Ledger;

use super::{Outcome, Session, TrialSpec, check_unbroken};

/// The frames go gently, so that any loss is a fault and not an overload or a stall.
pub(super) async fn measure(session: &mut Session<'_>) -> Result<Outcome> {
    let TrialSpec { traffic, schedule, .. } = session.spec();
    let index = session.run(&TrialSpec::gentle(traffic.verified(true), schedule)).await?;
    let trial = &session.trials[index];
    check_unbroken(trial)?;
    // A tester that is not to hear every frame cannot hold frames back, so it may meet a full ring.
    let refused = if session.case.setup.expect.has(Fate::Drop) { 0 } else { trial.ledger.refused };
    Ledger { refused, ..trial.ledger.clone() }.check_faultless()?;
    let figures = vec![VerifiedFrames.exactly(trial.ledger.done() as f64)];
    Ok(Outcome { trial: index, limited_by: trial.limited_by, figures })
}

#[cfg(test)]
mod tests {
    use crate::method::simulated::Device;

    #[test]
    fn one_lost_frame_is_a_fault() {
        let (sample, trials) = Device::delivering(|offered| offered - 2.0).measure("test=verify");
        assert_eq!(
            (sample.unwrap_err().message.as_str(), trials.len()),
            ("of 500000 frames: 1 lost", 1)
        );
    }
}
