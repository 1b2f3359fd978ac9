//! What a forwarder has done so far.

use hopbench_model::error::Result;
use hopbench_model::results::Counters;
use hopbench_model::text::counted;
use hopbench_port::forward::{Count, Counts, Forwarder, Table};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Summary {
    /// `None` for a cross-connect.
    pub entries: Option<usize>,
    /// These two are `None` for `xdp`.
    pub zero_copy: Option<bool>,
    pub threads: Option<usize>,
    pub counts_failed_redirects: bool,
    pub ports: Vec<PortCounts>,
}

/// One port's counters: `received = forwarded + passed + sum(drops)`. Every forwarded frame is
/// counted again on its egress port, in `sent` or in `send_drops`.
#[derive(Serialize, Deserialize)]
pub struct PortCounts {
    pub name: String,
    pub received: u64,
    pub forwarded: u64,
    pub passed: u64,
    pub drops: Counters,
    /// `None` where failed redirects cannot be counted.
    pub sent: Option<u64>,
    pub send_drops: Counters,
}

impl PortCounts {
    fn of(name: &str, counts: Counts, counts_failed_redirects: bool) -> PortCounts {
        use Count::*;
        let named = |reasons: &[(&str, Count)]| -> Counters {
            reasons.iter().map(|&(name, count)| (name.into(), counts[count])).collect()
        };
        let drops = named(&[
            ("malformed", Malformed),
            ("same_port", SamePort),
            ("link_down", LinkDown),
            ("socket_full", SocketFull),
            ("no_entry", NoEntry),
        ]);
        let mut send_drops = named(&[
            ("redirect_failed", RedirectFailed),
            ("ring_full", RingFull),
            ("refused", Refused),
        ]);
        if !counts_failed_redirects {
            send_drops.remove("redirect_failed");
        }
        PortCounts {
            name: name.into(),
            received: counts[Forwarded] + counts[Passed] + drops.values().sum::<u64>(),
            forwarded: counts[Forwarded],
            passed: counts[Passed],
            sent: counts_failed_redirects
                .then(|| counts[Directed].saturating_sub(send_drops.values().sum())),
            drops,
            send_drops,
        }
    }

    pub fn row(&self) -> Vec<String> {
        let drops = |drops: &Counters| {
            let each = drops
                .iter()
                .filter(|drop| *drop.1 > 0)
                .map(|(reason, frames)| format!("{frames} {reason}"));
            each.reduce(|all, next| all + ", " + &next).unwrap_or("0".into())
        };
        let [received, forwarded, passed] =
            [self.received, self.forwarded, self.passed].map(|n| n.to_string());
        let [sent, not_sent] = match self.sent {
            Some(sent) => [sent.to_string(), drops(&self.send_drops)],
            None => ["unknown", "unknown"].map(String::from),
        };
        vec![self.name.clone(), received, forwarded, passed, drops(&self.drops), sent, not_sent]
    }
}

pub fn in_words(entries: Option<usize>) -> String {
    match entries {
        None => "a cross-connect".into(),
        Some(1) => "1 entry".into(),
        Some(entries) => format!("{entries} entries"),
    }
}

impl Summary {
    pub fn of(forwarder: &Forwarder, table: &Table) -> Result<Summary> {
        let ports = table.members().zip(forwarder.counts()?);
        let counts_failed_redirects = forwarder.blind_spot().is_none();
        Ok(Summary {
            entries: table.entries.as_ref().map(|entries| entries.written),
            zero_copy: forwarder.relays.as_ref().map(|relays| relays.zero_copy),
            threads: forwarder.relays.as_ref().map(|relays| relays.threads()),
            counts_failed_redirects,
            ports: ports
                .map(|((_, member), counts)| {
                    PortCounts::of(&member.name, counts, counts_failed_redirects)
                })
                .collect(),
        })
    }

    pub fn heading(&self) -> String {
        let how =
            self.threads.zip(self.zero_copy).map_or("in XDP".into(), |(threads, zero_copy)| {
                format!(
                    "{} in {} mode",
                    counted(threads, "thread"),
                    if zero_copy { "zero-copy" } else { "copy" }
                )
            });
        format!("{}, {}, {how}", counted(self.ports.len(), "interface"), in_words(self.entries))
    }
}
