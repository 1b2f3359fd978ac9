//! What a case is called in a report.

use std::collections::{HashMap, HashSet};

use hopbench_model::results::{CaseResult, Results};

use crate::grouped;
use crate::matching::{Matcher, values};

/// The settings under which datapaths are compared, in the order in which they are named.
pub const CONDITIONS: &[&str] = &[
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
pub const FIRST_OF_TRIALS: &str = "duration";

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

/// Conditions that any case may have, so that to lack one is a value too.
const OPTIONAL: [&str; 16] = [
    "vary",
    "ip",
    "vlan",
    "seed",
    "link_speed",
    "src_mac",
    "dst_mac",
    "src_ip",
    "dst_ip",
    "src_port",
    "dst_port",
    "standard",
    "duration",
    "count",
    "guest_kernel",
    "latency_at",
];

/// These go without saying, unless a case differs from another in just that.
const USUAL: [&str; 13] = [
    "veth",
    "p2p",
    "port",
    "one",
    "single",
    "auto",
    "off",
    "udp",
    "builtin",
    "64",
    "l2:1",
    "1",
    "split+mergeable",
];

/// The conditions of a case that are swept. They are shown as briefly as is clear, and compared in full.
#[derive(Clone, Default)]
pub struct Conditions {
    pub text: String,
    all: String,
}

impl PartialEq for Conditions {
    fn eq(&self, other: &Self) -> bool {
        self.all == other.all
    }
}

impl Conditions {
    /// `name`, and after `joint` the conditions, if there are any to show.
    pub fn after(&self, name: &str, joint: &str) -> String {
        if self.text.is_empty() { name.into() } else { format!("{name}{joint}{}", self.text) }
    }

    /// "With size 64: ", or nothing.
    pub fn lead(&self) -> String {
        if self.text.is_empty() { String::new() } else { format!("With {}: ", self.text) }
    }
}

/// Names a case by only those settings that differ from case to case.
pub struct Names {
    /// The settings that are no part of any name.
    pub ignored: Vec<&'static str>,
    /// Each test with a setting that is swept in it.
    swept: Vec<(String, &'static str)>,
    /// Each setting, with the test and all the other conditions, where cases differ in just that.
    telling: HashSet<(&'static str, String)>,
}

impl Names {
    pub fn among(results: &[&CaseResult]) -> Names {
        let mut swept = Vec::new();
        for (test, results) in grouped(results, |result| result.setting("test")) {
            for name in VARIANTS.map(|(name, _)| name).into_iter().chain(CONDITIONS.iter().copied())
            {
                let values = results.iter().map(|result| result.setting(name));
                let mut values =
                    values.filter(|value| !value.is_empty() || OPTIONAL.contains(&name));
                if values.next().is_some_and(|first| values.any(|value| value != first)) {
                    swept.push((test.to_owned(), name));
                }
            }
        }
        let mut names = Names { swept, ignored: Vec::new(), telling: HashSet::new() };
        let (mut first_values, mut telling) = (HashMap::new(), HashSet::new());
        for result in results {
            for (name, value) in names.swept_of(result, "") {
                let rest = (name, names.all_but(result, name));
                if *first_values.entry(rest.clone()).or_insert(value) != value {
                    telling.insert(rest);
                }
            }
        }
        names.telling = telling;
        names
    }

    /// The same across `runs`, where a file that is another in each run is no part of a name.
    pub fn across(runs: &[&Results], matcher: &Matcher) -> Names {
        let differs = |setting: &&str| {
            runs.windows(2).any(|two| values(two[0], setting) != values(two[1], setting))
        };
        let ignored = matcher.single.iter().copied().filter(differs).collect();
        Names {
            ignored,
            ..Names::among(&runs.iter().flat_map(|run| &run.results).collect::<Vec<_>>())
        }
    }

    fn swept_of<'a>(
        &self,
        result: &'a CaseResult,
        left_out: &str,
    ) -> impl Iterator<Item = (&'static str, &'a str)> {
        let test = result.setting("test");
        let swept = self
            .swept
            .iter()
            .filter(move |(of, name)| of == test && *name != left_out && CONDITIONS.contains(name));
        swept.map(|&(_, name)| (name, result.setting(name)))
    }

    fn all_but(&self, result: &CaseResult, left_out: &str) -> String {
        self.swept_of(result, left_out)
            .fold(result.setting("test").into(), |all: String, (_, value)| all + "\n" + value)
    }

    pub fn is_swept(&self, test: &str, name: &str) -> bool {
        self.swept.iter().any(|swept| swept.0 == test && swept.1 == name)
    }

    /// "xdp", or "xdp (generic)" where a setting of its own is swept or is not the usual one.
    pub fn subject(&self, result: &CaseResult) -> String {
        self.subject_but(result, "")
    }

    pub fn subject_but(&self, result: &CaseResult, left_out: &str) -> String {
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
            (!value.is_empty() && !is_usual && name != left_out && !self.ignored.contains(&name))
                .then(|| format!("{lead}{value}"))
        };
        match (result.setting("datapath"), VARIANTS.iter().filter_map(variant).collect::<Vec<_>>())
        {
            (datapath, variants) if variants.is_empty() => datapath.into(),
            (datapath, variants) => format!("{datapath} ({})", variants.join(", ")),
        }
    }

    /// "size 64, rate 1kpps", for the settings that are swept.
    pub fn conditions(&self, result: &CaseResult) -> Conditions {
        self.conditions_but(result, "")
    }

    pub fn conditions_but(&self, result: &CaseResult, left_out: &str) -> Conditions {
        let is_worth_saying = |&(name, value): &(&'static str, &str)| {
            let is_telling = || self.telling.contains(&(name, self.all_but(result, name)));
            !value.is_empty() && (!USUAL.contains(&value) || is_telling())
        };
        let said = self.swept_of(result, left_out).filter(is_worth_saying);
        let said: Vec<String> =
            said.map(|(name, value)| format!("{} {value}", name.replace('_', " "))).collect();
        Conditions { text: said.join(", "), all: self.all_but(result, left_out) }
    }

    /// "xdp cost (size 64)".
    pub fn case(&self, result: &CaseResult) -> String {
        let name = format!("{} {}", self.subject(result), result.setting("test"));
        match self.conditions(result).text {
            conditions if conditions.is_empty() => name,
            conditions => format!("{name} ({conditions})"),
        }
    }
}
