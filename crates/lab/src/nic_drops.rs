//! The drop counters of a NIC's driver.

use hopbench_host::process::TC;
use hopbench_model::error::{Context, Result};
use hopbench_model::results::{NIC_ALLOWANCE, NIC_DROPPED};
use hopbench_port::driver_statistics;
use serde::Deserialize;

use crate::meter::DatapathCounters;
use crate::node::Node;
use crate::tuned::Tuned;
use crate::veth;

/// The frames that a NIC had no room for, and that only its driver's own counters have. Each is from the driver's source
/// in Linux's drivers/net/ethernet.
const NO_ROOM: [&str; 3] = [
    // ixgbe: a queue had no descriptor.
    "rx_no_dma_resources",
    // i40e: the port's buffer was full. Later kernels have the second name.
    "port.rx_dropped",
    "port.rx_discards",
];
/// mlx5 has put these into different standard counters, or none, in different releases.
const MLX5: [&str; 2] = ["rx_discards_phy", "rx_out_of_buffer"];

/// ena: the frames that the cloud queued or dropped, for being over a limit of the instance's.
const ALLOWANCES: [&str; 4] = [
    "bw_in_allowance_exceeded",
    "bw_out_allowance_exceeded",
    "pps_allowance_exceeded",
    "conntrack_allowance_exceeded",
];

/// The frames that found no room, and the other drops, given the standard counters of each.
fn with_own_counters(statistics: &[(String, u64)], no_room: u64, dropped: u64) -> (u64, u64) {
    let sum = |names: &[&str]| {
        let own = statistics.iter().filter(|(name, _)| names.contains(&name.as_str()));
        own.map(|counter| counter.1).reduce(|sum, count| sum + count)
    };
    match sum(&MLX5) {
        Some(all) => (all, 0),
        None => (no_room + sum(&NO_ROOM).unwrap_or(0), dropped),
    }
}

fn statistics(node: &Node, device: &str) -> Result<Vec<(String, u64)>> {
    node.namespace.enter(|| match driver_statistics(device) {
        Err(error) if error.kind() == std::io::ErrorKind::Unsupported => Ok(Vec::new()),
        read => read.cannot(format!("read the counters of {device}'s driver")),
    })
}

/// Adds what a cloud has held back of a NIC's frames, either way, under the prefix `own`.
pub fn count_allowances(
    node: &Node,
    device: &str,
    own: &str,
    counters: &mut DatapathCounters,
) -> Result<()> {
    let all = statistics(node, device)?.into_iter();
    let held_back = all.filter(|(name, _)| ALLOWANCES.contains(&name.as_str()));
    held_back.for_each(|(_, frames)| counters.add_drops(&format!("{own}{NIC_ALLOWANCE}"), frames));
    Ok(())
}

/// Adds a NIC's receive drops to `counters`. Drops for lack of buffers go under the prefix `own`,
/// and link errors under the prefix `damaged`.
pub fn count_received(
    node: &Node,
    device: &str,
    [own, damaged]: [&str; 2],
    counters: &mut DatapathCounters,
) -> Result<()> {
    // Reading the `ethtool -S` counters also makes most drivers refresh those in sysfs.
    let statistics = statistics(node, device)?;
    let read = |name: &str| node.namespace.attribute(device, &format!("statistics/{name}"));
    let [missed, fifo, dropped] = ["rx_missed_errors", "rx_fifo_errors", "rx_dropped"].map(read);
    // igb and igc count a missed frame in both of the first two.
    let (no_room, dropped) = with_own_counters(&statistics, missed?.max(fifo?), dropped?);
    counters.add_drops(&format!("{own}.nic_ring"), no_room);
    counters.add_drops(&format!("{own}{NIC_DROPPED}"), dropped);
    count_allowances(node, device, own, counters)?;
    counters.add_drops(&format!("{damaged}.nic_errors"), read("rx_errors")?);
    Ok(())
}

#[derive(Deserialize)]
struct Queued {
    drops: u64,
}

/// Adds the drops of the datapath's NICs. NICs bound to DPDK are skipped, as DPDK counts their drops.
pub fn count_ports<'a>(
    ports: impl Iterator<Item = &'a Tuned>,
    node: &mut Node,
    counters: &mut DatapathCounters,
) -> Result<()> {
    let mut passed = None;
    for (nth, Tuned { name, .. }) in
        ports.enumerate().filter(|(_, port)| port.nic.interface.is_some())
    {
        let port = format!("port{nth}");
        count_received(node, name, [&port; 2], counters)?;
        counters.add_drops(&format!("{port}.nic_transmit"), veth::transmit_drops(node, name)?);
        let qdiscs: Vec<Queued> = node.namespace.enter(|| {
            TC.with(format!("-json -statistics qdisc show dev {name} root")).run_json()
        })?;
        counters.add_drops(&format!("{port}.qdisc"), qdiscs.first().map_or(0, |root| root.drops));
        let read = |way| node.namespace.attribute(name, &format!("statistics/{way}_packets"));
        passed =
            Some([passed.map_or_else(|| read("rx"), |[came, _]: [u64; 2]| Ok(came))?, read("tx")?]);
    }
    counters.passed = counters.passed.or(passed);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_driver_s_own_drops_count_once() {
        let with =
            |names: [&str; 2]| with_own_counters(&names.map(|name| (name.into(), 100)), 7, 3);
        assert_eq!(with(["rx_packets", "rx_dropped"]), (7, 3));
        assert_eq!(with(["port.rx_dropped", "rx_dropped"]), (107, 3));
        assert_eq!(with(MLX5), (200, 0));
    }
}
