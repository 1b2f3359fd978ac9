//! The settings that are chosen by name.

use std::str::FromStr;

use hopbench_traffic::Tunnel;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, VariantArray};

use crate::choice::chosen_by_name;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Rules {
    Port,
    Learning,
    L3,
    Firewall,
    Nat,
    Vxlan,
    Geneve,
    File,
}

impl Rules {
    pub fn tracks_connections(self) -> bool {
        matches!(self, Rules::Firewall | Rules::Nat)
    }

    pub fn tunnel(self) -> Option<Tunnel> {
        match self {
            Rules::Vxlan => Some(Tunnel::Vxlan),
            Rules::Geneve => Some(Tunnel::Geneve),
            Rules::Port
            | Rules::Learning
            | Rules::L3
            | Rules::Firewall
            | Rules::Nat
            | Rules::File => None,
        }
    }

    /// Whether they do more to a frame than forward it.
    pub fn is_job(self) -> bool {
        self.tracks_connections() || self.tunnel().is_some()
    }
}

/// What is behind the datapath's second port.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Behind {
    /// Receiving from it costs the datapath nothing.
    Wire,
    /// The datapath's CPU takes each frame as far as a socket in it.
    Container,
}

/// Where a tc program sends a frame that is for a container.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Redirect {
    Device,
    Peer,
}

/// Where one of our own forwarders does its work.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Engine {
    Xdp,
    AfXdp,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Guest {
    Builtin,
    Testpmd,
    Qemu,
}

/// What runs in a virtual machine.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum GuestApp {
    Drop,
    #[strum(serialize = "macswap")]
    MacSwap,
    Testpmd,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Display,
    VariantArray,
    SerializeDisplay,
    DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Accel {
    #[default]
    Auto,
    Kvm,
    Tcg,
}

/// A NIC that QEMU emulates.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum NicModel {
    VirtioNet,
    #[strum(serialize = "e1000e")]
    E1000e,
    Igb,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Uplink {
    Single,
    Lacp,
}

/// The receive function of DPDK's virtio driver, in a testpmd guest.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum VirtioPath {
    Mergeable,
    NonMergeable,
    Vectorised,
    InOrder,
    Packed,
}

/// What testpmd does to a frame.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Forwarding {
    Io,
    Mac,
    #[strum(serialize = "macswap")]
    MacSwap,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Direction {
    One,
    Both,
}

/// How long and how often `ndr`, `loss` and `back-to-back` measure.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Standard {
    Quick,
    Rfc2544,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Proto {
    Udp,
    Tcp,
}

/// In which order a stream takes its flows.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Order {
    Counting,
    Random,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Display,
    VariantArray,
    SerializeDisplay,
    DeserializeFromStr,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Pacing {
    Smooth,
    Jittered,
    Poisson,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Switch {
    On,
    Off,
}

/// What the lab's CPUs do while they have no frames.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum CpuIdle {
    Awake,
    Sleep,
}

/// Where the bare wire's frames are dropped, to give the cost of getting them that far.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Floor {
    /// In an XDP program, for which veth copies them.
    Xdp,
    /// As the stack is handed them.
    Skb,
}

chosen_by_name! {
    CpuIdle: "way to idle",
    Floor: "floor",
    Behind: "far end",
    Redirect: "redirect",
    Rules: "kind of rules",
    Engine: "forwarder",
    Guest: "guest",
    GuestApp: "guest's program",
    Accel: "accelerator",
    NicModel: "NIC",
    Uplink: "uplink",
    VirtioPath: "virtio path",
    Forwarding: "forwarding",
    Direction: "direction",
    Standard: "standard",
    Proto: "protocol",
    Order: "order",
    Pacing: "pacing",
    Switch: "setting",
}

/// The layout of the tester's virtio rings. `None`, written `auto`, is the fastest on offer.
#[derive(Clone, Copy, Debug)]
pub struct Ring(pub Option<crate::ring::RingLayout>);

impl FromStr for Ring {
    type Err = String;

    fn from_str(text: &str) -> Result<Ring, String> {
        let is_auto = text.trim().eq_ignore_ascii_case("auto");
        (!is_auto).then(|| text.parse()).transpose().map(Ring)
    }
}

impl From<Proto> for hopbench_traffic::Proto {
    fn from(proto: Proto) -> Self {
        match proto {
            Proto::Udp => Self::Udp,
            Proto::Tcp => Self::Tcp,
        }
    }
}

impl From<Pacing> for hopbench_traffic::Spacing {
    fn from(pacing: Pacing) -> Self {
        match pacing {
            Pacing::Smooth => Self::Even,
            Pacing::Jittered => Self::Jittered,
            Pacing::Poisson => Self::Poisson,
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::plan::DatapathId;
    use crate::plan::Test;

    #[test]
    fn letter_case_and_spaces_are_free() {
        assert_eq!(" Latency".parse(), Ok(Test::Latency));
    }

    #[test]
    fn a_slip_gets_the_nearest_name() {
        for (typed, meant) in [
            ("brige", "bridge"),
            ("xpd", "xdp"),
            ("ovsdpdk", "ovs-dpdk"),
            ("ovs_af_xdp", "ovs-afxdp"),
        ] {
            let error = typed.parse::<DatapathId>().unwrap_err();
            assert!(error.contains(&format!("Did you mean `{meant}`?")), "{error}");
        }
        assert!(!"quux".parse::<Test>().unwrap_err().contains("Did you mean"));
    }
}
