//! `ndr`: the highest rates that lose no more than given shares, and the latency below the first.

use std::time::Duration;

use hopbench_model::error::Result;
use hopbench_model::metrics::{
    MetricId::{self, *},
    goal_parts, load_part,
};
use hopbench_model::plan::Case;
use hopbench_model::results::{Figure, Figures, LATENCIES, Role, WarningKind};
use hopbench_model::units;
use hopbench_traffic::Share;

use super::search::Found;
use super::{Outcome, Session, TrialSpec, bottleneck, search};

/// RFC 2544, section 26.2, has latency measured this often, for twice a final trial's length.
pub(super) const STANDARD_REPETITIONS: u32 = 20;

pub(super) fn latency_duration(case: &Case) -> Duration {
    case.duration.map(|span| span.0).unwrap_or_default() * (1 + u32::from(case.is_full_standard))
}

pub(super) async fn measure(session: &mut Session<'_>) -> Result<Outcome> {
    let search = session.case.search.as_ref().expect("the test has goals");
    let found = search::run(session, search).await?;
    let mut figures = Vec::new();
    for (name, found) in goal_parts(search.losses[0].0 == 0).zip(&found) {
        figures.extend(figures_of(session, &name, found));
        session.trials[found.trial].role = Role::Extra;
    }
    let Found { lower_pps, limited_by, trial, .. } = found[0];
    if lower_pps > 0 {
        for &share in search.latency_at.iter() {
            figures.extend(latency(session, share, lower_pps).await?);
        }
        if !search.latency_at.is_empty() && session.case.setup.batches_far_end() {
            figures.extend(batching(session, lower_pps).await?);
        }
    }
    Ok(Outcome { trial, limited_by, figures })
}

pub(super) fn figures_of(session: &Session, goal: &str, found: &Found) -> Figures {
    let Found { lower_pps, upper_pps, conditional_pps, limited_by, .. } = *found;
    let (lower, figure) = (lower_pps as f64, |value| Figure::limited_by(limited_by, value));
    let upper = upper_pps.map_or(Figure::at_least(lower), |pps| Figure::exact(pps as f64));
    let mut figures = vec![
        (Pps, figure(lower)),
        (UpperPps, upper),
        (ConditionalPps, figure(conditional_pps)),
        (Gbps, figure(lower * session.case.wire_bits() / 1e9)),
    ];
    figures.extend(session.line_percent(lower, limited_by).map(|figure| (LinePercent, figure)));
    figures.into_iter().map(|(metric, figure)| (metric.name_in(goal), figure)).collect()
}

/// Each percentile's mean over the repetitions, at a share of the rate that was found.
async fn latency(session: &mut Session<'_>, share: Share, found_pps: u64) -> Result<Figures> {
    let (case, pps) = (session.case, (found_pps as f64 * share.ratio()).ceil() as u64);
    let spec = TrialSpec { latency: true, ..session.load(Some(pps), latency_duration(case)) };
    let part = load_part(&share.to_string());
    let mut all: Vec<Figures> = Vec::new();
    for _ in 0..if case.is_full_standard { STANDARD_REPETITIONS } else { 1 } {
        let index = session.run_unspoilt(&spec).await?;
        let trial = &mut session.trials[index];
        trial.role = Role::Extra;
        let named = |(metric, figure): (MetricId, Figure)| (metric.name_in(&part), figure);
        all.extend(
            trial.latency.iter().map(|delays| delays.figures(LATENCIES).map(named).collect()),
        );
        if bottleneck::lossy(trial) || !bottleneck::offered_enough(trial) {
            session.warnings.push(WarningKind::UnsettledSearch.with(format!(
                "the latency at {share} of the rate is from a trial that delivered {} of {}",
                units::pps(trial.pps),
                units::pps(pps as f64)
            )));
        }
    }
    let mean = |(name, _): &(String, Figure)| {
        let own = all.iter().flatten().filter(|figure| figure.0 == *name);
        (name.clone(), Figure::mean(&own.map(|figure| figure.1).collect::<Vec<_>>()))
    };
    Ok(all.iter().take(1).flatten().map(mean).collect())
}

/// What the tester adds to a median delay by polling its veth. To receive at once takes the datapath's CPU, so both
/// trials have a light load.
async fn batching(session: &mut Session<'_>, found_pps: u64) -> Result<Figures> {
    let load = session.load(Some(found_pps.div_ceil(10)), Duration::from_millis(200));
    let mut medians = Vec::new();
    for is_unbatched in [false, true] {
        let spec = TrialSpec {
            latency: true,
            pauses: false,
            covers_flows: false,
            is_unbatched,
            ..load.clone()
        };
        let index = session.run_unspoilt(&spec).await?;
        let trial = &mut session.trials[index];
        trial.role = Role::Extra;
        medians.extend(
            trial
                .latency
                .as_ref()
                .and_then(|delays| Some(delays.percentile("p50")?.figure().value)),
        );
    }
    let [batched, at_once] = medians[..] else { return Ok(Vec::new()) };
    Ok(vec![BatchingNs.exactly((batched - at_once).max(0.0))])
}

#[cfg(test)]
mod tests;
