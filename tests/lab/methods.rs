//! The searches, both directions, the spinner and TCP.

use crate::support::*;

crate::tests![
    a_search_s_bounds_are_borne_out_by_its_trials,
    the_loss_curve_counts_a_known_loss_exactly,
    a_burst_longer_than_the_buffer_is_lost,
    every_datapath_carries_both_directions,
    the_ledger_closes_when_both_directions_are_flooded,
    a_datapath_that_forwards_one_way_fails_both,
    the_spinner_runs_in_a_trial_of_its_own,
    tcp_crosses_every_datapath_with_the_same_offloads,
    a_link_speed_caps_a_tcp_stream,
];

fn a_search_s_bounds_are_borne_out_by_its_trials() {
    let known = Compiled::of("bench/known.c");
    let flags = "--test ndr --duration 200ms --width 5% --link-speed 50Mbps --latency-at 50%";
    let run = Hopbench::start_command(&format!("{} capacity 10000", known.path()), flags).exits(0);
    let case = &run.cases()[0];
    let (lower, upper) = (median(case, "ndr_pps"), median(case, "ndr_upper_pps"));
    let clean_at = |pps: f64| {
        let trials = items(&case["trials"])
            .iter()
            // The bound is what its trials offered, which may be a little less than they were asked for.
            .filter(|t| {
                (pps..pps * 1.011).contains(&number(&t["asked_pps"])) && t["role"] != "spoilt"
            });
        trials.filter(|trial| trial["ledger"]["received"] == trial["ledger"]["offered"]).count()
    };
    // In 200 ms it forwards 2000 frames and its buffer of 512, and a stall may add to its time.
    assert!(clean_at(lower) >= 2 && lower < 14_000.0 && lower <= upper, "{case}");
    assert!(
        lower <= median(case, "pdr_pps")
            && median(case, "pdr_conditional_pps") <= median(case, "pdr_pps")
    );
    assert!((median(case, "ndr_line_percent") - 100.0 * lower / 74_404.0).abs() < 1e-9);
    assert_eq!(items(&case["trials"]).last().unwrap()["asked_pps"], (lower / 10.0).ceil() as u64);
    assert!(
        items(&case["trials"])
            .iter()
            .any(|trial| trial["asked_pps"] == (lower / 2.0).ceil() as u64)
    );
    assert!(median(case, "latency_at_50_p50_ns") > 0.0);
    assert!(median(case, "batching_ns") > 0.0);
    assert!(run.output().contains("final trials last 200ms, not 60s"), "{}", run.output());
}

fn the_loss_curve_counts_a_known_loss_exactly() {
    let known = Compiled::of("bench/known.c");
    let flags = "--test loss --duration 200ms --link-speed 6.72Mbps";
    let run = Hopbench::start_command(&format!("{} drop-every 50", known.path()), flags).exits(0);
    let case = &run.cases()[0];
    let steps: Vec<_> = items(&case["trials"])
        .iter()
        .filter(|trial| trial["role"] != "spoilt" && trial["trace"].is_null())
        .collect();
    let asked: Vec<f64> = steps.iter().map(|trial| number(&trial["asked_pps"])).collect();
    assert_eq!(asked, (1..=10).rev().map(|step| 1000.0 * f64::from(step)).collect::<Vec<_>>());
    for ledger in steps.iter().map(|trial| &trial["ledger"]) {
        // Where the count stands when a trial begins can move one frame.
        assert!(
            (number(&ledger["unattributed"]) - number(&ledger["sent"]) / 50.0).abs() < 1.0,
            "{ledger}"
        );
    }
    assert!(run.output().contains("2.00%"), "{}", run.output());
}

fn a_burst_longer_than_the_buffer_is_lost() {
    let known = Compiled::of("bench/known.c");
    let flags = "--test back-to-back --duration 200ms --width 10% --link-speed 50Mbps";
    let run = Hopbench::start_command(&format!("{} capacity 5000", known.path()), flags).exits(0);
    let case = &run.cases()[0];
    let burst = median(case, "burst_frames");
    let ledgers = || items(&case["trials"]).iter().map(|trial| &trial["ledger"]);
    assert!(
        ledgers()
            .any(|ledger| number(&ledger["offered"]) == burst
                && number(&ledger["received"]) == burst)
    );
    assert!(
        ledgers().any(|ledger| number(&ledger["offered"]) > burst && number(&ledger["lost"]) > 0.0)
    );
    assert!(median(case, "buffer_frames") < burst && burst < 1024.0, "{}", case["metrics"]);
}

