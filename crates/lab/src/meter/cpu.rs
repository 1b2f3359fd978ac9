//! CPU time, from the scheduler's account of each thread.
//!
//! The user, system and softirq times in /proc/stat are sampled at the tick, and alias with paced
//! traffic. A thread's `schedstat` is measured, so every figure comes from that.

use super::cores::nanos;
use std::collections::BTreeMap;

use hopbench_host::sysfs::{entries, processes, read_value};
use hopbench_model::cpus::CpuId;
use hopbench_model::error::{Context, Result};
use procfs::process::{Process, Stat};
use procfs::{CurrentSI, KernelStats};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::cores::Cores;

fn monotonic_ns() -> u64 {
    clock_ns(ClockId::Monotonic)
}

pub fn clock_ns(clock: ClockId) -> u64 {
    let now = clock_gettime(clock);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

/// The time of all the threads that a process has had.
fn process_ns(pid: i32) -> Option<u64> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call writes only the value that it is given a reference to.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    is_read.then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}

/// With NICs, ksoftirqd's time is the lab's own.
fn processes_ns(has_nics: bool) -> Result<Vec<(i32, u64)>> {
    let ticks = |stat: &Stat| stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64;
    let counted = processes()?.filter(|stat| !(has_nics && stat.comm.starts_with("ksoftirqd/")));
    Ok(counted.map(|stat| (stat.pid, nanos(ticks(&stat)))).collect())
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

/// A poller's own account of its loop, in a unit of its choosing.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PollerCycles {
    pub(super) at_ns: u64,
    pub busy: u64,
    pub idle: u64,
}

impl PollerCycles {
    pub fn now(busy: u64, idle: u64) -> PollerCycles {
        PollerCycles { at_ns: monotonic_ns(), busy, idle }
    }

    /// For one that counts only its busy time.
    pub fn of_busy_ns(busy: u64) -> PollerCycles {
        let at_ns = monotonic_ns();
        PollerCycles { at_ns, busy, idle: at_ns.saturating_sub(busy) }
    }

    /// Busy and idle cycles together span the time between two readings, which gives their unit.
    pub fn busy_ns_since(&self, before: &PollerCycles) -> Option<u64> {
        let busy = self.busy.checked_sub(before.busy)?;
        let all = (self.busy + self.idle).checked_sub(before.busy + before.idle)?;
        (all > 0).then(|| ((self.at_ns - before.at_ns) as f64 * busy as f64 / all as f64) as u64)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct ThreadTime {
    pub(super) name: String,
    /// Where it ran last.
    pub(super) cpu: CpuId,
    pub(super) run_ns: u64,
    pub(super) is_guest: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct CpuTime {
    pub(super) idle_ns: u64,
    pub(super) stolen_ns: u64,
}

/// A reading of some threads, and of the CPUs that they are on.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CpuTimes {
    pub(super) at_ns: u64,
    pub(super) threads: BTreeMap<i32, ThreadTime>,
    pub(super) cpus: BTreeMap<usize, CpuTime>,
    /// The CPU time of each process on the host, with that of the children that it has reaped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) processes_ns: Vec<(i32, u64)>,
    /// The share of a CPU that real-time threads may have, if there is a limit.
    pub(super) real_time_share: Option<f64>,
    /// The time of the processes' threads and children that have ended, where that is counted.
    pub(super) ended_ns: Option<u64>,
    /// On the nic wire.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) cores: Option<Cores>,
}

impl CpuTimes {
    /// Marks the threads that are in the lab, and are not the datapath's.
    pub fn with_guests(mut self, guests: &[i32]) -> CpuTimes {
        self.threads.iter_mut().for_each(|(id, thread)| thread.is_guest = guests.contains(id));
        self
    }

    /// Adds what `processes`, whose threads it has, used in threads and children that have ended.
    pub fn with_ended(self, processes: &[i32]) -> CpuTimes {
        let ended = |&pid: &i32| {
            let stat = Process::new(pid).ok()?.stat().ok()?;
            let threads = threads_of(&[pid]);
            let living: u64 =
                threads.iter().filter_map(|id| Some(self.threads.get(id)?.run_ns)).sum();
            Some(
                process_ns(pid)?.saturating_sub(living) + nanos((stat.cutime + stat.cstime) as u64),
            )
        };
        CpuTimes { ended_ns: Some(processes.iter().filter_map(ended).sum()), ..self }
    }

    /// On the nic wire it is given the side's `interrupts`.
    pub fn read(threads: &[i32], interrupts: Option<&[u32]>) -> Result<CpuTimes> {
        let thread = |&id: &i32| {
            let task = Process::new(id)?.task_from_tid(id)?;
            let (stat, run_ns) = (task.stat()?, task.schedstat()?.sum_exec_runtime);
            let cpu = CpuId(stat.processor.unwrap_or_default() as usize);
            procfs::ProcResult::Ok((
                id,
                ThreadTime { name: stat.comm, cpu, run_ns, is_guest: false },
            ))
        };
        let has_ended = |outcome: &_| matches!(outcome, Err(procfs::ProcError::NotFound(_)));
        let threads: procfs::ProcResult<BTreeMap<_, _>> =
            threads.iter().map(thread).filter(|outcome| !has_ended(outcome)).collect();
        let threads = threads.cannot("read a thread's CPU time")?;

        let online = |cpu: &usize| {
            read_value(format!("/sys/devices/system/cpu/cpu{cpu}/online")).as_deref() != Some("0")
        };
        let times = KernelStats::current().cannot("read /proc/stat")?.cpu_time;
        let times: Vec<_> = (0..).filter(online).zip(times).collect();
        let cores = interrupts.map(|interrupts| Cores::read(&times, interrupts));
        let cpus = times.into_iter().map(|(cpu, time)| {
            let idle_ns = nanos(time.idle + time.iowait.unwrap_or(0));
            (cpu, CpuTime { idle_ns, stolen_ns: nanos(time.steal.unwrap_or(0)) })
        });
        let has_thread = |id: usize| threads.values().any(|thread| thread.cpu.0 == id);
        let cpus = cpus.filter(|(id, _)| cores.is_some() || has_thread(*id));
        let (at_ns, cpus) = (monotonic_ns(), cpus.collect());
        Ok(CpuTimes {
            at_ns,
            cpus,
            threads,
            processes_ns: processes_ns(cores.is_some())?,
            cores,
            real_time_share: real_time_share(),
            ended_ns: None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cycles_become_time_without_knowing_their_frequency() {
        let before = PollerCycles { at_ns: 100, busy: 10, idle: 20 };
        let after = PollerCycles { at_ns: 1100, busy: 760, idle: 2270 };
        assert_eq!(after.busy_ns_since(&before), Some(250));
        assert_eq!(before.busy_ns_since(&before), None);
    }
}
