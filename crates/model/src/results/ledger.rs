//! Where each frame of a trial went.

use hopbench_traffic::Arrivals;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Counters;
use crate::error::{Error, Result};

/// How the names of the tester's own places of loss begin.
const TESTER_PLACES: &str = "tester.";
pub const SOCKET_RING: &str = "tester.socket_ring";
/// OVS also counts here the packets that it forwarded without a flow, at its limit on those. So no
/// more is believed than the loss that nothing else explains.
pub const UPCALL_LOST: &str = "ovs.upcall_lost";
/// How the places end that have a NIC's `rx_dropped`. Drivers count different things there: frames that
/// are not the test's, or that another place has too. So these are believed as far as that one is.
pub const NIC_DROPPED: &str = ".nic_dropped";
/// How those end that have a cloud's limits. They count frames that were only delayed too, and are believed as far.
pub const NIC_ALLOWANCE: &str = ".nic_allowance";
/// The packet sockets of a user's command had no room. One of them may only have been listening, so this too is believed
/// only for loss that nothing else explains.
pub const PACKET_SOCKET: &str = "command.packet_socket";
/// How the places begin that name a rule of the user's which drops frames, or a table in which no rule matched; and those
/// that name a meter. Other actions may still forward a frame that met such a rule, so these are believed as far as that too.
pub const OVS_RULE: &str = "ovs.rule: ";
pub const NO_RULE: &str = "where no rule matched";
pub const OVS_METER: &str = "ovs.meter: ";
/// How those of a traced trial begin: the kernel's reason for a drop, and Open vSwitch's counter of one. A frame that is
/// dropped may have been copied first, so these are believed as far as a rule.
pub const KERNEL_DROP: &str = "kernel: ";
pub const OVS_DROP: &str = "ovs.drop: ";
/// The kernel's table of connections had no room for these.
pub const TABLE_FULL: &str = "conntrack.table_full";
/// The kernel counted these in on the datapath's ports, and not out. They are believed last, for the loss that is left.
pub const IN_KERNEL: &str = "datapath.filtered";
/// The datapath had no room for a handshake's later frames.
pub const HANDSHAKE_RING: &str = "datapath.handshake_refused";
/// The datapath cut these into IP fragments.
const FRAGMENTED: &str = "datapath.fragmented";
/// The receive ring of a guest that is not the tester.
pub const GUEST_RING: &str = "guest.receive_ring";
/// A virtual machine's transmit ring, where vhost-net or QEMU empties it and not the datapath.
pub const VHOST_RING: &str = "guest.vhost_ring";

/// `offered = sent + refused`; `sent = received + corrupted + lost`;
/// `lost = sum(drops) + unattributed`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Ledger {
    pub offered: u64,
    pub refused: u64,
    /// Those of `refused` that the tester's own NIC had no room for. They say nothing of the datapath.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub refused_by_nic: u64,
    pub sent: u64,
    pub received: u64,
    pub lost: u64,
    pub corrupted: u64,
    pub duplicated: u64,
    pub reordered: u64,
    pub late: u64,
    pub foreign: u64,
    /// The frames that were checked in full.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub inspected: u64,
    /// The `received` frames that were seen to come to another guest than their own.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub misdelivered: u64,
    /// Those that were seen to have the wrong VLAN tag, to lack one, or to have one that should be gone.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub mistagged: u64,
    /// Those that were seen to have other addresses or ports than they were sent with.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub rewritten: u64,
    /// Those that were seen not to be translated or in a tunnel as the rules say.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub misformed: u64,
    /// The `received` frames that came back to the port that sent them.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub returned: u64,
    /// The `lost` frames that the datapath was expected to drop, and did. They are in `drops` too.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub meant: u64,
    pub drops: Counters,
    /// Negative when the counters rose by more than was lost.
    pub unattributed: i64,
}

fn is_zero(frames: &u64) -> bool {
    *frames == 0
}

