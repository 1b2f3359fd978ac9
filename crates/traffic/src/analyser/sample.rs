//! Checks a sample of the frames in full, and that they came to the right place.
//!
//! The sample is whole batches, taken by the clock. So the other frames pay nothing for it, and it cannot fall into
//! step with the flows.

use super::Analyser;
use crate::layout::{Layout, word};
use crate::{HEAD, PollWindow, Source};

const EVERY_NS: u64 = 2_000_000;
/// The next sample waits this much longer for each byte of the last, as long frames take longer to check.
const NS_A_BYTE: u64 = 20;

/// How frames should arrive.
#[derive(Clone, Copy, Debug)]
pub struct Destination {
    /// Several guests each get one equal part of the flows, in their order.
    pub guests: u64,
    /// The receive queues of each guest.
    pub queues_each: u64,
    /// The datapath takes the VLAN tag off.
    pub strips_tag: bool,
}

impl Destination {
    /// One port, which gets the frames as they were sent.
    pub const PORT: Destination = Destination { guests: 1, queues_each: 1, strips_tag: false };
}

pub(super) struct Sampling {
    destination: Destination,
    next_at: u64,
}

impl Sampling {
    pub const NEVER: Sampling = Sampling { destination: Destination::PORT, next_at: u64::MAX };
}

/// The kind and the VLAN of a frame's outer tag, with the length of its Ethernet header.
fn tag(frame: &[u8], layout: Layout) -> Option<(Option<u16>, Option<u16>, usize)> {
    (layout.ip > 14).then(|| (word(frame, 12), word(frame, 14).map(|word| word & 0xfff), layout.ip))
}

impl Analyser {
    /// Has it take a sample of the traffic that it knows. With `verify`, the sample is every frame.
    pub fn sampling(self, destination: Destination) -> Analyser {
        Analyser { sampling: Sampling { destination, next_at: 0 }, ..self }
    }

    /// Whether the batch that was found at `now` is for [`Analyser::inspect`].
    #[inline]
    pub fn takes_sample(&mut self, now: u64) -> bool {
        let is_due = now >= self.sampling.next_at;
        if is_due && !self.verify {
            self.sampling.next_at = now + EVERY_NS;
        }
        is_due
    }

    /// Like `observe`, with every check, for a frame that came in on that queue.
    #[inline(never)]
    pub fn inspect(&mut self, frame: &[u8], queue: usize, window: PollWindow) {
        if !self.verify {
            self.sampling.next_at =
                self.sampling.next_at.saturating_add(NS_A_BYTE * frame.len() as u64);
        }
        let before = self.arrivals;
        let parsed = self.observe_slowly(frame, true, window);
        self.arrivals.inspected += self.arrivals.distinct() - before.distinct();
        let Some((parsed, got)) = parsed.zip(Layout::of(frame)) else { return };
        if self.arrivals.received == before.received {
            return;
        }
        let position =
            self.position_of(self.current.sequence.full_number(parsed.signature.sequence));
        let Some(sent) = &mut self.sent else { return };
        let Destination { guests, queues_each, strips_tag } = self.sampling.destination;

        let flows = &sent.traffic().flows;
        let guest = flows.flow(position) / (flows.count / guests);
        self.arrivals.misdelivered += u64::from(guests > 1 && guest != queue as u64 / queues_each);

        let mut head = [0; HEAD];
        sent.skip_to(position);
        sent.write_next(&mut head, 0);
        let right_tag = if strips_tag { None } else { tag(&head, sent.traffic().head.layout) };
        self.arrivals.mistagged += u64::from(tag(frame, got) != right_tag);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Arrivals, Shape, Stream};

    const NOW: PollWindow = PollWindow { after: 0, by: 0 };

    /// Inspects 12 frames. `route` may change each, and gives its queue.
    fn inspected(
        words: &str,
        to: Destination,
        route: impl Fn(usize, &mut Vec<u8>) -> usize,
    ) -> Arrivals {
        let traffic = Shape::of(words).traffic().unwrap();
        let mut analyser = Analyser::of_stream(&traffic, 1, false).sampling(to);
        for (nth, mut frame) in Stream::new(&traffic, 1).frames(12, 0).into_iter().enumerate() {
            let queue = route(nth, &mut frame);
            analyser.inspect(&frame, queue, NOW);
        }
        analyser.arrivals()
    }

    #[test]
    fn damage_shows_without_verify() {
        // The IP checksum, an address, a port and the payload.
        for at in [24, 33, 35, 59] {
            let damage = |nth, frame: &mut Vec<u8>| {
                frame[at] ^= u8::from(nth % 4 == 0);
                0
            };
            let arrivals = inspected("l3:5", Destination::PORT, damage);
            assert_eq!(
                (arrivals.inspected, arrivals.received, arrivals.corrupted),
                (12, 9, 3),
                "{at}"
            );
        }
    }

    #[test]
    fn each_guest_must_get_its_own_frames() {
        let words = "l3:3 dst-mac=02:01:00:00:00:00..02:01:00:00:00:03";
        let to = Destination { guests: 4, queues_each: 2, strips_tag: false };
        assert_eq!(inspected(words, to, |nth, _| nth / 3 * 2 + nth % 2).misdelivered, 0);
        assert_eq!(inspected(words, to, |_, _| 1).misdelivered, 9);
    }

    #[test]
    fn a_tag_must_be_as_it_was_sent_or_gone() {
        let mistagged = |strips_tag, change: fn(&mut Vec<u8>)| {
            let route = |_, frame: &mut Vec<u8>| {
                change(frame);
                0
            };
            inspected("vlan=5..7 100", Destination { strips_tag, ..Destination::PORT }, route)
                .mistagged
        };
        let strip = |frame: &mut Vec<u8>| drop(frame.drain(12..16));
        assert_eq!([mistagged(false, |_| ()), mistagged(true, strip)], [0, 0]);
        assert_eq!(
            [
                mistagged(true, |_| ()),
                mistagged(false, strip),
                mistagged(false, |frame| frame[15] = 5)
            ],
            [12, 12, 8]
        );
    }

    #[test]
    fn streams_that_begin_apart_are_each_compared_with_their_own_frames() {
        let traffic = Shape::of("l3:100 imix").traffic().unwrap();
        let mut analyser = Analyser::of_streams(&traffic, 7..=9, false).sampling(Destination::PORT);
        for nth in 0..3 {
            let mut stream =
                Stream::new(&traffic, 7 + nth).starting_at(traffic.start_of(nth.into(), 3));
            stream.frames(5, 0).iter().for_each(|frame| analyser.inspect(frame, 0, NOW));
        }
        assert_eq!((analyser.arrivals().received, analyser.arrivals().corrupted), (15, 0));
    }
}
