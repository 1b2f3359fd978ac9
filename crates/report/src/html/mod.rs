//! report.html: one file, with no script, that asks for nothing from the network.

mod profiles;
mod topology;

use std::path::Path;

use hopbench_model::files::read_text;
use hopbench_model::results::{PLAN, Results};
use hopbench_model::text::counted;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::chart::{Body, Chart};
use crate::digest::{Digest, UNFINISHED};
use crate::trend::Trend;
use crate::{Table, chart, evidence};

/// The findings after these are folded away.
const FINDINGS_SHOWN: usize = 12;
const MARKS: &str = "Bars and points are medians, and thin lines the range of the repeats. A hollow one is not the \
    datapath's own figure: ≥ the tester, the guest or the link was the limit; ≤ an upper bound; ~ an emulated guest; \
    ! spoilt, or from only some repeats.";

fn list(entries: &[String]) -> Markup {
    html! { ul { @for entry in entries { li { (entry) } } } }
}

fn figure(chart: &Chart) -> Markup {
    html! {
        figure {
            h3 { (chart.title) }
            // plotters has escaped its text.
            div.chart role="img" aria-label=(chart.title) { (PreEscaped(chart.body.svg())) }
            ul.legend {
                @match &chart.body {
                    Body::Lines { series, .. } => @for series in series { li { (PreEscaped(chart::key(series))) (series.name) } },
                    Body::Shares { parts, .. } => @for (name, colour) in parts { li { i style={ "background:" (colour.css()) } {} (name) } },
                    Body::Bars { .. } => {},
                }
            }
            @for note in &chart.notes { p.note { (note) } }
        }
    }
}

fn table(table: &Table) -> Markup {
    html! {
        h3 { (table.title) }
        div.scroll { table {
            thead { tr { @for name in &table.header { th { (name) } } } }
            tbody { @for row in &table.rows { tr { @for cell in row { td { (cell) } } } } }
        } }
    }
}

fn findings(digest: &Digest) -> Markup {
    let (first, rest) = digest.findings.split_at(digest.findings.len().min(FINDINGS_SHOWN));
    html! {
        @for (title, lines) in [("Gate", &digest.gate), ("Answer", &digest.answer)] {
            @if !lines.is_empty() { h2 { (title) } (list(lines)) }
        }
        h2 { "Findings" }
        @if !digest.results.complete { p.caveat { (UNFINISHED) } }
        @if digest.tests.is_empty() { p { "No case has figures." } }
        (list(first))
        @if !rest.is_empty() { details { summary { (counted(rest.len(), "more finding")) } (list(rest)) } }
        @if let Some(caveat) = &digest.results.caveat { p.caveat { b { "What this lab cannot show. " } (caveat) } }
    }
}

/// Whether the file is a report of hopbench's, of this release or an earlier one.
pub fn is_own_page(path: &Path) -> bool {
    read_text(path, 1_000_000_000).is_ok_and(|page| {
        page.starts_with("<!DOCTYPE html><html lang=\"en\"><head><meta charset=\"utf-8\">")
            && page.contains("<dt>hopbench</dt>")
            && page.ends_with("</body></html>")
    })
}

pub fn html(runs: &[Results]) -> String {
    let digest = Digest::of(&runs[runs.len() - 1]);
    let (results, charts) = (digest.results, chart::all(&digest));
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:";
                link rel="icon" href="data:,";
                title { (digest.title()) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (digest.title()) }
                p.note {
                    @if !results.label.is_empty() && results.label != digest.title() { (results.label) " · " }
                    (counted(results.results.len(), "case")) " × " (counted(results.repeats as usize, "repeat")) " · " (results.started)
                }
                (findings(&digest))
                @if let Some(trend) = Trend::of(runs) {
                    h2 { "Across " (runs.len()) " runs" }
                    @for warning in &trend.warnings { p.caveat { (warning) } }
                    div.charts { @for chart in chart::trends(&trend) { (figure(&chart)) } }
                    (table(&trend.table()))
                    p.note { "All else here is of the latest run." }
                }
                @if !charts.is_empty() {
                    h2 { "Charts" }
                    p.note { (MARKS) }
                    div.charts { @for chart in &charts { (figure(chart)) } }
                }
                (profiles::all(&digest))
                @if !digest.tables.is_empty() {
                    h2 { "Figures" }
                    @for each in &digest.tables { (table(each)) }
                    @for line in &digest.legend { p.note { (line) } }
                    h2 { "The lab" }
                    (topology::diagrams(&digest))
                    h2 { "What was measured" }
                    @for (cases, steps) in evidence::steps(&digest.measured(), &digest.names) { details { summary { (cases) } pre { (steps) } } }
                    @for each in evidence::tables(&digest.measured(), &digest.names) { (table(&each)) }
                }
                @for section in &digest.notes { h2 { (section.title) } div.lines { (list(&section.entries)) } }
                h2 { "Host and versions" }
                dl { @for (name, value) in digest.facts() { dt { (name) } dd { (value) } } }
                h2 { "To repeat it" }
                @if let Some(plan) = &results.repeat_plan {
                    p { "In the folder of its results, which has a copy of each small file that it named:" }
                    pre { "sudo hopbench run " (plan) }
                } @else {
                    p { "In the folder where it began, with the folder of its results for RESULTS:" }
                    pre { "sudo hopbench run RESULTS/" (PLAN) }
                }
                @if !results.plan.is_empty() { details { summary { "That plan, less its folders and hosts" } pre { (results.plan) } } }
            }
        }
    };
    page.into_string()
}
