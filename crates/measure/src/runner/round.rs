//! Measures one repeat of each case of a round. Their methods go in step: each asks for a trial, and those run together.

use std::time::{Duration, Instant};

use hopbench_lab::devices::FarEnd;
use hopbench_model::error::Result;
use hopbench_model::plan::Case;
use hopbench_model::results::{Sample, Trial, WarningKind};

use super::explaining::{Extras, Files, explain};
use crate::method::{self, Earlier, Load, Next};
use crate::tester::{Tester, run_together};

/// As in [`super::event::Ending`].
pub type Measured = (Result<Sample>, Vec<Trial>, Files, Duration);

/// Adds what only the lab knows.
fn complete(mut sample: Sample, tester: &mut Tester) -> Result<Sample> {
    sample.observed.extend(tester.observe()?);
    sample.warnings.extend(tester.zero_copy_warning(&sample.observed));
    let lab = &tester.lab.blueprint;
    if lab.vm().is_some() && lab.machine.is_emulated {
        let message = "the guest is emulated, and so many times slower than under KVM";
        sample.warnings.insert(0, WarningKind::EmulatedGuest.with(message));
    }
    sample.warnings.extend(tester.traffic.note().map(|note| WarningKind::AdaptedFrames.with(note)));
    sample.steps = lab.datapath_steps();
    Ok(sample)
}

/// Each case has its tester. The outer error ends the run, and an inner one only its case.
pub fn measure(
    cases: &[&Case],
    earlier: &[(Earlier, Extras)],
    testers: &mut [Tester],
) -> Result<Vec<Measured>> {
    let mut methods: Vec<_> =
        cases.iter().zip(earlier).map(|(case, earlier)| method::of(case, earlier.0)).collect();
    let (mut wanted, mut loads) = (Vec::new(), vec![Vec::new(); cases.len()]);
    for ((case, tester), method) in cases.iter().zip(&mut *testers).zip(&mut methods) {
        wanted.push(match tester.lab.place_far_end(FarEnd::for_test(case.test)) {
            Ok(()) => method.next(None),
            Err(error) => Next::Done(Err(error), Vec::new()),
        });
    }
    loop {
        let asked =
            testers.iter_mut().zip(&wanted).enumerate().filter_map(|(nth, (tester, next))| {
                match next {
                    Next::Run(load) => Some((nth, (tester, load))),
                    Next::Wait(_) | Next::Done(..) => None,
                }
            });
        let (places, trials): (Vec<usize>, Vec<_>) = asked.unzip();
        places.iter().zip(&trials).for_each(|(&nth, trial)| loads[nth].push(Load::clone(trial.1)));
        if places.is_empty() {
            let waits =
                |next: &Next| if let Next::Wait(round) = next { Some(*round) } else { None };
            let rounds: Vec<Option<u32>> = wanted.iter().filter_map(waits).collect();
            let Some(first) = rounds.first() else { break };
            let are_in_step =
                rounds.len() == 1 || (first.is_some() && rounds.iter().all(|round| round == first));
            for (method, next) in
                methods.iter_mut().zip(&mut wanted).filter(|(_, next)| waits(next).is_some())
            {
                *next = method.go_on(are_in_step);
            }
            continue;
        }
        for (nth, outcome) in places.into_iter().zip(run_together(trials, fastrand::u32(..))) {
            wanted[nth] = methods[nth].next(Some(outcome));
        }
        hopbench_host::interrupt::check()?;
    }

    let end = |(nth, (tester, next)): (usize, (&mut Tester, Next))| {
        let Next::Done(outcome, mut trials) = next else { unreachable!("every method has ended") };
        let mut outcome =
            outcome.and_then(|sample| tester.in_turn(|tester| complete(sample, tester)));
        let began = Instant::now();
        let files = explain(
            (cases[nth], earlier[nth].1),
            tester,
            &loads[nth],
            (&mut outcome, &mut trials),
        )?;
        hopbench_host::interrupt::check()?;
        if outcome.is_err() {
            // The trial may have failed because the other host has taken the lab down.
            let _ = tester.lab.side.check_alive();
        }
        tester.lab.side.connection.check()?;
        Ok((outcome.map_err(|error| tester.lab.explain(error)), trials, files, began.elapsed()))
    };
    testers.iter_mut().zip(wanted).enumerate().map(end).collect()
}
