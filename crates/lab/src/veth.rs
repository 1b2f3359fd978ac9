//! A veth's settings and counters.

use hopbench_host::nics::ethtool::Offloads;
use hopbench_host::process::ETHTOOL;
use hopbench_model::error::{Context, Error, Result};
use hopbench_port::driver_statistics;

use crate::node::Node;
use crate::step::Step;

/// A veth uses NAPI, and accepts XDP redirects, only if it has GRO on and its peer has TSO off.
/// `tx off` alone leaves one kind of TSO on, so `tso off` is needed too. VLAN offload is turned off
/// because it keeps the tag in the skb's metadata, where XDP cannot see it.
pub(super) fn set_offloads(veth: &str) -> Step {
    ETHTOOL.with(format!("-K {veth} gro on tx off tso off txvlan off rxvlan off")).into()
}

pub(super) fn set_threaded(veth: &str) -> Step {
    Step::attribute(veth, "threaded", 1)
        .needs("boot Linux 5.13 or later, for threaded NAPI on veth")
}

/// The offloads that are on, by ethtool's names.
pub fn offloads(node: &Node, device: &str) -> Result<Vec<String>> {
    const OFFLOADS: [&str; 8] = [
        "rx-checksumming",
        "tx-checksumming",
        "scatter-gather",
        "tcp-segmentation-offload",
        "generic-segmentation-offload",
        "generic-receive-offload",
        "rx-vlan-offload",
        "tx-vlan-offload",
    ];
    let offloads = node.namespace.enter(|| Offloads::of(device))?;
    Ok(OFFLOADS.into_iter().filter(|name| offloads.is_on(name)).map(String::from).collect())
}

pub fn transmit_drops(node: &Node, device: &str) -> Result<u64> {
    node.namespace.attribute(device, "statistics/tx_dropped")
}

/// The sums of those counters over a veth's receive queues.
fn received<const N: usize>(node: &Node, device: &str, wanted: [&str; N]) -> Result<[u64; N]> {
    let read = || driver_statistics(device).cannot(format!("read the counters of {device}"));
    let (statistics, mut totals) = (node.namespace.enter(read)?, [0; N]);
    for (total, wanted) in totals.iter_mut().zip(wanted) {
        let is_wanted = |name: &str| {
            name.strip_prefix("rx_queue_")
                .and_then(|rest| rest.split_once('_'))
                .is_some_and(|(_, counter)| counter == wanted)
        };
        let each = statistics.iter().filter(|(name, _)| is_wanted(name)).map(|counter| counter.1);
        *total = each
            .reduce(|sum, frames| sum + frames)
            .ok_or_else(|| Error::failed(format!("{device} has no counter of its {wanted}")))?;
    }
    Ok(totals)
}

/// The frames that an XDP program could not pass on, and those that it chose to drop.
pub(super) fn receive_drops(node: &Node, device: &str) -> Result<(u64, u64)> {
    received(node, device, ["drops", "xdp_drops"]).map(Into::into)
}

/// The frames that an XDP program has got, and those that it has passed to the stack.
pub(super) fn xdp_passes(node: &Node, device: &str) -> Result<[u64; 2]> {
    let [all, others @ ..] = received(
        node,
        device,
        ["xdp_packets", "drops", "xdp_drops", "xdp_redirect", "xdp_tx", "xdp_tx_errors"],
    )?;
    Ok([all, all.saturating_sub(others.iter().sum())])
}
