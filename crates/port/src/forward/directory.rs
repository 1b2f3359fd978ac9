//! Narrows the binary search of bpf/forward.bpf.c for an IPv4 route.
//!
//! The addresses are cut into equal cells, and each cell names the ranges that meet it. The cells span the part of the
//! address space that has most of the ranges, and the first and the last take in the rest.

/// So many of the ranges, at each end, may be outside that part: one in this many.
const OUTLIERS: usize = 64;

pub(super) struct Directory {
    /// The first range of each cell, and how many it has.
    pub cells: Vec<[u32; 2]>,
    /// An address is in cell `(address - first) >> shift`, or in the nearest that exists.
    pub first: u32,
    pub shift: u32,
    /// The most steps that a search in one cell takes.
    pub steps: u32,
}

impl Directory {
    /// Each range is its first address and its route. The first begins at 0.
    pub fn of(ranges: &[[u32; 2]]) -> Directory {
        let (outliers, count) = (ranges.len() / OUTLIERS, ranges.len().next_power_of_two().max(2));
        let (first, last) = (ranges[outliers][0], ranges[ranges.len() - 1 - outliers][0]);
        let shift =
            (0..).find(|shift| ((last - first) >> shift) < count as u32).expect("31 will do");
        let mut nth = 0;
        let mut range_of = |address: u64| {
            nth +=
                ranges[nth + 1..].iter().take_while(|range| u64::from(range[0]) <= address).count();
            nth as u32
        };
        let start = |cell: usize| match cell {
            0 => 0,
            _ if cell == count => u64::MAX,
            _ => u64::from(first) + ((cell as u64) << shift),
        };
        let cell = |cell: usize| {
            let low = range_of(start(cell));
            [low, range_of(start(cell + 1) - 1) - low + 1]
        };
        let cells: Vec<[u32; 2]> = (0..count).map(cell).collect();
        let steps =
            cells.iter().fold(0, |most, cell| cell[1].next_power_of_two().ilog2().max(most));
        Directory { cells, first, shift, steps }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_address_s_range_is_among_those_of_its_cell(
            mut starts in prop::collection::btree_set(prop_oneof![1 => any::<u32>(), 99 => 5000..9000u32], 0..400),
            other: u32,
        ) {
            starts.insert(0);
            let ranges: Vec<[u32; 2]> = starts.iter().map(|&start| [start, 0]).collect();
            let Directory { cells, first, shift, steps } = Directory::of(&ranges);
            for address in starts.iter().flat_map(|&start| [start, start.wrapping_sub(1), other]) {
                let [low, count] = cells[((address.saturating_sub(first) >> shift) as usize).min(cells.len() - 1)];
                let own = ranges.partition_point(|range| range[0] <= address) as u32 - 1;
                prop_assert!((low..low + count).contains(&own) && count <= 1 << steps);
            }
        }
    }
}
