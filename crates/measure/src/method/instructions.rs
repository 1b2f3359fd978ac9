//! `instructions`: a cost, in a machine whose clock advances by a nanosecond for each instruction.

use hopbench_model::error::{Error, Result};
use hopbench_model::metrics::MetricId::{InstructionsPerPacket, MemoryBytes};

use super::{Manner, Outcome, Session, TrialSpec, check_delivered};

pub(super) async fn measure(session: &mut Session<'_>) -> Result<Outcome> {
    let index = session.run(&TrialSpec { manner: Manner::Asleep, ..session.spec() }).await?;
    let trial = &session.trials[index];
    if trial.cpu.poller_counted.is_some() {
        return Err(Error::unsupported(
            "it polls, so its instructions do not depend on the frames",
        )
        .help("have it sleep until frames come, or measure it with --test cost"));
    }
    check_delivered(trial)?;
    let figures = vec![
        InstructionsPerPacket.exactly(trial.cpu.busy_ns as f64 / trial.ledger.done() as f64),
        MemoryBytes.exactly(trial.memory_bytes as f64),
    ];
    Ok(Outcome { trial: index, limited_by: trial.limited_by, figures })
}
