//! Follows a case's measurement with the trials that say why: where its time went, and where its frames did.

use std::time::Duration;

use hopbench_model::error::{Error, ErrorKind, Result};
use hopbench_model::plan::{Case, Topology};
use hopbench_model::results::{FaultKind, Profile, Role, Sample, Trial, WarningKind};
use hopbench_traffic::{Schedule, Span};
use serde::{Deserialize, Serialize};

use crate::method::{Load, TrialSpec};
use crate::profile;
use crate::tester::Tester;

/// A sampled trial lasts until the datapath has been busy for `BUSY`, and no longer than `LONGEST`.
const BUSY: Duration = Duration::from_millis(300);
const LONGEST: Duration = Duration::from_millis(1200);
/// How long a poller is sampled with no traffic.
const IDLE: Duration = Duration::from_millis(600);
const LONGEST_TRACED: Duration = Duration::from_millis(200);
/// With more than this share of a profile in functions that have no name, it says how to get their names.
const MOST_UNNAMED: f64 = 0.1;

/// What a case is to have beside its figures.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Extras {
    pub profile: bool,
    /// That many frames.
    pub capture: Option<u32>,
    /// A traced trial, if it loses frames that no counter explains.
    pub causes: bool,
}

/// Names, each with its content.
pub type Files = Vec<(String, Vec<u8>)>;

/// The same frames, in one piece and with nothing beside them.
fn plain(spec: &TrialSpec, duration: Duration, count: Option<u64>) -> TrialSpec {
    let schedule = Schedule { duration: Some(duration), count, ..spec.schedule };
    TrialSpec { schedule, slice: None, spinner: None, pauses: false, ..spec.clone() }
}

fn sample(
    case: &Case,
    tester: &mut Tester,
    load: &Load,
    trial: &Trial,
) -> Result<(Profile, String)> {
    let cpu = &trial.cpu;
    let idles = profile::idle_share(cpu).is_some() && case.setup.topology != Topology::Loop;
    let time = BUSY.mul_f64(trial.duration_ns as f64 / cpu.busy_ns.max(1) as f64).min(LONGEST);
    let load = match load {
        Load::Frames(spec) => Load::Frames(plain(spec, time, None).into()),
        Load::Tcp(case) => Load::Tcp(
            Case { duration: Some(Span(Duration::from_secs(1))), count: None, ..*case.clone() }
                .into(),
        ),
        Load::Program(_) => {
            return Err(Error::unsupported("the test program runs in no lab; --test cost does"));
        }
    };
    let threads = cpu.threads.iter().filter(|thread| thread.name != profile::TAP_WRITES);
    let mut cpus: Vec<usize> =
        threads.map(|thread| thread.cpu).chain(trial.surroundings.datapath_cpus.clone()).collect();
    cpus.sort();
    cpus.dedup();
    let loaded = tester.sample(&load, &cpus)?;
    let idle = idles.then(|| tester.sample_idle(IDLE, &cpus)).transpose()?;
    profile::of(&loaded, &idle.unwrap_or_default(), cpu)
        .ok_or_else(|| Error::failed("its threads were too seldom busy; a higher --rate may help"))
}

/// "500 at port0.xdp_drop, 3 where the kernel saw no drop".
fn causes(Trial { ledger, .. }: &Trial) -> String {
    let places = ledger.drops.iter().map(|(place, frames)| format!("{frames} at {place}"));
    let all: Vec<String> = places
        .chain(
            (ledger.unattributed > 0)
                .then(|| format!("{} where the kernel saw no drop", ledger.unattributed)),
        )
        .collect();
    format!(
        ". A traced trial of {} frames lost {}",
        ledger.offered,
        if all.is_empty() { "none".into() } else { all.join(", ") }
    )
}

/// `loads` has what each of the `trials` was asked to do. What cannot be had is a warning, and spoils no figure.
pub fn explain(
    (case, extras): (&Case, Extras),
    tester: &mut Tester,
    loads: &[Load],
    (outcome, trials): (&mut Result<Sample>, &mut Vec<Trial>),
) -> Result<Files> {
    let place = trials.iter().rposition(|trial| outcome.is_err() || trial.role == Role::Result);
    let Some((trial, load)) = place.and_then(|nth| Some((trials[nth].clone(), loads.get(nth)?)))
    else {
        return Ok(Files::new());
    };
    let (mut files, mut lacks) = (Files::new(), Vec::new());
    let is_open = trial.ledger.unattributed > 0 && trial.role != Role::Spoilt;
    let is_measured = outcome.is_ok() && case.setup.has_meters();
    let has_more_to_tell = trial.ledger.lost > 0
        || outcome.as_ref().is_ok_and(|sample| sample.observed.contains_key("xdp_mode"));

    if let Load::Frames(spec) = load
        && case.setup.has_meters()
        && ((extras.causes && is_open) || (extras.profile && is_measured && has_more_to_tell))
    {
        match tester
            .in_turn(|tester| tester.trace(&plain(spec, LONGEST_TRACED, spec.schedule.count)))
        {
            Ok(traced) => {
                let told = match outcome {
                    Ok(sample) => sample
                        .faults
                        .iter_mut()
                        .find(|fault| fault.kind == FaultKind::OpenLedger)
                        .map(|fault| &mut fault.message),
                    Err(error) => Some(&mut error.message),
                };
                told.into_iter().for_each(|message| *message += &causes(&traced));
                trials.push(traced);
            }
            Err(error) => lacks.push(("trace", error)),
        }
    }
    if let Some(frames) = extras.capture {
        match tester.in_turn(|tester| tester.capture(frames)) {
            Ok(file) => files.push(("frames.pcapng".into(), file)),
            Err(error) => lacks.push(("capture", error)),
        }
    }
    let Ok(measured) = outcome else { return Ok(files) };
    if extras.profile && is_measured {
        match tester.in_turn(|tester| sample(case, tester, load, &trial)) {
            Ok((profile, folded)) => {
                let unnamed =
                    profile.functions.iter().find(|function| function.name.starts_with('['));
                let warning = |file: &String| {
                    WarningKind::UnnamedFunctions.with(format!(
                        "much of the time is in functions that have no name, most of it in {file}"
                    ))
                };
                measured.warnings.extend(
                    unnamed
                        .filter(|_| profile.unnamed > MOST_UNNAMED)
                        .map(|own| warning(&own.name)),
                );
                files.push(("stacks.folded".into(), folded.into()));
                measured.profile = Some(profile.into());
            }
            Err(error) => lacks.push(("profile", error)),
        }
    }
    if let Some((_, error)) = lacks.iter().find(|(_, error)| error.kind == ErrorKind::Interrupted) {
        return Err(error.clone());
    }
    let said = lacks.iter().map(|(what, error)| {
        format!("there is no {what}: {}", error.message.lines().next().unwrap_or_default())
    });
    measured.warnings.extend(
        said.reduce(|all, next| all + "; " + &next)
            .map(|message| WarningKind::NotExplained.with(message)),
    );
    Ok(files)
}
