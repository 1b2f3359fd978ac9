//! Results for people: as text for a terminal, HTML, Markdown or CSV. This reads results and nothing else.

mod answer;
mod chart;
mod cliffs;
mod csv;
mod diff;
mod digest;
mod disagreements;
mod evidence;
mod gate;
mod headline;
mod html;
mod layouts;
mod markdown;
mod matching;
mod names;
mod notes;
mod order;
mod ratios;
mod sharing;
mod tables;
mod trend;
mod verdict;
mod why;

use std::io::IsTerminal;

pub use diff::Difference;
use digest::Digest;
use hopbench_model::plan::Test;
use hopbench_model::results::Results;
use hopbench_model::text::without_controls;
pub use html::is_own_page;
use names::Names;
use notes::Section;
pub use tables::Table;

/// There must be a run. The last is given in full. Without a `baseline`, it takes that run's own.
pub fn html(runs: &[Results], baseline: Option<&str>) -> String {
    without_controls(&html::html(&sharing::all(runs, baseline)))
}

pub fn markdown(runs: &[Results], baseline: Option<&str>) -> String {
    without_controls(&markdown::markdown(&sharing::all(runs, baseline)))
}

pub fn csv(runs: &[Results], baseline: Option<&str>) -> String {
    without_controls(&csv::csv(&sharing::all(runs, baseline)))
}

pub fn text(results: &Results) -> String {
    let Digest { tables, legend, answer, findings, gate, notes, .. } = Digest::of(results);
    let mut parts: Vec<String> = Section::of("Answer", answer).iter().map(Section::text).collect();
    parts.extend(tables.iter().map(Table::text));
    parts.extend((!legend.is_empty()).then(|| indented("  ", &legend.join("\n"))));
    parts.extend(Section::of("Verdict", findings).iter().chain(&notes).map(Section::text));
    parts.extend(
        results
            .caveat
            .iter()
            .map(|caveat| format!("What this lab cannot show\n{}", indented("  ", caveat))),
    );
    parts.extend(Section::of("Gate", gate).iter().map(Section::text));
    parts.extend((!results.complete).then(|| digest::UNFINISHED.into()));
    format!("\n{}\n", parts.join("\n\n"))
}

/// The table of costs, or else the first that there is, unless that is longer than a screen.
pub fn first_table(results: &Results) -> Option<String> {
    let tables = Digest::of(results).tables;
    let table =
        tables.iter().find(|table| table.title.starts_with(Test::Cost.title)).or(tables.first())?;
    (table.rows.len() <= 24).then(|| table.text())
}

/// `head`, with `text` beside it. Lines are wrapped only on a terminal, so that a log can be
/// searched. Control characters, as a daemon may print, become spaces.
pub fn indented(head: &str, text: &str) -> String {
    let text = text.replace(|c: char| c.is_control() && c != '\n', " ");
    if text.is_empty() {
        return head.trim_end().to_owned();
    }
    let is_terminal = std::io::stdout().is_terminal();
    let width = if is_terminal { textwrap::termwidth().min(100) } else { usize::MAX };
    let margin = " ".repeat(head.chars().count());
    let options = textwrap::Options::new(width)
        .initial_indent(head)
        .subsequent_indent(&margin)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(&text, options).trim_end().to_owned()
}

/// "a", "a and b", "a, b and c".
fn listed(items: &[String]) -> String {
    match items {
        [most @ .., last] if !most.is_empty() => format!("{} and {last}", most.join(", ")),
        _ => items.concat(),
    }
}

/// Groups `items` by `key`, keeping the order in which the keys first appear.
fn grouped<T: Copy, K: PartialEq>(items: &[T], key: impl Fn(T) -> K) -> Vec<(K, Vec<T>)> {
    let mut groups: Vec<(K, Vec<T>)> = Vec::new();
    for &item in items {
        let key = key(item);
        match groups.iter_mut().find(|group| group.0 == key) {
            Some(group) => group.1.push(item),
            None => groups.push((key, vec![item])),
        }
    }
    groups
}
