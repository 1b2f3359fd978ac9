//! Counts the frames that a user's rules and meters have dropped.

use hopbench_model::error::Result;
use hopbench_model::results::{Counters, NO_RULE, OVS_METER, OVS_RULE};

use super::Ovs;
use super::loading::PROTOCOLS;
use crate::blueprint::Blueprint;
use crate::meter::{DatapathCounters, number_after};
use crate::node::Node;

/// The table and the match of each flow of `dump-flows` that drops, with its packets.
fn dropping_flows(flows: &str) -> impl Iterator<Item = (String, u64)> {
    flows.lines().filter_map(|line| {
        let line = line.strip_suffix(" actions=drop")?;
        let packets = number_after(line, "n_packets=").ok().filter(|&packets| packets > 0)?;
        // Only the counters end in a comma, and a flow that matches everything has nothing after them.
        let fields =
            line.rsplit(' ').next().filter(|fields| !fields.ends_with(',')).unwrap_or("any");
        Some((format!("table={},{fields}", number_after(line, "table=").ok()?), packets))
    })
}

/// Each table of `dump-tables`, with the packets that matched none of its flows.
fn misses(tables: &str) -> impl Iterator<Item = (String, u64)> {
    tables.split("  table ").skip(1).filter_map(|table| {
        let count = |label| number_after(table, label).ok();
        Some((
            format!("table={}, {NO_RULE}", count("")?),
            count("lookup=")?.checked_sub(count("matched=")?)?,
        ))
    })
}

/// Each meter of `meter-stats`, with the packets that its bands have dropped.
fn metered(meters: &str) -> impl Iterator<Item = (String, u64)> {
    meters.split("meter:").skip(1).filter_map(|meter| {
        let bands =
            meter.split(": packet_count:").skip(1).filter_map(|band| number_after(band, "").ok());
        Some((number_after(meter, "").ok()?.to_string(), bands.sum()))
    })
}

impl Ovs {
    pub(super) fn rule_drops(self, lab: &Blueprint, node: &mut Node) -> Result<Counters> {
        let mut counters = DatapathCounters::default();
        // The flows' counts come from the datapath twice a second.
        node.run(&self.program(lab, "ovs-appctl", "revalidator/wait"))?;
        let mut dump = |what: &str| {
            node.run(&self.program(lab, "ovs-ofctl", format!("{PROTOCOLS} --no-names {what} br0")))
        };
        let (flows, tables, meters) =
            (dump("dump-flows")?, dump("dump-tables")?, dump("meter-stats")?);
        let named = |field: &str| {
            let port = field
                .strip_prefix("in_port=")
                .and_then(|number| lab.ports.get(number.parse::<usize>().ok()?.checked_sub(1)?));
            port.map_or(field.into(), |port| format!("in_port={}", port.id))
        };
        for (rule, packets) in dropping_flows(&flows).chain(misses(&tables)) {
            counters.add_drops(
                &format!("{OVS_RULE}{}", rule.split(',').map(named).collect::<Vec<_>>().join(",")),
                packets,
            );
        }
        metered(&meters).for_each(|(meter, packets)| {
            counters.add_drops(&format!("{OVS_METER}{meter}"), packets)
        });
        Ok(counters.drops)
    }
}
