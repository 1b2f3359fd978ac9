//! Detects reordering within each flow (RFC 4737), without a table of flows.
//!
//! The latest arrivals are kept in a ring, and those with the same flow hash are linked in a chain.
//! When a frame arrives after a higher sequence number, its chain is searched to see whether that
//! number belonged to the same flow. Other frames need no search. So the ring limits how late a
//! frame can be classified, and not the number of flows.

use crate::filled;

/// The arrivals that are remembered.
pub(crate) const HISTORY: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    InOrder,
    /// Holds the reordering extent: how many arrivals of the flow ago the first frame with a higher
    /// sequence number came. If that frame has left the history, the extent is an estimate, of at
    /// most 65,535.
    Reordered(u32),
    /// Frames with higher sequence numbers have left the history, and may have been of the same
    /// flow.
    Unjudged,
}

/// One frame in the history. A frame's `place` is its position in the order of arrival, from 1.
/// Links to other frames are distances from that place, and zero means no link.
#[derive(Clone, Copy, Default)]
struct Arrival {
    flow: u64,
    number: u64,
    /// The links to the previous and the next frame in its chain.
    before: u32,
    after: u32,
    /// For a reordered frame, the link back to the first frame that overtook it.
    overtaker: u32,
    /// How much higher the overtaker's sequence number is.
    overtaken_by: u32,
    /// The reordering extent, or zero for a frame that was in order.
    extent: u16,
    stream: u16,
}

impl Arrival {
    fn is_of(&self, other: &Arrival) -> bool {
        (self.flow, self.stream) == (other.flow, other.stream)
    }
}

pub(crate) struct History {
    ring: Box<[Arrival; HISTORY as usize]>,
    /// The place of the latest arrival in each chain.
    chains: Box<[u64; 1 << u16::BITS]>,
    arrivals: u64,
    /// For each stream, the highest sequence number that has left the ring.
    forgotten: Box<[u64; 1 << u16::BITS]>,
}

impl History {
    pub fn new() -> History {
        History {
            ring: filled(Arrival::default()),
            chains: filled(0),
            arrivals: 0,
            forgotten: filled(0),
        }
    }

    /// Records and classifies a frame that is not a duplicate. `overtaken` says that a higher
    /// sequence number of its stream has arrived. All such frames must have been recorded.
    #[inline(always)]
    pub fn observe(&mut self, stream: u16, flow: u64, number: u64, overtaken: bool) -> Verdict {
        let place = self.arrivals + 1;
        let latest =
            std::mem::replace(&mut self.chains[usize::from((flow >> 48) as u16 ^ stream)], place);
        let mut arrival = Arrival { flow, number, stream, ..Arrival::default() };
        if self.has(latest) {
            arrival.before = (place - latest) as u32;
            self.ring[(latest % HISTORY) as usize].after = arrival.before;
        }
        let verdict = if overtaken { self.judge(&mut arrival, latest) } else { Verdict::InOrder };

        self.arrivals = place;
        let old = std::mem::replace(&mut self.ring[(place % HISTORY) as usize], arrival);
        self.forget(old.stream, old.number);
        verdict
    }

    /// Notes a frame that is too old for the ring.
    #[inline(always)]
    pub fn forget(&mut self, stream: u16, number: u64) {
        let forgotten = &mut self.forgotten[usize::from(stream)];
        *forgotten = number.max(*forgotten);
    }

    #[inline(always)]
    fn has(&self, place: u64) -> bool {
        place > self.arrivals.saturating_sub(HISTORY)
    }

    fn at(&self, place: u64) -> &Arrival {
        &self.ring[(place % HISTORY) as usize]
    }

    /// Finds the first frame that overtook `late`, among those that arrived before place `lower`.
    /// The frame at `lower` is itself reordered, and has a lower sequence number than `late`.
    /// Returns the overtaker's place, and the flow's arrivals from there to `lower`.
    ///
    /// The search starts at the frame that overtook `lower`, as the answer cannot be earlier and is
    /// seldom much later. So a run of late frames costs a few steps each, however late they are.
    fn overtaker_before(&self, lower: u64, late: &Arrival) -> Option<(u64, u32)> {
        let mut place = lower - u64::from(self.at(lower).overtaker);
        let mut distance = u32::from(self.at(lower).extent);
        while place < lower {
            let earlier = self.at(place);
            if earlier.is_of(late) && earlier.number > late.number {
                return Some((place, distance));
            }
            distance = distance.saturating_sub(earlier.is_of(late).into());
            place += u64::from(earlier.after);
        }
        None
    }

