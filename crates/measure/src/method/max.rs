//! `max`: the highest delivered rate.

use hopbench_model::error::Result;
use hopbench_model::metrics::MetricId::*;
use hopbench_model::plan::{Case, DatapathId, Fate, SHORT_SLICE, Topology};
use hopbench_model::results::{DOUBT, Figure, LimitedBy, Trial};
use hopbench_traffic::{Pace, Pacer, Schedule};

use super::{Manner, Outcome, Session, TrialSpec, bottleneck, cores};
use crate::check::loss;

/// A trial that its window holds back might take too long to send more, or to reach a count.
const MOST_SELF_CLOCKED_FLOWS: u64 = 10_000;
/// A flood that loses less than this leaves too little room for a higher peak to be worth finding.
const ROOM_FOR_A_PEAK: f64 = 0.1;
/// The search ends when its loads are this close, or after this many steps.
const CLOSE_ENOUGH: f64 = 1.05;
const MOST_STEPS: u32 = 7;
/// A step of the search is this many times shorter than a full trial.
const SHORTER: u32 = 4;
/// A step must beat the flood by this much to be confirmed at full length.
const WORTH_CONFIRMING: f64 = 1.03;

/// A trial that delivers less than this share of what another did cannot give the top rate.
const COLLAPSED: f64 = 0.5;

/// Whether the limit may be a policer or a shaper of the user's, and not a CPU. Its bucket would fill between slices.
fn may_be_policed(case: &Case, flood: &Trial) -> bool {
    let (setup, ledger) = (&case.setup, &flood.ledger);
    let is_held_back = flood.limited_by == LimitedBy::Datapath && !bottleneck::saturated(flood);
    setup.is_users() && (is_held_back || ledger.unattributed > 0 || ledger.dropped_by_program() > 0)
}

fn in_batches(pps: f64) -> Pace {
    Pace::even(pps, Pacer::BATCH)
}

/// The best trial so far, with what it was asked to do.
struct Top {
    trial: usize,
    spec: TrialSpec,
    limited_by: LimitedBy,
    /// A flood lost so much that a higher peak was looked for.
    was_sought: bool,
}

/// What limited a self-clocked trial. `None` if its figure may be far from the top: the datapath spent its time on
/// frames that it then dropped, or neither side was busy, as when the path holds more frames than the window.
fn limit_of_self_clocked(trial: &Trial) -> Option<LimitedBy> {
    const BUSY: f64 = 0.7;
    let ledger = &trial.ledger;
    let wasted = ledger.lost.saturating_sub(ledger.dropped_by_tester());
    let is_busy = (trial.cpu.poller_counted != Some(false)
        && bottleneck::busiest_share(trial) >= BUSY)
        || 1.0 - loss::share(trial, trial.tester.idle_ns + trial.tester.ring_wait_ns) >= BUSY;
    match () {
        _ if wasted as f64 > loss::FLOOD_NOISE * ledger.sent as f64 => None,
        _ if bottleneck::saturated(trial) => Some(LimitedBy::Datapath),
        _ => is_busy.then_some(LimitedBy::Tester),
    }
}

