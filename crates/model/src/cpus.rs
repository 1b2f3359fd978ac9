//! CPUs by number.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// As many as an affinity mask holds.
const MOST_CPUS: usize = 1024;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub struct CpuId(pub usize);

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
}

impl FromStr for Cpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Cpus, String> {
        if text.contains(',') {
            return Err("a comma means a sweep, and CPUs are not swept: join them with +".into());
        }
        let cpu = |text: &str| text.trim().parse().ok().filter(|&id| id < MOST_CPUS);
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
