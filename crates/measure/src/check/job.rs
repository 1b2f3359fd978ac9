//! `job`: the datapath did to the frames what its rules, or `--expect`, say.

use hopbench_model::plan::{Case, Fate, Test};
use hopbench_model::results::FaultKind::{JobNotDone, TableFull, WrongFate};
use hopbench_model::results::{Fault, Ledger, Trial};
use hopbench_model::units::percent;
use strum::VariantArray;

use super::found;

/// A fate's share of the frames may be off by this much, and by what chance and the trial's ends add.
const LEEWAY: f64 = 0.02;

pub(super) fn faults(case: &Case, trial: &Trial) -> Vec<Fault> {
    found([
        (JobNotDone, misformed(case, &trial.ledger).or_else(|| untracked(case, trial))),
        (WrongFate, wrong_fate(case, &trial.ledger)),
        (TableFull, full_table(trial)),
    ])
}

fn misformed(case: &Case, &Ledger { misformed, inspected, .. }: &Ledger) -> Option<String> {
    let what = match (case.setup.rules.tunnel(), case.setup.shape.tunnel) {
        (None, None) => "did not have a source address of the pool",
        (Some(_), Some(_)) => "were still in their tunnel",
        _ => "were not in the lab's tunnel, with its addresses and its id",
    };
    (misformed > 0)
        .then(|| format!("{misformed} of the {inspected} frames that were checked {what}"))
}

fn untracked(case: &Case, trial: &Trial) -> Option<String> {
    let (table, ledger) = (trial.connections.unwrap_or_default(), &trial.ledger);
    if !case.setup.rules.tracks_connections() || (table.entries > 0 && table.is_full()) {
        return None;
    }
    let new_share = match case.churn.zip(case.pps()) {
        _ if case.test == Test::Connections => 1.0,
        churn => churn.map_or(0.0, |(flows, pps)| flows.0 as f64 / pps),
    };
    let (flows, new) =
        (case.setup.traffic().flow_count(), (new_share * ledger.offered as f64) as u64);
    if table.entries < flows {
        return Some(format!(
            "the table of connections has {} entries for {flows} flows",
            table.entries
        ));
    }
    (table.added + ledger.missing() + 1 < new).then(|| {
        format!("{new} connections were opened, and the table gained {} entries", table.added)
    })
}

fn full_table(trial: &Trial) -> Option<String> {
    let table = trial.connections.filter(|table| table.is_full())?;
    let lost = percent(100.0 * trial.ledger.loss_ratio());
    Some(format!(
        "the table of connections is full at {} entries, and {lost} of the frames were lost",
        table.limit
    ))
}

fn wrong_fate(case: &Case, ledger: &Ledger) -> Option<String> {
    let (expect, all) = (case.setup.expect, ledger.done() as f64);
    // A trial ends in the middle of its flows, and a full ring on the way out takes frames of only one fate.
    let unsure =
        case.setup.traffic().flow_count().min(ledger.done() / 10) + ledger.lost - ledger.meant;
    let leeway = LEEWAY + 2.0 / all.sqrt() + unsure as f64 / all;
    Fate::VARIANTS.iter().find_map(|&fate| {
        let (frames, done) = match fate {
            Fate::Forward => (ledger.received - ledger.returned, "forwarded"),
            Fate::Return => (ledger.returned, "returned"),
            Fate::Drop => (ledger.meant, "dropped"),
        };
        let is_off = if expect.has(fate) {
            (frames as f64 / all - expect.share(fate).ratio()).abs() > leeway
        } else {
            frames > 0
        };
        is_off.then(|| format!("{frames} of {all} frames were {done}, and --expect says {expect}"))
    })
}
