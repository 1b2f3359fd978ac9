//! A report for a pull request.

use hopbench_model::results::Results;

use crate::digest::{Digest, UNFINISHED};
use crate::trend::Trend;
use crate::{Table, evidence};

/// On one line, and with nothing in it taken as markup.
fn text(text: &str) -> String {
    let character = |c: char| match c {
        '\n' => "<br>".into(),
        c if c.is_control() => " ".into(),
        c if "\\`*_[]<>|&#!~$@".contains(c) => format!("\\{c}"),
        c => c.to_string(),
    };
    text.chars().map(character).collect()
}

fn list(title: &str, entries: impl Iterator<Item = String>) -> Option<String> {
    let lines: String = entries.map(|entry| format!("\n- {}", text(&entry))).collect();
    (!lines.is_empty()).then(|| format!("### {title}\n{lines}"))
}

fn table(table: &Table) -> String {
    let line = |cells: &Vec<String>| {
        format!("| {} |", cells.iter().map(|cell| text(cell)).collect::<Vec<_>>().join(" | "))
    };
    let rule = format!("| --- |{}", " ---: |".repeat(table.header.len() - 1));
    let lines: Vec<String> =
        [line(&table.header), rule].into_iter().chain(table.rows.iter().map(line)).collect();
    format!("### {}\n\n{}", text(&table.title), lines.join("\n"))
}

pub fn markdown(runs: &[Results]) -> String {
    let digest = Digest::of(&runs[runs.len() - 1]);
    let mut parts = vec![format!("## {}", text(digest.title()))];
    parts.extend((!digest.results.complete).then(|| UNFINISHED.into()));
    parts.extend(list("Gate", digest.gate.iter().cloned()));
    parts.extend(list("Answer", digest.answer.iter().cloned()));
    parts.extend(list("Findings", digest.findings.iter().cloned()));
    parts.extend(list("What this lab cannot show", digest.results.caveat.iter().cloned()));
    if let Some(trend) = Trend::of(runs) {
        parts.push(table(&trend.table()));
        parts.extend(list("Hosts that differ", trend.warnings.into_iter()));
    }
    parts.extend(digest.tables.iter().map(table));
    parts.extend(evidence::tables(&digest.measured(), &digest.names).iter().map(table));
    parts.extend(list("Marks", digest.legend.iter().map(|line| line.to_string())));
    parts.extend(
        digest
            .notes
            .iter()
            .filter_map(|section| list(section.title, section.entries.iter().cloned())),
    );
    parts.extend(list(
        "Host and versions",
        digest.facts().into_iter().map(|(name, value)| format!("{name}: {value}")),
    ));
    parts.join("\n\n") + "\n"
}
