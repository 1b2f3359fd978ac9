//! The longest prefix that has an address, by binary search.

/// The ranges of addresses in which the answer is the same. Addresses are aligned to the left.
pub(super) struct Prefixes<T> {
    starts: Vec<u128>,
    values: Vec<Option<T>>,
}

impl<T: Copy> Prefixes<T> {
    /// `prefixes` must be in the order of their addresses, and then of their lengths.
    pub fn new(prefixes: impl Iterator<Item = (u128, u8, Option<T>)>) -> Prefixes<T> {
        let mut ranges = Prefixes { starts: vec![0], values: vec![None] };
        // The prefixes round the place that has been reached, each with its last address.
        let mut open = Vec::new();
        for (start, len, value) in prefixes {
            ranges.close(&mut open, start);
            ranges.starts.push(start);
            ranges.values.push(value);
            open.push((start | u128::MAX.checked_shr(len.into()).unwrap_or(0), value));
        }
        ranges.close(&mut open, u128::MAX);
        ranges
    }

    /// Ends the prefixes that lie wholly below `address`.
    fn close(&mut self, open: &mut Vec<(u128, Option<T>)>, address: u128) {
        while let Some((last, _)) = open.pop_if(|(last, _)| *last < address) {
            self.starts.push(last + 1);
            self.values.push(open.last().and_then(|outer| outer.1));
        }
    }

    /// Of ranges that start alike, the last counts.
    #[inline]
    pub fn find(&self, address: u128) -> Option<T> {
        self.values[self.starts.partition_point(|&start| start <= address) - 1]
    }
}
