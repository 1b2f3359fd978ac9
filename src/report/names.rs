//! What a case is called in a report.

use super::grouped;
use crate::results::CaseResult;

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

/// Names a case by only those settings that differ from case to case.
pub struct Names {
    /// A setting that is no part of any name.
    pub ignored: &'static str,
    /// Each test with a setting that is swept in it.
    swept: Vec<(String, &'static str)>,
}

impl Names {
    pub fn among(results: &[&CaseResult]) -> Names {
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
        Names { swept, ignored: "" }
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
            (!value.is_empty() && !is_usual && name != left_out && name != self.ignored)
                .then(|| format!("{lead}{value}"))
        };
        match (result.setting("datapath"), VARIANTS.iter().filter_map(variant).collect::<Vec<_>>())
        {
            (datapath, variants) if variants.is_empty() => datapath.into(),
            (datapath, variants) => format!("{datapath} ({})", variants.join(", ")),
        }
    }

    /// "size 64, rate 1kpps", for the settings that are swept.
    pub fn conditions(&self, result: &CaseResult) -> String {
        self.conditions_but(result, "")
    }

    pub fn conditions_but(&self, result: &CaseResult, left_out: &str) -> String {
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
    pub fn case(&self, result: &CaseResult) -> String {
        let name = format!("{} {}", self.subject(result), result.setting("test"));
        match self.conditions(result) {
            conditions if conditions.is_empty() => name,
            conditions => format!("{name} ({conditions})"),
        }
    }
}