    /// Classifies the overtaken frame `late`, by walking its chain back from `place`.
    fn judge(&self, late: &mut Arrival, mut place: u64) -> Verdict {
        // `overtaker` holds the overtaking frame's place, its sequence number, and the extent.
        let (mut distance, mut is_settled, mut overtaker) = (0u32, false, None);
        while !is_settled && self.has(place) {
            let earlier = self.at(place);
            if earlier.is_of(late) {
                distance += 1;
                let its_place = place - u64::from(earlier.overtaker);
                let its_number = earlier.number + u64::from(earlier.overtaken_by);
                if earlier.number > late.number {
                    overtaker = Some((place, earlier.number, distance));
                } else if earlier.overtaker > 0 && self.has(its_place) {
                    let further = self.overtaker_before(place, late);
                    overtaker = further
                        .map(|(at, more)| (at, self.at(at).number, distance + more))
                        .or(overtaker);
                    is_settled = true;
                } else if earlier.overtaker > 0 && (its_number > late.number || overtaker.is_some())
                {
                    // The start of this run of late frames has left the history, so estimate the
                    // extent from that of `earlier`.
                    overtaker = Some((
                        its_place,
                        its_number.max(late.number),
                        distance + u32::from(earlier.extent),
                    ));
                    is_settled = true;
                } else {
                    // A frame that was in order ends the search: all earlier frames of its flow
                    // have lower numbers.
                    is_settled = earlier.extent == 0;
                }
            }
            place = if earlier.before == 0 { 0 } else { place - u64::from(earlier.before) };
        }
        match overtaker {
            Some((place, number, extent)) => {
                late.overtaker = (self.arrivals + 1 - place) as u32;
                late.overtaken_by = (number - late.number) as u32;
                late.extent = extent.try_into().unwrap_or(u16::MAX);
                Verdict::Reordered(late.extent.into())
            }
            None if is_settled || self.forgotten[usize::from(late.stream)] <= late.number => {
                Verdict::InOrder
            }
            None => {
                // An extent of zero would mark the frame as in order, and later searches would stop
                // at it.
                late.extent = 1;
                Verdict::Unjudged
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn verdicts(arrivals: &[(u64, u64)]) -> Vec<Verdict> {
        let (mut history, mut highest) = (History::new(), 0);
        let observe = |&(flow, number): &(u64, u64)| {
            highest = number.max(highest);
            history.observe(1, flow, number, number < highest)
        };
        arrivals.iter().map(observe).collect()
    }

    #[test]
    fn past_the_history_a_frame_is_not_judged() {
        let late = |others: u64| {
            let others = (2..2 + others).map(|number| (number << 48, number));
            let arrivals: Vec<_> = [(7, 1)].into_iter().chain(others).chain([(7, 0)]).collect();
            *verdicts(&arrivals).last().unwrap()
        };
        assert_eq!(late(HISTORY - 1), Verdict::Reordered(1));
        assert_eq!(late(HISTORY), Verdict::Unjudged);
    }

    /// A search that walked back over each frame's whole extent would take about 10^10 steps.
    #[test]
    fn two_paths_with_a_long_skew_are_judged_in_full() {
        let mut arrivals: Vec<_> = (0..1_000_000).map(|number| (7, number)).collect();
        arrivals.sort_by_key(|&(_, number)| number + number % 2 * 20_000);
        let verdicts = verdicts(&arrivals);
        assert_eq!(verdicts.iter().filter(|v| matches!(v, Verdict::Reordered(_))).count(), 499_999);
        assert_eq!(verdicts[500_001], Verdict::Reordered(19_999));
    }

    #[test]
    fn a_burst_that_is_later_than_the_history_is_long_is_still_reordered() {
        let arrivals: Vec<_> =
            (50_000..100_000).chain(0..50_000).map(|number| (7, number)).collect();
        let verdicts = verdicts(&arrivals);
        assert_eq!(
            [50_000, 99_999].map(|nth| verdicts[nth]),
            [50_000, 65_535].map(Verdict::Reordered)
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        /// The flows all hash to one chain.
        #[test]
        fn agrees_with_the_definition(
            delays in prop::collection::vec(prop_oneof![Just(0), Just(25), 0..40u64], 1..150),
            flows in 1..5u64,
        ) {
            let mut arrivals: Vec<_> = (0..delays.len() as u64).map(|n| (n % flows, n)).collect();
            arrivals.sort_by_key(|&(_, number)| number + delays[number as usize]);
            for (index, verdict) in verdicts(&arrivals).into_iter().enumerate() {
                let (flow, number) = arrivals[index];
                let own = arrivals[..index].iter().filter(|earlier| earlier.0 == flow);
                let expected = match own.skip_while(|earlier| earlier.1 < number).count() {
                    0 => Verdict::InOrder,
                    extent => Verdict::Reordered(extent as u32),
                };
                prop_assert_eq!(verdict, expected);
            }
        }
    }
}
