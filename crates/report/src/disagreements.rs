//! Where instructions and time put two datapaths in opposite orders.

use hopbench_model::compare::{Comparison, Verdict};
use hopbench_model::metrics::MetricId::{CpuNsPerPacket, InstructionsPerPacket};
use hopbench_model::plan::Test;
use hopbench_model::results::CaseResult;

use crate::Names;
use crate::ratios::{Ratios, times};

/// A cost and a count of the same work may differ in these.
const OF_THE_TEST: [&str; 7] = ["test", "rate", "duration", "count", "pacing", "spinner", "accel"];

fn is_same_work(one: &CaseResult, other: &CaseResult) -> bool {
    let mut names = one.case.keys().chain(other.case.keys());
    names.all(|name| {
        OF_THE_TEST.contains(&name.as_str()) || one.case.get(name) == other.case.get(name)
    })
}

pub fn sentences<'a>(
    results: &[&'a CaseResult],
    ratios: &Ratios<'a>,
    names: &Names,
) -> Vec<String> {
    let of_test = |test| results.iter().copied().filter(move |result| result.test() == Some(test));
    let costs = |count| of_test(Test::Cost).filter(move |cost| is_same_work(cost, count));
    let sentence = |[one, other]: [&'a CaseResult; 2]| {
        let is = |verdict| move |comparison: &&Comparison| comparison.verdict == verdict;
        let count = ratios
            .between(one, other, &InstructionsPerPacket.to_string())
            .filter(is(Verdict::Less))?;
        let mut pairs = costs(one).flat_map(|own| costs(other).map(move |other| (own, other)));
        let time = pairs.find_map(|(own, other)| {
            ratios.between(own, other, &CpuNsPerPacket.to_string()).filter(is(Verdict::More))
        })?;
        Some(format!(
            "{}instructions and time disagree: {} runs {} the instructions of {}, and takes {} its time.",
            names.conditions_without(one, &["rules"]).lead(),
            names.subject(one),
            times(count.ratio.median),
            names.subject(other),
            times(time.ratio.median),
        ))
    };
    let counts = || of_test(Test::Instructions);
    counts().flat_map(|one| counts().map(move |other| [one, other])).filter_map(sentence).collect()
}
