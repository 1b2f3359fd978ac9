//! `connections`: the highest rate at which a tracker takes new connections and fails none (RFC 9693, section 4.5, and
//! RFC 9411, section 7.2), and what each takes of its CPU and its memory.
//!
//! Each frame of the ledger is one connection. It is received when the last frame of its handshake is.

use std::time::Duration;

use hopbench_model::error::{Error, Result};
use hopbench_model::metrics::MetricId::*;
use hopbench_model::plan::SHORT_SLICE;
use hopbench_model::results::{Figure, Role};
use hopbench_traffic::{Pace, Schedule, Spacing};

use super::{Outcome, Session, TrialSpec, check_delivered, paced, search};

/// The costs are all taken at this pace, so that they can be compared.
const PACE: Pace = Pace { pps: 20_000.0, burst: 32, spacing: Spacing::Jittered };
const FILLING: Duration = Duration::from_secs(1);

pub(super) async fn measure(session: &mut Session<'_>) -> Result<Outcome> {
    let schedule = Schedule { pace: Some(PACE), duration: Some(FILLING), count: None };
    let spec = TrialSpec { schedule, slice: SHORT_SLICE, times_poller: true, ..session.spec() };
    let index = session.run_unspoilt(&spec).await?;
    let Some(table) =
        session.trials[0].connections.filter(|table| table.are_established && table.added > 0)
    else {
        return Err(Error::failed("no connection was established through the datapath").help(
            "it must track connections, in the kernel or in Open vSwitch, and let replies pass",
        ));
    };
    let trial = &mut session.trials[index];
    check_delivered(trial)?;
    trial.role = Role::Extra;
    session.faults.extend(trial.faults.clone());
    let mut figures = paced::cost_of(trial, CpuNsPerConnection, trial.ledger.received);
    figures.truncate(1);
    // Only the first trial fills memory that no earlier entries have left free.
    figures.push(BytesPerConnection.exactly(table.added_bytes as f64 / table.added as f64));

    let goal = session.case.search.as_ref().expect("the test has a goal");
    let found = search::run(session, goal).await?[0];
    figures.push(
        ConnectionsPerSecond.with(Figure::limited_by(found.limited_by, found.lower_pps as f64)),
    );
    Ok(Outcome { trial: found.trial, limited_by: found.limited_by, figures })
}
