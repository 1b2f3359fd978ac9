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
    assert_eq!(diff(&stored(), &stored(), "").0, 0);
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

    let (status, _, warnings) = diff(&costs(&[&[1000.0]]), &costs(&[&[9000.0]]), "");
    assert!(status == 0 && warnings.contains("too few"), "{warnings}");
}
