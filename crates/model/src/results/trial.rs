//! The record of one timed run of traffic.

use super::{Counters, CpuLoad, CpuUse, Fault, LimitedBy, Surroundings, ThreadUse};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DelayVariation, Delays, Ledger, OvsUse, Reordering, Trace};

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
    /// It failed a check, or the tester fell short, and it was run again.
    Spoilt,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Trial {
    /// From 1.
    pub repeat: u32,
    pub role: Role,
    pub limited_by: LimitedBy,
    /// What its checks found.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<Fault>,
    #[serde(default)]
    pub surroundings: Surroundings,
    #[serde(serialize_with = "serialize_rate")]
    pub asked_pps: Option<f64>,
    /// The tester sent as fast as the frames came back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub self_clocked: bool,
    pub offered_pps: f64,
    pub pps: f64,
    pub gbps: f64,
    pub duration_ns: u64,
    #[serde(default, skip_serializing_if = "Ledger::is_empty")]
    pub ledger: Ledger,
    /// `None` if it ran unbroken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slices: Option<Slices>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<ProgramUse>,
    /// `None` if the datapath tracks none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub connections: Option<Connections>,
    /// Of the frames that a user's XDP object got on the first port, the share that it passed to the stack.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xdp_passed_percent: Option<f64>,
    /// Only a trial that gives no figure is traced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
}

/// The datapath's table of connections.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Connections {
    /// As the trial ended.
    pub entries: u64,
    pub limit: u64,
    /// The rise of the entries in the trial, and of the memory that they are in.
    pub added: u64,
    pub added_bytes: u64,
    /// The tester had opened each flow with a handshake.
    pub are_established: bool,
}

impl Connections {
    pub fn is_full(&self) -> bool {
        self.entries >= self.limit - self.limit / 100
    }
}

/// How a trial was cut up.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Slices {
    /// Those that its figures and its ledger come from.
    pub kept: u32,
    /// Those in which the machine took a CPU away.
    pub run_again: u32,
    /// Frames went missing that no counter explains, so the rest of the trial ran in one piece.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ended_unbroken: bool,
    /// The datapath stalled until after the end of a slice, and so was spared frames that it would have lost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stalled: bool,
    /// Trials that took turns with one another have the same number.
    pub round: Option<u32>,
}

/// The runs of an XDP program by itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ProgramUse {
    pub runs: u64,
    /// Those that took long, and that the machine's interrupts explain. They are not in the mean.
    pub interrupted: u64,
    /// The mean time that the kernel counted for a run, and for one of a program that does nothing.
    pub ns: f64,
    pub empty_ns: f64,
    /// How often it returned each verdict.
    pub verdicts: Counters,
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
    /// The sum of the times for which it did not look at the clock for over a millisecond.
    #[serde(default)]
    pub paused_ns: u64,
    /// The time for which the scheduler did not run it.
    #[serde(default)]
    pub off_cpu_ns: u64,
    /// The share of the trial's time in which frames went missing.
    pub lossy_percent: f64,
    /// It stopped early, because nothing got through.
    pub gave_up: bool,
}

/// A rate that was asked for. A whole one is an integer, as scripts expect.
pub fn rate_as_json(pps: Option<f64>) -> serde_json::Value {
    pps.map(|pps| if pps.fract() == 0.0 { serde_json::Value::from(pps as u64) } else { pps.into() })
        .into()
}

fn serialize_rate<S: serde::Serializer>(
    pps: &Option<f64>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    rate_as_json(*pps).serialize(serializer)
}
