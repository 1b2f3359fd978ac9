//! `loss`: the share of frames that is lost, from the full load down (RFC 2544, section 26.3).

use hopbench_model::error::Result;
use hopbench_model::metrics::{MetricId::*, step_part};
use hopbench_model::results::{Figure, LimitedBy, Role, Trial, WarningKind};

use super::{Outcome, Session, bottleneck};

pub(super) async fn measure(session: &mut Session<'_>) -> Result<Outcome> {
    let duration = session.duration();
    let full_pps = match session.case.line_pps() {
        Some(line) => line as f64,
        None => {
            let flood = session.run(&session.load(None, duration)).await?;
            session.trials[flood].offered_pps
        }
    };
    let is_spoilt = |_: &Session, trial: &Trial| {
        let fell_short = !bottleneck::offered_enough(trial) || trial.ledger.dropped_by_tester() > 0;
        fell_short && !bottleneck::never_idle(trial)
    };

    let (mut figures, mut steps, mut skipped, mut clean) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for percent in (1..=10).rev().map(|tenths| 10 * tenths) {
        let pps = (full_pps * f64::from(percent) / 100.0).max(1.0) as u64;
        let index = session
            .run_unless(&session.load(Some(pps), duration), Session::ATTEMPTS, is_spoilt)
            .await?;
        let trial = &session.trials[index];
        if !bottleneck::offered_enough(trial) {
            skipped.push(format!("{percent}%"));
            clean = 0;
            continue;
        }
        let loss = Figure::within(session.datapath_loss(trial), trial.ledger.loss_ratio());
        figures.push((Pps.name_in(&step_part(percent)), Figure::exact(pps as f64)));
        figures.push((LossRatio.name_in(&step_part(percent)), loss));
        clean = if trial.ledger.missing() == 0 { clean + 1 } else { 0 };
        session.trials[index].role = Role::Extra;
        steps.push(index);
        if clean == 2 {
            break;
        }
    }

    if !skipped.is_empty() {
        let message = format!("the tester could not offer {} of the full load", skipped.join(", "));
        session.warnings.push(WarningKind::StepsLeftOut.with(message));
    }
    let trial = steps.first().copied().unwrap_or(session.trials.len() - 1);
    let limited_by = match session.trials[trial].limited_by {
        limit @ (LimitedBy::Datapath | LimitedBy::Guest | LimitedBy::LineRate)
            if !steps.is_empty() =>
        {
            limit
        }
        _ => LimitedBy::Tester,
    };
    let most = steps.iter().map(|&step| session.trials[step].pps).reduce(f64::max);
    figures.extend(most.map(|pps| Pps.with(Figure::limited_by(limited_by, pps))));
    Ok(Outcome { trial, limited_by, figures })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::method::simulated::{Device, figure};

    #[test]
    fn the_curve_ends_after_two_clean_steps() {
        let (sample, trials) =
            Device::delivering(|offered| offered.min(600e3)).measure("test=loss");
        let sample = sample.unwrap();
        let loss = |percent| figure(&sample, &format!("step_{percent}_loss_ratio")).value;
        assert_eq!([100, 80, 60, 50].map(loss), [0.4, 0.25, 0.0, 0.0]);
        assert_eq!((trials.len(), sample.limited_by), (7, LimitedBy::Datapath));
    }

    #[test]
    fn a_load_that_was_not_offered_is_no_point_of_the_curve() {
        let sample =
            Device::delivering(|offered| offered).measure("test=loss link-speed=1G").0.unwrap();
        assert_eq!(
            (sample.figures[0].0.as_str(), sample.limited_by),
            ("step_60_pps", LimitedBy::Tester)
        );
        assert!(sample.warnings[0].message.contains("100%, 90%, 80%, 70% of"));
    }
}
