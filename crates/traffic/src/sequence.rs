//! Tells new frames from reordered and duplicated ones, in constant memory.

/// How far behind the highest number a frame may arrive and still be judged.
pub(crate) const WINDOW: u64 = 1 << 20;

/// One word more than the window needs, as the newest word is only partly in use.
const WORDS: usize = (WINDOW / 64) as usize + 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// At or above the next expected number. A gap is loss, not reordering (RFC 4737, 3.3).
    Next,
    /// Below the next expected number, and not seen before.
    Reordered,
    Duplicate,
    /// Behind the window, where a first copy cannot be told from a second.
    Late,
}

pub(crate) struct SequenceTracker {
    next_expected: u64,
    /// A ring of bits, one for each number in the window.
    seen: Box<[u64]>,
}

impl SequenceTracker {
    pub fn new() -> Self {
        SequenceTracker { next_expected: 0, seen: vec![0; WORDS].into() }
    }

    pub fn next_expected(&self) -> u64 {
        self.next_expected
    }

    /// The full number of a frame that `observe` has just judged to be in the window.
    #[inline]
    pub fn full_number(&self, low_bits: u32) -> u64 {
        self.next_expected - u64::from((self.next_expected as u32).wrapping_sub(low_bits))
    }

    /// Judges a frame by the low 32 bits of its number, taken as the nearest full number.
    #[inline]
    pub fn observe(&mut self, low_bits: u32) -> Order {
        let ahead = low_bits.wrapping_sub(self.next_expected as u32) as i32;
        let number = match self.next_expected.checked_add_signed(ahead.into()) {
            Some(number) if i64::from(ahead) >= -(WINDOW as i64) => number,
            _ => return Order::Late,
        };
        if ahead >= 0 {
            let fresh_words = self.next_expected.div_ceil(64)..number / 64 + 1;
            for word in fresh_words.take(WORDS) {
                self.seen[word as usize % WORDS] = 0;
            }
            self.next_expected = number + 1;
        }

        let (word, bit) = (&mut self.seen[(number / 64) as usize % WORDS], 1 << (number % 64));
        let seen_before = *word & bit != 0;
        *word |= bit;
        match (ahead >= 0, seen_before) {
            (true, _) => Order::Next,
            (false, false) => Order::Reordered,
            (false, true) => Order::Duplicate,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn rfc_4737_table_4_has_three_reordered_frames() {
        let mut tracker = SequenceTracker::new();
        let reordered: Vec<u32> = [1, 2, 3, 6, 7, 4, 5, 8, 9, 10, 12, 13, 11, 14, 15, 16]
            .into_iter()
            .filter(|&number| tracker.observe(number) == Order::Reordered)
            .collect();
        assert_eq!(reordered, [4, 5, 11]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The jumps reach both edges of the window, and carry the numbers far past 2^32.
        #[test]
        fn agrees_with_a_tracker_that_remembers_everything(
            jumps in prop::collection::vec(
                prop_oneof![
                    8 => -70..70i64,
                    2 => -(WINDOW as i64) - 3..-(WINDOW as i64) + 70,
                    1 => WINDOW as i64 - 70..WINDOW as i64 + 70,
                    1 => 0..i64::from(i32::MAX),
                ],
                1..200,
            ),
        ) {
            let mut tracker = SequenceTracker::new();
            let (mut seen, mut next) = (HashSet::new(), 0u64);
            for jump in jumps {
                let number = next.saturating_add_signed(jump);
                let expected = match (number, seen.insert(number)) {
                    (n, _) if n >= next => Order::Next,
                    (n, _) if next - n > WINDOW => Order::Late,
                    (_, true) => Order::Reordered,
                    (_, false) => Order::Duplicate,
                };
                next = next.max(number + 1);
                prop_assert_eq!(tracker.observe(number as u32), expected);
                prop_assert_eq!(tracker.full_number(number as u32), number);
            }
        }
    }
}
