//! The topologies. Each is a small graph: the datapath's ports, and the hops that a test frame makes between them.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, VariantArray};

use crate::choice::chosen_by_name;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Topology {
    P2p,
    Pv,
    Pvp,
    Loop,
}

chosen_by_name!(Topology: "topology");

/// One of the datapath's ports. Rules files and the ledger call them `port0`, `guest0` and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PortId {
    /// It faces the tester.
    Uplink(u32),
    Guest(u32),
}

impl PortId {
    pub fn faces_guest(self) -> bool {
        matches!(self, PortId::Guest(_))
    }
}

impl fmt::Display for PortId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            PortId::Uplink(nth) => write!(f, "port{nth}"),
            PortId::Guest(nth) => write!(f, "guest{nth}"),
        }
    }
}

/// One pass through the datapath.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hop {
    pub from: PortId,
    pub to: PortId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Graph {
    /// Those that face the tester, and then those that face guests. Test frames come in on the first.
    pub ports: Vec<PortId>,
    pub hops: Vec<Hop>,
    /// The uplink on which the frames of the first direction come back to the tester, if they do.
    pub returns_on: Option<PortId>,
}

impl Topology {
    /// The datapath's ports that face the tester, given that many cables.
    pub fn uplinks(self, cables: u32) -> u32 {
        match self {
            Topology::P2p => cables,
            Topology::Pv | Topology::Pvp => 1,
            Topology::Loop => 0,
        }
    }

    /// `guest_ports` are those of all the guests together.
    pub fn graph(self, cables: u32, guest_ports: u32, is_two_way: bool) -> Graph {
        use PortId::{Guest, Uplink};
        let hop = |from, to| Hop { from, to };
        let guests = (0..guest_ports).map(Guest);
        let (hops, returns_on) = match self {
            Topology::P2p => {
                let far = Uplink(cables - 1);
                let back = (is_two_way && cables > 1).then(|| hop(far, Uplink(0)));
                ([hop(Uplink(0), far)].into_iter().chain(back).collect(), Some(far))
            }
            Topology::Pv => (guests.clone().map(|guest| hop(Uplink(0), guest)).collect(), None),
            Topology::Pvp => {
                let back = hop(Guest(guest_ports - 1), Uplink(0));
                (vec![hop(Uplink(0), Guest(0)), back], Some(Uplink(0)))
            }
            Topology::Loop => (vec![hop(Guest(0), Guest(0))], None),
        };
        let ports = (0..self.uplinks(cables)).map(Uplink).chain(guests).collect();
        Graph { ports, hops, returns_on }
    }
}

impl Graph {
    /// The port on which test frames come in.
    pub fn entry(&self) -> PortId {
        self.ports[0]
    }

    /// The ports that frames from the entry leave by. They take the frames in turn.
    pub fn destinations(&self) -> impl Iterator<Item = PortId> + Clone {
        self.hops.iter().filter(|hop| hop.from == self.entry()).map(|hop| hop.to)
    }

    /// A port's place among all, from 0.
    pub fn index_of(&self, port: PortId) -> Option<usize> {
        self.ports.iter().position(|&own| own == port)
    }

    /// The MAC of a port under `l3` rules.
    pub fn router_mac(&self, port: PortId) -> String {
        Graph::mac_of_port(self.index_of(port).expect("the graph has the port"))
    }

    pub fn mac_of_port(index: usize) -> String {
        format!("02:02:00:00:00:{index:02x}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_topology_has_its_hops() {
        let hops = |topology: Topology, cables, guest_ports, is_two_way| {
            let hops = topology.graph(cables, guest_ports, is_two_way).hops;
            hops.iter().map(|hop| format!("{}>{}", hop.from, hop.to)).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(hops(Topology::P2p, 2, 0, true), "port0>port1 port1>port0");
        assert_eq!(hops(Topology::P2p, 1, 0, false), "port0>port0");
        assert_eq!(hops(Topology::Pv, 2, 2, false), "port0>guest0 port0>guest1");
        assert_eq!(hops(Topology::Pvp, 2, 2, false), "port0>guest0 guest1>port0");
        assert_eq!(hops(Topology::Loop, 2, 1, false), "guest0>guest0");
    }
}
