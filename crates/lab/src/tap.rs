//! Tap devices, which connect guests to a datapath that has no vhost-user.

use hopbench_host::process::{IP, TC};
use hopbench_model::error::Result;

use crate::blueprint::Blueprint;
use crate::meter::DatapathCounters;
use crate::node::Node;
use crate::step::{Place, Step, Steps};
use crate::veth::transmit_drops;

pub fn lay(lab: &Blueprint, steps: &mut Steps) {
    for name in lab.taps() {
        let add = Step::from(IP.with(format!(
            "tuntap add {name} mode tap {}",
            if lab.queues > 1 { "multi_queue" } else { "" }
        )));
        steps.push(Place::Datapath, add.needs("load the tun module: sudo modprobe tun"));
        // A qdisc in front of the tap's ring would buffer frames, and its drops would not be counted.
        steps.push(Place::Datapath, TC.with(format!("qdisc replace dev {name} root noqueue")));
        steps.push(Place::Datapath, IP.with(format!("link set {name} mtu {} up", lab.mtu)));
    }
}

pub fn count(lab: &Blueprint, node: &Node, counters: &mut DatapathCounters) -> Result<()> {
    for name in lab.taps() {
        counters.add_drops(lab.guest_ring(), transmit_drops(node, name)?);
        counters.add_drops("tap.receive", node.namespace.attribute(name, "statistics/rx_dropped")?);
    }
    Ok(())
}
