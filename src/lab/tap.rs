//! The taps by which a datapath that has no vhost-user reaches its guests.

use super::Blueprint;
use super::process::{IP, TC};
use super::room::Room;
use super::step::{Place, Step, Steps};
use super::veth::transmit_drops;
use crate::error::Result;
use crate::meter::DatapathCounters;

pub fn lay(lab: &Blueprint, steps: &mut Steps) {
    for name in lab.taps() {
        let add = Step::from(IP.with(format!(
            "tuntap add {name} mode tap {}",
            if lab.queues > 1 { "multi_queue" } else { "" }
        )));
        steps.push(Place::Datapath, add.needs("load the tun module: sudo modprobe tun"));
        // A queue before the tap's own ring would hold frames, and drop them where no counter shows.
        steps.push(Place::Datapath, TC.with(format!("qdisc replace dev {name} root noqueue")));
        steps.push(Place::Datapath, IP.with(format!("link set {name} mtu {} up", lab.mtu)));
    }
}

pub fn count(lab: &Blueprint, room: &Room, counters: &mut DatapathCounters) -> Result<()> {
    for name in lab.taps() {
        counters.add_drops(lab.guest_ring(), transmit_drops(room, name)?);
        counters.add_drops("tap.receive", room.namespace.attribute(name, "statistics/rx_dropped")?);
    }
    Ok(())
}
