//! Reads what `ethtool` prints. What a driver does not have is `None`, or empty.

use crate::error::{ErrorKind, Result};
use crate::lab::process::ETHTOOL;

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

#[derive(Debug, PartialEq)]
pub struct Feature {
    pub name: String,
    pub is_on: bool,
}

/// Those that can be changed. One that only stands for those below it is left out.
pub fn features(interface: &str) -> Result<Vec<Feature>> {
    shown("-k", interface).map(|text| features_in(&text))
}

fn features_in(text: &str) -> Vec<Feature> {
    let lines: Vec<&str> = text.lines().chain([""]).collect();
    let feature = |two: &[&str]| {
        let is_group = !two[0].starts_with('\t') && two[1].starts_with('\t');
        let (name, state) = two[0].trim().split_once(": ")?;
        // One that waits for another is given as it was asked for.
        let is_on = state.trim_end_matches(']').ends_with("on");
        (!is_group && !state.contains("fixed")).then(|| Feature { name: name.into(), is_on })
    };
    lines.windows(2).filter_map(feature).collect()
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
        let text = "Features for eth0:\nrx-checksumming: on\ntx-checksumming: on\n\
                    \ttx-checksum-ipv4: off [fixed]\n\ttx-checksum-sctp: off [requested on]\n\
                    ntuple-filters: off\nhighdma: on [fixed]\n";
        let read = features_in(text).into_iter().map(|one| format!("{} {}", one.name, one.is_on));
        assert_eq!(
            read.collect::<Vec<_>>(),
            ["rx-checksumming true", "tx-checksum-sctp true", "ntuple-filters false"]
        );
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
