//! Tells new frames from overtaken and duplicated ones, in constant memory.

/// How far behind the highest sequence number a frame may arrive and still be classified.
pub(crate) const WINDOW: u64 = 1 << 20;

/// A number that seems to be further behind than this has come after a gap of nearly 2^32.
const FURTHEST_BEHIND: u64 = 1 << 26;

/// The 64-bit words in the bitmap. The window needs one more than `WINDOW / 64`, as the newest word
/// is only partly in use, and that is rounded up to a power of two.
const WORDS: usize = (WINDOW / 32) as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Order {
    /// At or above the next expected number. A gap is loss, not reordering (RFC 4737, 3.3).
    Next,
    /// Below the next expected number, and not seen before.
    Overtaken,
    Duplicate,
    /// Older than the window, so it may be either a first copy or a duplicate.
    Late,
}

pub(crate) struct SequenceTracker {
    next_expected: u64,
    /// Until `next_expected` reaches this, a missing frame may still arrive inside the window.
    watch_until: u64,
    /// Every sequence number in the window below this has arrived, whatever `seen` says.
    whole_until: u64,
    /// A circular bitmap of the sequence numbers in the window that have arrived. It is updated
    /// only while frames are missing.
    seen: Box<[u64; WORDS]>,
    /// The numbers from this to `next_expected` have all arrived, and are not yet in `seen`.
    marked_until: u64,
}

impl SequenceTracker {
    pub fn new() -> Self {
        let seen = crate::filled(0);
        SequenceTracker { next_expected: 0, watch_until: 0, whole_until: 0, seen, marked_until: 0 }
    }

    #[inline]
    pub fn next_expected(&self) -> u64 {
        self.next_expected
    }

    /// Whether a frame in the window may be missing.
    #[inline]
    pub fn has_gap(&self) -> bool {
        self.next_expected < self.watch_until
    }

    /// Records the frames that were expected next.
    #[inline(always)]
    pub fn take_next(&mut self, frames: u64) {
        self.next_expected += frames;
    }

    fn mark_those_in_order(&mut self) {
        while self.marked_until < self.next_expected {
            let from = self.marked_until % 64;
            let bits = (self.next_expected - self.marked_until).min(64 - from);
            let word = &mut self.seen[(self.marked_until / 64) as usize % WORDS];
            *word = (u64::MAX >> (64 - bits) << from) | if from == 0 { 0 } else { *word };
            self.marked_until += bits;
        }
    }

    /// The 64-bit sequence number of a frame that `observe` has just found to be in the window.
    #[inline]
    pub fn full_number(&self, low_bits: u32) -> u64 {
        self.next_expected - u64::from((self.next_expected as u32).wrapping_sub(low_bits))
    }

    /// Records and classifies a frame. Frames carry only the low 32 bits of their sequence number,
    /// so a frame is taken to be ahead, after a gap, unless it can be a little behind.
    #[inline]
    pub fn observe(&mut self, low_bits: u32) -> Order {
        if low_bits == self.next_expected as u32 {
            self.take_next(1);
            return Order::Next;
        }
        let ahead = match self.next_expected {
            0 => low_bits.into(),
            next => match u64::from((next as u32).wrapping_sub(low_bits)) {
                behind if behind <= WINDOW || behind <= next.min(FURTHEST_BEHIND) => {
                    -(behind as i64)
                }
                behind => (1 << 32) - behind as i64,
            },
        };
        let number = match self.next_expected.checked_add_signed(ahead) {
            Some(number) if ahead >= -(WINDOW as i64) => number,
            _ => return Order::Late,
        };
        if self.has_gap() {
            self.mark_those_in_order();
        } else {
            (self.whole_until, self.marked_until) = (self.next_expected, self.next_expected);
            self.seen[(self.next_expected / 64) as usize % WORDS] = 0;
        }
        if number < self.whole_until {
            return Order::Duplicate;
        }
        if ahead > 0 {
            let fresh_words = self.next_expected.div_ceil(64)..number / 64 + 1;
            for word in fresh_words.take(WORDS) {
                self.seen[word as usize % WORDS] = 0;
            }
            (self.next_expected, self.watch_until) = (number + 1, number + WINDOW);
            self.marked_until = self.next_expected;
        }

        let (word, bit) = (&mut self.seen[(number / 64) as usize % WORDS], 1 << (number % 64));
        let seen_before = *word & bit != 0;
        *word |= bit;
        match (ahead > 0, seen_before) {
            (true, _) => Order::Next,
            (false, false) => Order::Overtaken,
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
    fn a_gap_is_watched_for_the_length_of_the_window() {
        for (arrived, order) in [(WINDOW - 1, Order::Overtaken), (WINDOW, Order::Late)] {
            let mut tracker = SequenceTracker::new();
            assert!((1..=arrived).all(|number| tracker.observe(number as u32) == Order::Next));
            assert_eq!(tracker.has_gap(), order == Order::Overtaken);
            assert_eq!(tracker.observe(0), order);
            assert_eq!(tracker.observe(arrived as u32 - 70), Order::Duplicate);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The jumps reach both edges of the window, and carry the numbers far past 2^32.
        #[test]
        fn agrees_with_a_tracker_that_remembers_everything(
            jumps in prop::collection::vec(
                prop_oneof![
                    8 => Just(0),
                    8 => -70..70i64,
                    2 => -(WINDOW as i64) - 3..-(WINDOW as i64) + 70,
                    1 => WINDOW as i64 - 70..WINDOW as i64 + 70,
                    1 => 0..i64::from(u32::MAX) - FURTHEST_BEHIND as i64,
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
                    (_, true) => Order::Overtaken,
                    (_, false) => Order::Duplicate,
                };
                next = next.max(number + 1);
                prop_assert_eq!(tracker.observe(number as u32), expected);
                prop_assert_eq!(tracker.full_number(number as u32), number);
            }
        }
    }
}