impl Ledger {
    /// Fails if more arrived than was sent: then the tester's own count cannot be trusted.
    pub fn close(
        offered: u64,
        refused: u64,
        arrivals: Arrivals,
        mut drops: Counters,
    ) -> Result<Ledger> {
        let Arrivals { received, reordered, corrupted, duplicated, late, foreign, .. } = arrivals;
        let lost = offered.checked_sub(refused + arrivals.distinct());
        let lost = lost.ok_or_else(|| Error::failed("more frames arrived than were sent"))?;
        drops.extend((arrivals.fragmented > 0).then(|| (FRAGMENTED.into(), arrivals.fragmented)));
        let left =
            |drops: &Counters| drops.values().fold(lost, |left, &n| left.wrapping_sub(n)) as i64;
        let may_go_on = |place: &str| {
            [OVS_RULE, KERNEL_DROP, OVS_DROP].iter().any(|kind| place.starts_with(kind))
        };
        let doubtful: Counters;
        (doubtful, drops) = drops.into_iter().partition(|(place, _)| {
            [UPCALL_LOST, PACKET_SOCKET, TABLE_FULL, IN_KERNEL].contains(&place.as_str())
                || [NIC_DROPPED, NIC_ALLOWANCE].iter().any(|ending| place.ends_with(ending))
                || may_go_on(place)
        });
        // A rule that counts far more than was lost is met by frames that go on. Those that only count misses come last.
        let mut doubtful = Vec::from_iter(doubtful);
        doubtful.retain(|(place, frames)| !may_go_on(place) || *frames <= lost + lost / 100 + 16);
        doubtful.sort_by_key(|(place, _)| {
            (
                place == IN_KERNEL,
                place.starts_with(KERNEL_DROP),
                place.starts_with(OVS_DROP),
                place.ends_with(NO_RULE),
            )
        });
        for (place, at_most) in doubtful {
            let frames = at_most.min(left(&drops).max(0) as u64);
            drops.extend((frames > 0).then_some((place, frames)));
        }
        let unattributed = left(&drops);
        Ok(Ledger {
            offered,
            refused,
            refused_by_nic: 0,
            sent: offered - refused,
            received,
            lost,
            corrupted,
            duplicated,
            reordered,
            late,
            foreign,
            inspected: arrivals.inspected,
            misdelivered: arrivals.misdelivered,
            mistagged: arrivals.mistagged,
            rewritten: arrivals.rewritten,
            misformed: arrivals.misformed,
            returned: 0,
            meant: 0,
            drops,
            unattributed,
        })
    }

    /// A loop's trial has no frames of the tester's to account for.
    pub fn is_empty(&self) -> bool {
        self.offered == 0
    }

    /// The frames for which the datapath did its work.
    pub fn done(&self) -> u64 {
        self.received + self.meant
    }

    /// The other frames that were offered, whatever became of them.
    pub fn missing(&self) -> u64 {
        self.offered - self.done()
    }

    pub fn loss_ratio(&self) -> f64 {
        self.missing() as f64 / self.offered.max(1) as f64
    }

    /// The same, less what the tester's and the guests' own rings lost.
    pub fn datapath_loss_ratio(&self) -> f64 {
        self.missing().saturating_sub(self.missed_by_tester() + self.dropped_by_guests()) as f64
            / self.offered.max(1) as f64
    }

    pub fn fragmented(&self) -> u64 {
        self.drops.get(FRAGMENTED).copied().unwrap_or(0)
    }

    /// The frames that a program or a rule chose to drop, and was not expected to.
    pub fn dropped_by_program(&self) -> u64 {
        let is_chosen = |place: &str| {
            place.ends_with(".xdp_drop") || place.starts_with(OVS_RULE) || place == IN_KERNEL
        };
        let chosen = self.drops.iter().filter(|(place, _)| is_chosen(place));
        chosen.map(|(_, frames)| frames).sum::<u64>().saturating_sub(self.meant)
    }

    /// Of the places that begin so, the rest of the name of the one that dropped the most.
    pub fn worst_among(&self, kind: &str) -> Option<&str> {
        let own = self
            .drops
            .iter()
            .filter_map(|(place, frames)| Some((frames, place.strip_prefix(kind)?)));
        own.max().map(|(_, name)| name)
    }

