//! CPU time, memory and drop counters.

mod cpu;
mod memory;
mod sockets;
mod window;

pub use cpu::{CpuTimes, PollerCycles, threads_of};
pub use memory::memory_bytes;
use serde::{Deserialize, Serialize};
pub use sockets::socket_drops;
pub use window::Window;

use crate::error::{Error, Result};
use crate::results::Counters;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DatapathCounters {
    pub drops: Counters,
    /// The frames that came in on port0, and that went out on port1.
    pub passed: Option<[u64; 2]>,
    /// The frames that the far end counted and dropped, because it was told to.
    pub discarded: u64,
    pub poller: Option<PollerCycles>,
    pub memory_bytes: u64,
}

impl DatapathCounters {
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
    let word = text.split_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    word.and_then(|word| word.parse().ok())
        .ok_or_else(|| Error::failed(format!("cannot find a number after `{label}` in:\n{text}")))
}
