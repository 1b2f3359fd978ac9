//! The settings that tests must have in common to share a lab.

use std::sync::Arc;

use hopbench_traffic::{FAR_END, Field, ParseError, Shape, Traffic};

use super::names::{Direction, Forwarding, Guest, Rules, Switch, Topology, Uplink, Wire};
use super::tuning::{RulesFile, Tunable, Tuning};
use super::{Guests, Vm};
use crate::modes::{Mode, XdpMode};
use crate::plan::DatapathId;
use crate::ring::RingLayout;
use crate::testbed::Testbed;

#[derive(Clone, Debug, PartialEq)]
pub struct Setup {
    pub datapath: DatapathId,
    pub wire: Wire,
    /// The ports of the nic wire.
    pub testbed: Option<Arc<Testbed>>,
    pub uplink: Uplink,
    pub topology: Topology,
    pub rules: Rules,
    pub rules_file: Option<RulesFile>,
    pub direction: Direction,
    /// The ends' own network stacks make the traffic, and the tester keeps off their devices.
    pub tcp: bool,
    pub mode: Mode,
    /// `None` for a datapath that has no XDP program.
    pub xdp_mode: Option<XdpMode>,
    /// `None` for other datapaths than the bridge, and where it was not asked for: then it is off.
    pub bridge_netfilter: Option<Switch>,
    pub shape: Shape,
    /// Of the tester's virtio devices. `None` for the fastest on offer.
    pub ring: Option<RingLayout>,
    /// Of each vhost-user port, and of each port to a virtual machine.
    pub queues: u32,
    /// `None` in `p2p`.
    pub guests: Option<Guests>,
    pub tuning: Tuning,
}

/// The MAC of a port under `l3` rules.
pub fn router_mac(port: usize) -> String {
    format!("02:02:00:00:00:{port:02x}")
}

impl Default for Setup {
    fn default() -> Setup {
        Setup {
            datapath: DatapathId::None,
            wire: Wire::Veth,
            testbed: None,
            uplink: Uplink::Single,
            topology: Topology::P2p,
            rules: Rules::Port,
            rules_file: None,
            direction: Direction::One,
            tcp: false,
            mode: Mode::Auto,
            xdp_mode: None,
            bridge_netfilter: None,
            shape: Shape::default(),
            ring: None,
            queues: 1,
            guests: None,
            tuning: Tuning::default(),
        }
    }
}

impl Setup {
    /// The same with another datapath, and with that one's own defaults for what is not given.
    pub fn with_datapath(
        self,
        datapath: DatapathId,
        wire: Option<Wire>,
        rules: Option<Rules>,
    ) -> Setup {
        let wire = wire.unwrap_or(datapath.default_wire);
        let forwarding = datapath.takes(Tunable::Forwarding).then_some(Forwarding::Io);
        let is_by_address = self.testbed.as_ref().is_some_and(|testbed| testbed.is_by_address());
        let has_interfaces = wire != Wire::Virtio && !(is_by_address && datapath.takes_pci_address);
        let is_router = datapath == DatapathId::External && self.has_gateways();
        Setup {
            datapath,
            wire,
            rules: rules.unwrap_or(if is_router { Rules::L3 } else { datapath.default_rules }),
            xdp_mode: (datapath.uses_xdp && has_interfaces).then_some(XdpMode::Native),
            tuning: Tuning { forwarding, ..Tuning::default() },
            ..self
        }
    }

    pub fn with_topology(self, topology: Topology) -> Setup {
        let one = Guests::BUILTIN;
        let guests = match topology {
            Topology::P2p => None,
            Topology::Pv | Topology::Pvp => Some(one),
            Topology::Loop => Some(one.of_kind(Guest::Testpmd, topology)),
        };
        Setup { topology, guests, ..self }
    }

    /// The same without what only the tester's frames have.
    pub(super) fn for_tcp(self) -> Setup {
        let Setup { direction, mode, shape, ring, .. } = Setup::default();
        Setup { tcp: true, direction, mode, shape, ring, ..self }
    }

    /// The datapath's ports that face the tester.
    pub fn uplinks(&self) -> u32 {
        let cables = self.testbed.as_ref().map_or(2, |testbed| testbed.tester_ports.len() as u32);
        match self.topology {
            Topology::P2p => cables,
            Topology::Pv | Topology::Pvp => 1,
            Topology::Loop => 0,
        }
    }

    pub fn has_gateways(&self) -> bool {
        self.testbed.as_ref().is_some_and(|testbed| !testbed.gateways.is_empty())
    }

    /// Whether the datapath's host is one whose CPUs hopbench can watch.
    pub fn has_meters(&self) -> bool {
        self.testbed.as_ref().is_none_or(|testbed| testbed.has_datapath_ports())
    }

    /// Whether frames come in on both ports of `p2p`.
    pub fn is_two_way(&self) -> bool {
        self.tcp || self.direction == Direction::Both
    }

    pub fn vm(&self) -> Option<Vm> {
        self.guests?.vm
    }

    /// Whether its guests are programs of their own.
    pub fn has_real_guest(&self) -> bool {
        self.guests.is_some_and(|guests| guests.kind != Guest::Builtin)
    }

    pub fn has_guest(&self, kind: Guest) -> bool {
        self.guests.is_some_and(|guests| guests.kind == kind)
    }

    /// Whether the tester drives a virtio device, as a port or as the guest.
    pub fn tester_has_virtio(&self) -> bool {
        self.topology != Topology::Loop
            && (self.wire == Wire::Virtio || (self.has_guest(Guest::Builtin) && !self.has_taps()))
    }

    /// Whether the guests are behind taps, and not vhost-user ports.
    pub fn has_taps(&self) -> bool {
        self.guests.is_some() && !self.datapath.takes_vhost_user
    }

    /// Frames that are not verified. Several guests take them in turn, by a MAC of their own, or behind
    /// a router by an address.
    pub fn try_traffic(&self) -> Result<Traffic, ParseError> {
        let mut shape = self.shape.clone();
        let mut first_guest = Field::DstMac.fixed(FAR_END.mac)?;
        if self.rules == Rules::L3 {
            shape.fields.push(Field::DstMac.fixed(&router_mac(0))?);
            let ip = if shape.is_ipv6() { FAR_END.ipv6.into() } else { FAR_END.ip.to_string() };
            first_guest = Field::DstIp.fixed(&ip)?;
        }
        if let Some(guests) = self.guests.filter(|guests| guests.count > 1) {
            shape.fields.push(first_guest.counting(guests.count.into())?);
        }
        shape.traffic()
    }

    pub fn traffic(&self) -> Traffic {
        self.try_traffic().expect("a case that cannot exist was left out of the plan")
    }
}
