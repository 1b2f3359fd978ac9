//! Our own XDP forwarder, bpf/cross_connect.bpf.c.

use super::Datapath;
use crate::lab::Blueprint;
use crate::lab::step::Step;

pub struct Xdp;

impl Datapath for Xdp {
    fn name(&self) -> &'static str {
        "xdp"
    }

    fn uses_xdp(&self) -> bool {
        true
    }

    fn steps(&self, lab: &Blueprint) -> Vec<Step> {
        let mode = lab.xdp_mode.expect("a datapath that uses XDP is given a mode");
        let jumbo = lab.longest_frame > hopbench_port::ONE_BUFFER;
        vec![Step::CrossConnect { ports: lab.port_pair(), mode, jumbo }]
    }
}
