//! A tracker's table of connections. The kernel's is that of the calling thread's namespace.

use hopbench_host::sysfs::read_value;
use hopbench_model::error::{Context, Result};
use hopbench_model::results::Connections;
use serde::{Deserialize, Serialize};

use super::number_after;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Table {
    pub entries: u64,
    pub limit: u64,
    /// The frames that it has dropped for lack of room, as far as it counts them.
    pub refused: u64,
    /// The memory that its entries are part of. `None` if that is the datapath's own.
    pub bytes: Option<u64>,
}

impl Table {
    pub fn of_kernel() -> Option<Table> {
        let number =
            |name| read_value(format!("/proc/sys/net/netfilter/nf_conntrack_{name}"))?.parse().ok();
        let statistics = read_value("/proc/thread-self/net/stat/nf_conntrack").unwrap_or_default();
        let mut rows = statistics.lines().map(str::split_whitespace);
        let column = rows.next().and_then(|mut names| names.position(|name| name == "drop"));
        let refused =
            rows.filter_map(|mut of_cpu| u64::from_str_radix(of_cpu.nth(column?)?, 16).ok()).sum();
        // An entry and its extensions are in several caches, so all of the host's slabs are taken.
        let slabs = number_after(&read_value("/proc/meminfo")?, "SUnreclaim:").ok()?;
        Some(Table {
            entries: number("count")?,
            limit: number("max")?,
            refused,
            bytes: Some(1024 * slabs),
        })
    }

    pub fn flush_kernel_s() -> Result<()> {
        hopbench_port::requests::flush_connections().cannot("empty the table of connections")
    }

    /// `None` for a table that is not in use.
    pub fn since(self, before: Table) -> Option<Connections> {
        (self.entries > 0).then(|| Connections {
            entries: self.entries,
            limit: self.limit,
            added: self.entries.saturating_sub(before.entries),
            added_bytes: self
                .bytes
                .zip(before.bytes)
                .map_or(0, |(now, then)| now.saturating_sub(then)),
            are_established: false,
        })
    }
}
