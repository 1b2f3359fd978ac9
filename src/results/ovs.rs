//! What Open vSwitch did in a trial, by its own account.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Counters, CpuUse};

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PmdCounts {
    pub cpu: usize,
    pub packets: u64,
    pub busy_cycles: u64,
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

/// A reading of its counters, or their rise between two.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct OvsCounts {
    pub pmds: Vec<PmdCounts>,
    pub queues: Vec<QueueCounts>,
    /// For each tier of cache.
    pub hits: Counters,
    pub upcalls: u64,
    pub mac_evictions: u64,
    /// These three are levels, and are those of the later reading.
    pub datapath_flows: u64,
    pub mac_entries: u64,
    pub mac_table_size: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct OvsUse {
    #[serde(flatten)]
    pub counts: OvsCounts,
    /// For each pass of a packet through the switch. A frame in `pvp` makes two.
    pub busy_cycles_per_packet: f64,
    /// For each of `pmds`.
    pub pmd_busy_percent: Vec<f64>,
    pub revalidator_percent: f64,
    /// The threads that take the kernel's upcalls.
    #[serde(default)]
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
        let less = |count: &mut u64, earlier: u64| *count = count.saturating_sub(earlier);
        for (pmd, earlier) in counts.pmds.iter_mut().zip(&before.pmds) {
            less(&mut pmd.packets, earlier.packets);
            less(&mut pmd.busy_cycles, earlier.busy_cycles);
        }
        for queue in &mut counts.queues {
            let earlier =
                before.queues.iter().find(|old| (old.port, old.queue) == (queue.port, queue.queue));
            less(&mut queue.packets, earlier.map_or(0, |earlier| earlier.packets));
        }
        counts
            .hits
            .values_mut()
            .zip(before.hits.values())
            .for_each(|(hits, earlier)| less(hits, *earlier));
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
        let total =
            |count: fn(&PmdCounts) -> u64| counts.pmds.iter().map(count).sum::<u64>() as f64;
        let of_pmd =
            |pmd: &PmdCounts| percent(&|thread| thread.polls && thread.cpu == pmd.cpu).min(100.0);
        OvsUse {
            busy_cycles_per_packet: total(|pmd| pmd.busy_cycles)
                / total(|pmd| pmd.packets).max(1.0),
            pmd_busy_percent: counts.pmds.iter().map(of_pmd).collect(),
            revalidator_percent: percent(&|thread| thread.name.starts_with("revalidator")),
            handler_percent: percent(&|thread| thread.name.starts_with("handler")),
            counts,
        }
    }
}
