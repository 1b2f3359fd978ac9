//! Longest-prefix match, by binary search over address ranges.

use std::net::IpAddr;

use super::{Route, Table};

/// The address space, split into ranges that each have one route or none. An IPv4 address is stored
/// in the top 32 bits.
pub(super) struct Prefixes {
    pub starts: Vec<u128>,
    pub values: Vec<Option<Route>>,
}

impl Prefixes {
    /// The table's IPv4 ranges, and its IPv6 ranges.
    pub fn of(table: &Table) -> [Prefixes; 2] {
        [false, true].map(|ipv6| {
            let all = table.entries.iter().flat_map(|entries| &entries.routes);
            let own = all.filter(|route| route.0.address.is_ipv6() == ipv6);
            Prefixes::new(own.map(|(prefix, &route)| {
                let start = match prefix.address {
                    IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
                    IpAddr::V6(address) => address.to_bits(),
                };
                (start, prefix.len, route)
            }))
        })
    }

    /// `prefixes` must be in the order of their addresses, and then of their lengths.
    fn new(prefixes: impl Iterator<Item = (u128, u8, Option<Route>)>) -> Prefixes {
        let mut ranges = Prefixes { starts: vec![0], values: vec![None] };
        // A stack of the prefixes that contain the current address, each with its last address.
        let mut open = Vec::new();
        for (start, len, value) in prefixes {
            ranges.close(&mut open, start);
            ranges.begin(start, value);
            open.push((start | u128::MAX.checked_shr(len.into()).unwrap_or(0), value));
        }
        ranges.close(&mut open, u128::MAX);
        ranges
    }

    /// Starts a range. It replaces the previous range if that has the same start.
    fn begin(&mut self, start: u128, value: Option<Route>) {
        if self.starts.pop_if(|last| *last == start).is_some() {
            self.values.pop();
        }
        self.starts.push(start);
        self.values.push(value);
    }

    /// Ends the prefixes that lie wholly below `address`.
    fn close(&mut self, open: &mut Vec<(u128, Option<Route>)>, address: u128) {
        while let Some((last, _)) = open.pop_if(|(last, _)| *last < address) {
            self.begin(last + 1, open.last().and_then(|outer| outer.1));
        }
    }

    #[inline]
    pub fn find(&self, address: u128) -> Option<Route> {
        self.values[self.starts.partition_point(|&start| start <= address) - 1]
    }
}
