//! `hopbench clean`: restores the interfaces that a killed run left changed.

use std::process::ExitCode;

use hopbench_host::interrupt;
use hopbench_host::namespace::require_root;
use hopbench_host::nics::journal;
use hopbench_model::error::Result;

use super::{show, tell};

pub fn execute() -> Result<ExitCode> {
    require_root("change interfaces")?;
    interrupt::ignore_signals()?;
    let (entries, mut status) = (journal::left_behind()?, ExitCode::SUCCESS);
    if entries.is_empty() {
        show("There is nothing to undo.");
    }
    for entry in entries {
        let name = entry.interface().to_owned();
        match entry.undo() {
            Ok(()) => show(format!("{name} is as it was.")),
            Err(error) => {
                tell(format!("error: {error}"));
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}
