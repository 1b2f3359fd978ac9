//! Which CPUs the tester, the datapath and the guests have.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::cpus::{CpuId, Cpus};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Placement {
    /// The worker runs on the first, and the kernel receives for it on the last.
    pub tester: Cpus,
    /// The kernel receives on the first, and pollers run on the last.
    pub datapath: Cpus,
    /// Those of each guest that is a program of its own, in turn. Before `for_lab`, those that were asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub guests: Vec<CpuId>,
    /// The datapath is on another host, or out of reach.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_apart: bool,
    #[serde(default, skip_serializing_if = "Reserve::is_empty")]
    #[schemars(skip)]
    pub reserve: Reserve,
}

/// What the datapath's host has beyond that. It is not kept with results.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reserve {
    /// The CPUs for a lab that needs more, the best first. The tester's own come last.
    pub spare: Vec<CpuId>,
    pub datapath_may_grow: bool,
    /// The core of each CPU.
    pub cores: BTreeMap<usize, usize>,
}

impl Reserve {
    fn is_empty(&self) -> bool {
        self.cores.is_empty()
    }
}

impl Placement {
    pub fn bare(&self) -> Placement {
        Placement { reserve: Reserve::default(), ..self.clone() }
    }

    /// The CPUs of a virtual machine that holds the labs: those of both sides, and a few for pollers and guests.
    pub fn for_machine(&self) -> Cpus {
        const SPARE: usize = 4;
        let sides = self.tester.all().iter().chain(self.datapath.all()).chain(&self.guests);
        let spare =
            self.reserve.spare.iter().take(if self.reserve.datapath_may_grow { SPARE } else { 0 });
        let mut all: Vec<CpuId> = sides.chain(spare).copied().collect();
        all.sort_by_key(|cpu| cpu.0);
        all.dedup();
        Cpus::of(&all)
    }

    /// The most workers on a NIC. Each spins, so its queue's interrupts get another CPU.
    pub fn workers_on_nic(&self) -> usize {
        (self.tester.all().len() / 2).max(1)
    }

    /// Where the kernel receives for that many workers: on the CPUs that they leave, or else on theirs.
    pub fn tester_receiving(&self, workers: usize) -> Cpus {
        let all = self.tester.all();
        Cpus::of(if all.len() > workers { &all[workers..] } else { all })
    }
}
