//! Reads what `ovs-appctl` and `ovs-ofctl` print.

use hopbench_model::error::Result;
use hopbench_model::results::{Counters, OvsCounts, PmdCounts, QueueCounts};

use super::pmds::{BUSY, PACKETS, Pmds, TIERS, UPCALLS, by_pmd};
use crate::blueprint::{Blueprint, DatapathPort};
use crate::meter::{DatapathCounters, number_after};

/// A count in a port's `RX` or `TX` line of `dpctl/show --statistics`. Only its rise means
/// anything: OVS adds to a counter that starts at 2^64 - 1, and prints that value as `?`.
pub fn of_port(text: &str, port: &str, way: &str, label: &str) -> Result<u64> {
    let mut lines = text.lines().skip_while(|line| !line.contains(&format!(": {port} ")));
    let line = lines.find(|line| line.contains(&format!("{way} packets:"))).unwrap_or_default();
    if line.contains(&format!("{label}?")) { Ok(u64::MAX) } else { number_after(line, label) }
}

/// The frames that have come in, and have neither gone out nor been dropped at the rings that `counters` has.
pub fn vanished(text: &str, lab: &Blueprint, counters: &DatapathCounters) -> i64 {
    // A count of `?` is -1.
    let known = |count: u64| (count as i64).max(0);
    let total = |way| -> i64 {
        lab.ports
            .iter()
            .flat_map(|port| of_port(text, &port.name, way, "packets:"))
            .map(known)
            .sum()
    };
    total("RX") - total("TX") - counters.drops.values().copied().map(known).sum::<i64>()
}

/// The output of each command that `read` needs.
pub struct Shown<'a> {
    /// `dpctl/show`
    pub datapath: &'a str,
    pub threads: &'a Pmds,
    /// `dpif-netdev/pmd-rxq-show`
    pub queues: &'a str,
    /// `dump-ports`, with its custom statistics
    pub ports: &'a str,
    /// `fdb/stats-show`
    pub macs: &'a str,
}

fn queues(shown: &Shown, ports: &[DatapathPort]) -> Vec<QueueCounts> {
    let queue = |cpu: usize, line: &str| {
        let port = line.split_once("port:")?.1.split_whitespace().next()?;
        let queue = number_after(line, "queue-id:").ok()?;
        let number = 1 + ports.iter().position(|known| known.name == port)?;
        let counts =
            shown.ports.split_once(&format!("port {number:>2}: "))?.1.split("\n  port ").next()?;
        // vhost-user and DPDK's other drivers each have their own name for it. AF_XDP, and vhost-user before OVS 3.1,
        // have only the port's total.
        let labels = [format!("rx_q{queue}_good_packets="), format!("rx_q{queue}_packets=")];
        let total = (ports[number - 1].queues == 1).then(|| "rx pkts=".into());
        let packets =
            labels.into_iter().chain(total).find_map(|label| number_after(counts, &label).ok())?;
        Some(QueueCounts { port: number - 1, queue, cpu, packets })
    };
    by_pmd(shown.queues)
        .flat_map(|(cpu, part)| part.lines().filter_map(move |line| queue(cpu, line)))
        .collect()
}

pub fn read(shown: Shown, ports: &[DatapathPort]) -> OvsCounts {
    let count = |text, label| number_after(text, label).ok();
    let total = |name: &str| {
        let each = shown.threads.values().map(|counts| counts.get(name).copied());
        each.reduce(|sum, count| Some(sum? + count?)).flatten()
    };
    let pmd = |(&cpu, counts): (&usize, &Counters)| PmdCounts {
        cpu,
        packets: counts.get(PACKETS).copied(),
        busy_cycles: counts.get(BUSY).copied(),
    };
    let table =
        shown.macs.lines().find(|line| line.contains("Current/maximum")).unwrap_or_default();
    let evicted = shown.macs.lines().find(|line| line.contains("evicted")).unwrap_or_default();
    let size = table.rsplit('/').next().unwrap_or_default();
    let counts = OvsCounts {
        pmds: shown.threads.iter().map(pmd).collect(),
        queues: queues(&shown, ports),
        hits: TIERS
            .iter()
            .filter_map(|(tier, _)| Some((tier.to_string(), total(tier)?)))
            .collect::<Counters>(),
        upcalls: total(UPCALLS),
        mac_evictions: count(evicted, ":"),
        datapath_flows: count(shown.datapath, "flows:"),
        mac_entries: count(table, ":"),
        mac_table_size: count(size, ""),
    };
    if !shown.datapath.starts_with("system@") {
        return counts;
    }
    let hits = count(shown.datapath, "lookups: hit:")
        .map(|hits| ("megaflow".into(), hits))
        .into_iter()
        .collect();
    OvsCounts { hits, upcalls: count(shown.datapath, "missed:"), ..counts }
}

#[cfg(test)]
mod tests {
    use hopbench_model::plan::PortId;

    use super::*;

    #[test]
    fn each_release_s_own_output_is_read() {
        let port = |nth| DatapathPort {
            id: PortId::Uplink(nth),
            name: format!("d{nth}"),
            socket: None,
            address: None,
            queues: 1,
        };
        for (release, frames) in [("3.1", 16_672), ("3.5", 16_800), ("4.0", 22_112)] {
            let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data/releases");
            let [datapath, queues, ports, macs] =
                &["datapath", "queues", "ports", "macs"].map(|name| {
                    std::fs::read_to_string(format!("{folder}/ovs-{release}-{name}.txt")).unwrap()
                });
            let shown = || Shown { datapath, threads: const { &Pmds::new() }, queues, ports, macs };
            let counts = read(shown(), &[port(0), port(1)]);
            assert_eq!(
                counts.queues.iter().map(|queue| queue.packets).collect::<Vec<_>>(),
                [frames, 0]
            );
            assert_eq!(
                [counts.datapath_flows, counts.mac_table_size, counts.mac_evictions],
                [1, 8192, 0].map(Some)
            );
            assert_eq!(of_port(datapath, "d1", "TX", "packets:").unwrap(), frames);
            // A port's total is not that of one of its queues.
            assert!(read(shown(), &[DatapathPort { queues: 2, ..port(0) }]).queues.is_empty());
        }
    }

    #[test]
    fn a_port_s_transmit_drops_are_its_own() {
        let text = "\
  port 2: d0-a (afxdp: n_rxq=1)
    RX packets:9 errors:0 dropped:7 overruns:0 frame:0
    TX packets:0 errors:0 dropped:? aborted:0 carrier:0
  port 3: d1-a (afxdp: n_rxq=1)
    RX packets:0 errors:0 dropped:5 overruns:0 frame:0
    TX packets:9 errors:0 dropped:3 aborted:0 carrier:0";
        let drops = |port| of_port(text, port, "TX", "dropped:").ok();
        assert_eq!(["d0-a", "d1-a", "d2-a"].map(drops), [Some(u64::MAX), Some(3), None]);
    }
}
