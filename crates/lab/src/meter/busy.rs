//! For how long each CPU has run any thread at all. That shows others' work in the gaps that a real-time thread leaves,
//! for which it never waits.

use std::collections::BTreeMap;

use hopbench_host::sysfs::read_value;

/// In nanoseconds, by CPU.
pub struct Busy(BTreeMap<usize, u64>);

/// The seventh number on a CPU's line is its run time (Documentation/scheduler/sched-stats.rst).
fn of_scheduler(text: &str) -> BTreeMap<usize, u64> {
    let cpu = |line: &str| {
        let mut words = line.strip_prefix("cpu")?.split(' ');
        Some((words.next()?.parse().ok()?, words.nth(6)?.parse().ok()?))
    };
    text.lines().filter_map(cpu).collect()
}

impl Busy {
    /// It is empty on a kernel that has neither SCHEDSTATS nor the cpuacct cgroup.
    pub fn read() -> Busy {
        let of_cgroup = || {
            let text = read_value("/sys/fs/cgroup/cpuacct/cpuacct.usage_percpu")?;
            Some(text.split(' ').map_while(|ns| ns.parse().ok()).enumerate().collect())
        };
        let of_scheduler = read_value("/proc/schedstat").map(|text| of_scheduler(&text));
        Busy(of_scheduler.or_else(of_cgroup).unwrap_or_default())
    }

    pub fn since(&self, before: &Busy, cpu: usize) -> Option<u64> {
        self.0.get(&cpu)?.checked_sub(*before.0.get(&cpu)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheduler_s_run_time_is_found() {
        let text = "version 16\ncpu0 0 0 0 0 0 0 2443157217 666419478 2827\ndomain0 3 0 0 0 0 0 0 0 0\n\
                    cpu2 0 0 0 0 0 0 3776757153 120294294 1856";
        assert_eq!(of_scheduler(text), [(0, 2443157217), (2, 3776757153)].into());
    }
}
