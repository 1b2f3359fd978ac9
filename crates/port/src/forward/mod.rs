//! hopbench's own forwarders. Both attach bpf/forward.bpf.c: alone it redirects frames itself, and
//! with [`Relays`] it steers them to user space.

mod arrays;
mod buckets;
mod counts;

mod directory;
mod prefixes;
mod program;
mod redirects;
mod relay;
mod relays;
mod switch;
mod table;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use aya::programs::links::FdLink;
pub use counts::{Count, Counts};
use hopbench_model::modes::{Mode, XdpMode};
pub use program::Program;
use redirects::Redirects;
pub use relays::{RelayWishes, Relays};
pub use switch::{Fate, ROOM, Switch};
pub use table::{
    Entries, Link, MOST_INTERFACES, MOST_MEMBERS, Mac, Member, Prefix, Role, Route, Table,
};

use crate::interface::interface_index;
use crate::{Interface, OpenError, packet, xdp};

/// Forwards until it is dropped, or the process ends.
pub struct Forwarder {
    // Dropped first, so that no frame is steered to a socket that has closed.
    /// The BPF link of each slot, or `None` if its interface has gone.
    links: Vec<Option<FdLink>>,
    mode: XdpMode,
    program: Program,
    pub relays: Option<Relays>,
    redirects: Result<Redirects, OpenError>,
    /// The counts of the programs that reloads have replaced.
    earlier: Vec<Counts>,
    jumbo: bool,
    _promiscuous: Vec<OwnedFd>,
}

impl Forwarder {
    /// With `relays`, it forwards through AF_XDP. `jumbo` is for frames of several buffers.
    pub fn start(
        table: &Table,
        mode: XdpMode,
        jumbo: bool,
        relays: Option<RelayWishes>,
    ) -> Result<Forwarder, OpenError> {
        let names: Vec<&str> = table.members().map(|(_, member)| member.name.as_str()).collect();
        let promiscuous = names
            .iter()
            .map(|name| packet::promiscuous(Interface { name, mode: Mode::Packet, longest: 0 }));
        let _promiscuous = promiscuous.collect::<Result<_, _>>()?;
        // A driver may change its queues when a program is attached. So for AF_XDP, first attach
        // one that passes every frame, and then open the sockets.
        let first = if relays.is_some() { &table.passing() } else { table };
        let mut forwarder = Forwarder {
            redirects: if relays.is_some() {
                Ok(Redirects::default())
            } else {
                Redirects::watch(&names)
            },
            program: Program::load(first, None, jumbo)?,
            links: Vec::new(),
            mode,
            relays: None,
            earlier: vec![Counts::default(); names.len()],
            jumbo,
            _promiscuous,
        };
        forwarder.links =
            xdp::attach(forwarder.program.xdp(), &names, mode)?.into_iter().map(Some).collect();
        if let Some(wishes) = relays {
            forwarder.relays = Some(Relays::start(&names, Arc::new(Switch::new(table)), wishes)?);
            forwarder.replace(table)?;
        }
        Ok(forwarder)
    }

    /// Replaces the table with another for the same interfaces. The old one forwards until the
    /// switch. If an interface has been recreated, like the tap of a restarted VM, the program is
    /// attached to the new one.
    pub fn replace(&mut self, table: &Table) -> Result<(), OpenError> {
        let mut program = Program::load(table, self.relays.as_ref(), self.jumbo)?;
        let mut fresh = BTreeMap::new();
        for (slot, (_, member)) in table.members().enumerate() {
            let index = program.indices[slot];
            if index != 0 && index != self.program.indices[slot] {
                if self.relays.is_some() {
                    return Err(OpenError::Remade(member.name.clone()));
                }
                fresh.extend(
                    xdp::attach(program.xdp(), &[&member.name], self.mode)?
                        .pop()
                        .map(|link| (slot, link)),
                );
                self.redirects
                    .iter_mut()
                    .try_for_each(|redirects| redirects.follow(index, slot))?;
            }
        }
        // Update the threads first, so that they have an entry for every frame that the new program
        // steers to them.
        self.relays.iter().for_each(|relays| relays.replace(Arc::new(Switch::new(table))));
        let mut outcome = Ok(());
        for (slot, link) in self.links.iter_mut().enumerate() {
            let kept = link.take().filter(|_| program.indices[slot] == self.program.indices[slot]);
            let kept = kept
                .and_then(|old| program.take_over(old).map_err(|error| outcome = Err(error)).ok());
            *link = kept.or(fresh.remove(&slot));
        }
        let old = std::mem::replace(&mut self.program, program);
        // Let the old program finish any frame that it is handling, before its counts are read.
        std::thread::sleep(Duration::from_millis(10));
        self.earlier.iter_mut().zip(old.counts()?).for_each(|(all, counts)| *all += counts);
        outcome
    }

    /// An interface that has been made again since it was taken in, or whose sockets are no longer one for each queue.
    pub fn outdated<'t>(&self, table: &'t Table) -> Option<&'t str> {
        let is_outdated = |&(slot, name): &(usize, &str)| {
            interface_index(name).is_ok_and(|index| {
                index != self.program.indices[slot]
                    || self.relays.as_ref().is_some_and(|relays| relays.lacks_a_queue(slot, name))
            })
        };
        table
            .members()
            .map(|(_, member)| member.name.as_str())
            .enumerate()
            .find(is_outdated)
            .map(|found| found.1)
    }

    /// Adds the counts of the forwarder whose place it takes.
    pub fn carry_on_from(&mut self, counts: Vec<Counts>) {
        self.earlier.iter_mut().zip(counts).for_each(|(all, counts)| *all += counts);
    }

    /// Why failed redirects are not counted, if they are not.
    pub fn blind_spot(&self) -> Option<&OpenError> {
        self.redirects.as_ref().err()
    }

    /// The counts of each interface, in the table's order.
    pub fn counts(&self) -> Result<Vec<Counts>, OpenError> {
        let mut all = self.earlier.clone();
        let of_relays = self.relays.as_ref().map(Relays::counts).transpose()?;
        let of_redirects = self.redirects.as_ref().ok().map(Redirects::counts).transpose()?;
        for part in [Some(self.program.counts()?), of_relays, of_redirects].into_iter().flatten() {
            all.iter_mut().zip(part).for_each(|(all, counts)| *all += counts);
        }
        Ok(all)
    }
}