    /// Fails unless each frame arrived once, intact and in order.
    pub fn check_faultless(&self) -> Result<()> {
        let Ledger { offered, refused, lost, corrupted, duplicated, reordered, .. } = *self;
        let faults = [
            (refused, "refused"),
            (lost.saturating_sub(self.fragmented() + self.meant), "lost"),
            (self.fragmented(), "fragmented"),
            (corrupted, "corrupted"),
            (duplicated, "duplicated"),
            (reordered, "reordered"),
        ];
        let faults = faults.iter().filter(|(frames, _)| *frames > 0);
        let faults: Vec<String> =
            faults.map(|(frames, fault)| format!("{frames} {fault}")).collect();
        if faults.is_empty() {
            return Ok(());
        }
        let rule = self
            .worst_among(OVS_RULE)
            .map(|rule| format!(". Open vSwitch dropped frames at {rule}"));
        Err(Error::failed(format!(
            "of {offered} frames: {}{}",
            faults.join(", "),
            rule.unwrap_or_default()
        )))
    }

    pub fn dropped_by_guests(&self) -> u64 {
        [GUEST_RING, VHOST_RING].iter().filter_map(|place| self.drops.get(*place)).sum()
    }

    /// Those of `missing` that the tester could not send, or could not take in.
    pub fn missed_by_tester(&self) -> u64 {
        self.refused_by_nic + self.dropped_by_tester()
    }

    pub fn dropped_by_tester(&self) -> u64 {
        let own = self.drops.iter().filter(|(place, _)| place.starts_with(TESTER_PLACES));
        own.map(|(_, frames)| frames).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refused_and_corrupted_frames_count_against_the_loss_ratio() {
        let arrivals = Arrivals { received: 60, corrupted: 5, duplicated: 9, ..Default::default() };
        let drops = [("tester.wire_ring".into(), 3), ("port0.xdp_drop".into(), 10)].into();
        let ledger = Ledger::close(100, 20, arrivals, drops).unwrap();
        assert_eq!((ledger.sent, ledger.lost, ledger.unattributed), (80, 15, 2));
        assert_eq!((ledger.loss_ratio(), ledger.dropped_by_tester()), (0.4, 3));
    }

    #[test]
    fn an_upcall_that_was_delivered_is_not_a_drop() {
        let close = |received| {
            let drops = [(UPCALL_LOST.into(), 5), ("elsewhere".into(), 1)].into();
            let ledger =
                Ledger::close(10, 0, Arrivals { received, ..Default::default() }, drops).unwrap();
            (ledger.drops.get(UPCALL_LOST).copied(), ledger.unattributed)
        };
        assert_eq!([9, 7, 2].map(close), [(None, 0), (Some(2), 0), (Some(5), 2)]);
    }

    #[test]
    fn a_cloud_s_limit_at_the_tester_is_not_the_datapath_s_loss() {
        let drops = [(format!("tester{NIC_ALLOWANCE}"), 500)].into();
        let ledger =
            Ledger::close(1000, 0, Arrivals { received: 900, ..Default::default() }, drops)
                .unwrap();
        assert_eq!((ledger.dropped_by_tester(), ledger.datapath_loss_ratio()), (100, 0.0));
    }

    #[test]
    fn a_miss_that_every_frame_has_takes_no_blame() {
        let places = [(format!("table=1, {NO_RULE}"), 1000), ("table=2,udp".into(), 30)];
        let drops = places.map(|(rule, frames)| (format!("{OVS_RULE}{rule}"), frames)).into();
        let ledger =
            Ledger::close(1000, 0, Arrivals { received: 950, ..Default::default() }, drops)
                .unwrap();
        assert_eq!((ledger.worst_among(OVS_RULE), ledger.unattributed), (Some("table=2,udp"), 20));
    }

    #[test]
    fn a_drop_counted_twice_or_a_frame_from_nowhere_is_not_hidden() {
        let arrivals = Arrivals { received: 9, ..Default::default() };
        let twice = [("here".into(), 1), ("there".into(), 1)].into();
        assert_eq!(Ledger::close(10, 0, arrivals, twice).unwrap().unattributed, -1);
        assert!(Ledger::close(10, 2, arrivals, Counters::new()).is_err());
    }
}