async fn find_top(session: &mut Session<'_>) -> Result<Top> {
    let (mut spec, setup) = (session.spec(), &session.case.setup);
    // On veth nothing holds a flood back, and a datapath that drops some of it collapses.
    if spec.slice.is_some()
        && spec.schedule.pace.is_none()
        && spec.schedule.count.is_none()
        && setup.wire.has_interfaces
        && setup.datapath != DatapathId::None
        && !setup.expect.has(Fate::Drop)
        && session.case.frames_for_all_flows() <= MOST_SELF_CLOCKED_FLOWS
    {
        let spec = TrialSpec { manner: Manner::SelfClocked, slice: SHORT_SLICE, ..spec.clone() };
        let trial = session.run(&spec).await?;
        let own = &mut session.trials[trial];
        if let Some(limited_by) =
            limit_of_self_clocked(own).filter(|_| !may_be_policed(session.case, own))
        {
            own.limited_by = limited_by;
            return Ok(Top { trial, spec, limited_by, was_sought: true });
        }
    }
    let mut flood = session.run_unspoilt(&spec).await?;
    if session.trials[flood].slices.is_some()
        && may_be_policed(session.case, &session.trials[flood])
    {
        spec.slice = None;
        flood = session.run_unspoilt(&spec).await?;
    }
    let Trial { limited_by, ref ledger, .. } = session.trials[flood];
    if limited_by != LimitedBy::Datapath || ledger.loss_ratio() <= ROOM_FOR_A_PEAK {
        return Ok(Top { trial: flood, spec, limited_by, was_sought: false });
    }
    let (trial, limited_by) = find_peak(session, &spec, flood).await?;
    if let Some(pps) = session.trials[trial].asked_pps.filter(|_| trial != flood) {
        spec.schedule.pace = Some(in_batches(pps));
    }
    Ok(Top { trial, spec, limited_by, was_sought: true })
}

/// What limited `again`, a second trial of the `top`'s load. The machine's speed may have changed between them.
fn limit_again(again: &Trial, top: &Top, flood: &TrialSpec) -> LimitedBy {
    let is_flood = top.spec.schedule.pace == flood.schedule.pace;
    match again.limited_by {
        _ if again.self_clocked => limit_of_self_clocked(again).unwrap_or(LimitedBy::Unknown),
        LimitedBy::None if !is_flood && bottleneck::saturated(again) => top.limited_by,
        LimitedBy::None if !is_flood => LimitedBy::Tester,
        _ if !is_flood => ceiling(again),
        LimitedBy::Datapath if top.was_sought => top.limited_by,
        // It has not looked for a peak, so there may be one.
        LimitedBy::Datapath if again.ledger.loss_ratio() > ROOM_FOR_A_PEAK => LimitedBy::Tester,
        other => other,
    }
}

pub(super) async fn measure(session: &mut Session<'_>) -> Result<Outcome> {
    let top = find_top(session).await?;
    let (mut best, mut limited_by) = (top.trial, top.limited_by);
    // The figures of a round must come from trials that took turns, though some cases needed more trials than others.
    if top.spec.slice.is_some() && !session.exchange.is_in_step(&session.trials[best]).await {
        best = session.run(&top.spec).await?;
        limited_by = limit_again(&session.trials[best], &top, &session.spec());
    }

    let Trial { pps, gbps, .. } = session.trials[best];
    // Just past its peak a datapath may collapse, and the peak moves with the machine's speed. Then the top is not known.
    let has_collapsed = session.trials[best].ledger.loss_ratio() > ROOM_FOR_A_PEAK
        && session.trials.iter().any(|other| other.pps * COLLAPSED > pps);
    if has_collapsed && limited_by == LimitedBy::Datapath {
        limited_by = LimitedBy::Unknown;
    }
    // Both sides of a loop are what is measured.
    let is_loop = session.case.setup.topology == Topology::Loop;
    let figure =
        if limited_by == LimitedBy::Datapath || is_loop { Figure::exact } else { Figure::at_least };
    let mut figures = vec![Pps.with(figure(pps)), Gbps.with(figure(gbps))];
    figures.extend(session.line_percent(pps, limited_by).map(|figure| LinePercent.with(figure)));
    figures.extend(
        capacity(session.case, &session.trials[best], limited_by)
            .filter(|_| !has_collapsed)
            .map(|pps| CapacityPps.exactly(pps)),
    );
    if session.case.setup.wire.has_interrupts {
        let (full, pps) = (session.spec(), session.trials[best].asked_pps);
        let pace = pps.map(in_batches);
        let spec = TrialSpec { schedule: Schedule { pace, ..full.schedule }, ..full };
        figures.extend(cores::contend(session, best, spec).await?);
    }
    Ok(Outcome { trial: best, limited_by, figures })
}

