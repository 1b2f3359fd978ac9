//! Parses the output of `ethtool`. A setting that the driver lacks is `None`, or empty.

use std::collections::BTreeMap;

use hopbench_model::error::{ErrorKind, Result};
use serde::Deserialize;

use crate::process::ETHTOOL;

/// Runs `ethtool` and returns its output, which is empty if the driver refuses. A missing ethtool
/// is an error.
fn shown(option: &str, interface: &str) -> Result<String> {
    match ETHTOOL.with(option).words([interface]).run() {
        Err(error) if error.kind == ErrorKind::Failed => Ok(String::new()),
        outcome => outcome,
    }
}

fn value<'a>(text: &'a str, label: &str) -> Option<&'a str> {
    let value = text.lines().find_map(|line| line.strip_prefix(label)?.strip_prefix(':'))?.trim();
    Some(value).filter(|value| !["", "n/a"].contains(value))
}

/// Builds the `ethtool` arguments that would restore the values in `text`. `labels` pairs each
/// label in the output with its keyword on the command line.
fn words(text: &str, labels: &[(&str, &str)]) -> Option<String> {
    let set = |(label, word): &(&str, &str)| Some(format!("{word} {}", value(text, label)?));
    let all: Vec<String> = labels.iter().filter_map(set).collect();
    (!all.is_empty()).then(|| all.join(" "))
}

/// The driver's name, and the firmware's version.
pub fn driver(interface: &str) -> Result<[Option<String>; 2]> {
    let text = shown("-i", interface)?;
    Ok(["driver", "firmware-version"].map(|label| value(&text, label).map(String::from)))
}

#[derive(Deserialize)]
struct Feature {
    active: bool,
    /// `fixed` and `requested` are null for a name that stands for a group of features, such as
    /// `tx-checksumming`.
    fixed: Option<bool>,
    requested: Option<bool>,
}

/// An interface's offloads, by ethtool's names.
pub struct Offloads(Vec<(String, Feature)>);

impl Offloads {
    pub fn of(interface: &str) -> Result<Offloads> {
        ETHTOOL.with("--json -k").words([interface]).run_json().map(Offloads::among)
    }

    fn among([shown]: [BTreeMap<String, serde_json::Value>; 1]) -> Offloads {
        // Skip entries that are not features, such as the interface's name.
        let feature = |(name, value)| Some((name, serde_json::from_value(value).ok()?));
        Offloads(shown.into_iter().filter_map(feature).collect())
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.0.iter().any(|(own, feature)| own == name && feature.active)
    }

    /// The offloads that can be set individually, each with its requested state. A requested
    /// offload may still be off, if it depends on another that is off.
    pub fn settable(&self) -> impl Iterator<Item = (&str, bool)> {
        let all = self.0.iter().filter(|(_, feature)| feature.fixed == Some(false));
        all.map(|(name, feature)| (name.as_str(), feature.requested.unwrap_or(feature.active)))
    }
}

#[derive(Debug, PartialEq)]
pub struct Channels {
    pub are_combined: bool,
    pub most: u32,
    /// The current channel counts, as arguments for `ethtool -L`.
    pub now: String,
}

pub fn channels(interface: &str) -> Result<Option<Channels>> {
    shown("-l", interface).map(|text| channels_in(&text))
}

fn channels_in(text: &str) -> Option<Channels> {
    let (limits, current) = text.split_once("Current hardware settings")?;
    let most = |label| value(limits, label)?.parse().ok().filter(|&most: &u32| most > 0);
    let kinds = [("RX", "rx"), ("TX", "tx"), ("Combined", "combined")];
    let kinds: Vec<_> = kinds.into_iter().filter(|kind| most(kind.0).is_some()).collect();
    Some(Channels {
        are_combined: most("Combined").is_some(),
        most: most("Combined").or(most("RX").min(most("TX")))?,
        now: words(current, &kinds)?,
    })
}

/// The pause-frame settings, as arguments for `ethtool -A`.
pub fn pause(interface: &str) -> Result<Option<String>> {
    let labels = [("Autonegotiate", "autoneg"), ("RX", "rx"), ("TX", "tx")];
    Ok(words(&shown("-a", interface)?, &labels))
}

/// The ids of the ntuple rules.
pub fn rules(interface: &str) -> Result<Vec<u32>> {
    let text = shown("-n", interface)?;
    Ok(text.lines().filter_map(|line| line.strip_prefix("Filter: ")?.trim().parse().ok()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_features_that_can_be_set_by_their_own_names_are_read() {
        let text = r#"[{ "ifname": "eth0",
            "tx-checksumming": { "active": true, "fixed": null, "requested": null },
            "tx-checksum-sctp": { "active": false, "fixed": false, "requested": true },
            "ntuple-filters": { "active": false, "fixed": false, "requested": false },
            "highdma": { "active": true, "fixed": true, "requested": false } }]"#;
        let offloads = Offloads::among(serde_json::from_str(text).unwrap());
        let settable: Vec<_> = offloads.settable().collect();
        assert_eq!(settable, [("ntuple-filters", false), ("tx-checksum-sctp", true)]);
        assert!(offloads.is_on("tx-checksumming") && !offloads.is_on("tx-checksum-sctp"));
    }

    #[test]
    fn channels_are_combined_or_separate() {
        let text = |limits: [&str; 3], now: [&str; 3]| {
            let part = |[rx, tx, both]: [&str; 3]| {
                format!("RX:\t\t{rx}\nTX:\t\t{tx}\nOther:\t\t1\nCombined:\t{both}\n")
            };
            format!("Pre-set maximums:\n{}Current hardware settings:\n{}", part(limits), part(now))
        };
        let read = |limits, now| channels_in(&text(limits, now)).map(|all| (all.most, all.now));
        assert_eq!(read(["0", "0", "63"], ["0", "0", "8"]), Some((63, "combined 8".into())));
        assert_eq!(read(["4", "4", "n/a"], ["2", "1", "n/a"]), Some((4, "rx 2 tx 1".into())));
        assert_eq!(read(["n/a"; 3], ["n/a"; 3]), None);
    }
}
