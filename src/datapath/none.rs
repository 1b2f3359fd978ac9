//! The bare wire: one veth pair, with nothing between the tester's ends.

use super::Datapath;
use crate::lab::Blueprint;
use crate::lab::step::Step;
use crate::plan::{Rules, Setup, Topology};

pub struct BareWire;

impl Datapath for BareWire {
    fn name(&self) -> &'static str {
        "none"
    }

    fn lacks(&self, setup: &Setup) -> Option<String> {
        let topology =
            (setup.topology != Topology::P2p).then(|| format!("topology {}", setup.topology));
        topology.or(super::lacks_beside(&[Rules::Port], setup))
    }

    fn steps(&self, _lab: &Blueprint) -> Vec<Step> {
        Vec::new()
    }
}
