//! `tcp-stream`, `tcp-rr` and `tcp-crr`: one trial between the ends' own network stacks.

use hopbench_model::error::Result;
use hopbench_model::metrics::MetricId::{self, *};
use hopbench_model::plan::DatapathId;
use hopbench_model::results::{Figure, LimitedBy, ROUND_TRIPS, TcpUse, Trial};

use super::{Load, Outcome, Session, bottleneck, paced};

/// A CPU that is this busy, in percent, is full.
const FULL: f64 = 90.0;

pub(super) async fn measure(session: &mut Session<'_>) -> Result<Outcome> {
    let index = session.run_checked(Load::Tcp(session.case.clone().into())).await?;
    let trial = &mut session.trials[index];
    // Of another's datapath it sees too little.
    let is_ours =
        session.case.setup.datapath != DatapathId::External && session.case.setup.has_meters();
    let cost_of = |trial: &Trial, metric: MetricId, things| {
        if is_ours { paced::cost_of(trial, metric, things) } else { Vec::new() }
    };
    let figures = match trial.tcp.as_ref().expect("a TCP trial has its record") {
        &TcpUse::Stream { bytes, retransmits, tester_busy_percent } => {
            // TCP slows down to whatever is slowest, so only a full CPU shows what that was.
            trial.limited_by = match (bottleneck::saturated(trial), tester_busy_percent >= FULL) {
                _ if trial.limited_by == LimitedBy::LineRate => LimitedBy::LineRate,
                (_, true) => LimitedBy::Tester,
                (true, false) => LimitedBy::Datapath,
                (false, false) => LimitedBy::Unknown,
            };
            let own = vec![
                match trial.limited_by {
                    // With neither side full, it is what the datapath's loss and delay allow.
                    LimitedBy::Unknown => Gbps.exactly(trial.gbps),
                    limit => Gbps.with(Figure::limited_by(limit, trial.gbps)),
                },
                Retransmits.exactly(retransmits as f64),
            ];
            [own, cost_of(trial, CpuNsPerByte, bytes)].concat()
        }
        TcpUse::Transactions { mean_ns, stddev_ns, round_trips } => {
            let own = vec![
                TransactionsPerSecond.exactly(1e9 / mean_ns),
                RttMeanNs.exactly(*mean_ns),
                RttStddevNs.exactly(*stddev_ns),
            ];
            let percentiles = round_trips
                .figures(ROUND_TRIPS)
                .map(|(metric, figure)| metric.with(figure))
                .collect();
            [own, percentiles, cost_of(trial, CpuNsPerTransaction, round_trips.samples)].concat()
        }
    };
    Ok(Outcome { trial: index, limited_by: trial.limited_by, figures })
}
