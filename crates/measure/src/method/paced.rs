//! `cost` and `latency`: one trial at a set rate.

use hopbench_lab::meter::Spinning;
use hopbench_model::error::{Error, Result};
use hopbench_model::metrics::MetricId::{self, *};
use hopbench_model::results::{
    DelayVariation, Figure, Figures, LATENCIES, Role, SOFTIRQ, SpinnerUse, Trial,
};

use super::{Outcome, Session, TrialSpec, check_unbroken, cores};

async fn measure(
    session: &mut Session<'_>,
    figures: impl Fn(&Trial) -> Figures,
) -> Result<Outcome> {
    let index = session.run_unspoilt(&session.spec()).await?;
    let trial = &session.trials[index];
    check_unbroken(trial)?;
    if trial.ledger.received == 0 {
        return Err(Error::failed(format!("none of {} frames arrived", trial.ledger.offered))
            .help("ask for a lower --rate"));
    }
    let mut figures = figures(trial);
    figures.push(Pps.exactly(trial.pps));
    Ok(Outcome { trial: index, limited_by: trial.limited_by, figures })
}

/// The datapath's busy time for each of that many things, and what it occupied meanwhile.
pub(super) fn cost_of(trial: &Trial, metric: MetricId, things: u64) -> Figures {
    let Trial { cpu, memory_bytes, .. } = trial;
    let each = |ns: u64| ns as f64 / things as f64;
    // The tick misses softirq work on a CPU that is otherwise idle.
    let is_sampled =
        cpu.threads.iter().any(|thread| thread.name == SOFTIRQ && !cpu.has_poller(thread.cpu));
    let within = |least, most| {
        if is_sampled { Figure::at_least(least) } else { Figure::within(least, most) }
    };
    vec![
        metric.with(within(each(cpu.busy_ns - cpu.doubtful_ns), each(cpu.busy_ns))),
        CpuPercent.with(within(cpu.percent, cpu.percent)),
        BusyPercent.with({
            let percent = |ns: u64| (100.0 * ns as f64 / trial.duration_ns as f64).min(cpu.percent);
            within(percent(cpu.busy_ns - cpu.doubtful_ns), percent(cpu.busy_ns))
        }),
        MemoryBytes.exactly(*memory_bytes as f64),
    ]
}

pub(super) async fn cost(session: &mut Session<'_>) -> Result<Outcome> {
    let mut outcome =
        measure(session, |trial| cost_of(trial, CpuNsPerPacket, trial.ledger.received)).await?;
    let trial = &session.trials[outcome.trial];
    if let Some(guests) = trial.guests.as_ref()
        && session.case.setup.vm().is_some()
    {
        let ns = |is_vcpu| {
            let threads =
                guests.threads.iter().filter(|thread| thread.name.starts_with("CPU ") == is_vcpu);
            threads.map(|thread| thread.run_ns).sum::<u64>() as f64
        };
        let figures = [
            VcpuPercent.exactly(100.0 * ns(true) / trial.duration_ns as f64),
            VhostPercent.exactly(100.0 * ns(false) / trial.duration_ns as f64),
            VhostNsPerPacket.exactly(ns(false) / trial.ledger.received as f64),
        ];
        outcome.figures.extend(figures);
    }
    if session.case.setup.wire.has_interrupts {
        let figures = cores::cost(session, outcome.trial).await?;
        outcome.figures.retain(|old| figures.iter().all(|new| new.0 != old.0));
        outcome.figures.extend(figures);
    } else if session.case.spinner {
        outcome.figures.extend(spin(session).await?);
    }
    Ok(outcome)
}

/// A trial of its own, since a CPU that never sleeps does its other work at another speed.
async fn spin(session: &mut Session<'_>) -> Result<Figures> {
    let index = session
        .run_unspoilt(&TrialSpec { spinner: Some(Spinning::default()), ..session.spec() })
        .await?;
    let trial = &mut session.trials[index];
    trial.role = Role::Extra;
    let Some(SpinnerUse { idle_left_percent, left_percent }) = trial.spinner else {
        return Ok(Vec::new());
    };
    let mut figures = vec![SpinnerLeftPercent.exactly(left_percent)];
    // A poller takes all that there is, at any load; and the spinner sees only one CPU.
    if trial.cpu.poller_counted.is_some() {
        return Ok(figures);
    }
    // It would put all that others took down to the datapath.
    if idle_left_percent < cores::QUIET {
        cores::warn_of_others(session, idle_left_percent);
    } else if trial.cpu.threads.windows(2).all(|two| two[0].cpu == two[1].cpu)
        && trial.ledger.received > 0
    {
        let taken_ns =
            (idle_left_percent - left_percent).max(0.0) / 100.0 * trial.duration_ns as f64;
        figures.push(SpinnerNsPerPacket.exactly(taken_ns / trial.ledger.received as f64));
    }

    Ok(figures)
}

pub(super) async fn latency(session: &mut Session<'_>) -> Result<Outcome> {
    measure(session, |trial| {
        let latency = trial.latency.iter().flat_map(|delays| delays.figures(LATENCIES));
        let mut figures: Figures = latency.map(|(metric, figure)| metric.with(figure)).collect();
        if let Some(DelayVariation { ipdv, pdv: Some(pdv), .. }) = &trial.delay_variation {
            figures.extend(ipdv.percentile("p99").map(|at| IpdvP99Ns.with(at.figure())));
            figures.extend(pdv.percentile("p99").map(|at| PdvP99Ns.with(at.figure())));
        }
        figures
    })
    .await
}

#[cfg(test)]
mod tests {
    use crate::method::simulated::Device;
    use hopbench_model::results::{LimitedBy, Role, WarningKind};

    #[test]
    fn cost_is_for_each_delivered_frame() {
        let (sample, _) = Device::delivering(|offered| offered / 2.0).measure("test=cost");
        let sample = sample.unwrap();
        assert_eq!(sample.figures[0].1.value, 2.0 * Device::NS_PER_OFFERED_FRAME as f64);
        assert_eq!(sample.limited_by, LimitedBy::Datapath);
        assert!(sample.warnings.iter().any(|warning| warning.kind == WarningKind::Overload));
    }

    #[test]
    fn a_trial_that_a_stall_spoilt_is_run_again() {
        let device = Device { stalls: 1, ..Device::delivering(|offered| offered) };
        let (sample, trials) = device.measure("test=cost");
        assert_eq!(trials.iter().map(|t| t.role).collect::<Vec<_>>(), [Role::Spoilt, Role::Result]);
        assert_eq!(sample.unwrap().limited_by, LimitedBy::None);
    }

    #[test]
    fn a_rate_that_was_never_offered_does_not_pass() {
        for (stalls, rate, attempts) in [(99, "100kpps", 3), (0, "5Mpps", 1)] {
            let device = Device { stalls, ..Device::delivering(|offered| offered) };
            let (sample, trials) = device.measure(&format!("test=cost rate={rate}"));
            let sample = sample.unwrap();
            assert_eq!(trials.len(), attempts);
            assert!(![LimitedBy::None, LimitedBy::Datapath].contains(&sample.limited_by));
            assert_eq!(sample.warnings[0].kind, WarningKind::RateNotOffered);
        }
    }

    #[test]
    fn nothing_delivered_is_no_figure() {
        let (sample, trials) = Device::delivering(|_| 0.0).measure("test=cost");
        assert_eq!(
            (sample.unwrap_err().message.as_str(), trials.len()),
            ("none of 50000 frames arrived", 1)
        );
    }
}
