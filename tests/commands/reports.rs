//! `report`, on stored results.

use serde_json::{Value, json};

use crate::support::{Folder, stored};

const HOSTILE: &str = "=1+1 <img src=x onerror=alert(1)></text></svg></style> [a](b) | *c*";

fn report(runs: &[Value], name: &str, flags: &str) -> String {
    let folder = Folder::new();
    let names: Vec<String> = (0..runs.len()).map(|nth| format!("run{nth}")).collect();
    names.iter().zip(runs).for_each(|(name, run)| folder.write_run(name, run));
    let (status, _, errors) =
        folder.hopbench(&format!("report {} --out {name} {flags}", names.join(" ")));
    assert_eq!(status, 0, "{errors}");
    String::from_utf8(folder.read(name)).unwrap()
}

/// What Chromium makes of a page: its requests, its images, each chart's shapes, and its console.
fn in_chromium(page: &str) -> (Value, String) {
    const HARNESS: &str = r#"<iframe width="380" src="page.html" onload="
        const page = this.contentWindow, all = (what, where) => [...where.querySelectorAll(what)];
        const isDrawn = shape => shape.getBoundingClientRect().width + shape.getBoundingClientRect().height > 0;
        document.body.textContent = 'SEEN' + JSON.stringify({
            requests: page.performance.getEntriesByType('resource').length,
            images: all('img, script', page.document).length,
            overflows: page.document.documentElement.scrollWidth > 380,
            shapes: all('.chart svg', page.document).map(svg => all('rect, polygon', svg).filter(isDrawn).length),
        }) + 'SEEN'"></iframe>"#;
    let folder = Folder::new();
    folder.write("page.html", page);
    folder.write("harness.html", HARNESS);
    // It gets a network namespace of its own, as it would call home.
    let (status, output, console) = folder.run(
        "unshare",
        "--map-root-user --net chromium --headless --no-sandbox --disable-gpu --user-data-dir=profile \
         --allow-file-access-from-files --enable-logging=stderr --dump-dom harness.html",
    );
    assert_eq!(status, 0, "{console}");
    let seen = serde_json::from_str(output.split("SEEN").nth(1).unwrap()).unwrap();
    (seen, console.lines().filter(|line| line.contains(":CONSOLE")).collect())
}

fn hostile() -> Value {
    let mut run = stored();
    (run["label"], run["command"][2]) = (HOSTILE.into(), HOSTILE.into());
    for (nth, result) in run["results"].as_array_mut().unwrap().iter_mut().enumerate() {
        result["case"]["command"] = format!("{HOSTILE} {}", nth % 2).into();
        result["reason"] = result["reason"].as_str().map(|_| format!("a log:\n{HOSTILE}")).into();
    }
    run
}

#[test]
fn a_browser_draws_the_charts_and_asks_for_nothing() {
    let page = report(&[stored(), hostile()], "report.html", "");
    let (seen, console) = in_chromium(&page);
    assert_eq!(
        (&seen["requests"], &seen["images"], &seen["overflows"], &*console),
        (&0.into(), &0.into(), &false.into(), "")
    );
    let shapes = seen["shapes"].as_array().unwrap();
    assert!(
        shapes.len() == page.matches("<figure>").count() && shapes.iter().all(|drawn| drawn != 0),
        "{seen}"
    );

    // The same look finds a request.
    let (_, console) = in_chromium(&page.replace("<body>", "<body><img src=missing.png>"));
    assert!(console.contains("missing.png"), "{console}");
}

#[test]
fn the_findings_come_first_and_then_the_charts_that_fit() {
    let page = report(&[stored()], "report.html", "--baseline bridge");
    let mut rest = page.as_str();
    for part in [
        "Findings",
        "Relative to datapath bridge",
        "Top rate against frame size",
        "line rate of 1Gbps",
        "Top rate against flows",
        "Datapath flows in Open vSwitch",
        "Loss against load",
        "CPU against load",
        "The black tick is the floor",
        "One-way latency, out to the tail",
        "TCP round trips",
        "Where the frames went",
        "Use of each of the datapath's cores",
        "packets, by queue",
        "pvp on virtio",
        "Warnings",
        "Skipped",
        "Host and versions",
        "sudo hopbench run",
    ] {
        rest = rest.split_once(part).unwrap_or_else(|| panic!("no {part} in its place")).1;
    }
}

