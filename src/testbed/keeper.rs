//! A process that borrows interfaces for a lab, and gives them back when its input closes.
//!
//! It stays in the host's namespaces, and outlives a side that is killed. Only if it is killed too is
//! there work for `hopbench clean`.

use std::cell::RefCell;
use std::time::Duration;

use super::journal::{Entry, Loan};
use crate::cli::tell;
use crate::error::Result;
use crate::interrupt;
use crate::lab::channel::{self, Channel};

/// The hidden command that runs [`keep`].
pub const COMMAND: &str = "internal-keeper";
/// Each setting that is put back may reset a NIC, which takes seconds.
pub const GIVING_BACK: Duration = Duration::from_secs(60);

/// Dropping it waits until the interfaces are back.
pub struct Keeper(RefCell<Channel>);

impl Keeper {
    pub fn start() -> Result<Keeper> {
        Channel::to_self("the keeper of the lab's NICs", COMMAND)
            .map(|channel| Keeper(channel.into()))
    }

    pub fn pid(&self) -> i32 {
        self.0.borrow().pid().as_raw_pid()
    }

    /// `namespace` is the path of the one that it moves to.
    pub fn borrow(&self, loan: &Loan, namespace: &str) -> Result<()> {
        self.0.borrow_mut().ask(&(loan, namespace), Duration::ZERO)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.0.get_mut().close(GIVING_BACK);
    }
}

pub fn keep() -> Result<()> {
    interrupt::ignore_signals()?;
    let mut entries = Vec::new();
    for (loan, namespace) in channel::requests::<(Loan, String)>().map_while(Result::ok) {
        channel::reply(Entry::write(&loan).and_then(|entry| {
            let lent = entry.lend(&namespace);
            entries.push(entry);
            lent
        }));
    }
    for error in entries.into_iter().rev().filter_map(|entry| entry.undo().err()) {
        tell(format!("error: {error}"));
    }
    Ok(())
}
