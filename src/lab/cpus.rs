//! CPUs by number, and keeping a thread on one.

use std::fmt;
use std::str::FromStr;

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::files::entries;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct CpuId(pub usize);

impl CpuId {
    pub fn node(self) -> Option<usize> {
        let folder = entries(format!("/sys/devices/system/cpu/cpu{self}"));
        folder.into_iter().find_map(|(name, _)| name.strip_prefix("node")?.parse().ok())
    }
}

impl fmt::Display for CpuId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The CPUs of a side: `2`, `2+6` or `2-5`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cpus(Vec<CpuId>);

impl Cpus {
    /// There must be one.
    pub fn of(cpus: &[CpuId]) -> Cpus {
        Cpus(cpus.into())
    }

    pub fn all(&self) -> &[CpuId] {
        &self.0
    }

    pub fn first(&self) -> CpuId {
        self.0[0]
    }

    /// Each in turn, for as many as are wanted.
    pub fn nth(&self, nth: usize) -> CpuId {
        self.0[nth % self.0.len()]
    }

    pub fn last(&self) -> CpuId {
        self.0[self.0.len() - 1]
    }

    /// An isolated CPU is outside the affinity, yet just what a user wants: so this tries each.
    pub fn check(&self) -> Result<()> {
        let unusable = self.0.iter().find(|&&cpu| Pinned::to(cpu).is_err());
        unusable.map_or(Ok(()), |cpu| {
            Err(Error::usage(format!(
                "CPU {cpu} does not exist, is offline, or is not allowed here"
            ))
            .help("`lscpu -e` lists the CPUs"))
        })
    }

    pub fn as_set(&self) -> CpuSet {
        let mut set = CpuSet::new();
        self.0.iter().for_each(|cpu| set.set(cpu.0));
        set
    }
}

impl FromStr for Cpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Cpus, String> {
        if text.contains(',') {
            return Err("a comma means a sweep, and CPUs are not swept: join them with +".into());
        }
        let cpu = |text: &str| text.trim().parse().ok().filter(|&id| id < CpuSet::MAX_CPU);
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            Some(cpu(first)?..=cpu(last)?).filter(|range| !range.is_empty())
        };
        let ranges: Option<Vec<_>> = text.split('+').map(range).collect();
        let cpus: Vec<CpuId> = ranges.into_iter().flatten().flatten().map(CpuId).collect();
        if cpus.is_empty() || cpus.iter().enumerate().any(|(nth, cpu)| cpus[..nth].contains(cpu)) {
            return Err("expected different CPUs, as in 2, 2+6 or 2-5".into());
        }
        Ok(Cpus(cpus))
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0.iter().map(CpuId::to_string).collect::<Vec<_>>().join("+"))
    }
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
    sched_setaffinity(thread, &Cpus::of(&[cpu]).as_set()).cannot(format!("use CPU {cpu}"))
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
