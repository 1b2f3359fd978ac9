//! `cost` and `latency`: one trial at a set rate.

use super::{Outcome, Session, check_unbroken};
use crate::error::{Error, Result};
use crate::results::{DelayVariation, Figure, Figures, Percentile, Trial};

fn measure(session: &mut Session, figures: impl Fn(&Trial) -> Figures) -> Result<Outcome> {
    let index = session.run_unspoilt(&session.spec())?;
    let trial = &session.trials[index];
    check_unbroken(trial)?;
    if trial.ledger.received == 0 {
        return Err(Error::failed(format!("none of {} frames arrived", trial.ledger.offered))
            .help("ask for a lower --rate"));
    }
    let mut figures = figures(trial);
    figures.push(("pps".into(), Figure::exact(trial.pps)));
    Ok(Outcome { trial: index, limited_by: trial.limited_by, figures })
}

pub(super) fn cost(session: &mut Session) -> Result<Outcome> {
    measure(session, |Trial { cpu, ledger, memory_bytes, .. }| {
        let each = |ns: u64| ns as f64 / ledger.received as f64;
        let cost = Figure::within(each(cpu.busy_ns - cpu.doubtful_ns), each(cpu.busy_ns));
        vec![
            ("cpu_ns_per_packet".into(), cost),
            ("cpu_percent".into(), Figure::exact(cpu.percent)),
            ("memory_bytes".into(), Figure::exact(*memory_bytes as f64)),
        ]
    })
}

pub(super) fn latency(session: &mut Session) -> Result<Outcome> {
    measure(session, |trial| {
        let figure = |kind, Percentile { name, ns, at_least_ns }| {
            (format!("{kind}_{name}_ns"), Figure::within(at_least_ns as f64, ns as f64))
        };
        let latency = trial.latency.iter().flat_map(|delays| &delays.percentiles);
        let mut figures: Figures = latency.map(|&at| figure("latency", at)).collect();
        if let Some(DelayVariation { ipdv, pdv: Some(pdv), .. }) = &trial.delay_variation {
            figures.extend(ipdv.percentile("p99").map(|at| figure("ipdv", at)));
            figures.extend(pdv.percentile("p99").map(|at| figure("pdv", at)));
        }
        figures
    })
}

#[cfg(test)]
mod tests {
    use super::super::simulated::Device;
    use crate::results::{LimitedBy, Role, WarningKind};

    #[test]
    fn cost_is_for_each_delivered_frame() {
        let (sample, _) = Device::delivering(|offered| offered / 2.0).measure("cost", None);
        let sample = sample.unwrap();
        assert_eq!(sample.figures[0].1.value, 2.0 * Device::NS_PER_OFFERED_FRAME as f64);
        assert_eq!(sample.limited_by, LimitedBy::Datapath);
        assert!(sample.warnings.iter().any(|warning| warning.kind == WarningKind::Overload));
    }

    #[test]
    fn a_trial_that_a_stall_spoilt_is_run_again() {
        let device = Device { stalls: 1, ..Device::delivering(|offered| offered) };
        let (sample, trials) = device.measure("cost", None);
        assert_eq!(trials.iter().map(|t| t.role).collect::<Vec<_>>(), [Role::Spoilt, Role::Result]);
        assert_eq!(sample.unwrap().limited_by, LimitedBy::None);
    }

    #[test]
    fn a_rate_that_was_never_offered_does_not_pass() {
        for (stalls, rate, attempts) in [(99, None, 3), (0, Some("5Mpps"), 1)] {
            let device = Device { stalls, ..Device::delivering(|offered| offered) };
            let (sample, trials) = device.measure("cost", rate);
            let sample = sample.unwrap();
            assert_eq!(trials.len(), attempts);
            assert!(![LimitedBy::None, LimitedBy::Datapath].contains(&sample.limited_by));
            assert_eq!(sample.warnings[0].kind, WarningKind::RateNotOffered);
        }
    }

    #[test]
    fn nothing_delivered_is_no_figure() {
        let (sample, trials) = Device::delivering(|_| 0.0).measure("cost", None);
        assert_eq!(
            (sample.unwrap_err().message.as_str(), trials.len()),
            ("none of 50000 frames arrived", 1)
        );
    }
}
