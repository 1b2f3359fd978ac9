//! How the CPUs were used in a trial.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The CPU time of the datapath's side.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CpuUse {
    pub busy_ns: u64,
    /// The part of `busy_ns` that a poller may have spent idle or pre-empted.
    pub doubtful_ns: u64,
    /// The cores that it occupied, with a poller's spinning.
    pub percent: f64,
    /// Whether the poller's own counters gave its busy time. `None` without a poller.
    pub poller_counted: Option<bool>,
    /// The receive thread ran for just the share that the kernel allows real-time threads.
    pub throttled: bool,
    pub threads: Vec<ThreadUse>,
    /// On the nic wire: the CPUs that ran its threads or took its ports' interrupts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cores: Vec<CoreUse>,
    /// Those of its threads, in a trial that counted them with the host's PMU.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instructions: Option<u64>,
}

impl CpuUse {
    pub fn has_poller(&self, cpu: usize) -> bool {
        self.threads.iter().any(|thread| thread.polls && thread.cpu == cpu)
    }
}

/// Stands among the threads for the work that follows a NIC's interrupts, as /proc/stat samples it.
pub const SOFTIRQ: &str = "(softirq)";

/// A CPU's time as /proc/stat samples it. `softirq_ns` has that of the interrupts themselves too.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct CoreUse {
    pub cpu: usize,
    /// Those of the datapath's ports.
    pub interrupts: u64,
    pub user_ns: u64,
    pub system_ns: u64,
    pub softirq_ns: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ThreadUse {
    pub name: String,
    pub cpu: usize,
    pub polls: bool,
    pub run_ns: u64,
    pub busy_ns: u64,
}

/// The books of one of the lab's CPUs: `busy_ns = own_ns + kernel_ns + lab_ns + foreign_ns + left_over_ns`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CpuLoad {
    pub cpu: usize,
    /// The books are those of the datapath's side, and not the tester's.
    pub of_datapath: bool,
    pub window_ns: u64,
    /// Known only if the CPU never slept, or a spinner ran on it. The kernel's count of idle time is not exact.
    pub busy_ns: Option<u64>,
    /// Taken by that side's processes.
    pub own_ns: u64,
    /// Taken by the kernel's threads that work for that side.
    pub kernel_ns: u64,
    /// Taken by the guests, and by the other side.
    pub lab_ns: u64,
    /// Taken by other processes.
    pub foreign_ns: u64,
    /// The busiest of those, each with its time.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<(String, u64)>,
    /// Busy time that belongs to no thread, such as that of interrupts.
    pub left_over_ns: Option<i64>,
    /// Taken by a hypervisor.
    pub stolen_ns: u64,
    /// The CPU is not the tester's host's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub on_dut: bool,
}

impl CpuLoad {
    /// /proc/stat gives idle and stolen time in such steps.
    pub const RESOLUTION_NS: u64 = 10_000_000;

    /// Closes the books, given the CPU's whole busy time.
    pub fn close(&mut self, busy_ns: u64) {
        let explained_ns = self.own_ns + self.kernel_ns + self.lab_ns + self.foreign_ns;
        (self.busy_ns, self.left_over_ns) =
            (Some(busy_ns), Some(busy_ns as i64 - explained_ns as i64));
    }
}
