//! Our own XDP forwarder, bpf/cross_connect.bpf.c, or the user's.

use super::Datapath;
use crate::lab::Blueprint;
use crate::lab::step::Step;
use crate::plan::Tunable;

pub struct Xdp;

impl Datapath for Xdp {
    fn name(&self) -> &'static str {
        "xdp"
    }

    fn takes(&self, tunable: Tunable) -> bool {
        tunable == Tunable::XdpObject
    }

    fn uses_xdp(&self) -> bool {
        true
    }

    fn steps(&self, lab: &Blueprint) -> Vec<Step> {
        let mode = lab.xdp_mode.expect("a datapath that uses XDP is given a mode");
        let jumbo = lab.longest_frame > hopbench_port::ONE_BUFFER;
        vec![Step::CrossConnect {
            ports: lab.port_pair(),
            mode,
            jumbo,
            object: lab.tuning.xdp_object.clone(),
        }]
    }
}
