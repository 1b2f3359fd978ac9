//! On NICs, the work that follows an interrupt belongs to no thread. Spinners on the CPUs that did it
//! tell what it costs, and what is left of the top rate beside a process that wants those CPUs.

use hopbench_lab::meter::Spinning;
use hopbench_model::cpus::CpuId;
use hopbench_model::error::{Error, Result};
use hopbench_model::metrics::MetricId::*;
use hopbench_model::plan::DatapathId;
use hopbench_model::results::{CoreUse, Figure, Figures, Role, SpinnerUse, Trial, WarningKind};

use super::{Session, TrialSpec};

/// An idle CPU leaves more than this, in percent, despite its timer and a hypervisor.
pub(super) const QUIET: f64 = 85.0;
/// With less, something that the lab does not know of spins there too.
const TAKEN: f64 = 50.0;

fn cpus_of(trial: &Trial) -> impl Iterator<Item = CpuId> {
    trial.cpu.cores.iter().map(|core| CpuId(core.cpu))
}

pub(super) fn warn_of_others(session: &mut Session<'_>, idle_left_percent: f64) {
    let message = format!(
        "with no traffic, the spinner got only {idle_left_percent:.0}% of the datapath's CPU"
    );
    session.warnings.push(WarningKind::NoisyHost.with(message));
}

/// Runs the trial again beside spinners, and gives what they saw with it.
async fn beside<'s>(
    session: &'s mut Session<'_>,
    spec: TrialSpec,
    how: Spinning,
) -> Result<(&'s Trial, SpinnerUse)> {
    let index = session.run_unspoilt(&TrialSpec { spinner: Some(how), ..spec }).await?;
    let trial = &mut session.trials[index];
    trial.role = Role::Extra;
    Ok((trial, trial.spinner.expect("a trial with spinners has their record")))
}

/// The figures that take the place of those of the `plain` trial, or are added to them.
pub(super) async fn cost(session: &mut Session<'_>, plain: usize) -> Result<Figures> {
    let plain = session.trials[plain].clone();
    if plain.cpu.cores.is_empty() {
        return Err(Error::unsupported("the datapath's work was not seen on CPUs of its own")
            .help("give each side a CPU of its own, and --tune affinity"));
    }
    let share = |part: fn(&CoreUse) -> u64| {
        Figure::exact(
            100.0 * plain.cpu.cores.iter().map(part).sum::<u64>() as f64 / plain.duration_ns as f64,
        )
    };
    let mut figures = vec![
        UserPercent.with(share(|core| core.user_ns)),
        SystemPercent.with(share(|core| core.system_ns)),
        SoftirqPercent.with(share(|core| core.softirq_ns)),
    ];
    // A poller leaves a spinner nothing at any load, and counts its own time.
    let cpus: Vec<CpuId> = cpus_of(&plain).filter(|cpu| !plain.cpu.has_poller(cpu.0)).collect();
    if cpus.is_empty() {
        return Ok(figures);
    }

    let spec = session.spec();
    let (trial, seen) = beside(session, spec, Spinning::when_idle(cpus.clone())).await?;
    let SpinnerUse { idle_left_percent, left_percent } = seen;
    if idle_left_percent < TAKEN {
        return Err(Error::unsupported(format!("with no traffic, other work has {:.0}% of the datapath's CPUs", 100.0 - idle_left_percent))
            .help("a spinner cannot tell the cost beside a poller or a busy process; --tune affinity and --datapath-cpus move the interrupts"));
    }
    if trial.ledger.done() == 0 {
        return Err(Error::failed("no frames arrived beside the spinner"));
    }
    // The difference of two readings means little when it is smaller than what they have in common.
    if idle_left_percent - left_percent <= 100.0 - idle_left_percent {
        let least_ns = (plain.cpu.busy_ns - plain.cpu.doubtful_ns) as f64;
        let percent = Figure::at_least(100.0 * least_ns / plain.duration_ns as f64);
        figures.extend([
            CpuNsPerPacket.with(Figure::at_least(least_ns / plain.ledger.done() as f64)),
            BusyPercent.with(percent),
            CpuPercent.with(percent),
        ]);
        let message = "the traffic took less from the spinner than the host does by itself, so the cost is only a bound";
        session.warnings.push(WarningKind::NoisyHost.with(message));
        return Ok(figures);
    }
    let is_spun = |cpu: usize| cpus.contains(&CpuId(cpu));
    let guests = trial.guests.iter().flat_map(|guests| &guests.threads);
    let guests_ns: u64 =
        guests.filter(|thread| is_spun(thread.cpu)).map(|thread| thread.run_ns).sum();
    let taken_ns =
        (idle_left_percent - left_percent) / 100.0 * (trial.duration_ns * cpus.len() as u64) as f64;
    let taken_ns = (taken_ns - guests_ns as f64).max(0.0);
    let elsewhere = || trial.cpu.threads.iter().filter(|thread| !is_spun(thread.cpu));
    let all_ns = taken_ns + elsewhere().map(|thread| thread.busy_ns).sum::<u64>() as f64;
    let least_ns = (all_ns - trial.cpu.doubtful_ns as f64).max(taken_ns);
    let occupied_ns = elsewhere()
        .map(|thread| if thread.polls { trial.duration_ns } else { thread.run_ns })
        .sum::<u64>();
    let (frames, hundredth) = (trial.ledger.done() as f64, trial.duration_ns as f64 / 100.0);

    // Another's datapath may have threads on CPUs that nothing points to.
    let is_whole = session.case.setup.datapath != DatapathId::External;
    let figure =
        |least, most| if is_whole { Figure::within(least, most) } else { Figure::at_least(least) };
    let occupied = (taken_ns + occupied_ns as f64) / hundredth;
    figures.extend([
        CpuNsPerPacket.with(figure(least_ns / frames, all_ns / frames)),
        BusyPercent.with(figure(least_ns / hundredth, all_ns / hundredth)),
        CpuPercent.with(figure(occupied, occupied)),
        SpinnerLeftPercent.exactly(left_percent),
    ]);
    if idle_left_percent < QUIET {
        warn_of_others(session, idle_left_percent);
    }
    Ok(figures)
}

/// The load of the `best` trial, beside a process of a user's on each CPU that carried it.
pub(super) async fn contend(
    session: &mut Session<'_>,
    best: usize,
    spec: TrialSpec,
) -> Result<Figures> {
    let cpus: Vec<CpuId> = cpus_of(&session.trials[best]).collect();
    if cpus.is_empty() {
        return Ok(Vec::new());
    }
    let (trial, seen) =
        beside(session, spec, Spinning { competes: true, ..Spinning::when_idle(cpus) }).await?;

    Ok(vec![
        ContendedPps.with(Figure::limited_by(trial.limited_by, trial.pps)),
        ContendedLeftPercent.exactly(seen.left_percent),
    ])
}
