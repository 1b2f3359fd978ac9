//! A seeded random order for up to 2^64 flows, in constant memory. Sequential addresses do not hash
//! as real ones do (RFC 4814, section 4).

use crate::column::{Column, change};

/// A permutation of the numbers below `count`.
#[derive(Clone, Debug)]
pub(crate) struct Shuffle {
    count: u64,
    mask: u64,
    half: u32,
    /// For each round, an odd multiplier and a number to add.
    rounds: [(u64, u64); 3],
}

impl Shuffle {
    pub fn new(count: u64, seed: u64) -> Shuffle {
        // Use at least 4 bits: with fewer, the rounds could produce only a few of the possible
        // orders.
        let bits = (u64::BITS - (count - 1).leading_zeros()).max(4);
        let mut random = fastrand::Rng::with_seed(seed);
        let rounds = std::array::from_fn(|_| (random.u64(..) | 1, random.u64(..)));
        Shuffle { count, mask: u64::MAX >> (u64::BITS - bits), half: bits / 2, rounds }
    }

    /// Permutes `index` by cycle walking: the rounds permute the numbers up to `mask`, and are
    /// repeated until the result is below `count`.
    #[inline]
    pub fn of(&self, mut index: u64) -> u64 {
        loop {
            for (factor, term) in self.rounds {
                index = index.wrapping_mul(factor).wrapping_add(term) & self.mask;
                index ^= index >> self.half;
            }
            if index < self.count {
                return index;
            }
        }
    }

    /// The same for a column, if `count` is at most 2^32. The rounds are repeated until every number is below it.
    #[inline(always)]
    pub fn apply(&self, indices: &mut Column) {
        let (mask, last) = (self.mask as u32, (self.count - 1) as u32);
        let rounds = self.rounds.map(|(factor, term)| (factor as u32, term as u32));
        let walk = |mut index: u32| {
            for (factor, term) in rounds {
                index = index.wrapping_mul(factor).wrapping_add(term) & mask;
                index ^= index >> self.half;
            }
            index
        };
        change(indices, |_, index| walk(index));
        while indices.iter().fold(0, |most, &index| index.max(most)) > last {
            change(indices, |_, index| {
                std::hint::select_unpredictable(index > last, walk(index), index)
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn order(count: u64, seed: u64) -> Vec<u64> {
        let shuffle = Shuffle::new(count, seed);
        (0..count).map(|index| shuffle.of(index)).collect()
    }

    #[test]
    fn the_order_follows_the_seed_and_has_no_favourite_step() {
        assert_ne!(order(1000, 1), order(1000, 2));
        let mut steps = [0; 1000];
        for pair in order(1000, 1).windows(2) {
            steps[(1000 + pair[1] - pair[0]) as usize % 1000] += 1;
        }
        assert!(steps.iter().all(|&times| times < 12));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_flow_comes_once(count in 1..3000u64, seed: u64) {
            let mut order = order(count, seed);
            order.sort_unstable();
            prop_assert!(order.into_iter().eq(0..count));
        }
    }
}
