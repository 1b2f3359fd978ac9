//! What a gate found, in words.

use hopbench_model::compare::{FEWEST_REPEATS, Judgement, Outcome, compared_metrics};
use hopbench_model::results::{CaseResult, Results};

use crate::Names;
use crate::ratios::{Ratios, interval, times};
use crate::why::grown_functions;

pub fn lines(results: &Results, ratios: &Ratios, names: &Names) -> Vec<String> {
    let Some((gate, share)) = results.gate.as_ref().zip(results.aim.gate) else {
        return Vec::new();
    };
    let margin = format!("{}%", (share * 1e6).round() / 1e4);
    let line = |Judgement { case, against, outcome, comparison, twin }: &Judgement| {
        let [case, base] = [case, against].map(|&index| &results.results[index]);
        let figure = comparison.as_ref().map(|own| {
            let metrics = compared_metrics(&case.case).into_iter();
            let what: String =
                metrics.filter(|metric| metric.0 == own.metric).map(|metric| metric.2).collect();
            format!(
                " has {} the {what} of its baseline ({})",
                times(own.ratio.median),
                ratios.evidence(own)
            )
        });
        let (lead, why) = match (outcome, comparison, twin) {
            (Outcome::Passed, ..) => ("passed", format!(", so it is not worse by {margin}")),
            (Outcome::Worse, ..) => ("FAILED", format!(", so it is worse by more than {margin}")),
            (Outcome::LosesFrames, ..) => {
                ("FAILED", " loses frames, and its baseline does not".into())
            }
            (Outcome::Undecided, Some(own), _) => {
                ("undecided", format!("; {}", ratios.to_settle(own)))
            }
            (Outcome::TwinDiffers, _, Some(twin)) => (
                "no verdict",
                format!(
                    ", but a twin of the baseline read {} of it ({})",
                    times(twin.median),
                    interval(*twin)
                ),
            ),
            (Outcome::TwinDiffers, _, None) => {
                ("no verdict", ", but the baseline's twin gave no ratio".into())
            }
            (Outcome::NotCompared | Outcome::Undecided, ..) => (
                "no verdict",
                format!(" cannot be compared with its baseline: {}", why_not(case, base)),
            ),
        };
        let ratio = case
            .test()
            .and_then(|test| test.cost)
            .and(comparison.as_ref())
            .map(|own| own.ratio.median);
        let grown = (*outcome == Outcome::Worse).then(|| grown_functions(case, base, ratio));
        format!(
            "{lead}: {}{}{why}.{}",
            names.case(case),
            figure.unwrap_or_default(),
            grown.unwrap_or_default()
        )
    };
    gate.cases.iter().map(line).collect()
}

fn why_not(case: &CaseResult, base: &CaseResult) -> &'static str {
    if case.is_spoilt() || base.is_spoilt() {
        "one of them did not run, or did not pass a check"
    } else if case.other_mode(&base.observed, &["xdp_verdicts"]).is_some() {
        "the two programs return different verdicts for the frames"
    } else if case.sound_repeats().len().min(base.sound_repeats().len()) < FEWEST_REPEATS {
        "there were too few sound repeats; give a longer --budget"
    } else {
        "a figure is zero, or only a lower bound"
    }
}
