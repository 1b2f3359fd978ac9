//! What sits behind the datapath's guest ports.

pub mod qemu;
pub mod testpmd;

use hopbench_model::cpus::CpuId;
use hopbench_model::error::Result;
use hopbench_model::plan::Topology;
use hopbench_model::results::Observed;
use hopbench_model::results::VHOST_RING;

use crate::blueprint::Blueprint;
use crate::meter::DatapathCounters;
use crate::node::Node;
use crate::step::Step;

/// The daemon name and the CPUs of each guest that runs as a separate process.
pub fn each(lab: &Blueprint) -> impl Iterator<Item = (String, &[CpuId])> {
    let cpus_each = lab.guests.map_or(0, |guests| guests.cpus_each()).max(1);
    (0..).map(|nth| format!("guest{nth}")).zip(lab.placement.guests.chunks(cpus_each))
}

/// Combines the steps that start the guests with `datapath`, the steps that start the datapath, in
/// the order that their ports need.
pub fn steps_round(lab: &Blueprint, datapath: Vec<Step>) -> Vec<Step> {
    let (start, booted) = match lab.vm() {
        Some(vm) => (qemu::start(lab, vm), qemu::await_boot(lab, vm)),
        None => (testpmd::start(lab), Vec::new()),
    };
    let order = match (lab.taps().next(), lab.datapath.is_vhost_server) {
        // A tap has its queues only once the guest's driver has asked for them.
        (Some(_), _) => [start, booted, datapath],
        // The server side of the vhost-user socket must start first.
        (None, true) => [datapath, start, booted],
        (None, false) => [start, datapath, booted],
    };
    order.concat().into_iter().chain(testpmd::begin(lab)).collect()
}

fn runs_testpmd(lab: &Blueprint) -> bool {
    lab.guests.is_some_and(|guests| guests.path.is_some())
}

/// Adds the guests' counts to the datapath's.
pub fn count(lab: &Blueprint, node: &mut Node, counters: &mut DatapathCounters) -> Result<()> {
    let count = if runs_testpmd(lab) { testpmd::count } else { qemu::count };
    each(lab).try_for_each(|(name, _)| count(lab, node, &name, counters))
}

/// What the guests are really running. An error means that it is not what was asked for.
pub fn observe(lab: &Blueprint, node: &mut Node) -> Result<Observed> {
    let observe = if runs_testpmd(lab) { testpmd::observe } else { qemu::observe };
    each(lab).try_fold(Observed::new(), |_, (name, _)| observe(lab, node, &name))
}

/// Adds one guest's counts. `not_sent` is the frames that it dropped because its transmit ring was
/// full. The datapath drains that ring, except behind a tap, where vhost-net or QEMU does.
fn add_counts(counters: &mut DatapathCounters, lab: &Blueprint, received: u64, not_sent: u64) {
    counters.guests_received.push(received);
    match lab.topology {
        Topology::Pv => counters.discarded += received,
        _ if lab.taps().next().is_some() => counters.add_drops(VHOST_RING, not_sent),
        _ => counters.add_drops("guest.transmit_ring", not_sent),
    }
}
