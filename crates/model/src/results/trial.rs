//! The record of one timed run of traffic.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DelayVariation, Delays, Ledger, OvsUse, Reordering};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LimitedBy {
    LineRate,
    None,
    Tester,
    Guest,
    Datapath,
    #[default]
    Unknown,
}

impl LimitedBy {
    /// What most repeats found. Short of a majority, doubt falls on the tester.
    pub fn of_repeats(repeats: &[LimitedBy]) -> LimitedBy {
        let count = |limit: &LimitedBy| repeats.iter().filter(|other| *other == limit).count();
        let majority = repeats.iter().find(|limit| 2 * count(limit) > repeats.len());
        let tester = repeats.iter().find(|limit| **limit == LimitedBy::Tester);
        majority.or(tester).copied().unwrap_or_default()
    }
}

impl fmt::Display for LimitedBy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Its repeat's figures come from it.
    Result,
    /// Some further figures come from it.
    Extra,
    /// A step towards those.
    #[default]
    Search,
    /// The tester fell short, and it was run again.
    Spoilt,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Trial {
    /// From 1.
    pub repeat: u32,
    pub role: Role,
    pub limited_by: LimitedBy,
    pub asked_pps: Option<u64>,
    pub offered_pps: f64,
    pub pps: f64,
    pub gbps: f64,
    pub duration_ns: u64,
    #[serde(default, skip_serializing_if = "Ledger::is_empty")]
    pub ledger: Ledger,
    pub tester: TesterUse,
    pub cpu: CpuUse,
    pub loads: Vec<CpuLoad>,
    pub memory_bytes: u64,
    pub ovs: Option<OvsUse>,
    pub reordering: Reordering,
    pub latency: Option<Delays>,
    pub delay_variation: Option<DelayVariation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spinner: Option<SpinnerUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tcp: Option<TcpUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guests: Option<GuestUse>,
}

/// What guests that are programs of their own did. None of it is in the datapath's `cpu`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct GuestUse {
    /// By each guest.
    pub received: Vec<u64>,
    /// A virtual machine's vCPUs have names such as `CPU 0/KVM`.
    pub threads: Vec<ThreadUse>,
}

/// What a process that only spins got of the datapath's first CPU. On the nic wire it is the mean of its CPUs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SpinnerUse {
    /// With no traffic.
    pub idle_left_percent: f64,
    pub left_percent: f64,
}

/// What the two ends of a TCP test saw.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum TcpUse {
    Stream { bytes: u64, retransmits: u64, tester_busy_percent: f64 },
    Transactions { mean_ns: f64, stddev_ns: f64, round_trips: Delays },
}

/// How the tester spent a trial.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TesterUse {
    pub idle_ns: u64,
    pub ring_wait_ns: u64,
    pub worst_lateness_ns: u64,
    pub longest_pause_ns: u64,
    /// The share of the trial's time in which frames went missing.
    pub lossy_percent: f64,
    /// It stopped early, because nothing got through.
    pub gave_up: bool,
}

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

/// What else ran on one of the lab's CPUs.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CpuLoad {
    pub cpu: usize,
    pub window_ns: u64,
    /// Taken by other processes.
    pub foreign_ns: u64,
    /// Taken by a hypervisor.
    pub stolen_ns: u64,
    /// The CPU is not the tester's host's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub on_dut: bool,
}

#[cfg(test)]
mod tests {
    use super::LimitedBy::{self, Datapath, None, Tester, Unknown};

    #[test]
    fn only_a_majority_blames_the_datapath() {
        assert_eq!(LimitedBy::of_repeats(&[Datapath, Tester, Datapath]), Datapath);
        assert_eq!(LimitedBy::of_repeats(&[Datapath, Tester]), Tester);
        assert_eq!(LimitedBy::of_repeats(&[Datapath, None]), Unknown);
    }
}
