//! Every thread on the host, with its owner and its CPU time. That scans all of /proc, so a trial takes one as it
//! begins and one as it ends.

use std::collections::{BTreeMap, BTreeSet};

use hopbench_model::cpus::CpuId;
use hopbench_model::error::{Context, Result};
use procfs::process::Stat;
use serde::{Deserialize, Serialize};

use super::cores::nanos;
use super::cpu::{Owner, ThreadTime};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Census {
    pub(super) threads: BTreeMap<i32, ThreadTime>,
    /// The time of the threads and children that the side's processes have had, and that have ended.
    pub(super) ended_ns: u64,
    /// The side's processes, each with whether it has ended, and the page faults of the children that it has reaped.
    /// Those rise with every child, however brief.
    pub(super) processes: BTreeMap<i32, (bool, u64)>,
    /// For each of the others' processes, the time of the children that it has reaped.
    pub(super) others_reaped_ns: BTreeMap<i32, u64>,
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

impl Census {
    /// `owner_of` is given each process and kernel thread. One that ends meanwhile is left out.
    pub fn take(owner_of: impl Fn(&Stat) -> Owner) -> Result<Census> {
        let mut census = Census::default();
        for process in procfs::process::all_processes().cannot("list the processes")?.flatten() {
            let Ok((stat, tasks)) = process.stat().and_then(|stat| Ok((stat, process.tasks()?)))
            else {
                continue;
            };
            let (owner, mut living_ns) = (owner_of(&stat), 0);
            for task in tasks.flatten() {
                let Ok(thread) = ThreadTime::of(&task, owner) else { continue };
                living_ns += thread.run_ns;
                census.threads.insert(task.tid, thread);
            }
            let reaped_ns = nanos((stat.cutime + stat.cstime) as u64);
            if owner == Owner::Side {
                census.processes.insert(stat.pid, (stat.state == 'Z', stat.cminflt));
                census.ended_ns +=
                    process_ns(stat.pid).unwrap_or(0).saturating_sub(living_ns) + reaped_ns;
            } else if owner == Owner::Other && reaped_ns > 0 {
                census.others_reaped_ns.insert(stat.pid, reaped_ns);
            }
        }
        Ok(census)
    }

    /// Whether the side has no process left.
    pub fn is_deserted(&self) -> bool {
        self.processes.values().all(|&(has_ended, _)| has_ended)
    }

    /// Whether none of the side's processes has begun or ended since `before`.
    pub fn has_same_processes(&self, before: &Census) -> bool {
        self.processes == before.processes
    }

    /// All the threads that are not others'.
    pub fn own_threads(&self) -> impl Iterator<Item = i32> {
        self.threads.iter().filter(|(_, thread)| thread.owner != Owner::Other).map(|(&id, _)| id)
    }

    /// Leaves out those of `threads` that it took for others'. They belong to labs that take turns with this one.
    pub fn forget(&mut self, threads: &BTreeSet<i32>) {
        self.threads.retain(|id, thread| thread.owner != Owner::Other || !threads.contains(id));
        self.others_reaped_ns.retain(|id, _| !threads.contains(id));
    }

    /// The threads that [`CpuTimes`](super::CpuTimes) reads.
    pub fn of_lab(&self) -> Vec<(i32, Owner)> {
        let all = self.threads.iter().map(|(&id, thread)| (id, thread.owner));
        all.filter(|(_, owner)| [Owner::Side, Owner::Kernel, Owner::Guest].contains(owner))
            .collect()
    }
}

/// Whether it is a kernel thread.
pub fn is_of_kernel(process: &Stat) -> bool {
    process.flags & libc::PF_KTHREAD as u32 != 0
}

/// Whether it is one of the kernel threads that do the deferred work of one of `cpus`.
pub fn serves(process: &Stat, cpus: &[CpuId]) -> bool {
    let Some((kind, rest)) = process.comm.split_once('/') else { return false };
    let cpu = rest.split(':').next().and_then(|cpu| cpu.parse().ok());
    is_of_kernel(process)
        && ["ksoftirqd", "kworker", "backlog_napi"].contains(&kind)
        && cpu.is_some_and(|cpu| cpus.contains(&CpuId(cpu)))
}
