//! `program`: the time of the datapath's XDP program by itself.

use hopbench_model::error::{Error, Result};
use hopbench_model::metrics::MetricId::ProgramNsPerPacket;
use hopbench_model::results::LimitedBy;

use super::{Load, Outcome, Session};

pub(super) async fn measure(session: &mut Session<'_>) -> Result<Outcome> {
    let index = session.run_checked(Load::Program(session.case.clone().into())).await?;
    let used = session.trials[index].program.as_ref().expect("such a trial has its record");
    if let Some(aborted) = used.verdicts.get("aborted") {
        return Err(Error::failed(format!(
            "the program aborted in {aborted} of {} runs",
            used.runs
        ))
        .help("a redirect aborts if its map has no such port"));
    }
    if used.runs < session.case.frames_for_all_flows() {
        return Err(Error::failed(format!(
            "the trial had time for only {} of the flows",
            used.runs
        ))
        .help("give fewer --flows, or a longer --duration"));
    }
    let ns = (used.ns - used.empty_ns).max(0.0);
    Ok(Outcome {
        trial: index,
        limited_by: LimitedBy::None,
        figures: vec![ProgramNsPerPacket.exactly(ns)],
    })
}
