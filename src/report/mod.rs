//! Results as text for a terminal. This reads results and nothing else.

mod cliffs;
mod layouts;
mod notes;
mod tables;
mod verdict;

use std::io::IsTerminal;

pub use tables::Table;

use crate::results::{CaseResult, Results, Status};

/// The settings under which datapaths are compared, in the order in which they are named.
const CONDITIONS: &[&str] = &[
    "wire",
    "topology",
    "rules",
    "direction",
    "guest",
    "guest_app",
    "vcpus",
    "guest_ring",
    "ring_size",
    "accel",
    "guest_kernel",
    "uplink",
    "guests",
    "guest_ports",
    "queues",
    "ring",
    "size",
    "flows",
    "vary",
    "proto",
    "ip",
    "vlan",
    "seed",
    "rate",
    "burst",
    "pacing",
    "link_speed",
    "mode",
    "src_mac",
    "dst_mac",
    "src_ip",
    "dst_ip",
    "src_port",
    "dst_port",
    "standard",
    "duration",
    "count",
    "spinner",
    "loss_goals",
    "exceed_ratio",
    "duration_sum",
    "width",
    "latency_at",
];

/// The conditions from this one on are about the trials, and are named only where they are swept.
const FIRST_OF_TRIALS: &str = "duration";

/// The settings that make a datapath another contender, each with what is written before it.
const VARIANTS: [(&str, &str); 10] = [
    ("command", ""),
    ("xdp_object", ""),
    ("xdp_mode", ""),
    ("bridge_netfilter", "netfilter "),
    ("binary", ""),
    ("forwarding", ""),
    ("virtio_path", ""),
    ("pmd_cores", "PMD cores "),
    ("queue_affinity", "affinity "),
    ("other_config", ""),
];

const TESTS: [&str; 10] = [
    "max",
    "ndr",
    "loss",
    "back-to-back",
    "cost",
    "latency",
    "verify",
    "tcp-stream",
    "tcp-rr",
    "tcp-crr",
];

pub fn text(results: &Results) -> String {
    let all: Vec<&CaseResult> = results.results.iter().collect();
    let measured: Vec<&CaseResult> =
        all.iter().copied().filter(|r| r.status == Status::Ok).collect();
    let names = Names::among(&all);

    let mut tables = Vec::new();
    let mut sentences = Vec::new();
    for test in TESTS {
        let of_test: Vec<&CaseResult> =
            measured.iter().copied().filter(|r| r.setting("test") == test).collect();
        if !of_test.is_empty() {
            tables.extend(tables::of_test(test, &of_test, &names));
            sentences.extend(verdict::sentences(test, &of_test, &names));
        }
        match test {
            "max" => sentences.extend(cliffs::sentences(&of_test, &names)),
            "cost" => sentences.extend(verdict::curves(&of_test, &names)),
            _ => {}
        }
    }
    let mut parts: Vec<String> = tables.iter().map(Table::text).collect();
    parts.extend(tables::legend(&tables, &measured));
    if !sentences.is_empty() {
        let lines: Vec<String> =
            sentences.iter().map(|sentence| indented("  - ", sentence)).collect();
        parts.push(format!("Verdict\n{}", lines.join("\n")));
    }
    let with_floors: Vec<&CaseResult> = results.results.iter().chain(&results.floors).collect();
    parts.extend(notes::departures(&measured));
    parts.extend(notes::warnings(&with_floors, &names));
    parts.extend(notes::not_measured(&with_floors, &names));
    if !results.complete {
        parts.push("The run did not finish: cases and repeats are missing.".into());
    }
    format!("\n{}\n", parts.join("\n\n"))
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

/// "1 case", "2 cases".
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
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

/// Names a case by only those settings that differ from case to case.
struct Names {
    /// Each test with a setting that is swept in it.
    swept: Vec<(String, &'static str)>,
}

impl Names {
    fn among(results: &[&CaseResult]) -> Names {
        let mut swept = Vec::new();
        for (test, results) in grouped(results, |result| result.setting("test")) {
            for name in VARIANTS.map(|(name, _)| name).into_iter().chain(CONDITIONS.iter().copied())
            {
                let values = results.iter().map(|result| result.setting(name));
                let mut values = values.filter(|value| !value.is_empty());
                if values.next().is_some_and(|first| values.any(|value| value != first)) {
                    swept.push((test.to_owned(), name));
                }
            }
        }
        Names { swept }
    }

    fn is_swept(&self, test: &str, name: &str) -> bool {
        self.swept.iter().any(|swept| swept.0 == test && swept.1 == name)
    }

    /// "xdp", or "xdp (generic)" where a setting of its own is swept or is not the usual one.
    fn subject(&self, result: &CaseResult) -> String {
        self.subject_but(result, "")
    }

    fn subject_but(&self, result: &CaseResult, left_out: &str) -> String {
        let variant = |&(name, lead): &(&str, &str)| {
            let value = result.setting(name);
            let is_usual = ["native", "io", "1"].contains(&value)
                && !self.is_swept(result.setting("test"), name);
            // One command needs no name, and of an object's path the end is enough.
            let is_usual =
                is_usual || (name == "command" && !self.is_swept(result.setting("test"), name));
            let value = match name {
                "xdp_object" if !self.is_swept(result.setting("test"), name) => {
                    value.rsplit('/').next()?
                }
                _ => value,
            };
            (!value.is_empty() && !is_usual && name != left_out).then(|| format!("{lead}{value}"))
        };
        match (result.setting("datapath"), VARIANTS.iter().filter_map(variant).collect::<Vec<_>>())
        {
            (datapath, variants) if variants.is_empty() => datapath.into(),
            (datapath, variants) => format!("{datapath} ({})", variants.join(", ")),
        }
    }

    /// "size 64, rate 1kpps", for the settings that are swept.
    fn conditions(&self, result: &CaseResult) -> String {
        self.conditions_but(result, "")
    }

    fn conditions_but(&self, result: &CaseResult, left_out: &str) -> String {
        let named = CONDITIONS.iter().copied().filter(|&name| {
            name != left_out
                && self.is_swept(result.setting("test"), name)
                && !result.setting(name).is_empty()
        });
        named
            .map(|name| format!("{} {}", name.replace('_', " "), result.setting(name)))
            .collect::<Vec<_>>()
            .join(", ")
    }

    /// "xdp cost (size 64)".
    fn case(&self, result: &CaseResult) -> String {
        let name = format!("{} {}", self.subject(result), result.setting("test"));
        match self.conditions(result) {
            conditions if conditions.is_empty() => name,
            conditions => format!("{name} ({conditions})"),
        }
    }
}
