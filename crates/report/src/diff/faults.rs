//! Judges loss and damage, as shares of the frames. A ratio would not do, since they are mostly zero.

use hopbench_model::metrics::MetricId;
use hopbench_model::plan::Test;
use hopbench_model::results::{CaseResult, FaultKind, Ledger, Role, Trial};

use super::{Doubt, Judgement, Rule, Verdict, welch};

/// A rise in loss by less than this share of the frames does not count. One short stall loses that.
const LOSS_MARGIN: f64 = 0.001;
/// A flood that loses more than this overloads its datapath, and then its loss only mirrors its rate.
const OVERLOAD: f64 = 0.02;

/// One kind of fault, in a case that both runs have.
pub struct Pair<'a> {
    pub cases: [&'a CaseResult; 2],
    pub metric: &'static str,
    /// For each run, the share in each repeat.
    shares: [Vec<f64>; 2],
    /// No noise of the host's gives it, so a single frame counts.
    is_damage: bool,
}

/// The frames that vanished inside the datapath, and not at a full ring.
fn discarded(ledger: &Ledger) -> u64 {
    ledger.dropped_by_program() + ledger.unattributed.max(0) as u64
}

/// For each repeat, the loss at its best rate. What is lost at every rate is not lost to overload.
fn least_losses(case: &CaseResult) -> Vec<f64> {
    let least = |result: &Trial| {
        let steps = case
            .trials
            .iter()
            .filter(|step| step.repeat == result.repeat && step.role != Role::Spoilt);
        steps.map(|step| step.ledger.loss_ratio()).fold(1.0, f64::min)
    };
    case.result_trials().map(least).collect()
}

/// The faults that either run has.
pub fn pairs(cases: [&CaseResult; 2]) -> Vec<Pair<'_>> {
    let of_ledgers = |metric, frames: fn(&Ledger) -> u64, is_damage| {
        let shares = cases.map(|case| {
            let ledgers = case.result_trials().map(|trial| &trial.ledger);
            ledgers.map(|ledger| frames(ledger) as f64 / ledger.sent.max(1) as f64).collect()
        });
        Pair { cases, metric, shares, is_damage }
    };
    let losses = cases.map(|case| {
        case.metric(MetricId::LossRatio).map(|loss| loss.samples.clone()).unwrap_or_default()
    });
    let loss = match cases[0].test() {
        Some(Test::Max) if welch::mean(&losses[0]) > OVERLOAD => {
            of_ledgers("discarded_ratio", discarded, false)
        }
        Some(Test::Loss) => Pair {
            cases,
            metric: "least_loss_ratio",
            shares: cases.map(least_losses),
            is_damage: false,
        },
        _ => Pair { cases, metric: "loss_ratio", shares: losses, is_damage: false },
    };
    let mut pairs = vec![
        loss,
        of_ledgers("corrupted_ratio", |ledger| ledger.corrupted, true),
        of_ledgers("duplicated_ratio", |ledger| ledger.duplicated, true),
        of_ledgers("reordered_ratio", |ledger| ledger.reordered, false),
    ];
    pairs.retain(|pair| pair.shares.iter().flatten().any(|&share| share > pair.margin()));
    pairs
}

impl Pair<'_> {
    fn margin(&self) -> f64 {
        if self.is_damage { 0.0 } else { LOSS_MARGIN }
    }

    pub fn judge(&self, Rule { threshold, risk }: Rule) -> Judgement {
        let [old, new] = &self.shares;
        let means = [old, new].map(|shares| (!shares.is_empty()).then(|| welch::mean(shares)));
        let judgement = Judgement { means, ..Judgement::default() };
        let [Some(was), Some(is)] = means else { return judgement.unjudged(Doubt::Missing) };
        if self.is_damage && (was == 0.0 || is == 0.0) {
            return Judgement {
                verdict: if is > 0.0 { Verdict::Worse } else { Verdict::Better },
                ..judgement
            };
        }
        let spoilers = [FaultKind::SharedCore, FaultKind::RateNotOffered];
        if !self.is_damage
            && self.cases.iter().any(|case| spoilers.iter().any(|&kind| case.has_fault(kind)))
        {
            return judgement.unjudged(Doubt::Spoilt);
        }
        let Some([low, high]) = welch::interval(old, new, risk) else {
            return judgement.unjudged(Doubt::OneRepeat);
        };
        let margin = self.margin().max(threshold * was);
        let least = |shares: &[f64]| shares.iter().copied().fold(1.0, f64::min);
        let most = |shares: &[f64]| shares.iter().copied().fold(0.0, f64::max);
        if low > margin {
            Judgement { verdict: Verdict::Worse, ..judgement }
        } else if high < -margin {
            Judgement { verdict: Verdict::Better, ..judgement }
        } else if least(new) > most(old) + margin {
            judgement.unjudged(Doubt::UnevenLoss)
        } else {
            Judgement {
                may_have_missed: (high > margin).then_some(high.min(1.0 - was)),
                ..judgement
            }
        }
    }
}
