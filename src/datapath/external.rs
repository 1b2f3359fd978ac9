//! Whatever is already between the tester's NICs: a switch, a running Open vSwitch, or a router.

use super::Datapath;
use crate::lab::Blueprint;
use crate::lab::step::Step;
use crate::plan::{Rules, Setup, Topology, Wire};

pub struct External;

impl Datapath for External {
    fn name(&self) -> &'static str {
        "external"
    }

    fn default_wire(&self) -> Wire {
        Wire::Nic
    }

    fn lacks(&self, setup: &Setup) -> Option<String> {
        super::first_lack([
            (setup.wire != Wire::Nic, "wire but nic"),
            (setup.topology != Topology::P2p, "topology but p2p"),
            (setup.queues > 1, "queues for hopbench to set"),
            (setup.has_gateways() && setup.rules != Rules::L3, "rules but l3 with a --gateway"),
            (!setup.has_gateways() && setup.rules == Rules::L3, "l3 rules without a --gateway"),
            (setup.rules == Rules::File, "rules but its own"),
        ])
    }

    fn steps(&self, _lab: &Blueprint) -> Vec<Step> {
        Vec::new()
    }
}
