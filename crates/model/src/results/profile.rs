//! Where a datapath's time went, and what the kernel saw of its frames.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Counters;

/// The stacks of the datapath's side, from a trial of their own. Every share is of its busy time.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Profile {
    /// What it was sampled by: `cycles` or `cpu-clock`.
    pub event: String,
    /// Without those of a poller's idle spinning.
    pub samples: u64,
    /// They add up to 1.
    pub parts: BTreeMap<String, f64>,
    /// The busiest, each without its callees.
    pub functions: Vec<Function>,
    /// The share of the functions that have no name. Each stands among `functions` as its file, in brackets.
    pub unnamed: f64,
    /// The share of its pollers' time in which they spun idle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idle: Option<f64>,
    /// The wider frames of its flame graph, each before its callees.
    pub calls: Vec<Call>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Function {
    pub name: String,
    pub share: f64,
}

/// A depth from 0, a function, and its share with its callees.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Call(pub usize, pub String, pub f64);

/// What the kernel told of a trial that ran under its tracepoints.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Trace {
    /// What happened to test frames in the datapath's namespace, and how often. What last happened is last.
    pub events: Vec<(String, u64)>,
    pub xdp_verdicts: Counters,
    /// The XDP programs on the datapath's interfaces.
    pub programs: Vec<BpfProgram>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BpfProgram {
    pub name: String,
    pub runs: u64,
    /// The kernel's own count. Each run includes a reading of the clock.
    pub run_ns: u64,
    /// Those that the verifier walked through.
    pub verified_instructions: Option<u32>,
    pub translated_bytes: Option<u32>,
    pub jited_bytes: u32,
    /// Each map's name and bytes.
    pub maps: Vec<(String, u64)>,
}
