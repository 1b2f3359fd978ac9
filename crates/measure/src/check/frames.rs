//! `frames`: the ledger closes, and a sample of the frames came whole and to the right port.

use hopbench_model::plan::{Case, Test};
use hopbench_model::results::FaultKind::{DamagedFrames, Misdelivered, OpenLedger};
use hopbench_model::results::{Fault, Ledger, Trial};

use super::found;

pub(super) fn faults(case: &Case, trial: &Trial) -> Vec<Fault> {
    found([
        (DamagedFrames, damage(case, &trial.ledger)),
        (Misdelivered, misdelivery(&trial.ledger).or_else(|| overfed_guest(case, trial))),
        (OpenLedger, open_ledger(&trial.ledger)),
    ])
}

fn damage(case: &Case, ledger: &Ledger) -> Option<String> {
    let Ledger { offered, inspected, corrupted, duplicated, .. } = *ledger;
    let faults =
        [(corrupted, "corrupted"), (ledger.fragmented(), "fragmented"), (duplicated, "duplicated")];
    let faults = faults
        .into_iter()
        .filter(|fault| fault.0 > 0)
        .map(|(frames, fault)| format!("{frames} {fault}"));
    let faults = faults.reduce(|all, next| all + ", " + &next)?;
    Some(match case.test {
        Test::Verify => format!("of {offered} frames: {faults}"),
        _ => format!("of {offered} frames, with {inspected} checked in full: {faults}"),
    })
}

fn misdelivery(&Ledger { inspected, misdelivered, mistagged, .. }: &Ledger) -> Option<String> {
    let (frames, what) = match (misdelivered, mistagged) {
        (0, 0) => return None,
        (0, frames) => (frames, "came in the wrong VLAN, or with a tag that should be gone"),
        (frames, _) => (frames, "came to the wrong guest"),
    };
    // A guest counts all that it gets, and not a sample.
    Some(if frames <= inspected {
        format!("{frames} of the {inspected} frames that were checked {what}")
    } else {
        format!("{frames} frames {what}")
    })
}

/// A real guest only counts its frames. The guests take turns, each for as many frames as it has flows.
fn overfed_guest(case: &Case, trial: &Trial) -> Option<String> {
    let received = &trial.guests.as_ref()?.received;
    let (nth, &most) = received.iter().enumerate().max_by_key(|guest| guest.1)?;
    let (guests, offered) = (received.len() as u64, trial.ledger.offered);
    let share = (offered + case.frames_for_all_flows()) / guests;
    (guests > 1 && most > share + share / 100).then(|| {
        format!("guest{nth} got {most} of {offered} frames, so some came to the wrong guest")
    })
}

fn open_ledger(ledger: &Ledger) -> Option<String> {
    match ledger.unattributed {
        0 => None,
        frames @ 1.. => Some(format!(
            "no counter explains the loss of {frames} frames, which the datapath may have dropped by a rule"
        )),
        frames => Some(format!("the counters show {} more drops than frames were lost", -frames)),
    }
}