#[test]
fn figures_from_different_wires_share_no_axis() {
    let mut run = stored();
    let cases = run["results"].as_array_mut().unwrap();
    cases.retain(|case| case["case"]["test"] == "latency");
    cases.push(cases[0].clone());
    cases[1]["case"]["wire"] = "virtio".into();
    let page = report(&[run], "report.html", "");
    let count = |title: &str| page.matches(&format!("<h3>{title}</h3>")).count();
    assert_eq!(
        ["Median latency", "Median latency, on veth", "Median latency, on virtio"].map(count),
        [0, 1, 1]
    );
}

#[test]
fn users_text_stays_text_in_markdown_and_csv() {
    let markdown = report(&[hostile()], "report.md", "");
    let prose = markdown.lines().filter(|line| !line.starts_with("    ")).collect::<String>();
    assert!(
        prose.contains(r"\<img src=x onerror=alert(1)\>") && prose.contains(r"\[a\](b) \| \*c\*")
    );
    assert_eq!(prose.matches("<img").count(), prose.matches(r"\<img").count());

    let text = report(&[hostile()], "report.csv", "");
    let rows: Vec<_> =
        csv::Reader::from_reader(text.as_bytes()).into_records().map(Result::unwrap).collect();
    assert_eq!(&rows[0][0], format!("'{HOSTILE}"));
    assert!(rows.iter().flatten().all(|cell| !cell.starts_with('=')));
}

#[test]
fn the_stored_format_1_opens_whole() {
    let (run, text) = (stored(), report(&[stored()], "report.csv", ""));
    let rows = csv::Reader::from_reader(text.as_bytes()).into_deserialize();
    let rows: Vec<std::collections::HashMap<String, String>> = rows.map(Result::unwrap).collect();
    let values: Vec<f64> = rows.iter().filter_map(|row| row["value"].parse().ok()).collect();
    let metrics = run["results"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|case| case["metrics"].as_object().unwrap().values());
    let samples = metrics.flat_map(|metric| metric["samples"].as_array().unwrap());
    assert_eq!(values, samples.map(|sample| sample.as_f64().unwrap()).collect::<Vec<_>>());
    assert!(values.len() > 100 && rows.iter().any(|row| row["status"] == "skipped"));
}

#[test]
fn the_published_schemas_are_the_binary_s_and_take_the_stored_results() {
    let folder = Folder::new();
    assert!(
        folder.hopbench("schema results").1 == include_str!("../../docs/results.schema.json"),
        "print it again"
    );
    let mut run = stored();
    assert!(folder.fits_schema("results", &run));
    run["results"][0]["status"] = "fine".into();
    assert!(!folder.fits_schema("results", &run));
}

#[test]
fn several_runs_give_a_trend_in_the_order_of_their_dates() {
    let run = |label: &str, day: &str, pps: f64| {
        let mut run = stored();
        (run["label"], run["started"]) = (label.into(), format!("2026-01-{day}T00:00:00Z").into());
        run["results"][0]["case"]["binary"] = format!("/opt/{day}").into();
        run["results"][0]["metrics"]["pps"] =
            json!({ "median": pps, "low": pps, "high": pps, "samples": [pps] });
        run
    };
    let markdown =
        report(&[run("new", "09", 3e6), run("", "05", 2e6), run("old", "01", 1e6)], "trend.md", "");
    assert!(markdown.contains("| old | 2026-01-05 00:00 | new |"), "{markdown}");
    assert!(markdown.contains("| 1.00 Mpps | 2.00 Mpps | 3.00 Mpps |"), "{markdown}");
}

#[test]
fn damaged_and_newer_results_are_refused() {
    let (folder, whole) = (Folder::new(), stored().to_string());
    let mut unsound = stored();
    unsound["results"][0]["metrics"]["pps"]["samples"] = json!([]);
    for (text, reason) in [
        (whole[..whole.len() / 2].to_owned(), "it is damaged"),
        (whole.replace("\"trials\"", "\"trails\""), "missing field `trials`"),
        (unsound.to_string(), "do not fit"),
        (r#"{ "format": 2 }"#.into(), "has format 2, and this hopbench reads format 1"),
    ] {
        folder.write("results.json", text);
        for command in ["report .", "diff . ."] {
            assert!(
                folder.refusal(command).contains(reason) && !folder.has("report.html"),
                "{reason}"
            );
        }
    }
    assert!(folder.refusal("report . --out results.json").contains(".html, .md or .csv"));
}
