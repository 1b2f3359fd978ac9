//! Judges each case against its baseline.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Aim, Comparison, Pair, Ratio, Verdict};
use crate::metrics::MetricId::LossRatio;
use crate::results::{CaseResult, Results, Status};

/// A case that has no sound repeat fails the gate if each lost this much more of its frames than its baseline ever did.
const MORE_LOSS: f64 = 0.001;

/// The gravest is the greatest.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// It is shown to be no worse than the gate allows.
    Passed,
    /// Its interval still reaches both sides of the gate.
    Undecided,
    /// The figures give no ratio.
    NotCompared,
    /// The baseline read as different from its own twin, or the twin gave no ratio.
    TwinDiffers,
    /// It loses frames, and its baseline does not.
    LosesFrames,
    /// It is shown to be worse by more than the gate allows.
    Worse,
}

impl Outcome {
    pub fn is_failure(self) -> bool {
        self >= Outcome::LosesFrames
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Judgement {
    /// Indices into `results`.
    pub case: usize,
    pub against: usize,
    pub outcome: Outcome,
    /// The comparison that it rests on.
    pub comparison: Option<Comparison>,
    /// The ratio of the baseline's twin to the baseline.
    pub twin: Option<Ratio>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Gate {
    /// The gravest of its cases'.
    pub outcome: Outcome,
    pub cases: Vec<Judgement>,
}

fn outcome(ratio: Ratio, more_is_better: bool, gate: f64) -> Outcome {
    let worse_by = if more_is_better {
        [1.0 - ratio.high, 1.0 - ratio.low]
    } else {
        [ratio.low - 1.0, ratio.high - 1.0]
    };
    match worse_by {
        [_, most] if most <= gate => Outcome::Passed,
        [least, _] if least > gate => Outcome::Worse,
        _ => Outcome::Undecided,
    }
}

impl Aim {
    /// Whether that ratio tells the run what it wants to know.
    pub(super) fn is_met_by(&self, ratio: Ratio, more_is_better: bool) -> bool {
        match self.gate {
            Some(gate) => outcome(ratio, more_is_better, gate) != Outcome::Undecided,
            None => ratio.verdict(self.precision) != Verdict::Undecided,
        }
    }
}

fn loses_frames([case, base]: [&CaseResult; 2]) -> bool {
    let losses = case.metric(LossRatio).zip(base.metric(LossRatio));
    case.has_spoilt_figures()
        && !base.is_spoilt()
        && losses.is_some_and(|(own, base)| own.low > base.high + MORE_LOSS)
}

impl Pair {
    /// `twin` is a second lab of the baseline's own, measured in the same rounds.
    pub fn judge(
        self,
        cases: [&CaseResult; 2],
        twin: Option<&CaseResult>,
        aim: &Aim,
    ) -> Option<Judgement> {
        let (gate, comparison) = (aim.gate?, self.main(cases, aim));
        let twin = twin
            .zip(comparison.as_ref())
            .and_then(|(twin, own)| self.compare([twin, cases[1]], &own.metric, aim));
        let outcome = match (&comparison, twin.as_ref().map(|twin| twin.verdict)) {
            (None, _) if loses_frames(cases) => Outcome::LosesFrames,
            (None, _) => Outcome::NotCompared,
            (Some(_), None | Some(Verdict::More | Verdict::Less)) => Outcome::TwinDiffers,
            (Some(own), Some(Verdict::Same | Verdict::Undecided)) => {
                outcome(own.ratio, own.more_is_better(), gate)
            }
        };
        Some(Judgement {
            case: self.case,
            against: self.against,
            outcome,
            comparison,
            twin: twin.map(|twin| twin.ratio),
        })
    }
}

impl Results {
    pub(super) fn judge(&self) -> Option<Gate> {
        self.aim.gate?;
        let judge = |pair: Pair| {
            let cases = self.cases_of(pair);
            pair.judge(cases, self.twins.iter().find(|twin| twin.case == cases[1].case), &self.aim)
        };
        // A test that this host can run on neither has nothing to judge.
        let is_run =
            |pair: &Pair| self.cases_of(*pair).iter().any(|case| case.status != Status::Skipped);
        let pairs =
            self.chosen_baseline().map(|baseline| self.pairs(Some(&baseline))).unwrap_or_default();
        let cases: Vec<Judgement> = pairs.into_iter().filter(is_run).filter_map(judge).collect();
        let outcome = cases.iter().map(|case| case.outcome).max().unwrap_or(Outcome::NotCompared);
        Some(Gate { outcome, cases })
    }
}