/// The rate at which the datapath would be the limit. Where it was not, that is estimated as the rate at which its
/// busiest CPU would be full.
fn capacity(case: &Case, trial: &Trial, limited_by: LimitedBy) -> Option<f64> {
    /// With less of its CPU in use, too much of a frame's time is that of waking up.
    const LEAST_BUSY: f64 = 0.1;
    let (setup, cpu) = (&case.setup, &trial.cpu);
    if setup.topology == Topology::Loop || setup.datapath == DatapathId::None {
        return None;
    }
    // All of the datapath's work must be in its threads' time, and be there once.
    let is_timed = setup.datapath != DatapathId::External
        && !setup.wire.has_interrupts
        && cpu.poller_counted != Some(false)
        && cpu.doubtful_ns as f64 <= DOUBT * cpu.busy_ns as f64;
    let busy = bottleneck::busiest_share(trial);
    let estimate = (is_timed && busy >= LEAST_BUSY).then(|| trial.pps / busy.min(1.0));
    match limited_by {
        // Its CPU may have had a tenth to spare.
        LimitedBy::Datapath if trial.self_clocked => estimate.or(Some(trial.pps)),
        LimitedBy::Datapath => Some(trial.pps),
        _ => estimate,
    }
}

/// Who is to blame for a load below the flood's that was not delivered. If the tester could not
/// hold it, a higher peak may lie unseen, unless a CPU of the datapath was nine tenths busy already.
fn ceiling(trial: &Trial) -> LimitedBy {
    if trial.limited_by == LimitedBy::Datapath || bottleneck::saturated(trial) {
        LimitedBy::Datapath
    } else if trial.limited_by == LimitedBy::Guest {
        LimitedBy::Guest
    } else {
        LimitedBy::Tester
    }
}

