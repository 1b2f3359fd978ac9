use super::*;
use hopbench_model::results::{FaultKind, Figure, Results, Sample};

fn result(test: &str, datapath: &str, limited_by: LimitedBy, samples: &[f64]) -> CaseResult {
    let settings = [("test", test), ("datapath", datapath), ("size", "64")];
    let case = settings.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    let mut result =
        CaseResult { case, files: format!("{datapath}-{test}"), ..CaseResult::default() };
    for &value in samples {
        let name = if test == "max" { "pps" } else { "cpu_ns_per_packet" }.into();
        let figure = if limited_by == LimitedBy::Tester { Figure::at_least } else { Figure::exact };
        result.add(Sample {
            figures: vec![(name, figure(value))],
            limited_by,
            ..Sample::default()
        });
    }
    result
}

fn cost(datapath: &str, samples: &[f64]) -> CaseResult {
    result("cost", datapath, LimitedBy::None, samples)
}

fn verdict(results: &[CaseResult]) -> String {
    let stored = include_str!("../../../../tests/data/released-1/results/results.json");
    let run = Results { results: results.into(), ..serde_json::from_str(stored).unwrap() };
    crate::Digest::of(&run.compared()).findings.join(" ")
}

#[test]
fn each_cost_is_compared_with_the_next() {
    let results = [
        cost("bridge", &[1800.0, 2000.0, 2200.0]),
        cost("xdp", &[900.0, 1000.0, 1100.0]),
        cost("route", &[1810.0, 2010.0, 2210.0]),
        cost("ovs", &[1700.0, 2400.0, 2500.0]),
    ];
    assert_eq!(
        verdict(&results),
        "xdp costs 0.50x what bridge does (0.50 to 0.50, not paired). \
         the costs of bridge and route are the same, within 2% (0.992 to 0.998, not paired). \
         the costs of route and ovs are undecided at 0.92x (0.42 to 2.04, not paired); about 19 more repeats would tell."
    );
}

#[test]
fn a_rate_that_the_tester_limited_ranks_nothing() {
    let mut results = [
        result("max", "xdp", LimitedBy::Tester, &[9e5; 3]),
        result("max", "bridge", LimitedBy::Datapath, &[4e5; 3]),
        result("max", "ovs", LimitedBy::Datapath, &[2e5; 3]),
    ];
    assert_eq!(
        verdict(&results),
        "bridge delivers 2.00x the top rate of ovs (2.00 to 2.00, not paired). \
             the top rate of xdp (≥ 900 kpps) cannot be ranked, as the tester was the limit."
    );
    results[1].limited_by_repeat[0] = LimitedBy::Tester;
    assert!(verdict(&results).starts_with("ovs tops out at 200 kpps. the top rate of xdp (≥"));
}

#[test]
fn one_repeat_or_a_spoilt_figure_ranks_nothing() {
    assert!(verdict(&[cost("xdp", &[1.0]), cost("bridge", &[9.0])]).contains("takes 3 repeats"));
    let mut results = [cost("xdp", &[1000.0; 3]), cost("bridge", &[9000.0; 3])];
    results[1].faults = (1..=3)
        .map(|nth| Fault { repeat: Some(nth), ..FaultKind::RateNotOffered.with("") })
        .collect();
    assert_eq!(
        verdict(&results),
        "xdp costs 1.00 µs a packet. bridge cannot be ranked by cost: see below."
    );
}

#[test]
fn datapaths_are_compared_under_the_same_conditions_only() {
    let mut results = [cost("xdp", &[100.0; 3]), cost("bridge", &[900.0; 3])];
    results[1].case.insert("size".into(), "1518".into());
    assert_eq!(
        verdict(&results),
        "With size 64: xdp costs 100 ns a packet. With size 1518: bridge costs 900 ns a packet."
    );
    results[1].case.extend([("size".into(), "64".into()), ("ip".into(), "ipv6".into())]);
    assert_eq!(
        verdict(&results),
        "xdp costs 100 ns a packet. With ip ipv6: bridge costs 900 ns a packet."
    );
}

#[test]
fn a_repeat_that_failed_a_check_is_left_out_and_the_others_rank() {
    let mut bridge = cost("bridge", &[2000.0]);
    let repeat = |value, faults| Sample {
        figures: vec![
            MetricId::CpuNsPerPacket.exactly(value),
            MetricId::LossRatio.exactly(value / 1e5),
        ],
        faults,
        ..Sample::default()
    };
    bridge.add(repeat(9000.0, vec![FaultKind::Overload.with("")]));
    bridge.add(repeat(2000.0, Vec::new()));
    let others = [cost("xdp", &[1000.0; 3]), cost("route", &[4000.0; 3])];
    let with = |bridge: &CaseResult| verdict(&[&others[..], std::slice::from_ref(bridge)].concat());
    assert_eq!(
        with(&bridge),
        "xdp costs 0.25x what route does (0.25 to 0.25, not paired). bridge cannot be ranked by cost: see below."
    );
    bridge.add(repeat(2000.0, Vec::new()));
    assert!(with(&bridge).starts_with("xdp costs 0.50x what bridge does ("));
    let [cost, loss] =
        [MetricId::CpuNsPerPacket, MetricId::LossRatio].map(|id| bridge.metric(id).unwrap());
    assert_eq!((cost.repeats().collect::<Vec<_>>(), loss.high), (vec![1, 3, 4], 0.09));
}
