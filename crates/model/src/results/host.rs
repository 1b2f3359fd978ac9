//! A description of the host, as RFC 8204 section 3.3 asks for. Unavailable values are null.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::placement::Placement;
use crate::units::BYTES;

/// Names, each with the text of a file in /proc or /sys.
pub type Facts = BTreeMap<String, Option<String>>;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Host {
    pub name: String,
    pub os: Option<String>,
    pub kernel: Facts,
    pub platform: Facts,
    pub bios: Facts,
    pub cpu: Facts,
    pub vulnerabilities: Facts,
    /// For each CPU that the lab uses.
    pub power: BTreeMap<usize, Facts>,
    pub memory_bytes: Option<u64>,
    /// The CPUs of each node.
    pub numa: Facts,
    /// How many are reserved, by size.
    pub hugepages: Facts,
    pub nics: BTreeMap<String, Facts>,
    pub interrupts: Facts,
    /// The sysctls that a lab shares with its host or takes from it, and the niceness of its processes.
    #[serde(default, skip_serializing_if = "Facts::is_empty")]
    pub inherited: Facts,
    pub pinning: Placement,
}

impl Host {
    pub fn pinned(self, pinning: &Placement) -> Host {
        Host { pinning: pinning.bare(), ..self }
    }

    /// The host's main facts, for a report. The host name is left out, as it does not affect results.
    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let of = |facts: &Facts, names: &[&str]| {
            let values = names.iter().filter_map(|name| facts.get(*name).cloned().flatten());
            values.collect::<Vec<_>>().join(" ")
        };
        let mut governors = self.power.values().map(|power| of(power, &["governor"]));
        let facts = [
            ("platform", of(&self.platform, &["vendor", "product"])),
            ("CPU", of(&self.cpu, &["model", "implementer", "part"])),
            ("CPUs online", of(&self.cpu, &["online"])),
            ("virtual machine", of(&self.cpu, &["hypervisor"])),
            ("governor", governors.next_back().unwrap_or_default()),
            ("memory", self.memory_bytes.map(|bytes| BYTES.show(bytes as f64)).unwrap_or_default()),
            ("system", self.os.clone().unwrap_or_default()),
            ("kernel", of(&self.kernel, &["release"])),
        ];
        facts.into_iter().filter(|(_, value)| !value.is_empty()).collect()
    }

    /// Names the differences between two hosts that make their results not comparable.
    pub fn differences(&self, other: &Host) -> Vec<String> {
        let fact = |facts: &Facts, name| facts.get(name).cloned();
        let cpus = |host: &Host| (host.pinning.tester.clone(), host.pinning.datapath.clone());
        let differences = [
            (self.name != other.name, "host name"),
            (fact(&self.cpu, "model") != fact(&other.cpu, "model"), "CPU model"),
            (fact(&self.kernel, "release") != fact(&other.kernel, "release"), "kernel"),
            (cpus(self) != cpus(other), "choice of CPUs"),
        ];
        let inherited = self.inherited.iter().map(|(name, own)| {
            (other.inherited.get(name).is_some_and(|other| other != own), name.as_str())
        });
        differences
            .into_iter()
            .chain(inherited)
            .filter(|difference| difference.0)
            .map(|(_, what)| what.into())
            .collect()
    }
}
