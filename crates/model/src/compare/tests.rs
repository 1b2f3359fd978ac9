use super::*;
use crate::metrics::MetricId::{CpuNsPerPacket, LossRatio};
use crate::plan::{Plan, Settings};
use crate::results::{CaseResult, FaultKind, Figure, Sample};

const PAIR: Pair = Pair { case: 1, against: 0, family: 1 };
const BASE: [f64; 4] = [1000.0, 1400.0, 800.0, 1200.0];

fn settings(plans: &[&str]) -> Vec<Settings> {
    let cases = plans.iter().flat_map(|plan| Plan::of(plan).expand().unwrap().cases);
    cases.map(|case| case.settings()).collect()
}

/// A cost that is `BASE` times those factors.
fn costing(factors: [f64; 4]) -> CaseResult {
    let mut case = CaseResult {
        case: settings(&["datapath=xdp test=cost"]).remove(0),
        ..CaseResult::default()
    };
    for (base, factor) in BASE.into_iter().zip(factors) {
        let figures = vec![CpuNsPerPacket.exactly(base * factor), LossRatio.exactly(0.0)];
        case.add(Sample { figures, ..Sample::default() });
    }
    case
}

fn near(factor: f64) -> CaseResult {
    costing([0.998, 1.002, 0.999, 1.001].map(|noise| factor * noise))
}

#[test]
fn a_drift_that_both_share_cancels() {
    let base = costing([1.0; 4]);
    let verdict = |case: CaseResult| PAIR.main([&case, &base], &Aim::default()).unwrap().verdict;
    let verdicts = [near(1.06), near(0.9), near(1.01), costing([0.9, 1.1, 1.0, 1.05])].map(verdict);
    assert_eq!(verdicts, [Verdict::More, Verdict::Less, Verdict::Same, Verdict::Undecided]);
}

/// The logarithms are 0, 0.1 and 0.2, and t for 2 degrees of freedom is 4.3027.
#[test]
fn the_interval_is_student_s() {
    let pairs = [0.0, 0.1, 0.2f64].map(|log| [Figure::exact(log.exp()), Figure::exact(1.0)]);
    let ratio = Samples::of(&pairs).unwrap().ratio(0.05);
    assert!((ratio.high.ln() - (0.1 + 4.3027 * 0.1 / 3f64.sqrt())).abs() < 1e-4, "{ratio:?}");
    assert!(Samples::of(&pairs[..2]).is_none());
}

#[test]
fn an_upper_bound_widens_the_interval_and_a_lower_bound_gives_none() {
    let ratio = Samples::of(&[[Figure::within(100.0, 200.0), Figure::exact(150.0)]; 3])
        .unwrap()
        .ratio(0.05);
    assert!(ratio.low < 0.67 && ratio.high > 1.33, "{ratio:?}");
    assert!(Samples::of(&[[Figure::at_least(1.0), Figure::exact(2.0)]; 3]).is_none());
}

#[test]
fn an_undecided_comparison_says_how_many_more_repeats_it_needs() {
    let (case, base) = (costing([1.0, 1.08, 1.02, 1.06]), costing([1.0; 4]));
    let comparison = PAIR.main([&case, &base], &Aim::default()).unwrap();
    assert_eq!((comparison.verdict, comparison.more_repeats), (Verdict::Undecided, Some(2)));
    assert!(PAIR.wants_more([&case, &base], &Aim::default()));
}

#[test]
fn a_gate_judges_only_if_the_baseline_s_twin_agrees_with_it() {
    let (base, aim) = (costing([1.0; 4]), Aim { gate: Some(0.03), ..Aim::default() });
    let outcome = |case: &CaseResult, twin| {
        PAIR.judge([case, &base], Some(&near(twin)), &aim).unwrap().outcome
    };
    assert_eq!(
        [0.5, 1.02, 1.03, 1.04].map(|factor| outcome(&near(factor), 1.0)),
        [Outcome::Passed, Outcome::Passed, Outcome::Undecided, Outcome::Worse]
    );
    assert_eq!([outcome(&near(1.0), 1.05), outcome(&near(2.0), 0.95)], [Outcome::TwinDiffers; 2]);

    let mut dropping = CaseResult { case: base.case.clone(), ..CaseResult::default() };
    let figures = vec![CpuNsPerPacket.exactly(1.0), LossRatio.exactly(0.05)];
    dropping.add(Sample {
        figures,
        faults: vec![FaultKind::OwnDrops.with("")],
        ..Sample::default()
    });
    assert_eq!(outcome(&dropping, 1.0), Outcome::LosesFrames);
}

#[test]
fn cases_are_grouped_by_test_and_conditions_and_a_router_joins_the_port_rules() {
    let grouped = |plans: &[&str]| groups(&settings(plans).iter().collect::<Vec<_>>(), None);
    assert_eq!(grouped(&["datapath=bridge,route,testpmd test=cost"]), [vec![0, 1], vec![2]]);
    assert_eq!(grouped(&["datapath=route,xdp test=cost rules=port,l3"]), [vec![0], vec![1, 2]]);
    assert_eq!(grouped(&["datapath=bridge,ovs-dpdk wire=veth topology=pv test=cost"]), [[0, 1]]);
}

#[test]
fn with_a_baseline_each_case_is_compared_only_with_its_own() {
    let cases = settings(&["datapath=none,bridge,xdp test=cost size=64,128"]);
    let cases: Vec<&Settings> = cases.iter().collect();
    let spelt = |index: usize| format!("{} {}", cases[index]["datapath"], cases[index]["size"]);
    let pairs = |baseline: Option<&str>| {
        let baseline = baseline.map(|text| Baseline::among(text, &cases).unwrap());
        let pairs = Pair::all(&cases, baseline.as_ref(), false);
        pairs
            .iter()
            .map(|pair| format!("{}/{}", spelt(pair.case), spelt(pair.against)))
            .collect::<Vec<_>>()
    };
    assert_eq!(pairs(None), ["xdp 64/bridge 64", "xdp 128/bridge 128"]);
    assert_eq!(
        pairs(Some("size=64")),
        ["none 128/none 64", "bridge 128/bridge 64", "xdp 128/xdp 64"]
    );
    assert_eq!(Baseline::first_swept(&cases).unwrap().value, "none");
}
