//! The datapath's side of a lab: a child process that holds the datapath and its meters.
//!
//! It reads requests and writes replies on its standard streams, one line of JSON each, and tears
//! itself down when they close. So nothing outlives a killed hopbench, and the same child can run
//! on another host.

mod client;
mod connection;
mod freezer;
#[cfg(test)]
mod fuzz;
pub mod remote;
mod sandbox;
mod server;

pub use client::Side;
pub use connection::Connection;
use hopbench_host::machine::Machine;
use hopbench_model::cpus::CpuId;
use hopbench_model::error::Result;
pub use sandbox::hold_pid_namespace;
use serde::{Deserialize, Serialize};
pub use server::serve;

use crate::blueprint::Blueprint;
use crate::enquiry::Enquiry;
use crate::meter::Spinning;
use crate::step::{Step, Steps};

/// The hidden commands that run [`serve`] and [`hold_pid_namespace`].
pub const SERVE_COMMAND: &str = "internal-datapath-side";
pub const INIT_COMMAND: &str = "internal-init";

/// Each request is answered by the `Result` that the client's method of the same name returns. Any
/// change to a request or a reply needs a new `PROTOCOL` in remote.rs.
#[derive(Debug, Serialize, Deserialize)]
enum Request {
    /// Asks about the host without starting a lab. No other request may come before or after it.
    Survey(Box<Enquiry>),
    /// The first request of a lab, with the paths of the near and the far namespace.
    Start(Box<Blueprint>, [String; 2]),
    Apply(Box<Step>),
    CheckAlive,
    Activity,
    Census,
    CpuTimes,
    Counters,
    OwnCounters,
    Pollers,
    FlushTable,
    Observe,
    Logs,
    Programs {
        with_files: bool,
    },
    StartSpinner(Spinning),
    StopSpinner,
    /// On those CPUs, once in that many nanoseconds.
    StartSampling(Vec<usize>, u64),
    StopSampling,
    StartTracing,
    StopTracing,
    KeepAwake(Vec<CpuId>),
    Freeze {
        daemons: bool,
    },
    Thaw,
    MoveIngress(CpuId),
}

#[derive(Serialize, Deserialize)]
struct Started {
    /// A process that is in all of the side's namespaces.
    init_pid: u32,
    /// The machine for guests, and the steps that build the lab. They depend on what the datapath's
    /// host has.
    plan: Result<(Machine, Steps)>,
}

/// What tells whether a user's command is still setting its datapath up.
#[derive(Serialize, Deserialize)]
pub struct Activity {
    /// It is waiting for a short `sleep`, and may go on after that.
    pub is_napping: bool,
    /// It has the means to carry frames itself, so a thread that spins may be a poller.
    pub may_poll: bool,
}
