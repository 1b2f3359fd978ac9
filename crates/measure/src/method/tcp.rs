//! `tcp-stream`, `tcp-rr` and `tcp-crr`: one trial between the ends' own network stacks.

use hopbench_model::error::Result;
use hopbench_model::plan::DatapathId;
use hopbench_model::results::{Figure, LimitedBy, TcpUse, Trial};

use super::{Outcome, Session, bottleneck, paced};

/// A CPU that is this busy, in percent, is full.
const FULL: f64 = 90.0;

pub(super) fn measure(session: &mut Session) -> Result<Outcome> {
    let mut trial = session.bench.converse(session.case)?;
    let exact = |name: &str, value| (name.to_owned(), Figure::exact(value));
    // Of another's datapath it sees too little.
    let is_ours =
        session.case.setup.datapath != DatapathId::External && session.case.setup.has_meters();
    let cost_of = |trial: &Trial, name, things| {
        if is_ours { paced::cost_of(trial, name, things) } else { Vec::new() }
    };
    let figures = match trial.tcp.as_ref().expect("a TCP trial has its record") {
        &TcpUse::Stream { bytes, retransmits, tester_busy_percent } => {
            // TCP slows down to whatever is slowest, so only a full CPU shows what that was.
            trial.limited_by = match (bottleneck::saturated(&trial), tester_busy_percent >= FULL) {
                _ if trial.limited_by == LimitedBy::LineRate => LimitedBy::LineRate,
                (_, true) => LimitedBy::Tester,
                (true, false) => LimitedBy::Datapath,
                (false, false) => LimitedBy::Unknown,
            };
            let own = vec![
                match trial.limited_by {
                    // With neither side full, it is what the datapath's loss and delay allow.
                    LimitedBy::Unknown => exact("gbps", trial.gbps),
                    limit => ("gbps".into(), Figure::limited_by(limit, trial.gbps)),
                },
                exact("retransmits", retransmits as f64),
            ];
            [own, cost_of(&trial, "byte", bytes)].concat()
        }
        TcpUse::Transactions { mean_ns, stddev_ns, round_trips } => {
            let own = vec![
                exact("transactions_per_second", 1e9 / mean_ns),
                exact("rtt_mean_ns", *mean_ns),
                exact("rtt_stddev_ns", *stddev_ns),
            ];
            let percentiles = round_trips.percentiles.iter().map(|at| at.figure("rtt")).collect();
            [own, percentiles, cost_of(&trial, "transaction", round_trips.samples)].concat()
        }
    };
    let limited_by = trial.limited_by;
    session.trials.push(trial);
    Ok(Outcome { trial: session.trials.len() - 1, limited_by, figures })
}
