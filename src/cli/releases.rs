//! `hopbench releases`: list them, or fetch one.

use std::process::ExitCode;

use clap::{Args, Subcommand};
use hopbench_host::releases;
use hopbench_model::error::Result;

use super::{show, tell};

/// List the releases of Open vSwitch and DPDK that `run --release` can take by name, or fetch one
#[derive(Args)]
pub struct Releases {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(Subcommand)]
enum Action {
    /// Get a suite's Open vSwitch and DPDK with apt, and unpack them into the cache. Nothing is installed
    Fetch {
        /// Of this host's distribution, as in trixie or sid
        #[arg(required = true)]
        suite: Vec<String>,
    },
}

impl Releases {
    pub fn execute(self) -> Result<ExitCode> {
        for suite in self.action.iter().flat_map(|Action::Fetch { suite }| suite) {
            tell(format!("Fetching {suite}"));
            releases::fetch(suite)?;
        }
        let all = releases::at_hand();
        if all.is_empty() {
            tell("There is no release at hand. `hopbench releases fetch SUITE` gets one.");
        }
        all.iter().for_each(|(name, root)| show(format!("{name:<10}  {}", root.display())));
        Ok(ExitCode::SUCCESS)
    }
}