fn every_datapath_carries_both_directions() {
    let flags = "run --repeat 1 --direction both --test verify --count 20k --flows l3:100";
    let cases =
        [flags, &format!("{flags} --datapath none,bridge,testpmd --wire veth --mode packet")]
            .map(|flags| Hopbench::start(flags).exits(0).cases())
            .concat();
    assert_eq!(cases.len(), DATAPATHS.len() + 3);
    for case in cases {
        assert_eq!(result_trial(&case)["ledger"]["received"], 20_000, "{case}");
        assert_eq!(result_trial(&case)["ledger"]["foreign"], 0, "{case}");
    }
}

fn the_ledger_closes_when_both_directions_are_flooded() {
    let run =
        Hopbench::start("run --repeat 1 --direction both --test max --duration 200ms").exits(0);
    for case in run.cases() {
        items(&case["trials"]).iter().for_each(|trial| assert_ledger_closes(&trial["ledger"]));
        let threads = items(&result_trial(&case)["cpu"]["threads"]).iter();
        let receiving =
            threads.filter(|thread| thread["name"].as_str().unwrap().starts_with("napi/"));
        assert_eq!(receiving.count(), if case["case"]["wire"] == "veth" { 2 } else { 0 }, "{case}");
    }
}

fn a_datapath_that_forwards_one_way_fails_both() {
    let known = Compiled::of("bench/known.c");
    let run = Hopbench::start_command(&known.path(), "--test verify --direction both").exits(1);
    assert!(run.output().contains("in only one direction"), "{}", run.output());
}

fn the_spinner_runs_in_a_trial_of_its_own() {
    let run = Hopbench::start(
        "run --repeat 1 --datapath xdp,testpmd --test cost --spinner --rate 20k,50k",
    );
    let run = run.exits(0);
    for case in run.cases() {
        let (last, left) =
            (items(&case["trials"]).last().unwrap(), median(&case, "spinner_left_percent"));
        assert!(last["role"] == "extra" && result_trial(&case)["spinner"].is_null(), "{case}");
        // A poller leaves next to nothing, and so has no cost by this method.
        let polls = case["case"]["datapath"] == "testpmd";
        assert_eq!(
            (left < 10.0, case["metrics"]["spinner_ns_per_packet"].is_null()),
            (polls, polls || number(&last["spinner"]["idle_left_percent"]) < 85.0),
            "{case}"
        );
    }
}

fn tcp_crosses_every_datapath_with_the_same_offloads() {
    let streams =
        Hopbench::start("run --repeat 1 --test tcp-stream --duration 1s").exits(0).cases();
    let asked =
        Hopbench::start("run --repeat 1 --test tcp-rr,tcp-crr --count 1000").exits(0).cases();
    assert_eq!((streams.len(), asked.len()), (DATAPATHS.len(), 2 * DATAPATHS.len()));
    for case in streams.iter().chain(&asked) {
        assert!(case["status"] == "ok" && result_trial(case)["ledger"].is_null(), "{case}");
        assert_eq!(case["observed"]["offloads"], streams[0]["observed"]["offloads"]);
        assert_eq!(median(case, "cpu_percent") > 0.0, case["case"]["datapath"] != "none", "{case}");
    }
    let offloads = streams[0]["observed"]["offloads"].to_string();
    assert!(
        offloads.contains("generic-receive") && !offloads.contains("tx-checksumming"),
        "{offloads}"
    );
    for case in &streams {
        let trial = result_trial(case);
        let gbps = 8.0 * number(&trial["tcp"]["bytes"]) / number(&trial["duration_ns"]);
        assert!(gbps > 0.0 && (median(case, "gbps") / gbps - 1.0).abs() < 1e-6, "{case}");
    }
    for case in &asked {
        assert_eq!(result_trial(case)["tcp"]["round_trips"]["samples"], 1000);
        let time = |name| median(case, &format!("rtt_{name}_ns"));
        assert!(["min", "p50", "p90", "p99", "p999", "max"].map(time).is_sorted());
        assert!(["min", "mean", "max"].map(time).is_sorted() && time("stddev") > 0.0);
    }
}

fn a_link_speed_caps_a_tcp_stream() {
    let run = Hopbench::start(
        "run --repeat 1 --datapath xdp --test tcp-stream --duration 1s --link-speed 100M",
    );
    assert!(median(&run.exits(0).cases()[0], "gbps") < 0.1);
}
