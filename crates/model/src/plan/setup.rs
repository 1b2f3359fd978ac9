//! The settings that tests must have in common to share a lab.

use std::sync::Arc;

use hopbench_traffic::{Churn, FAR_END, Field, NEAR_END, ParseError, Shape, Traffic, Tunnel};

use super::lab_vm::LabVm;
use super::names::{Direction, Floor, Guest, Rules, Switch, Uplink};
use super::tuning::{RulesFile, ScriptFile, Tuning};
use super::{Expect, Fate, Graph, Guests, PortId, Topology, Vm, Wire};
use crate::modes::{Mode, XdpMode};
use crate::plan::DatapathId;
use crate::ring::RingLayout;
use crate::testbed::Testbed;

const USUAL_MTU: usize = 1500;
/// All namespaces share the kernel's hash table of connections. A lab with more than this many would slow the others' look-ups.
const FEW_CONNECTIONS: u64 = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Setup {
    /// `None` for a lab on this host's own kernel.
    pub lab_vm: Option<LabVm>,
    pub datapath: DatapathId,
    pub wire: Wire,
    /// The ports of the nic wire.
    pub testbed: Option<Arc<Testbed>>,
    pub uplink: Uplink,
    pub topology: Topology,
    pub rules: Rules,
    pub rules_file: Option<RulesFile>,
    /// The length of the firewall's access list. Zero under other rules.
    pub acl_rules: u32,
    pub expect: Expect,
    /// The far end is a container, and not a wire.
    pub is_container: bool,
    /// That of the ends, if it was asked for.
    pub mtu: Option<usize>,
    pub direction: Direction,
    /// The ends' own network stacks make the traffic, and the tester keeps off their devices.
    pub tcp: bool,
    /// Its XDP program is run by itself, and the tester opens no ports.
    pub has_no_traffic: bool,
    /// On the bare wire. With `Skb`, the tester does not listen at the far end.
    pub floor: Floor,
    pub mode: Mode,
    /// `None` for a datapath that has no XDP program.
    pub xdp_mode: Option<XdpMode>,
    /// `None` for other datapaths than the bridge, and where it was not asked for: then it is off.
    pub bridge_netfilter: Option<Switch>,
    pub shape: Shape,
    /// The one that `shape` comes from.
    pub script: Option<ScriptFile>,
    /// Of the tester's virtio devices. `None` for the fastest on offer.
    pub ring: Option<RingLayout>,
    /// Of each vhost-user port, and of each port to a virtual machine.
    pub queues: u32,
    /// `None` in `p2p`.
    pub guests: Option<Guests>,
    pub tuning: Tuning,
}

impl Default for Setup {
    fn default() -> Setup {
        Setup {
            lab_vm: None,
            datapath: DatapathId::None,
            wire: Wire::Veth,
            testbed: None,
            uplink: Uplink::Single,
            topology: Topology::P2p,
            rules: Rules::Port,
            rules_file: None,
            acl_rules: 0,
            expect: Expect::FORWARD,
            is_container: false,
            mtu: None,
            direction: Direction::One,
            tcp: false,
            has_no_traffic: false,
            floor: Floor::Xdp,
            mode: Mode::Auto,
            xdp_mode: None,
            bridge_netfilter: None,
            shape: Shape::default(),
            script: None,
            ring: None,
            queues: 1,
            guests: None,
            tuning: Tuning::default(),
        }
    }
}

impl Setup {
    /// Whether its frames end at a veth of the tester's, which is polled by a timer in all tests of frames but `latency`.
    pub fn batches_far_end(&self) -> bool {
        self.wire == Wire::Veth
            && self.topology != Topology::Pv
            && self.datapath != DatapathId::None
            && !self.is_container
    }

    pub fn set_topology(&mut self, topology: Topology) {
        self.topology = topology;
        self.guests = match topology {
            Topology::P2p => None,
            Topology::Pv | Topology::Pvp => Some(Guests::of_kind(Guest::Builtin, topology)),
            Topology::Loop => Some(Guests::of_kind(Guest::Testpmd, topology)),
        };
    }

    fn cables(&self) -> u32 {
        self.testbed.as_ref().map_or(2, |testbed| testbed.tester_ports.len() as u32)
    }

    /// The datapath's ports that face the tester.
    pub fn uplinks(&self) -> u32 {
        self.topology.uplinks(self.cables())
    }

    pub fn graph(&self) -> Graph {
        let guest_ports = self.guests.map_or(0, |guests| guests.count * guests.ports);
        self.topology.graph(self.cables(), guest_ports, self.is_two_way())
    }

    /// A datapath that drives a NIC with its own driver has none.
    pub(super) fn has_xdp_program(&self) -> bool {
        let is_by_address = self.testbed.as_ref().is_some_and(|testbed| testbed.is_by_address());
        self.datapath.uses_xdp
            && self.wire.has_interfaces
            && !(is_by_address && self.datapath.takes_pci_address)
    }

    pub fn has_gateways(&self) -> bool {
        self.testbed.as_ref().is_some_and(|testbed| !testbed.gateways.is_empty())
    }

    /// Whether the datapath's host is one whose CPUs hopbench can watch.
    pub fn has_meters(&self) -> bool {
        self.testbed.as_ref().is_none_or(|testbed| testbed.has_datapath_ports())
    }

    /// Whether frames come to the near end too.
    pub fn is_two_way(&self) -> bool {
        self.tcp
            || self.direction == Direction::Both
            || self.expect.has(Fate::Return)
            || self.is_answered()
    }

    pub fn is_between_two_ports(&self) -> bool {
        (self.topology, self.uplink, self.uplinks()) == (Topology::P2p, Uplink::Single, 2)
            && !self.is_container
    }

