//! CPU time, from the scheduler's account of each thread.
//!
//! The user, system and softirq times in /proc/stat are sampled at the tick, and alias with paced
//! traffic. A thread's `schedstat` is measured, so every figure comes from that.

use std::collections::BTreeMap;

use hopbench_host::sysfs::{entries, read_value};
use hopbench_model::cpus::CpuId;
use hopbench_model::error::{Context, Result};
use procfs::process::{Process, Task};
use procfs::{CurrentSI, KernelStats};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::cores::{Cores, nanos};

pub fn monotonic_ns() -> u64 {
    clock_ns(ClockId::Monotonic)
}

pub fn clock_ns(clock: ClockId) -> u64 {
    let now = clock_gettime(clock);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

fn real_time_share() -> Option<f64> {
    let setting =
        |name| read_value(format!("/proc/sys/kernel/sched_rt_{name}_us"))?.parse::<u32>().ok();
    Some(f64::from(setting("runtime")?) / f64::from(setting("period")?))
        .filter(|&share| share < 1.0)
}

pub fn threads_of(processes: &[i32]) -> Vec<i32> {
    let tasks = processes.iter().flat_map(|pid| entries(format!("/proc/{pid}/task")));
    tasks.filter_map(|(id, _)| id.parse().ok()).collect()
}

/// The counter by which Open vSwitch times its pollers, where this program can read it too.
fn cycle_counter() -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction, and it touches no memory.
    let cycles = Some(unsafe { std::arch::x86_64::_rdtsc() });
    #[cfg(target_arch = "aarch64")]
    let cycles = {
        let cycles: u64;
        // SAFETY: Linux lets user space read this register, and that touches no memory.
        unsafe { std::arch::asm!("mrs {}, cntvct_el0", out(reg) cycles) };
        Some(cycles)
    };
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let cycles = None;
    cycles
}

/// A poller's own count of its busy time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PollerCycles {
    pub(super) at_ns: u64,
    pub busy: u64,
    /// The time of the reading, in the unit of `busy`.
    clock: u64,
}

impl PollerCycles {
    /// Busy and idle cycles leave out the time for which a poller sleeps, so their sum is a poor clock.
    pub fn now(busy: u64, idle: u64) -> PollerCycles {
        PollerCycles {
            at_ns: monotonic_ns(),
            busy,
            clock: cycle_counter().unwrap_or(busy.wrapping_add(idle)),
        }
    }

    pub fn of_busy_ns(busy: u64) -> PollerCycles {
        let at_ns = monotonic_ns();
        PollerCycles { at_ns, busy, clock: at_ns }
    }

    pub fn busy_ns_since(&self, before: &PollerCycles) -> Option<u64> {
        let (busy, all) =
            (self.busy.checked_sub(before.busy)?, self.clock.checked_sub(before.clock)?);
        (all > 0).then(|| ((self.at_ns - before.at_ns) as f64 * busy as f64 / all as f64) as u64)
    }
}

/// Whose work a thread does, as one side of a lab sees it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Owner {
    /// It belongs to one of the side's processes.
    Side,
    /// It is a kernel thread that works for the side.
    Kernel,
    Guest,
    /// It is hopbench's own, and does no work on frames that is measured.
    Hopbench,
    Other,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ThreadTime {
    pub name: String,
    /// Where it ran last.
    pub cpu: CpuId,
    pub run_ns: u64,
    /// The time for which it was ready to run, and another thread had its CPU.
    pub wait_ns: u64,
    pub owner: Owner,
}

impl ThreadTime {
    pub fn of(task: &Task, owner: Owner) -> procfs::ProcResult<ThreadTime> {
        let (stat, times) = (task.stat()?, task.schedstat()?);
        let cpu = CpuId(stat.processor.unwrap_or_default() as usize);
        Ok(ThreadTime {
            name: stat.comm,
            cpu,
            run_ns: times.sum_exec_runtime,
            wait_ns: times.run_delay,
            owner,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct CpuTime {
    pub idle_ns: u64,
    pub stolen_ns: u64,
}

/// A reading of a side's own threads, and of the CPUs. It is cheap enough to take round each slice of a trial.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CpuTimes {
    pub(super) at_ns: u64,
    pub(super) threads: BTreeMap<i32, ThreadTime>,
    pub(super) cpus: BTreeMap<usize, CpuTime>,
    /// The share of a CPU that real-time threads may have, if there is a limit.
    pub(super) real_time_share: Option<f64>,
    /// On the nic wire.
    pub(super) cores: Option<Cores>,
}

impl CpuTimes {
    /// `threads` come from a census. On the nic wire it is given the side's `interrupts`.
    pub fn read(threads: &[(i32, Owner)], interrupts: Option<&[u32]>) -> Result<CpuTimes> {
        let thread = |&(id, owner): &(i32, Owner)| {
            procfs::ProcResult::Ok((
                id,
                ThreadTime::of(&Process::new(id)?.task_from_tid(id)?, owner)?,
            ))
        };
        let has_ended = |outcome: &_| matches!(outcome, Err(procfs::ProcError::NotFound(_)));
        let threads: procfs::ProcResult<BTreeMap<_, _>> =
            threads.iter().map(thread).filter(|outcome| !has_ended(outcome)).collect();
        let threads = threads.cannot("read a thread's CPU time")?;

        let times = KernelStats::current().cannot("read /proc/stat")?.cpu_time;
        let at_ns = monotonic_ns();
        let online = |cpu: &usize| {
            read_value(format!("/sys/devices/system/cpu/cpu{cpu}/online")).as_deref() != Some("0")
        };
        let times: Vec<_> = (0..).filter(online).zip(times).collect();
        let cores = interrupts.map(|interrupts| Cores::read(&times, interrupts));
        let cpus = times.into_iter().map(|(cpu, time)| {
            let idle_ns = nanos(time.idle + time.iowait.unwrap_or(0));
            (cpu, CpuTime { idle_ns, stolen_ns: nanos(time.steal.unwrap_or(0)) })
        });
        Ok(CpuTimes {
            at_ns,
            cpus: cpus.collect(),
            threads,
            cores,
            real_time_share: real_time_share(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cycles_become_time_without_knowing_their_frequency() {
        let before = PollerCycles { at_ns: 100, busy: 10, clock: 30 };
        let after = PollerCycles { at_ns: 1100, busy: 760, clock: 3030 };
        assert_eq!(after.busy_ns_since(&before), Some(250));
        assert_eq!(before.busy_ns_since(&before), None);
    }
}
