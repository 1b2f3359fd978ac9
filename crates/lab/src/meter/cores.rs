//! Where a NIC's interrupts come, and what /proc/stat says of those CPUs.
//!
//! The work that follows an interrupt belongs to no thread. /proc/stat samples it at the tick, which an
//! idle CPU does not have, so at a low rate it reads too little.

use std::collections::BTreeMap;

use hopbench_host::sysfs::read_value;
use hopbench_model::results::CoreUse;
use serde::{Deserialize, Serialize};

/// A CPU that took a smaller share of the interrupts took only those of the device's housekeeping.
const LEAST_SHARE: f64 = 0.02;
const FEWEST: u64 = 8;

/// Each CPU's counts since the host started, or their rise.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Cores(BTreeMap<usize, CoreUse>);

impl Cores {
    pub fn read(times: &[(usize, procfs::CpuTime)], interrupts: &[u32]) -> Cores {
        let core = |(cpu, time): &(usize, procfs::CpuTime)| CoreUse {
            cpu: *cpu,
            interrupts: 0,
            user_ns: nanos(time.user + time.nice),
            system_ns: nanos(time.system),
            softirq_ns: nanos(time.softirq.unwrap_or(0) + time.irq.unwrap_or(0)),
        };
        let mut cores: BTreeMap<_, _> = times.iter().map(|time| (time.0, core(time))).collect();
        for number in interrupts {
            let counts =
                read_value(format!("/sys/kernel/irq/{number}/per_cpu_count")).unwrap_or_default();
            for (cpu, count) in counts.split(',').enumerate() {
                cores.entry(cpu).and_modify(|core| core.interrupts += count.parse().unwrap_or(0));
            }
        }
        Cores(cores)
    }

    /// Adds the rise between two readings.
    pub fn add(&mut self, before: &Cores, after: &Cores) {
        for (now, then) in after.0.values().filter_map(|now| Some((now, before.0.get(&now.cpu)?))) {
            let sum =
                self.0.entry(now.cpu).or_insert(CoreUse { cpu: now.cpu, ..CoreUse::default() });
            sum.interrupts += now.interrupts.saturating_sub(then.interrupts);
            sum.user_ns += now.user_ns.saturating_sub(then.user_ns);
            sum.system_ns += now.system_ns.saturating_sub(then.system_ns);
            sum.softirq_ns += now.softirq_ns.saturating_sub(then.softirq_ns);
        }
    }

    /// The CPUs that took the interrupts, and those for which `has_thread`.
    pub fn in_use(&self, has_thread: impl Fn(usize) -> bool) -> Vec<CoreUse> {
        let mut cores: Vec<CoreUse> = self.0.values().copied().collect();
        let least = LEAST_SHARE * cores.iter().map(|core| core.interrupts).sum::<u64>() as f64;
        // Under a flood a driver polls, and takes next to no interrupts.
        let is_polling = |core: &CoreUse| core.interrupts > 0 && core.softirq_ns >= 100_000_000;
        cores.retain(|core| {
            has_thread(core.cpu) || core.interrupts >= FEWEST.max(least as u64) || is_polling(core)
        });
        cores
    }
}

pub(super) fn nanos(ticks: u64) -> u64 {
    ticks * (1_000_000_000 / procfs::ticks_per_second())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_core_counts_for_its_share_of_the_interrupts_or_for_a_thread() {
        let cores = |counts: [(u64, u64); 5]| {
            let core = |(cpu, (interrupts, softirq_ns))| {
                (cpu, CoreUse { cpu, interrupts, softirq_ns, ..CoreUse::default() })
            };
            Cores(counts.into_iter().enumerate().map(core).collect())
        };
        let after = cores([(5030, 0), (15_000, 0), (5000, 0), (5000, 0), (5001, 400_000_000)]);
        let mut rise = Cores::default();
        rise.add(&cores([(5000, 0); 5]), &after);
        let used = rise.in_use(|cpu| cpu == 3);
        assert_eq!(used.iter().map(|core| core.cpu).collect::<Vec<_>>(), [1, 3, 4]);
    }
}
