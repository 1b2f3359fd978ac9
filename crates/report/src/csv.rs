//! A row for each repeat of each metric of each case.

use std::collections::BTreeSet;

use hopbench_model::results::{CaseResult, Results};

/// Prefixes `'` to a cell that a spreadsheet would otherwise run as a formula.
fn as_text(cell: &str) -> String {
    let is_formula =
        cell.trim_start_matches(' ').starts_with(['=', '+', '-', '@', '\t', '\r', '\n']);
    format!("{}{cell}", if is_formula { "'" } else { "" })
}

/// The name that a value has in results.json.
fn name(value: impl serde::Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().into()
}

/// The figure columns of a case's rows. A case with no figures gets one row of empty cells.
fn figures(result: &CaseResult) -> Vec<[String; 6]> {
    let mut rows = Vec::new();
    for (metric_name, metric) in &result.metrics {
        rows.extend(metric.repeats().zip(metric.figures()).map(|(repeat, figure)| {
            let (value, median) = (figure.value.to_string(), metric.median.to_string());
            [
                metric_name.clone(),
                repeat.to_string(),
                value,
                name(figure.bound),
                median,
                metric.emulated.to_string(),
            ]
        }));
    }
    rows.resize_with(rows.len().max(1), Default::default);
    rows
}

pub fn csv(runs: &[Results]) -> String {
    let settings: BTreeSet<&str> = runs
        .iter()
        .flat_map(|run| &run.results)
        .flat_map(|result| result.case.keys().map(String::as_str))
        .collect();
    let mut writer = ::csv::Writer::from_writer(Vec::new());
    let mut write = |cells: Vec<&str>| {
        writer.write_record(cells.into_iter().map(as_text)).expect("memory takes it")
    };
    let outcome = ["status", "reason", "limited_by", "warnings"];
    let figure = ["metric", "repeat", "value", "bound", "median", "emulated"];
    write(
        ["label", "started"]
            .into_iter()
            .chain(settings.iter().copied())
            .chain(outcome)
            .chain(figure)
            .chain(["faults"])
            .collect(),
    );
    for (run, result) in
        runs.iter().flat_map(|run| run.results.iter().map(move |result| (run, result)))
    {
        let warnings: Vec<String> =
            result.warnings.iter().map(|warning| name(warning.kind)).collect();
        let faults: BTreeSet<String> = result.faults.iter().map(|fault| name(fault.kind)).collect();
        let faults = Vec::from_iter(faults).join(" ");
        let outcome = [
            name(result.status),
            name(&result.reason),
            name(result.limited_by),
            warnings.join(" "),
        ];
        for figure in figures(result) {
            let case = settings.iter().map(|setting| result.setting(setting));
            let rest = outcome.iter().chain(&figure).chain([&faults]).map(String::as_str);
            write([&*run.label, &run.started].into_iter().chain(case).chain(rest).collect());
        }
    }
    String::from_utf8_lossy(&writer.into_inner().expect("memory takes it")).into_owned()
}
