//! The plans in studies/, built into the binary.

use crate::choice::choose;
use crate::error::{Error, Result};

macro_rules! studies {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../../../../studies/", $name, ".toml")))),+] };
}

const ALL: [(&str, &str); 13] = studies![
    "quick",
    "afxdp-vs-dpdk",
    "pvp-frame-sizes",
    "flow-scaling",
    "vm-cpu-cost",
    "virtio-paths",
    "copy-vs-zerocopy",
    "firewall",
    "overlay",
    "containers",
    "kernels",
    "releases",
    "rfc2544"
];

/// The study's plan.
pub fn find(name: &str) -> Result<&'static str> {
    let name = choose("study", &name.replace('_', "-"), &ALL.map(|study| study.0))
        .map_err(Error::usage)?;
    Ok(ALL.iter().find(|study| study.0 == name).expect("it was chosen from these").1)
}

/// A line for each, with its description.
pub fn list() -> String {
    let line = |(name, plan): (&str, &str)| {
        let description = plan.lines().find_map(|line| line.strip_prefix("description = "));
        format!("  {name:<18}{}", description.unwrap_or_default().trim_matches('"'))
    };
    ALL.map(line).join("\n")
}
