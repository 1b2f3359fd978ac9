//! The bare wire: one veth pair, with nothing between the tester's ends.

use super::Datapath;
use crate::lab::Blueprint;
use crate::lab::step::Step;

pub struct BareWire;

impl Datapath for BareWire {
    fn name(&self) -> &'static str {
        "none"
    }

    fn steps(&self, _lab: &Blueprint) -> Vec<Step> {
        Vec::new()
    }
}
