//! Runs one trial in each of several labs. Those that can be cut into slices take turns, in a shuffled order in each
//! round, so that whatever the machine does falls on all of them alike.

use std::collections::BTreeSet;

use hopbench_lab::Lab;
use hopbench_model::error::Result;
use hopbench_model::results::Trial;

use super::{RawCounters, Tester};
use crate::method::Load;

pub(super) type Outcome = Result<(Trial, Option<RawCounters>)>;

/// A trial that has begun.
pub(super) trait Open {
    fn lab(&mut self) -> &mut Lab;

    /// Those of its lab, and of hopbench.
    fn threads(&self) -> Vec<i32>;

    /// Runs its next slice, and returns whether there is another.
    fn take_turn(&mut self) -> Result<bool>;

    /// `company` has the threads of all the labs that took turns. It is `None` for a trial that ran unbroken.
    fn finish(&mut self, company: Option<&BTreeSet<i32>>) -> Outcome;
}

/// Runs a trial that has the machine to itself.
pub(super) fn alone(mut open: Box<dyn Open + '_>, is_sliced: bool) -> Outcome {
    while open.take_turn()? {}
    open.finish(is_sliced.then_some(&BTreeSet::new()))
}

fn in_turn<T>(open: &mut dyn Open, work: impl FnOnce(&mut dyn Open) -> Result<T>) -> Result<T> {
    let outcome = open.lab().thaw().and_then(|()| work(open));
    let frozen = open.lab().freeze();
    outcome.and_then(|outcome| frozen.map(|()| outcome))
}

fn in_slices(trials: &mut [(&mut Tester, &Load)]) -> Vec<Outcome> {
    let ready: Vec<Result<()>> = trials
        .iter_mut()
        .map(|(tester, load)| tester.in_turn(|tester| tester.prepare(load, true)))
        .collect();
    let mut all: Vec<Result<Box<dyn Open>>> = Vec::new();
    for ((tester, load), ready) in trials.iter_mut().zip(ready) {
        let open =
            ready.and_then(|()| tester.lab.thaw()).and_then(|()| tester.open(load, load.slice()));
        all.push(open.and_then(|mut open| open.lab().freeze().map(|()| open)));
    }
    let company: BTreeSet<i32> = all.iter().flatten().flat_map(|open| open.threads()).collect();
    let mut waiting: Vec<usize> = (0..all.len()).collect();
    while !waiting.is_empty() {
        fastrand::shuffle(&mut waiting);
        waiting.retain(|&nth| {
            let Ok(open) = &mut all[nth] else { return false };
            in_turn(&mut **open, |open| open.take_turn()).unwrap_or_else(|error| {
                all[nth] = Err(error);
                false
            })
        });
    }
    let finish =
        |open: Result<Box<dyn Open + '_>>| in_turn(&mut *open?, |open| open.finish(Some(&company)));
    all.into_iter().map(finish).collect()
}

/// Gives each trial's outcome, in their order. `round` marks those that took turns in slices.
pub fn run_together(trials: Vec<(&mut Tester, &Load)>, round: u32) -> Vec<Result<Trial>> {
    let is_paired = trials.iter().filter(|(_, load)| load.slice().is_some()).count() > 1;
    let mut numbered: Vec<_> = trials.into_iter().enumerate().collect();
    fastrand::shuffle(&mut numbered);
    let (sliced, whole): (Vec<_>, Vec<_>) =
        numbered.into_iter().partition(|(_, (_, load))| is_paired && load.slice().is_some());
    let (places, mut sliced): (Vec<_>, Vec<_>) = sliced.into_iter().unzip();

    let (measured, mut outcomes) = (in_slices(&mut sliced), Vec::new());
    for ((place, (tester, load)), outcome) in places.into_iter().zip(sliced).zip(measured) {
        let mut outcome = tester.in_turn(|tester| tester.end(load, outcome?));
        if let Ok(Trial { slices: Some(slices), .. }) = &mut outcome {
            slices.round = (!slices.ended_unbroken).then_some(round);
        }
        outcomes.push((place, outcome));
    }
    outcomes.extend(
        whole
            .into_iter()
            .map(|(place, (tester, load))| (place, tester.in_turn(|tester| tester.run(load)))),
    );
    outcomes.sort_by_key(|outcome| outcome.0);
    outcomes.into_iter().map(|outcome| outcome.1).collect()
}
