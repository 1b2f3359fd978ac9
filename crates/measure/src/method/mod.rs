//! How each test measures. A method only asks for trials, and its caller runs them: in a lab, in turns with other
//! labs, or on a simulated device.

mod back_to_back;
mod bottleneck;
mod connections;
mod cores;
mod departures;
mod estimate;
mod exchange;
mod goal;
mod instructions;
mod loss;
mod max;
mod ndr;
mod paced;
mod program;
mod search;
mod session;
#[cfg(test)]
mod simulated;
mod spec;
mod tcp;
mod verify;
mod warnings;

pub use bottleneck::met_rate;
pub use estimate::expected_time;
pub use exchange::{Method, Next};
use hopbench_model::error::Result;
use hopbench_model::metrics::MetricId::LossRatio;
use hopbench_model::plan::{Case, Test};
use hopbench_model::results::{Observed, Role, Sample};
pub use session::Earlier;
use session::{Outcome, Session, check_delivered, check_unbroken};
pub use spec::{Load, Manner, TrialSpec};

use crate::check;

/// The method of one repeat of `case`.
pub fn of(case: &Case, earlier: Earlier) -> Method<'_> {
    Method::new(async move |exchange| {
        let mut session = Session {
            case,
            earlier,
            exchange,
            trials: Vec::new(),
            warnings: Vec::new(),
            faults: Vec::new(),
        };
        let outcome = measure(&mut session).await;
        (outcome, session.trials)
    })
}

async fn measure(session: &mut Session<'_>) -> Result<Sample> {
    let outcome = match session.case.test {
        Test::Max => max::measure(session).await,
        Test::Cost => paced::cost(session).await,
        Test::Latency => paced::latency(session).await,
        Test::Verify => verify::measure(session).await,
        Test::Ndr => ndr::measure(session).await,
        Test::Loss => loss::measure(session).await,
        Test::BackToBack => back_to_back::measure(session).await,
        Test::Connections => connections::measure(session).await,
        Test::Program => program::measure(session).await,
        Test::Instructions => instructions::measure(session).await,
        Test::TcpStream | Test::TcpRr | Test::TcpCrr => tcp::measure(session).await,
    }?;
    let Session { case, trials, warnings, faults, .. } = session;
    let trial = &mut trials[outcome.trial];
    trial.role = Role::Result;
    let mut figures = outcome.figures;
    if !trial.ledger.is_empty() && !case.test.is_of_rfc2544 && !case.test.searches {
        figures.push(LossRatio.exactly(trial.ledger.loss_ratio()));
    }
    let cpus = trial.cpu.threads.iter().map(|thread| thread.cpu);
    let cpus: std::collections::BTreeSet<usize> = cpus.collect();
    let mut observed = Observed::from([("datapath_cpus".into(), cpus.into_iter().collect())]);
    observed.extend(
        case.test.times_delays.then(|| ("cpu_idle".into(), case.cpu_idle.to_string().into())),
    );
    observed.extend(
        trial
            .program
            .as_ref()
            .map(|used| ("xdp_verdicts".into(), used.verdicts.keys().cloned().collect())),
    );
    Ok(Sample {
        figures,
        limited_by: outcome.limited_by,
        warnings: [std::mem::take(warnings), warnings::about(case, trial)].concat(),
        checks: check::applying_to(case),
        faults: [std::mem::take(faults), trial.faults.clone()].concat(),
        steps: Vec::new(),
        departures: departures::of(case),
        observed,
        profile: None,
    })
}
