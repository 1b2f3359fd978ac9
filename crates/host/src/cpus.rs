//! This host's CPUs, and keeping a thread on one.

use hopbench_model::cpus::{CpuId, Cpus};
use hopbench_model::error::{Context, Error, Result};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::sysfs::entries;

pub fn numa_node(cpu: CpuId) -> Option<usize> {
    let folder = entries(format!("/sys/devices/system/cpu/cpu{cpu}"));
    folder.into_iter().find_map(|(name, _)| name.strip_prefix("node")?.parse().ok())
}

/// Fails if a thread cannot be pinned to each of `cpus`. It tries them rather than reading the
/// affinity mask, which leaves out isolated CPUs: the very ones that a user wants.
pub fn check_usable(cpus: &Cpus) -> Result<()> {
    match cpus.all().iter().find(|&&cpu| Pinned::to(cpu).is_err()) {
        Some(cpu) => Err(Error::usage(format!(
            "CPU {cpu} does not exist, is offline, or is not allowed here"
        ))
        .help("`lscpu -e` lists the CPUs")),
        None => Ok(()),
    }
}

pub fn mask(cpus: &Cpus) -> CpuSet {
    let mut set = CpuSet::new();
    cpus.all().iter().for_each(|cpu| set.set(cpu.0));
    set
}

/// The CPUs that the calling thread may use.
pub fn allowed() -> Result<Vec<CpuId>> {
    let affinity = sched_getaffinity(None).cannot("read this process's CPUs")?;
    Ok((0..CpuSet::MAX_CPU).filter(|&id| affinity.is_set(id)).map(CpuId).collect())
}

/// Keeps the calling thread on one CPU, until dropped.
pub struct Pinned {
    before: CpuSet,
}

impl Pinned {
    pub fn to(cpu: CpuId) -> Result<Pinned> {
        let before = sched_getaffinity(None).cannot("read this thread's CPUs")?;
        pin(None, cpu)?;
        Ok(Pinned { before })
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        let _ = sched_setaffinity(None, &self.before);
    }
}

pub fn pin(thread: Option<Pid>, cpu: CpuId) -> Result<()> {
    sched_setaffinity(thread, &mask(&Cpus::of(&[cpu]))).cannot(format!("use CPU {cpu}"))
}

/// Thread 0 is the calling one.
pub fn set_policy(thread: i32, policy: libc::c_int, sched_priority: libc::c_int) -> Result<()> {
    // SAFETY: the kernel only reads the parameters, which outlive the call.
    match unsafe { libc::sched_setscheduler(thread, policy, &libc::sched_param { sched_priority }) }
    {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()).cannot("change a thread's priority"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_are_joined_or_given_as_a_range() {
        assert_eq!("7+2-4".parse::<Cpus>().unwrap().to_string(), "7+2+3+4");
        for text in ["", "2,3", "5-2", "2+2", "1-3+2", "-1", "99999"] {
            assert!(text.parse::<Cpus>().is_err(), "{text}");
        }
    }
}
