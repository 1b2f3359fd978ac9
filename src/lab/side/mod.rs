//! The datapath's side of a lab: a child process that holds the datapath and its meters.
//!
//! It is driven by one line of JSON a message over its standard streams, and tears itself down
//! when they close. So nothing outlives a killed hopbench, and nothing here assumes that the two
//! sides share a host's files.

mod client;
mod sandbox;
mod server;

pub use client::Side;
pub use sandbox::hold_pid_namespace;
use serde::{Deserialize, Serialize};
pub use server::serve;

use super::blueprint::Blueprint;
use super::step::Step;

/// The hidden commands that run [`serve`] and [`hold_pid_namespace`].
pub const SERVE_COMMAND: &str = "internal-datapath-side";
pub const INIT_COMMAND: &str = "internal-init";

/// Each is answered by a `Result`, of the type that the method of [`Side`] by that name returns.
#[derive(Debug, Serialize, Deserialize)]
enum Request {
    /// The first request, and only the first.
    Start(Box<Blueprint>),
    Apply(Box<Step>),
    CpuTimes,
    Counters,
    Observe,
    Logs,
    /// After its answer, the side spins on the datapath's CPU until the next request.
    StartSpinner,
    StopSpinner,
}
