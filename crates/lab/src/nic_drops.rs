//! The drop counters of a NIC's driver.

use hopbench_host::process::TC;
use hopbench_model::error::{Context, Result};
use hopbench_model::results::NIC_DROPPED;
use hopbench_port::driver_statistics;
use serde::Deserialize;

use crate::meter::DatapathCounters;
use crate::node::Node;
use crate::tune::Tuned;
use crate::veth;

/// Adds a NIC's receive drops to `counters`. Drops for lack of buffers go under the prefix `own`,
/// and link errors under the prefix `damaged`.
pub fn count_received(
    node: &Node,
    device: &str,
    [own, damaged]: [&str; 2],
    counters: &mut DatapathCounters,
) -> Result<()> {
    // Reading the `ethtool -S` counters also makes most drivers refresh those in sysfs.
    let statistics = node.namespace.enter(|| match driver_statistics(device) {
        Err(error) if error.kind() == std::io::ErrorKind::Unsupported => Ok(Vec::new()),
        read => read.cannot(format!("read the counters of {device}'s driver")),
    })?;
    // ixgbe reports per-queue drops only in this driver counter.
    let of_queues = statistics
        .iter()
        .find(|(name, _)| name == "rx_no_dma_resources")
        .map_or(0, |counter| counter.1);
    let read = |name| node.namespace.attribute(device, &format!("statistics/{name}"));
    // igb and igc count a missed frame in both rx_missed_errors and rx_fifo_errors.
    counters.add_drops(
        &format!("{own}.nic_ring"),
        read("rx_missed_errors")?.max(read("rx_fifo_errors")?) + of_queues,
    );
    counters.add_drops(&format!("{own}{NIC_DROPPED}"), read("rx_dropped")?);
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
