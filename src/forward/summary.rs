//! What a forwarder has done so far.

use hopbench_port::forward::{Count, Counts, Forwarder, Table};
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::report::{self, counted};
use crate::results::Counters;

#[derive(Serialize, Deserialize)]
pub struct Summary {
    /// `None` for a cross-connect.
    pub entries: Option<usize>,
    /// These two are `None` for `xdp`.
    pub zero_copy: Option<bool>,
    pub threads: Option<usize>,
    pub counts_failed_redirects: bool,
    pub ports: Vec<Port>,
}

/// `received = forwarded + passed + sum(drops)`. All that the ports forward is `sent`, or is in
/// `send_drops`.
#[derive(Serialize, Deserialize)]
pub struct Port {
    pub name: String,
    pub received: u64,
    pub forwarded: u64,
    pub passed: u64,
    pub drops: Counters,
    pub sent: u64,
    pub send_drops: Counters,
}

impl Port {
    fn of(name: &str, counts: Counts) -> Port {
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
        let send_drops = named(&[
            ("redirect_failed", RedirectFailed),
            ("ring_full", RingFull),
            ("refused", Refused),
        ]);
        Port {
            name: name.into(),
            received: counts[Forwarded] + counts[Passed] + drops.values().sum::<u64>(),
            forwarded: counts[Forwarded],
            passed: counts[Passed],
            sent: counts[Directed].saturating_sub(send_drops.values().sum()),
            drops,
            send_drops,
        }
    }

    fn row(&self) -> Vec<String> {
        let drops = |drops: &Counters| {
            let each = drops
                .iter()
                .filter(|drop| *drop.1 > 0)
                .map(|(reason, frames)| format!("{frames} {reason}"));
            each.reduce(|all, next| all + ", " + &next).unwrap_or("0".into())
        };
        let [received, forwarded, passed, sent] =
            [self.received, self.forwarded, self.passed, self.sent].map(|n| n.to_string());
        vec![
            self.name.clone(),
            received,
            forwarded,
            passed,
            drops(&self.drops),
            sent,
            drops(&self.send_drops),
        ]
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
        Ok(Summary {
            entries: table.entries.as_ref().map(|entries| entries.written),
            zero_copy: forwarder.relays.as_ref().map(|relays| relays.zero_copy),
            threads: forwarder.relays.as_ref().map(|relays| relays.threads()),
            counts_failed_redirects: forwarder.blind_spot().is_none(),
            ports: ports.map(|((_, member), counts)| Port::of(&member.name, counts)).collect(),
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

    pub fn text(&self) -> String {
        let header =
            ["port", "received", "forwarded", "to the stack", "dropped", "sent", "not sent"];
        let rows = self.ports.iter().map(Port::row).collect();
        report::Table { title: self.heading(), header: header.map(String::from).into(), rows }
            .text()
    }
}
