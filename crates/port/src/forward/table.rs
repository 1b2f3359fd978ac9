//! The forwarding table that both forwarders use: ports, MAC entries and routes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

pub const MOST_MEMBERS: usize = 8;
/// Must match the size of the map `failed` in bpf/redirects.bpf.c.
pub const MOST_INTERFACES: usize = 1024;

pub type Mac = [u8; 6];

/// An interface's role in a bond. Must match the enum in bpf/forward.bpf.c.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Alone,
    Member,
    /// It sends nothing, and what it receives goes to the stack.
    Standby,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub name: String,
    pub role: Role,
}

/// A port as the user sees it: one interface, or a bond of several. Entries name it by its index.
#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub name: String,
    /// The port's own MAC. Frames addressed to it are routed, and routed frames leave with it as
    /// their source.
    pub mac: Mac,
    /// The VLAN of an access port, whose frames are untagged. 0 makes it a trunk, which carries
    /// every VLAN with its tag.
    pub vlan: u16,
    /// The link that gets this port's unicast frames if they match no entry.
    pub fallback: Option<u16>,
    pub members: Vec<Member>,
}

/// Its address has no bit set past its length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Prefix {
    pub address: IpAddr,
    pub len: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Route {
    pub link: u16,
    pub vlan: u16,
    pub next_hop: Mac,
}

#[derive(Debug, Default)]
pub struct Entries {
    /// The link of each unicast MAC in each VLAN. VLAN 0 is that of untagged frames.
    pub stations: foldhash::HashMap<(u16, Mac), u16>,
    /// A prefix whose route is `None` goes to the stack.
    pub routes: BTreeMap<Prefix, Option<Route>>,
    /// The number of entries in the user's file.
    pub written: usize,
}

#[derive(Clone, Debug)]
pub struct Table {
    pub links: Vec<Link>,
    /// `None` for a cross-connect, in which every frame goes unchanged to its link's fallback.
    pub entries: Option<Arc<Entries>>,
}

impl Table {
    /// Each interface, with the index of its link. Its place in this order is its slot.
    pub fn members(&self) -> impl Iterator<Item = (u16, &Member)> {
        (0..)
            .zip(&self.links)
            .flat_map(|(nth, link)| link.members.iter().map(move |member| (nth, member)))
    }

    /// For each link, whether any frame can leave by it.
    pub fn egresses(&self) -> Vec<bool> {
        let entries = self.entries.iter().flat_map(|entries| {
            let routes = entries.routes.values().flatten().map(|route| route.link);
            entries.stations.values().copied().chain(routes)
        });
        let mut is_egress = vec![false; self.links.len()];
        for link in entries.chain(self.links.iter().flat_map(|link| link.fallback)) {
            is_egress[usize::from(link)] = true;
        }
        is_egress
    }

    /// The slots that a link sends from.
    pub(super) fn senders(&self, link: u16) -> Vec<u16> {
        let slots = (0..).zip(self.members());
        slots
            .filter(|(_, (of, member))| *of == link && member.role != Role::Standby)
            .map(|slot| slot.0)
            .collect()
    }

    /// The same interfaces, with every frame left to the stack.
    pub(super) fn passing(&self) -> Table {
        let links = self.links.iter().map(|link| Link { fallback: None, ..link.clone() });
        Table { links: links.collect(), entries: None }
    }
}
