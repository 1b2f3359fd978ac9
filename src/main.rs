//! hopbench measures what a packet's hop through a Linux host costs.
//!
//! Data flows one way: plan → cases → lab → trials → results → report. docs/architecture.md has
//! the map.

mod cli;

use hopbench_host::{interrupt, terminal};
use hopbench_lab::node::ERROR_AS_JSON;
use hopbench_model::error::ErrorKind;
use std::process::ExitCode;

fn main() -> ExitCode {
    interrupt::raise_on_panic();
    let outcome = cli::run().and_then(|status| terminal::check_output().map(|()| status));
    outcome.unwrap_or_else(|error| {
        if error.kind == ErrorKind::Unsupported && std::env::var_os(ERROR_AS_JSON).is_some() {
            terminal::tell(serde_json::json!(error).to_string());
        } else {
            terminal::tell(format!("error: {error}"));
        }
        error.kind.exit_status().into()
    })
}
