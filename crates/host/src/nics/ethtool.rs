//! Reads what `ethtool` prints. What a driver does not have is `None`, or empty.

use std::collections::BTreeMap;

use hopbench_model::error::{ErrorKind, Result};
use serde::Deserialize;

use crate::process::ETHTOOL;

/// A missing ethtool is an error. A driver's refusal is not.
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

/// `ethtool`'s own words for setting each of `labels` to what `text` has.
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
    /// These two are null for one that only stands for several others.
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
        // The interface's own name stands among them.
        let feature = |(name, value)| Some((name, serde_json::from_value(value).ok()?));
        Offloads(shown.into_iter().filter_map(feature).collect())
    }

    pub fn is_on(&self, name: &str) -> bool {
        self.0.iter().any(|(own, feature)| own == name && feature.active)
    }

    /// Those that can be set by their own names, each with whether it was asked for. One may be off all the
    /// same, while it waits for another.
    pub fn settable(&self) -> impl Iterator<Item = (&str, bool)> {
        let all = self.0.iter().filter(|(_, feature)| feature.fixed == Some(false));
        all.map(|(name, feature)| (name.as_str(), feature.requested.unwrap_or(feature.active)))
    }
}

#[derive(Debug, PartialEq)]
pub struct Channels {
    pub are_combined: bool,
    pub most: u32,
    /// As `ethtool -L` takes them.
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

/// As `ethtool -A` takes it.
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
