//! `hopbench clean`: gives back the interfaces that a killed run had.

use std::process::ExitCode;

use super::{show, tell};
use crate::error::Result;
use crate::interrupt;
use crate::lab::namespace::require_root;
use crate::testbed::journal;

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
