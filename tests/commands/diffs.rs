//! `diff`, on stored results that have been changed.

use serde_json::{Value, json};

use crate::support::{Folder, stored};

/// A run of one `cost` case for each list of samples.
fn costs(cases: &[&[f64]]) -> Value {
    let mut run = stored();
    let pattern = run["results"]
        .as_array()
        .unwrap()
        .iter()
        .find(|case| case["case"]["test"] == "cost")
        .unwrap()
        .clone();
    let case = |(nth, samples): (usize, &&[f64])| {
        let mut case = pattern.clone();
        (case["case"]["size"], case["warnings"]) = ((64 + nth).to_string().into(), json!([]));
        let [low, median, high] = [0, samples.len() / 2, samples.len() - 1].map(|nth| samples[nth]);
        case["metrics"]["cpu_ns_per_packet"] =
            json!({ "low": low, "median": median, "high": high, "samples": samples });
        case
    };
    run["results"] = cases.iter().enumerate().map(case).collect();
    run
}

/// The exit status, the verdicts and the warnings.
fn diff(old: &Value, new: &Value, flags: &str) -> (i32, Vec<String>, String) {
    let folder = Folder::new();
    folder.write_run("old", old);
    folder.write_run("new", new);
    let (status, output, _) = folder.hopbench(&format!("diff old new --json {flags}"));
    assert_eq!(folder.hopbench(&format!("diff old new {flags}")).0, status);
    let output: Value = serde_json::from_str(&output).unwrap();
    let verdicts = output["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["verdict"].as_str().unwrap().into());
    (status, verdicts.collect(), output["warnings"].to_string())
}

const BASE: &[f64] = &[980.0, 1000.0, 1020.0];
const HIGHER: &[f64] = &[1180.0, 1200.0, 1220.0];

#[test]
fn only_a_change_for_the_worse_beyond_noise_and_threshold_exits_1() {
    let verdict = |old, new, flags| {
        let (status, verdicts, _) = diff(&costs(&[old]), &costs(&[new]), flags);
        format!("{status} {}", verdicts.join(" "))
    };
    assert_eq!(verdict(BASE, HIGHER, ""), "1 worse");
    assert_eq!(verdict(HIGHER, BASE, ""), "0 better");
    assert_eq!(verdict(BASE, HIGHER, "--threshold 25%"), "0 indistinguishable");
    assert_eq!(verdict(BASE, &[900.0, 1300.0, 1900.0], ""), "0 indistinguishable");
}

#[test]
fn many_cases_widen_each_interval() {
    let (status, verdicts, _) = diff(&costs(&[BASE; 50]), &costs(&[HIGHER; 50]), "");
    assert_eq!((status, verdicts.len()), (0, 50));
}

#[test]
fn a_case_that_failed_or_vanished_is_a_regression_and_a_new_one_is_not() {
    let (one, two) = (costs(&[BASE]), costs(&[BASE, BASE]));
    for (status, verdict) in [("failed", "failed"), ("skipped", "vanished")] {
        let mut new = two.clone();
        (new["results"][1]["status"], new["results"][1]["metrics"]) = (status.into(), json!({}));
        let (exit, verdicts, _) = diff(&two, &new, "");
        assert_eq!((exit, verdicts[1].as_str()), (1, verdict));
    }
    assert_eq!([diff(&two, &one, "").0, diff(&one, &two, "").0], [1, 0]);
}

#[test]
fn other_hosts_other_settings_and_few_repeats_are_warned_of() {
    let (old, mut new) = (costs(&[BASE]), costs(&[BASE]));
    assert_eq!(diff(&old, &new, "").2, "[]");
    new["host"]["kernel"]["release"] = "2.6".into();
    new["results"][0]["case"]["burst"] = "1".into();
    assert_eq!(
        diff(&old, &new, "").2,
        r#"["the hosts differ in kernel","the settings differ in burst"]"#
    );
}

/// The exit status, and what a person reads.
fn said(old: &Value, new: &Value) -> (i32, String) {
    let folder = Folder::new();
    folder.write_run("old", old);
    folder.write_run("new", new);
    let (status, output, _) = folder.hopbench("diff old new");
    (status, output)
}

fn changed(samples: &[f64], change: impl Fn(&mut Value)) -> Value {
    let mut run = costs(&[samples]);
    change(&mut run["results"][0]);
    run
}

fn metric(samples: [f64; 3]) -> Value {
    json!({ "low": samples[0], "median": samples[1], "high": samples[2], "samples": samples })
}

#[test]
fn what_cannot_be_judged_is_named_and_exits_4() {
    let base = costs(&[BASE]);
    let spoilt = |case: &mut Value| {
        case["warnings"] = json!([{ "kind": "shared-core", "message": "", "remedy": "" }])
    };
    let failed =
        |case: &mut Value| (case["status"], case["metrics"]) = ("failed".into(), json!({}));
    let bounded =
        changed(BASE, |case| case["metrics"]["cpu_ns_per_packet"]["bound"] = "at-least".into());
    let floor =
        |ns: f64| move |case: &mut Value| case["metrics"]["floor_ns_per_packet"] = metric([ns; 3]);
    for (old, new, reason) in [
        (&costs(&[&[1000.0]]), &costs(&[&[9000.0]]), "too few repeats"),
        (&base, &changed(&[8980.0, 9000.0, 9020.0], spoilt), "spoilt"),
        (&costs(&[&[0.0, 1000.0, 1020.0]]), &costs(&[HIGHER]), "a zero"),
        (&base, &costs(&[&[0.0; 3]]), "a zero"),
        (&base, &changed(BASE, |case| case["metrics"] = json!({})), "a run lacks it"),
        (&changed(BASE, failed), &base, "it failed in the old run"),
        (&bounded, &bounded, "only a bound"),
        (
            &base,
            &changed(BASE, |case| case["observed"]["mode"] = "zerocopy".into()),
            "the lab ran in another mode",
        ),
        (&changed(BASE, floor(800.0)), &changed(BASE, floor(400.0)), "the host's speed changed"),
    ] {
        let (status, text) = said(old, new);
        let (_, unjudged) =
            text.split_once("Not judged").unwrap_or_else(|| panic!("{reason}: {text}"));
        assert!(
            status == 4 && unjudged.contains(reason) && !text.contains("No regression"),
            "{reason}: {text}"
        );
    }
    for new in [&base, &costs(&[])] {
        let (status, text) = said(&costs(&[]), new);
        assert!(status == 4 && text.contains("Nothing was judged"), "{text}");
    }
    // A regression that is shown comes first.
    assert_eq!(said(&costs(&[BASE, &[1.0]]), &costs(&[&[1980.0, 2000.0, 2020.0], &[1.0]])).0, 1);
}

#[test]
fn a_wide_interval_says_what_it_may_have_missed() {
    let (status, text) = said(&costs(&[BASE]), &costs(&[&[1000.0, 1150.0, 1300.0]]));
    assert!(
        status == 0 && text.contains("0.83–1.57") && text.contains("One of up to 56.9%"),
        "{text}"
    );
    assert!(said(&costs(&[BASE]), &costs(&[BASE])).1.ends_with("No regression.\n"));
}

#[test]
fn the_ratio_is_that_of_the_two_columns() {
    let (_, text) = said(&costs(&[&[100.0, 100.0, 6400.0]]), &costs(&[&[200.0, 800.0, 3200.0]]));
    let row = text.lines().find(|line| line.contains("cpu_ns_per_packet")).unwrap();
    assert!(
        row.split_whitespace().collect::<Vec<_>>().join(" ").contains("400 ns 800 ns 2.00"),
        "{row}"
    );
}

#[test]
fn more_loss_and_any_new_damage_are_regressions() {
    let losing = |shares| changed(BASE, |case| case["metrics"]["loss_ratio"] = metric(shares));
    let verdict = |old: &Value, new: &Value| {
        let (status, verdicts, _) = diff(old, new, "");
        format!("{status} {}", verdicts.join(" "))
    };
    let clean = losing([0.0; 3]);
    assert_eq!(verdict(&clean, &losing([0.049, 0.05, 0.051])), "1 indistinguishable worse");
    assert_eq!(verdict(&losing([0.049, 0.05, 0.051]), &clean), "0 indistinguishable better");
    assert_eq!(verdict(&clean, &losing([0.01, 0.05, 0.09])), "4 indistinguishable unjudged");
    // One stall is no regression.
    assert_eq!(verdict(&clean, &losing([0.0, 0.0, 0.02])), "0 indistinguishable indistinguishable");
    for damage in ["corrupted", "duplicated"] {
        let damaged = changed(BASE, |case| case["trials"][0]["ledger"][damage] = 1.into());
        assert_eq!(verdict(&clean, &damaged), "1 indistinguishable worse");
    }
}

#[test]
fn a_loss_at_every_step_of_the_loss_test_is_a_regression() {
    let receiving = |frames: u64| {
        changed(BASE, |case| {
            case["case"]["test"] = "loss".into();
            case["metrics"] =
                json!({ "pps": metric([0.99, 1.0, 1.01].map(|share| share * frames as f64)) });
            let mut trial = case["trials"][0].clone();
            (trial["role"], trial["ledger"]["offered"]) = ("result".into(), 1000.into());
            (trial["ledger"]["received"], trial["ledger"]["lost"]) =
                (frames.into(), (1000 - frames).into());
            case["trials"] = (1..=3)
                .map(|repeat| {
                    trial["repeat"] = repeat.into();
                    trial.clone()
                })
                .collect();
        })
    };
    let (status, verdicts, _) = diff(&receiving(1000), &receiving(950), "");
    assert_eq!((status, verdicts.last().unwrap().as_str()), (1, "worse"));
}

#[test]
fn a_file_is_matched_wherever_it_was() {
    let with = |setting: &str, samples: &[&[f64]], paths: &[&str]| {
        let mut run = costs(samples);
        for (case, path) in run["results"].as_array_mut().unwrap().iter_mut().zip(paths) {
            (case["case"][setting], case["case"]["size"]) = ((*path).into(), "64".into());
        }
        run
    };
    for (setting, old, new) in [
        ("xdp_object", "/ci/old/fw.o:fw", "/ci/new/fw.o:fw"),
        ("rules", "/ci/old/fw.flows", "/ci/new/fw.flows"),
        ("binary", "/opt/3.1/ovs-vswitchd", "/opt/3.5/ovs-vswitchd"),
        ("command", "old/forward a b", "new/forward a b"),
    ] {
        assert_eq!(
            diff(&with(setting, &[BASE], &[old]), &with(setting, &[HIGHER], &[new]), "").1,
            ["worse"]
        );
    }
    let old = with("rules", &[BASE, BASE], &["/old/a/fw.flows", "/old/b/fw.flows"]);
    let new =
        with("rules", &[&[1980.0, 2000.0, 2020.0], BASE], &["/new/b/fw.flows", "/new/a/fw.flows"]);
    assert_eq!(diff(&old, &new, "").1, ["worse", "indistinguishable"]);
}

#[test]
fn a_bridge_with_netfilter_is_not_compared_with_one_without() {
    let bridge = |netfilter: &str| {
        changed(BASE, |case| {
            (case["case"]["datapath"], case["observed"]["bridge_netfilter"]) =
                ("bridge".into(), netfilter.into())
        })
    };
    assert_eq!(diff(&bridge("on"), &bridge("off"), "").1, ["vanished", "new"]);
    let mut asked = bridge("on");
    asked["results"][0]["case"]["bridge_netfilter"] = "on".into();
    assert_eq!(diff(&bridge("on"), &asked, "").0, 0);
}
