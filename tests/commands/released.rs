//! The two promises: what the first release documented still works, and what it stored still opens.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use crate::support::Folder;

/// A folder with a copy of all that the release left.
fn released() -> Folder {
    let folder = Folder::new();
    let copy = concat!("cp -r '", env!("CARGO_MANIFEST_DIR"), "/tests/data/released-1/.' .");
    assert_eq!(folder.shell(copy).0, 0);
    folder
}

fn text(folder: &Folder, file: &str) -> String {
    String::from_utf8(folder.read(file)).unwrap()
}

#[test]
fn its_results_open_whole() {
    let folder = released();
    let stored: Value = serde_json::from_str(&text(&folder, "results/results.json")).unwrap();
    let opened = hopbench_model::results::Results::open(&folder.0.path().join("results")).unwrap();
    assert_has_all(&serde_json::to_value(opened).unwrap(), &stored, "");
    assert!(folder.fits_schema("results", &stored));

    // The report that it wrote is known for hopbench's own, and so is written anew.
    assert_eq!(folder.hopbench("report results").0, 0);
    assert!(text(&folder, "results/report.html").contains("xdp delivered every frame"));
    assert!(folder.hopbench("run results/plan.toml --dry-run").1.contains("# 2 cases"));
}

#[test]
fn its_warnings_that_are_now_checks_open_as_faults() {
    let folder = released();
    let mut stored: Value = serde_json::from_str(&text(&folder, "results/results.json")).unwrap();
    let warning =
        |kind| serde_json::json!({ "kind": kind, "message": "as it was", "remedy": "do this" });
    stored["results"][0]["warnings"] =
        ["stolen-time", "few-samples"].map(warning).into_iter().collect();
    folder.write("results/results.json", stored.to_string());
    assert!(folder.fits_schema("results", &stored));
    let opened = hopbench_model::results::Results::open(&folder.0.path().join("results")).unwrap();
    let case = serde_json::to_value(&opened.results[0]).unwrap();
    assert_has_all(&case["faults"][0], &warning("stolen-time"), "");
    assert_eq!(
        (&case["faults"][0]["check"], &case["warnings"]),
        (&"machine".into(), &[warning("few-samples")].into())
    );
    assert!(opened.results[0].is_spoilt() && !opened.results[1].is_spoilt());
}

#[track_caller]
fn assert_has_all(now: &Value, then: &Value, path: &str) {
    match then {
        Value::Object(fields) => fields
            .iter()
            .for_each(|(name, then)| assert_has_all(&now[name], then, &format!("{path}.{name}"))),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(nth, then)| assert_has_all(&now[nth], then, path))
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

#[test]
fn its_capture_is_received_whole() {
    let summary = released().summary("recv pcap:capture.pcap --verify").to_string();
    for count in [r#""received":20"#, r#""corrupted":0"#, r#""lost":0"#] {
        assert!(summary.contains(count), "{summary}");
    }
}

#[test]
fn its_cases_keep_their_spelling() {
    let folder = released();
    for run in text(&folder, "cases.txt").split("$ ").skip(1) {
        let (command, then) = run.split_once('\n').unwrap();
        let (_, steps, errors) = folder.hopbench(&format!("{command} --dry-run"));
        let mut now: BTreeSet<&str> =
            steps.lines().filter_map(|line| line.strip_prefix("# case: ")).collect();
        // The one change: with one flow, all queues but one were idle. The changelog has its upgrade step.
        let then = if command.contains("--queues") {
            then.replace("flows=l2:1 ", "flows=l3:256 ")
        } else {
            then.into()
        };
        // A bridge stands on a floor of its own kind, in place of XDP's.
        let mut then: BTreeSet<&str> = then.lines().collect();
        let floors: Vec<&str> =
            now.iter().copied().filter(|case| case.contains(" floor=skb")).collect();
        for floor in floors {
            now.remove(floor);
            let for_xdp = floor.replace(" floor=skb", "");
            assert!(now.contains(&*for_xdp) || then.remove(&*for_xdp), "{floor}");
        }
        assert_eq!(now, then, "{command}: {errors}");
    }
}

#[test]
fn its_documented_commands_are_understood() {
    let folder = released();
    for line in text(&folder, "commands.txt").lines() {
        let words = shlex::split(line).unwrap();
        // Most name files or interfaces that are not here. Their flags are parsed on the way to --help.
        let is_whole =
            words[0] == "run" && !["DIR", ".o", "--binary"].iter().any(|word| line.contains(word));
        let last = if is_whole && !line.contains("--dry-run") { "--dry-run" } else { "--help" };
        let mut command = Command::new(env!("CARGO_BIN_EXE_hopbench"));
        let output = command.args(words).arg(last).current_dir(&folder.0).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    }
}

/// Adds each field under `schema`, by its path.
fn add_fields(schema: &Value, root: &Value, path: &str, fields: &mut BTreeSet<String>) {
    if let Some(target) = schema["$ref"].as_str() {
        add_fields(root.pointer(&target[1..]).unwrap(), root, path, fields);
    }
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        fields.insert(format!("{path}{name}"));
        add_fields(field, root, &format!("{path}{name}."), fields);
    }
    let choices =
        ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|key| schema[key].as_array()).flatten();
    let inner = ["items", "additionalProperties"].into_iter().flat_map(|key| schema.get(key));
    choices.chain(inner).for_each(|schema| add_fields(schema, root, path, fields));
}

#[test]
fn its_schemas_lose_no_field() {
    let folder = released();
    for kind in ["plan", "results"] {
        let schema = serde_json::from_str(&folder.hopbench(&format!("schema {kind}")).1).unwrap();
        let mut now = BTreeSet::new();
        add_fields(&schema, &schema, "", &mut now);
        let then = text(&folder, &format!("{kind}.fields"));
        let lost: Vec<&str> = then.lines().filter(|field| !now.contains(*field)).collect();
        assert!(lost.is_empty(), "{kind}: {lost:?}");
    }
}
