//! What Open vSwitch did in a trial, by its own account.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Counters, CpuUse};

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PmdCounts {
    pub cpu: usize,
    pub packets: Option<u64>,
    pub busy_cycles: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct QueueCounts {
    /// From 0: the ports that face the tester, and then those that face guests.
    pub port: usize,
    pub queue: u64,
    /// That of the PMD that polls it.
    pub cpu: usize,
    pub packets: u64,
}

/// A reading of its counters, or their rise between two. What it did not tell is null, or absent from a list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct OvsCounts {
    pub pmds: Vec<PmdCounts>,
    pub queues: Vec<QueueCounts>,
    /// For each tier of cache.
    pub hits: Counters,
    pub upcalls: Option<u64>,
    pub mac_evictions: Option<u64>,
    /// These three are levels, and are those of the later reading.
    pub datapath_flows: Option<u64>,
    pub mac_entries: Option<u64>,
    pub mac_table_size: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct OvsUse {
    #[serde(flatten)]
    pub counts: OvsCounts,
    /// For each pass of a packet through the switch. A frame in `pvp` makes two.
    pub busy_cycles_per_packet: Option<f64>,
    /// For each of `pmds`.
    pub pmd_busy_percent: Vec<f64>,
    pub revalidator_percent: f64,
    /// The threads that take the kernel's upcalls.
    pub handler_percent: f64,
}

impl OvsUse {
    pub fn between(
        before: &OvsCounts,
        after: &OvsCounts,
        cpu: &CpuUse,
        duration_ns: u64,
    ) -> OvsUse {
        let mut counts = after.clone();
        let less = |count: &mut Option<u64>, earlier: Option<u64>| {
            *count = count.zip(earlier).map(|(now, then)| now.saturating_sub(then));
        };
        for pmd in &mut counts.pmds {
            let earlier = before.pmds.iter().find(|old| old.cpu == pmd.cpu);
            less(&mut pmd.packets, earlier.and_then(|earlier| earlier.packets));
            less(&mut pmd.busy_cycles, earlier.and_then(|earlier| earlier.busy_cycles));
        }
        counts.queues.retain_mut(|queue| {
            let earlier =
                before.queues.iter().find(|old| (old.port, old.queue) == (queue.port, queue.queue));
            earlier
                .map(|earlier| queue.packets = queue.packets.saturating_sub(earlier.packets))
                .is_some()
        });
        counts.hits.retain(|tier, hits| {
            before.hits.get(tier).map(|earlier| *hits = hits.saturating_sub(*earlier)).is_some()
        });
        less(&mut counts.upcalls, before.upcalls);
        less(&mut counts.mac_evictions, before.mac_evictions);

        let percent = |is_it: &dyn Fn(&super::ThreadUse) -> bool| {
            let busy_ns: u64 = cpu
                .threads
                .iter()
                .filter(|thread| is_it(thread))
                .map(|thread| thread.busy_ns)
                .sum();
            100.0 * busy_ns as f64 / duration_ns as f64
        };
        let total = |count: fn(&PmdCounts) -> Option<u64>| {
            counts.pmds.iter().map(count).sum::<Option<u64>>()
        };
        let packets = total(|pmd| pmd.packets).filter(|&packets| packets > 0);
        let of_pmd =
            |pmd: &PmdCounts| percent(&|thread| thread.polls && thread.cpu == pmd.cpu).min(100.0);
        OvsUse {
            busy_cycles_per_packet: total(|pmd| pmd.busy_cycles)
                .zip(packets)
                .map(|(cycles, packets)| cycles as f64 / packets as f64),
            pmd_busy_percent: counts.pmds.iter().map(of_pmd).collect(),
            revalidator_percent: percent(&|thread| thread.name.starts_with("revalidator")),
            handler_percent: percent(&|thread| thread.name.starts_with("handler")),
            counts,
        }
    }
}