    /// Whether the user, and not hopbench, says what becomes of a frame.
    pub fn is_users(&self) -> bool {
        let tuning = &self.tuning;
        !self.datapath.is_own
            || self.rules_file.is_some()
            || tuning.object().is_some()
            || tuning.setup.is_some()
    }

    /// Whether the datapath may have a table of connections that hopbench can read.
    pub fn may_track(&self) -> bool {
        self.rules.tracks_connections()
            || self.rules_file.is_some()
            || self.tuning.scripts().next().is_some()
    }

    /// Whether the lab is built for a far end that answers, so that connections are established.
    pub fn is_answered(&self) -> bool {
        let is_likely = self.rules.tracks_connections()
            || self.tuning.setup.is_some()
            || self.shape.churn.is_some();
        is_likely && self.may_track() && self.is_between_two_ports() && self.shape.replay.is_none()
    }

    /// Whether frames are sent to the datapath's own MAC, and forwarded by their address.
    pub fn is_routed(&self) -> bool {
        self.rules == Rules::L3 || (self.rules.is_job() && self.datapath.default_rules == Rules::L3)
    }

    /// The port that carries the datapath's tunnel. That is the first one if the tester sends into the tunnel.
    pub fn underlay(&self) -> Option<PortId> {
        self.rules.tunnel().map(|_| PortId::Uplink(self.shape.tunnel.is_none().into()))
    }

    /// The bytes that the datapath's rules add to a frame.
    fn growth(&self) -> usize {
        self.rules.tunnel().filter(|_| self.shape.tunnel.is_none()).map_or(0, Tunnel::overhead)
    }

    /// That of the lab's links.
    pub fn link_mtu(&self) -> usize {
        let asked = self.mtu.unwrap_or(USUAL_MTU);
        if self.tcp {
            asked + self.growth()
        } else {
            asked.max(self.traffic().mtu() + self.growth())
        }
    }

    /// The longest frame on the lab's links, without its FCS.
    pub fn longest_frame(&self) -> usize {
        let sent = self.traffic().sizes.largest().buffer_len() + self.growth();
        if self.tcp || self.mtu.is_some() { sent.max(self.link_mtu() + 14) } else { sent }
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

    pub fn counts_instructions(&self) -> bool {
        self.lab_vm.as_ref().is_some_and(|vm| vm.counts_instructions)
    }

    /// Whether its lab cannot be up beside others: they would need the same ports, add to its instructions or share its
    /// table of connections, or frames would wait in a guest's queues, where the tester cannot see them drain.
    pub fn needs_the_host(&self) -> bool {
        let has_many = || {
            self.shape.churn == Some(Churn::EVERY_FRAME)
                || self.traffic().flow_count() > FEW_CONNECTIONS
        };
        self.wire.needs_testbed
            || (self.is_answered() && has_many())
            || self.counts_instructions()
            || (self.has_real_guest() && self.topology != Topology::Loop)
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

    /// Whether frames get through only with the lab's own MACs.
    fn needs_lab_macs(&self) -> bool {
        let reaches_a_stack = self.floor == Floor::Skb || self.mode == Mode::Packet;
        match self.rules {
            Rules::Learning
            | Rules::L3
            | Rules::Firewall
            | Rules::Nat
            | Rules::Vxlan
            | Rules::Geneve => true,
            Rules::Port => {
                self.datapath.forwards_by_mac || self.guests.is_some() || reaches_a_stack
            }
            Rules::File => false,
        }
    }

    /// The shape, with what this lab needs of it.
    fn shape_in_lab(&self) -> Result<Shape, ParseError> {
        let spreads = self.wire.has_interfaces && (self.queues > 1 || self.wire.needs_testbed);
        let (mut shape, is_routed) = (Shape { spreads, ..self.shape.clone() }, self.is_routed());
        let macs = [(Field::SrcMac, NEAR_END), (Field::DstMac, FAR_END)];
        if shape.is_scripted && (is_routed || self.rules.is_job()) {
            shape.fields.retain(|values| macs.iter().all(|mac| mac.0 != values.field));
        }
        if let Some(replay) = &mut shape.replay {
            replay.is_routed = is_routed;
            // A router's own MAC is the destination.
            for (field, host) in macs.into_iter().take(if is_routed { 1 } else { 2 }) {
                if self.needs_lab_macs() && shape.fields.iter().all(|given| given.field != field) {
                    shape.fields.push(field.fixed(host.mac)?);
                }
            }
        }
        Ok(shape)
    }

    /// Frames that are not verified. Several guests take them in turn, by a MAC of their own, or behind
    /// a router by an address.
    pub fn try_traffic(&self) -> Result<Traffic, ParseError> {
        let mut shape = self.shape_in_lab()?;
        let mut first_guest = Field::DstMac.fixed(FAR_END.mac)?;
        if self.is_routed() || (self.rules.tunnel().is_some() && shape.tunnel.is_some()) {
            let graph = self.graph();
            shape.fields.push(Field::DstMac.fixed(&graph.router_mac(graph.entry()))?);
            let ip = if shape.is_ipv6() { FAR_END.ipv6.into() } else { FAR_END.ip.to_string() };
            first_guest = Field::DstIp.fixed(&ip)?;
        }
        if let Some(guests) = self.guests.filter(|guests| guests.count > 1) {
            shape.fields.push(first_guest.counting(guests.count.into())?);
        }
        let traffic = shape.traffic()?;
        // The far end sends into the datapath's tunnel, or out of it.
        if self.growth() > 0 && self.direction == Direction::Both {
            traffic.in_tunnel(self.rules.tunnel())?;
        }
        Ok(traffic)
    }

    pub fn traffic(&self) -> Traffic {
        self.try_traffic().expect("a case that cannot exist was left out of the plan")
    }
}
