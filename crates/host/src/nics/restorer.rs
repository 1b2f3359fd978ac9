//! A process that borrows interfaces for a lab or a forwarder, and gives them back when its input closes.
//!
//! It stays in the host's namespaces, and survives if the process that started it is killed.
//! `hopbench clean` is needed only if the restorer is killed too.

use std::cell::RefCell;
use std::time::Duration;

use hopbench_model::error::Result;
use serde::{Deserialize, Serialize};

use super::journal::{Entry, Loan};
use crate::channel::{Channel, Requests};
use crate::terminal::tell;
use crate::{channel, interrupt};

/// The hidden command that runs [`keep`].
pub const COMMAND: &str = "internal-restorer";
/// How long restoring may take. Each restored setting may reset a NIC, which takes seconds.
pub const GIVING_BACK: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
enum Request {
    Borrow { loan: Loan, namespace: String },
    NoteAffinities { device: String, interrupts: Vec<u32> },
    NoteOffloads { interface: String },
}

/// A handle to the restorer process. Dropping it waits until the interfaces are restored.
pub struct Restorer(RefCell<Channel>);

impl Restorer {
    pub fn start() -> Result<Restorer> {
        Channel::to_self("the restorer of the lab's NICs", COMMAND)
            .map(|channel| Restorer(channel.into()))
    }

    pub fn pid(&self) -> i32 {
        self.0.borrow().pid().as_raw_pid()
    }

    /// Borrows an interface. `namespace` is the path of the namespace to move it to.
    pub fn borrow(&self, loan: &Loan, namespace: &str) -> Result<()> {
        self.ask(Request::Borrow { loan: loan.clone(), namespace: namespace.into() })
    }

    /// `device` is the lab's name for a port that has been borrowed.
    pub fn note_affinities(&self, device: &str, interrupts: Vec<u32>) -> Result<()> {
        self.ask(Request::NoteAffinities { device: device.into(), interrupts })
    }

    pub fn note_offloads(&self, interface: &str) -> Result<()> {
        self.ask(Request::NoteOffloads { interface: interface.into() })
    }

    fn ask(&self, request: Request) -> Result<()> {
        self.0.borrow_mut().ask(&request, Duration::ZERO)
    }
}

impl Drop for Restorer {
    fn drop(&mut self) {
        self.0.get_mut().close(GIVING_BACK);
    }
}

fn answer(request: Request, entries: &mut Vec<Entry>) -> Result<()> {
    match request {
        Request::Borrow { loan, namespace } => {
            entries.push(Entry::write(&loan)?);
            entries[entries.len() - 1].lend(&namespace)
        }
        Request::NoteAffinities { device, interrupts } => {
            let mut own = entries.iter_mut().filter(|entry| entry.lent_name() == device);
            own.try_for_each(|entry| entry.note_affinities(&interrupts))
        }
        Request::NoteOffloads { interface } => {
            match entries.iter().position(|entry| entry.interface() == interface) {
                // The interface was deleted and recreated, so its old entry is stale.
                Some(nth) if entries[nth].is_void()? => entries.remove(nth).undo()?,
                Some(_) => return Ok(()),
                None => {}
            }
            Entry::write_offloads(&interface).map(|entry| entries.push(entry))
        }
    }
}

pub fn keep() -> Result<()> {
    interrupt::ignore_signals()?;
    let mut entries = Vec::new();
    let mut requests = Requests::open()?;
    while let Ok(Some(request)) = requests.receive() {
        channel::reply(answer(request, &mut entries));
    }
    for error in entries.into_iter().rev().filter_map(|entry| entry.undo().err()) {
        tell(format!("error: {error}"));
    }
    Ok(())
}
