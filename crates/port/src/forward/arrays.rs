//! Converts a forwarding table to the array maps of bpf/forward.bpf.c.

use std::collections::HashSet;

use super::buckets::Buckets;
use super::directory::Directory;
use super::prefixes::Prefixes;
use super::{MOST_MEMBERS, Mac, Route, Table};

const NO_LINK: u16 = 0xffff;
/// An index past the end of any array of routes, so that the lookup fails.
const NO_ROUTE: u32 = u32::MAX;

pub(super) struct Arrays {
    /// Indexed by ifindex modulo the array's length.
    pub ingresses: Vec<[u8; 16]>,
    pub egresses: Vec<[u8; 26]>,
    pub stations: Buckets,
    /// Each range is the 32-bit words of its first address, and then the index of its route.
    pub ranges4: Vec<[u32; 2]>,
    pub ranges6: Vec<[u32; 5]>,
    pub directory4: Directory,
    /// The distinct routes.
    pub routes: Vec<[u8; 10]>,
}

/// Encodes one of the BPF program's structures: some 16-bit numbers, followed by a MAC.
fn record<const BYTES: usize>(numbers: impl IntoIterator<Item = u16>, mac: Mac) -> [u8; BYTES] {
    let mut bytes = numbers.into_iter().flat_map(u16::to_ne_bytes).chain(mac);
    std::array::from_fn(|_| bytes.next().expect("the structure has that length"))
}

fn ingresses(table: &Table, indices: &[u32]) -> Vec<[u8; 16]> {
    let present = || indices.iter().filter(|&&index| index != 0);
    let tells_apart = |modulus: &u32| {
        let mut seen = HashSet::new();
        present().all(|index| seen.insert(index % modulus))
    };
    // Find the smallest modulus under which no two ifindexes collide. The highest ifindex plus one
    // always works, and usually a much smaller one does.
    let highest = present().copied().max().unwrap_or(0);
    let modulus = (1..=highest).find(tells_apart).unwrap_or(highest + 1);
    let mut all = vec![[0; 16]; modulus as usize];
    let members = (0..).zip(table.members()).zip(indices).filter(|(_, index)| **index != 0);
    for ((slot, (nth, member)), index) in members {
        let link = &table.links[usize::from(nth)];
        let numbers = [slot, nth, link.vlan, link.fallback.unwrap_or(NO_LINK), member.role as u16];
        all[(index % modulus) as usize] = record(numbers, link.mac);
    }
    all
}

fn ranges<const WORDS: usize>(
    prefixes: &Prefixes,
    mut index_of: impl FnMut(Route) -> u32,
) -> Vec<[u32; WORDS]> {
    let range = |(start, route): (&u128, &Option<Route>)| {
        std::array::from_fn(|word| match word + 1 == WORDS {
            true => route.map_or(NO_ROUTE, &mut index_of),
            false => (start >> (96 - 32 * word)) as u32,
        })
    };
    prefixes.starts.iter().zip(&prefixes.values).map(range).collect()
}

impl Arrays {
    /// `indices` has the ifindex of each slot.
    pub fn of(table: &Table, indices: &[u32]) -> Arrays {
        let egresses = (0..).zip(&table.links).map(|(nth, link)| {
            let mut slots = table.senders(nth);
            let numbers = [link.vlan, slots.len() as u16];
            slots.resize(MOST_MEMBERS, 0);
            record(numbers.into_iter().chain(slots), link.mac)
        });
        let (mut routes, mut known) = (Vec::new(), foldhash::HashMap::default());
        let mut index_of = |route: Route| {
            *known.entry(route).or_insert_with(|| {
                routes.push(record([route.link, route.vlan], route.next_hop));
                routes.len() as u32 - 1
            })
        };
        let [ipv4, ipv6] = Prefixes::of(table);
        let ranges4 = ranges(&ipv4, &mut index_of);
        Arrays {
            ingresses: ingresses(table, indices),
            egresses: egresses.collect(),
            stations: Buckets::of(&table.entries.clone().unwrap_or_default().stations),
            directory4: Directory::of(&ranges4),
            ranges4,
            ranges6: ranges(&ipv6, &mut index_of),
            routes,
        }
    }
}
