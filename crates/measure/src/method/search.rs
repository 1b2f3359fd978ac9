//! MLRsearch (RFC 9971): for each goal, the smallest upper bound and the largest lower bound below it.
//!
//! The RFC leaves the choice of loads open. Here they are the rungs of one ladder, a width apart, so
//! that the goals share their trials. A search starts at the rate that the datapath forwarded under
//! overload, and moves out in growing steps, with one trial a load. Only when a good load and a bad
//! one are neighbours does it spend the trials that it takes to judge them.

use std::collections::BTreeMap;
use std::time::Duration;

use hopbench_model::error::Result;
use hopbench_model::plan::Search;
use hopbench_model::results::{LimitedBy, Trial, WarningKind};
use hopbench_model::units;

use super::goal::{Class, Goal, Reading};
use super::{Session, bottleneck};

/// Longer final trials are spent only near the bounds that trials of this length have found.
pub(super) const SHORT_TRIAL: Duration = Duration::from_secs(1);
const LOWEST_PPS: u64 = 1000;
/// The top of the ladder on a wire that has no line rate.
const HIGHEST_PPS: u64 = 1_000_000_000;
/// A bound that is only the tester's is not worth finding more closely than this.
const TESTER_WIDTH: f64 = 1.05;
/// A trial that offered this share of its load has offered all of it, as far as three digits show.
const WHOLE_LOAD: f64 = 0.9995;
/// A search ends unsettled after trying this many loads for one goal.
const MOST_LOADS: usize = 60;

/// What the search for one goal came to.
#[derive(Clone, Copy, Debug)]
pub(super) struct Found {
    /// Zero if even the lowest load failed.
    pub lower_pps: u64,
    /// `None` if the datapath was never seen to fail the goal.
    pub upper_pps: Option<u64>,
    pub conditional_pps: f64,
    pub limited_by: LimitedBy,
    /// The index of the best trial at the lower bound, or else of one at the lowest load.
    pub trial: usize,
}

struct Searcher<'s, 'a> {
    session: &'s mut Session<'a>,
    goals: Vec<Goal>,
    /// The loads, ascending. A rung is an index here.
    ladder: Vec<u64>,
    /// The trials at each rung: their indices, and the lengths that were asked for.
    trials: BTreeMap<usize, Vec<(usize, Duration)>>,
}

/// A trial that offered too little cannot pass, however little it lost.
fn loss_of(trial: &Trial) -> f64 {
    if bottleneck::offered_enough(trial) { trial.ledger.loss_ratio() } else { 1.0 }
}

/// Gives what was found for each of the case's goals.
pub(super) async fn run(session: &mut Session<'_>, search: &Search) -> Result<Vec<Found>> {
    let (final_duration, line) = (session.duration(), session.case.line_pps());
    let goals = search.losses.iter().map(|loss| Goal {
        final_duration,
        duration_sum: search.duration_sum,
        loss_ratio: loss.ratio(),
        exceed_ratio: search.exceed.ratio(),
    });
    let below = |&load: &u64| {
        let next = ((load as f64 * (1.0 - search.width.ratio())).ceil() as u64).min(load - 1);
        (next >= LOWEST_PPS).then_some(next)
    };
    let mut ladder: Vec<u64> = std::iter::successors(line.or(Some(HIGHEST_PPS)), below).collect();
    ladder.reverse();
    let top = ladder.len() - 1;
    let mut searcher =
        Searcher { session, goals: goals.collect(), ladder, trials: BTreeMap::new() };

    let short = final_duration.min(SHORT_TRIAL);
    let overload = match line {
        Some(_) => searcher.try_load(top, short).await?,
        None => searcher.session.run(&searcher.session.load(None, short)).await?,
    };
    let forwarded = searcher.session.trials[overload].pps;
    let mut found = Vec::new();
    for goal in searcher.goals.clone() {
        let allowed = forwarded / (1.0 - goal.loss_ratio);
        let mut start =
            searcher.ladder.partition_point(|&load| load as f64 <= allowed).saturating_sub(1);
        if short < final_duration {
            let rough = Goal { final_duration: short, duration_sum: short, ..goal };
            start = searcher.close_in(&rough, start).await?;
        }
        searcher.close_in(&goal, start).await?;
        found.push(searcher.conclude(&goal));
    }
    Ok(found)
}

impl Searcher<'_, '_> {
    async fn try_load(&mut self, rung: usize, duration: Duration) -> Result<usize> {
        let spec = self.session.load(Some(self.ladder[rung]), duration);
        let is_spoilt = |session: &Session, trial: &Trial| {
            let fails_unfairly = |goal: &Goal| {
                loss_of(trial) > goal.loss_ratio && session.datapath_loss(trial) <= goal.loss_ratio
            };
            !bottleneck::never_idle(trial) && self.goals.iter().any(fails_unfairly)
        };
        let index = self.session.run_unless(&spec, Session::ATTEMPTS, is_spoilt).await?;
        self.trials.entry(rung).or_default().push((index, duration));
        Ok(index)
    }