/// A datapath that spends its CPU on frames that it then drops delivers more when offered less.
/// Bisects between what the flood delivered and what it offered. Returns the best full-length
/// trial, and what kept the rate from being higher.
async fn find_peak(
    session: &mut Session<'_>,
    full: &TrialSpec,
    flood: usize,
) -> Result<(usize, LimitedBy)> {
    let at = |pps: u64, shorter: u32| TrialSpec {
        schedule: Schedule {
            pace: Some(in_batches(pps as f64)),
            duration: full.schedule.duration.map(|duration| duration / shorter),
            count: full.schedule.count.map(|count| count.div_ceil(shorter.into())),
        },
        covers_flows: shorter == 1,
        ..full.clone()
    };
    let flood_pps = session.trials[flood].pps;
    let Trial { ledger, offered_pps, .. } = &session.trials[flood];
    let on_the_wire = 1.0 - ledger.refused_by_nic as f64 / ledger.offered.max(1) as f64;
    let (mut low, mut high) = (flood_pps as u64, (offered_pps * on_the_wire) as u64);
    let (mut best_pps, mut best_load) = (flood_pps * WORTH_CONFIRMING, None);
    // Until a step fails, the flood's loss may have been one long stall.
    let mut limited_by = LimitedBy::Tester;

    for _ in 0..MOST_STEPS {
        if high as f64 <= low as f64 * CLOSE_ENOUGH {
            break;
        }
        let load = low.midpoint(high).max(1);
        let step = session.run_unspoilt(&at(load, SHORTER)).await?;
        let step = &session.trials[step];
        if step.pps > best_pps {
            (best_pps, best_load) = (step.pps, Some(load));
        }
        match step.limited_by {
            LimitedBy::None | LimitedBy::LineRate => low = load,
            _ => (high, limited_by) = (load, ceiling(step)),
        }
    }

    // The best of several short trials is a lucky one, so it is never the figure.
    let Some(load) = best_load else { return Ok((flood, limited_by)) };
    let peak = session.run_unspoilt(&at(load, 1)).await?;
    let confirmed = &session.trials[peak];
    if confirmed.limited_by != LimitedBy::None && ceiling(confirmed) == LimitedBy::Tester {
        limited_by = LimitedBy::Tester;
    }
    Ok((if confirmed.pps > flood_pps { peak } else { flood }, limited_by))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::method::simulated::Device;
    use hopbench_model::results::{Bound, Role};

    fn collapsing(offered: f64) -> f64 {
        offered.min(300e3 - (offered - 300e3) * 0.4)
    }

    #[test]
    fn a_datapath_faster_than_the_tester_gets_a_lower_bound() {
        let (sample, trials) = Device::delivering(|offered| offered).measure("test=max");
        let rate = &sample.unwrap().figures[0].1;
        assert_eq!(
            (rate.value, rate.bound, trials.len()),
            (Device::TESTER_PPS, Some(Bound::AtLeast), 2)
        );
    }

    #[test]
    fn its_capacity_is_estimated_from_its_time_a_frame() {
        let sample = Device::delivering(|offered| offered).measure("test=max").0.unwrap();
        let capacity = crate::method::simulated::figure(&sample, "capacity_pps").value;
        assert_eq!(capacity.round(), (1e9 / Device::NS_PER_OFFERED_FRAME as f64).round());
    }

    #[test]
    fn a_hard_limit_is_found_by_the_flood() {
        let (sample, trials) = Device::delivering(|offered| offered.min(300e3)).measure("test=max");
        let sample = sample.unwrap();
        assert_eq!((sample.figures[0].1.value, sample.figures[0].1.bound), (300e3, None));
        assert_eq!((sample.limited_by, trials[1].role), (LimitedBy::Datapath, Role::Result));
    }

    #[test]
    fn a_peak_that_the_tester_could_not_search_for_is_a_lower_bound() {
        let device = Device { stalls: 99, ..Device::delivering(collapsing) };
        let sample = device.measure("test=max").0.unwrap();
        assert_eq!(
            (sample.limited_by, sample.figures[0].1.bound),
            (LimitedBy::Tester, Some(Bound::AtLeast))
        );
    }

    #[test]
    fn loss_that_no_lower_load_repeats_gives_a_lower_bound() {
        let only_the_flood = |offered| if offered < Device::TESTER_PPS { offered } else { 5e5 };
        let sample = Device::delivering(only_the_flood).measure("test=max").0.unwrap();
        assert_eq!(sample.limited_by, LimitedBy::Tester);
        assert!(sample.figures[0].1.value > 0.95 * Device::TESTER_PPS);
    }

    #[test]
    fn a_peak_that_has_moved_gives_no_top_rate_and_no_capacity() {
        // Every load collapses once the search has found the peak.
        let peak_trials = Device::delivering(collapsing).measure("test=max").1.len();
        let mut trials = 0;
        let slowing = move |offered| {
            trials += 1;
            if trials < peak_trials { collapsing(offered) } else { 20e3 }
        };
        let sample = Device::delivering(slowing).measure("test=max").0.unwrap();
        assert_eq!(
            (sample.limited_by, sample.figures[0].1.bound),
            (LimitedBy::Unknown, Some(Bound::AtLeast))
        );
        assert!(sample.figures.iter().all(|figure| figure.0 != CapacityPps.to_string()));
    }

    #[test]
    fn a_self_clocked_trial_that_fills_the_cpu_needs_no_search() {
        let device = Device { self_clocked: (300e3, true), ..Device::delivering(collapsing) };
        let (sample, trials) = device.measure("test=max");
        let rate = sample.unwrap().figures[0].1;
        assert_eq!((rate.value, rate.bound, trials.len()), (300e3, None, 1));
    }

    #[test]
    fn a_collapse_is_reported_by_its_peak() {
        let (sample, trials) = Device::delivering(collapsing).measure("test=max");
        let sample = sample.unwrap();
        assert_eq!((trials[1].pps, sample.limited_by), (20e3, LimitedBy::Datapath));
        assert!((285e3..=300e3).contains(&sample.figures[0].1.value), "{:?}", sample.figures);
        assert_eq!(trials.last().unwrap().duration_ns, trials[0].duration_ns);
    }
}
