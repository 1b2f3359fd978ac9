//! CPU time, memory and drop counters.

mod busy;
mod census;
mod connections;
mod cores;
mod cost;
mod cpu;
mod memory;
mod pmu;
mod programs;
mod sockets;
mod spinner;
mod stacks;
pub(crate) mod symbols;
mod window;

use std::collections::BTreeMap;

pub use busy::Busy;
pub use census::{Census, is_of_kernel, serves};
pub use connections::Table;
pub use cpu::{CpuTimes, Owner, PollerCycles, clock_ns, monotonic_ns, threads_of};
use hopbench_model::error::{Error, Result};
use hopbench_model::results::{Counters, OvsCounts};
pub use memory::{has_hugepages, memory_bytes};
pub use pmu::Counting;
pub use programs::{files_of, is_transient, named_by, programs_of, with_files_replaced};
use serde::{Deserialize, Serialize};
pub use sockets::{are_zero_copy, has_frame_socket, packet_socket_drops, socket_drops};
pub use spinner::{SPINNER_COMMAND, Spin, Spinners, Spinning, Spun, spin};
pub use stacks::{Sampled, Sampling, Stacks};
pub use window::Window;

/// The pollers that count their own busy time, by their CPUs.
pub type Pollers = BTreeMap<usize, PollerCycles>;

/// The busy time of each between two readings.
pub fn busy_ns_between(before: &Pollers, after: &Pollers) -> BTreeMap<usize, u64> {
    let rise =
        |(cpu, now): (&usize, &PollerCycles)| Some((*cpu, now.busy_ns_since(before.get(cpu)?)?));
    after.iter().filter_map(rise).collect()
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DatapathCounters {
    pub drops: Counters,
    /// The frames that came in on the first port, and that went out on the last of their way.
    pub passed: Option<[u64; 2]>,
    /// The frames that the far end or a guest counted and dropped, because it was told to.
    pub discarded: u64,
    pub pollers: Pollers,
    pub guest_busy_ns: u64,
    /// The frames that each real guest got, and those that went to a guest that they were not for.
    pub guests_received: Vec<u64>,
    pub strays: u64,
    /// The time of the built-in guest's writes to a tap.
    pub tap_writing_ns: u64,
    /// The frames that came to the built-in guest of `pvp` with a tag that should be gone.
    pub mistagged: u64,
    /// How often a daemon has been seen to go on after a signal had stopped it.
    pub stops: u64,
    /// The CPUs to which a user's command has its interfaces pass frames.
    pub rps_cpus: Vec<usize>,
    pub ovs: Option<OvsCounts>,
    pub memory_bytes: u64,
    pub table: Option<Table>,
    /// The frames that a user's XDP object has got on the first port, and those that it has passed to the stack.
    pub xdp_passes: Option<[u64; 2]>,
}

impl DatapathCounters {
    pub fn add_drops(&mut self, place: &str, frames: u64) {
        let total = self.drops.entry(place.into()).or_default();
        *total = total.wrapping_add(frames);
    }

    pub fn passed_since(&self, before: &DatapathCounters) -> Option<[u64; 2]> {
        let (before, after) = before.passed.zip(self.passed)?;
        Some([0, 1].map(|way| after[way].wrapping_sub(before[way])))
    }

    /// The time between the two readings of the pollers.
    pub fn ns_since(&self, before: &DatapathCounters) -> Option<u64> {
        Some(self.pollers.values().next()?.at_ns - before.pollers.values().next()?.at_ns)
    }

    /// The drop counters that have risen since `before`, and by how much.
    pub fn drops_since(&self, before: &DatapathCounters) -> Counters {
        let rise = |(place, now): (&String, &u64)| {
            (place.clone(), now.wrapping_sub(before.drops.get(place).copied().unwrap_or(0)))
        };
        self.drops.iter().map(rise).filter(|(_, rise)| *rise != 0).collect()
    }
}

/// The number that follows the first `label` in a program's output.
pub fn number_after(text: &str, label: &str) -> Result<u64> {
    let word = text
        .split_once(label)
        .and_then(|(_, rest)| rest.trim_start().split(|c: char| !c.is_ascii_digit()).next());
    word.and_then(|word| word.parse().ok())
        .ok_or_else(|| Error::failed(format!("cannot find a number after `{label}` in:\n{text}")))
}
