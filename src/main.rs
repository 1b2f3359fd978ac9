//! hopbench measures what a packet's hop through a Linux host costs.
//!
//! Data flows one way: plan → cases → lab → trials → results → report. docs/architecture.md has
//! the map.

mod cli;
mod datapath;
mod error;
mod files;
mod forward;
mod guest;
mod interrupt;
mod lab;
mod meter;
mod method;
mod plan;
mod replace;
mod report;
mod results;
mod runner;
mod source;
mod terminal;
mod testbed;
mod tester;
mod text;
mod tool;
mod units;
mod user;

use std::process::ExitCode;

fn main() -> ExitCode {
    interrupt::raise_on_panic();
    let outcome = cli::run().and_then(|status| terminal::check_output().map(|()| status));
    outcome.unwrap_or_else(|error| {
        terminal::tell(format!("error: {error}"));
        error.kind.into()
    })
}
