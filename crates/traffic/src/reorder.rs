//! Judges order within each flow (RFC 4737), with no table of flows.
//!
//! The latest arrivals are kept in a ring, and those whose flows hash alike are chained. Only a
//! frame that comes after a higher number follows its chain, to see whether that number was of its
//! own flow. So the limit is on how far back a frame is judged, and not on the number of flows.

use crate::filled;

/// The arrivals that are remembered.
pub(crate) const HISTORY: u64 = 1 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    InOrder,
    /// With its extent: the arrivals of its flow back to the first with a higher number. Where the
    /// history ends before that one, the extent is those that it has.
    Reordered(u32),
    /// Frames with higher numbers have been forgotten, and may have been of its flow.
    Unjudged,
}

#[derive(Clone, Copy, Default)]
struct Arrival {
    flow: u64,
    number: u64,
    /// The place of the one before it in its chain, counting from 1. Zero ends the chain.
    before: u64,
    /// For a reordered frame: how much higher the first frame to overtake it was.
    overtaken_by: u32,
    /// Zero for a frame that was in order.
    extent: u16,
    stream: u16,
}

pub(crate) struct History {
    ring: Box<[Arrival; HISTORY as usize]>,
    /// The place of the latest arrival in each chain.
    chains: Box<[u64; 1 << u16::BITS]>,
    arrivals: u64,
    /// For each stream, the highest number that has left the ring.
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

    /// Notes the first copy of a frame. It is `overtaken` if any higher number of its stream has
    /// arrived, and all of those must have been noted.
    #[inline(always)]
    pub fn observe(&mut self, stream: u16, flow: u64, number: u64, overtaken: bool) -> Verdict {
        let chain = ((flow >> 48) as u16 ^ stream) as usize;
        let mut arrival =
            Arrival { flow, number, before: self.chains[chain], stream, ..Arrival::default() };
        let verdict = if overtaken { self.judge(&mut arrival) } else { Verdict::InOrder };

        self.arrivals += 1;
        self.chains[chain] = self.arrivals;
        let old = std::mem::replace(&mut self.ring[(self.arrivals % HISTORY) as usize], arrival);
        let forgotten = &mut self.forgotten[usize::from(old.stream)];
        *forgotten = old.number.max(*forgotten);
        verdict
    }

    fn judge(&self, late: &mut Arrival) -> Verdict {
        let (mut place, mut distance, mut is_settled) = (late.before, 0u32, false);
        let mut overtaker = None;
        while !is_settled && place > self.arrivals.saturating_sub(HISTORY) {
            let earlier = &self.ring[(place % HISTORY) as usize];
            place = earlier.before;
            if (earlier.flow, earlier.stream) != (late.flow, late.stream) {
                continue;
            }
            distance += 1;
            let its_overtaker = earlier.number + u64::from(earlier.overtaken_by);
            if earlier.number > late.number {
                overtaker = Some((earlier.number, distance));
            } else if its_overtaker > late.number {
                // All before that one are lower still. This spares a delayed burst the long walk.
                overtaker = Some((its_overtaker, distance + u32::from(earlier.extent)));
                is_settled = true;
            } else {
                is_settled = earlier.extent == 0;
            }
        }
        match overtaker {
            Some((number, extent)) => {
                late.overtaken_by = (number - late.number) as u32;
                late.extent = extent.try_into().unwrap_or(u16::MAX);
                Verdict::Reordered(late.extent.into())
            }
            None if is_settled || self.forgotten[usize::from(late.stream)] <= late.number => {
                Verdict::InOrder
            }
            None => {
                // It must not pass for a frame in order, at which a walk may stop.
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