    fn readings(&self, rung: usize, loss: impl Fn(&Trial) -> f64) -> Vec<Reading> {
        let trials = self.trials[&rung].iter();
        trials.map(|&(index, duration)| (duration, loss(&self.session.trials[index]))).collect()
    }

    /// The readings of what the datapath itself lost.
    fn own_readings(&self, rung: usize) -> Vec<Reading> {
        self.readings(rung, |trial| self.session.datapath_loss(trial))
    }

    /// The highest rung that is a lower bound, below the lowest that is an upper one.
    fn bounds(&self, judge: impl Fn(&[Reading]) -> Class) -> (Option<usize>, Option<usize>) {
        let is = |class| {
            let judge = &judge;
            move |rung: &usize| judge(&self.readings(*rung, loss_of)) == class
        };
        let upper = self.trials.keys().copied().find(is(Class::Upper));
        let below = self.trials.range(..upper.unwrap_or(usize::MAX)).map(|(&rung, _)| rung);
        (below.rev().find(is(Class::Lower)), upper)
    }

    /// The rung to try next, or `None` when the goal has its bounds.
    fn next_rung(&self, goal: &Goal, start: usize) -> Option<usize> {
        let (good, bad) = self.bounds(|readings| goal.leaning(readings));
        // The rungs between them.
        let (first, past) = (good.map_or(0, |rung| rung + 1), bad.unwrap_or(self.ladder.len()));
        let is_the_tester_s = good.zip(bad).is_some_and(|(good, bad)| {
            self.ladder[bad] as f64 <= TESTER_WIDTH * self.ladder[good] as f64
                && goal.leaning(&self.own_readings(bad)) != Class::Upper
        });
        if first == past || is_the_tester_s {
            let is_open =
                |&rung: &usize| goal.classify(&self.readings(rung, loss_of)) == Class::Undecided;
            return good.into_iter().chain(bad).find(is_open);
        }
        let middle = first.midpoint(past - 1);
        Some(if start < first {
            middle.min(first + 3 * (first - 1 - start))
        } else if start >= past {
            middle.max((past - 1).saturating_sub(3 * (start - past)))
        } else {
            start
        })
    }

    /// Runs trials until the goal has its bounds, and gives the lower.
    async fn close_in(&mut self, goal: &Goal, start: usize) -> Result<usize> {
        let loads_before = self.trials.len();
        while let Some(rung) = self.next_rung(goal, start) {
            if self.trials.len() - loads_before >= MOST_LOADS {
                break;
            }
            self.try_load(rung, goal.final_duration).await?;
        }
        Ok(self.bounds(|readings| goal.leaning(readings)).0.unwrap_or(0))
    }

    fn conclude(&mut self, goal: &Goal) -> Found {
        let (lower, upper) = self.bounds(|readings| goal.classify(readings));
        // Only what the datapath itself lost makes a load an upper bound of the datapath's.
        let own = |&rung: &usize| goal.classify(&self.own_readings(rung)) == Class::Upper;
        let is_the_guest_s = |&(index, _): &(usize, Duration)| {
            let ledger = &self.session.trials[index].ledger;
            2 * ledger.dropped_by_guests() > ledger.missing()
        };
        let is_settled = self.next_rung(goal, 0).is_none();
        let limited_by = match upper {
            _ if !is_settled => LimitedBy::Unknown,
            None => LimitedBy::LineRate,
            Some(rung) if own(&rung) => LimitedBy::Datapath,
            Some(rung) if self.trials[&rung].iter().any(is_the_guest_s) => LimitedBy::Guest,
            Some(_) => LimitedBy::Tester,
        };
        let at = lower.or(self.trials.keys().next().copied()).expect("a load was tried");
        let loss = |index: usize| loss_of(&self.session.trials[index]);
        let full = self.trials[&at]
            .iter()
            .filter(|trial| lower.is_none() || trial.1 >= goal.final_duration);
        let best = full.map(|trial| trial.0).min_by(|&a, &b| loss(a).total_cmp(&loss(b)));
        let trial = best.expect("a lower bound has a full trial");
        // A trial may pass with a little less than its load, and shows no more than it offered.
        let offered = self.session.trials[trial].offered_pps;
        let shown =
            |load: u64| if offered < WHOLE_LOAD * load as f64 { offered as u64 } else { load };
        let lower_pps = lower.map_or(0, |rung| shown(self.ladder[rung]));
        let found = Found {
            lower_pps,
            upper_pps: self.trials.keys().copied().find(own).map(|rung| self.ladder[rung]),
            conditional_pps: goal
                .conditional_throughput(lower_pps as f64, &self.readings(at, loss_of)),
            limited_by,
            trial,
        };

        let share = units::percent(100.0 * goal.loss_ratio);
        let fault = match lower {
            _ if !is_settled => {
                format!("after {MOST_LOADS} loads, the bounds for {share} loss are still apart")
            }
            None => format!(
                "no load down to {} kept to {share} loss",
                units::pps(self.ladder[0] as f64)
            ),
            Some(_) => return found,
        };
        self.session.warnings.push(WarningKind::UnsettledSearch.with(fault));
        found
    }
}
