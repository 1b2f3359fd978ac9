//! Checks a sample of the frames in full, and that they came to the right place.
//!
//! The sample is whole batches, taken by the clock. So the other frames pay nothing for it, and it cannot fall into
//! step with the flows.

use super::Analyser;
use std::net::Ipv4Addr;

use crate::layout::{link, word};
use crate::{HEAD, PollWindow, Source, Tunnel};

const EVERY_NS: u64 = 2_000_000;
/// The next sample waits this much longer for each byte of the last, as long frames take longer to check.
const NS_A_BYTE: u64 = 20;

/// The tunnel that frames should arrive in.
#[derive(Clone, Copy, Debug)]
pub enum Outer {
    AsSent,
    /// In the lab's tunnel of that kind, or in none.
    Changed(Option<Tunnel>),
    /// As the user's program has it, which may translate them too.
    Any,
}

/// How frames should arrive.
#[derive(Clone, Copy, Debug)]
pub struct Destination {
    /// Several guests each get one equal part of the flows, in their order.
    pub guests: u64,
    /// The receive queues of each guest.
    pub queues_each: u64,
    /// The datapath takes the VLAN tag off.
    pub strips_tag: bool,
    pub outer: Outer,
    /// The datapath translates their source into this network of 256 addresses.
    pub source_pool: Option<Ipv4Addr>,
}

impl Destination {
    /// One port, which gets the frames as they were sent.
    pub const PORT: Destination = Destination {
        guests: 1,
        queues_each: 1,
        strips_tag: false,
        outer: Outer::AsSent,
        source_pool: None,
    };
}

pub(super) struct Sampling {
    destination: Destination,
    next_at: u64,
}

impl Sampling {
    pub const NEVER: Sampling = Sampling { destination: Destination::PORT, next_at: u64::MAX };
}

/// The kind and the VLAN of a frame's outer tag, with the length of its Ethernet header.
fn tag(frame: &[u8]) -> Option<(u16, u16, usize)> {
    let (end, _) = link(frame, 0).filter(|link| link.0 > 14)?;
    Some((word(frame, 12)?, word(frame, 14)? & 0xfff, end))
}

impl Analyser {
    /// Has it take a sample of the traffic that it knows. With `verify`, the sample is every frame.
    pub fn sampling(self, destination: Destination) -> Analyser {
        let own = Analyser { sampling: Sampling { destination, next_at: 0 }, ..self };
        let translates =
            matches!(destination.outer, Outer::Any) || destination.source_pool.is_some();
        if translates { own.allowing_translation() } else { own }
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
        let Some(parsed) = parsed else { return };
        if self.arrivals.received == before.received {
            return;
        }
        let position =
            self.position_of(self.current.sequence.full_number(parsed.signature.sequence));
        let Some(sent) = &mut self.sent else { return };
        let Destination { guests, queues_each, strips_tag, outer, source_pool } =
            self.sampling.destination;

        let flows = &sent.traffic().flows;
        let guest = flows.flow(position) % flows.count / (flows.count / guests);
        self.arrivals.misdelivered += u64::from(guests > 1 && guest != queue as u64 / queues_each);

        let mut head = [0; HEAD];
        sent.skip_to(position);
        sent.write_next(&mut head, 0);
        let right_tag = if strips_tag { None } else { tag(&head) };
        // A user's program may push tags. One that is lost or changed on the way to a guest is still a fault.
        let is_pushed = matches!(outer, Outer::Any)
            && !strips_tag
            && tag(frame).map(|own| own.2) > right_tag.map(|own| own.2);
        self.arrivals.mistagged += u64::from(tag(frame) != right_tag && !is_pushed);

        let (got, shape) = (self.located, &sent.traffic().shape);
        let is_in = |tunnel: Option<Tunnel>| {
            got.tunnel == tunnel
                && tunnel.is_none_or(|tunnel| tunnel.is_proper(frame, shape.is_reversed))
        };
        let is_wrapped = match outer {
            Outer::AsSent => is_in(shape.tunnel),
            Outer::Changed(tunnel) => is_in(tunnel),
            Outer::Any => true,
        };
        let source = &frame[got.shift + got.layout.addresses().start..];
        let is_translated = source_pool.is_none_or(|pool| source.starts_with(&pool.octets()[..3]));
        self.arrivals.misformed += u64::from(!is_wrapped || !is_translated);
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
        let to = Destination { guests: 4, queues_each: 2, ..Destination::PORT };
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

    /// Sets a byte, and mends the checksums.
    fn rewrite(frame: &mut Vec<u8>, at: usize, byte: u8) {
        let (len, mut head) = (frame.len(), [0; HEAD]);
        frame[at] = byte;
        head[..len].copy_from_slice(frame);
        crate::head::seal(&mut head, crate::layout::Layout::PLAIN, len, len);
        *frame = head[..len].into();
    }

    #[test]
    fn only_a_datapath_that_may_translate_does() {
        let counts = |to, every: usize| {
            let route = |nth, frame: &mut Vec<u8>| {
                if nth % every == 0 {
                    rewrite(frame, 27, 19);
                }
                0
            };
            let Arrivals { corrupted, rewritten, misformed, .. } = inspected("l3:5", to, route);
            [corrupted, rewritten, misformed]
        };
        let nat = Destination { source_pool: Some([198, 19, 0, 0].into()), ..Destination::PORT };
        assert_eq!(counts(Destination::PORT, 1), [12, 0, 0]);
        assert_eq!(counts(Destination { outer: Outer::Any, ..Destination::PORT }, 2), [0, 6, 0]);
        assert_eq!([counts(nat, 1), counts(nat, 2)], [[0, 12, 0], [0, 6, 6]]);
    }

    #[test]
    fn a_tunnel_must_be_the_one_that_was_asked_for() {
        for tunnel in Tunnel::ALL {
            let counts = |outer, spoilt: usize| {
                let route = |_, frame: &mut Vec<u8>| {
                    frame[spoilt] ^= 1;
                    0
                };
                let arrivals = inspected(
                    &format!("l3:5 imix {tunnel}"),
                    Destination { outer, ..Destination::PORT },
                    route,
                );
                (arrivals.received, arrivals.misformed)
            };
            assert_eq!(
                [counts(Outer::AsSent, 0), counts(Outer::Any, 15)],
                [(12, 0); 2],
                "{tunnel}"
            );
            assert_eq!(
                [counts(Outer::Changed(None), 0), counts(Outer::AsSent, 15)],
                [(12, 12); 2],
                "{tunnel}"
            );
        }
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
