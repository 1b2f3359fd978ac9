//! The MAC table of bpf/forward.bpf.c: a hash table with linear probing, whose buckets are one
//! cache line each.
//!
//! The kernel's own hash map spends 64 bytes on an entry, and takes two cache misses to reach one.

use super::Mac;

const PLACES: usize = 6;
/// The mean number of entries in a bucket, out of `PLACES`.
const FILLED: usize = 4;

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(super) struct Bucket {
    /// A key of 0 marks a free place.
    keys: [u64; PLACES],
    links: [u16; PLACES],
    /// Whether an entry has overflowed past this bucket, so that a lookup must go on to the next.
    has_spilt: u32,
}

// SAFETY: it holds only integers, and has no padding.
unsafe impl aya::Pod for Bucket {}

pub(super) struct Buckets {
    /// Keys hash to the first `homes` buckets. Any later ones hold only overflow.
    pub all: Vec<Bucket>,
    pub homes: u32,
    /// The most buckets that a search has to look at.
    pub reach: u32,
}

fn key(vlan: u16, mac: Mac) -> u64 {
    let word = |at: usize| u64::from(u16::from_ne_bytes([mac[at], mac[at + 1]]));
    word(0) | word(2) << 16 | word(4) << 32 | u64::from(vlan | 0x8000) << 48
}

fn home(key: u64, homes: u32) -> usize {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = key.wrapping_mul(ODD);
    ((((mixed ^ mixed >> 32).wrapping_mul(ODD) >> 32) * u64::from(homes)) >> 32) as usize
}

impl Buckets {
    pub fn of(stations: &foldhash::HashMap<(u16, Mac), u16>) -> Buckets {
        let homes = stations.len() / FILLED + 1;
        let (mut all, mut reach) = (vec![Bucket::default(); homes], 1);
        let keyed = stations.iter().map(|(&(vlan, mac), &link)| (key(vlan, mac), link));
        let mut keyed: Vec<_> = keyed.map(|one| (home(one.0, homes as u32), one)).collect();
        // Inserting in the order of their home buckets keeps entries as near to home as possible.
        keyed.sort_unstable();
        let mut next_free = 0;
        for (home, (key, link)) in keyed {
            next_free = next_free.max(home * PLACES);
            let (nth, place) = (next_free / PLACES, next_free % PLACES);
            all.resize(all.len().max(nth + 1), Bucket::default());
            (all[nth].keys[place], all[nth].links[place]) = (key, link);
            all[home..nth].iter_mut().for_each(|full| full.has_spilt = 1);
            reach = reach.max((nth - home + 1) as u32);
            next_free += 1;
        }
        Buckets { all, homes: homes as u32, reach }
    }
}
