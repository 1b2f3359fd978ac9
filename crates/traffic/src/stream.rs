//! Writes numbered test frames.
//!
//! The frames of a burst mostly differ by a constant in a few bytes: the last byte of the sequence
//! number, of each field that varies, and of the checksums that cover them. Such a series of frames
//! is called a run. The first frame of a run is built in full, and each of the others by adding an
//! array of per-byte steps to the frame before.

use crate::checksum::{VALID, fold};
use crate::field::Field;
use crate::head::{HEAD, put, set_flow, set_len};
use crate::layout::{Layout, word};
use crate::signature::Signature;
use crate::{Timeline, Traffic, filler};

/// Where a sender's frames come from.
pub trait Source {
    /// Writes the next frame, and returns its length.
    ///
    /// `buffer` is at least as long as any frame and as [`HEAD`], and holds zeros or an earlier
    /// frame of this source.
    fn write_next(&mut self, buffer: &mut [u8], now: u64) -> usize;

    /// The times of its frames, if they come from a capture that is to keep its gaps.
    fn timeline(&self) -> Option<Timeline>;
}

/// The size of a cache line. Most headers fit in one with the signature, and the second line is
/// then not touched.
const LINE: usize = HEAD / 2;

/// A byte that changes by `step` from each frame of a run to the next.
struct Counter {
    at: usize,
    step: i32,
}

/// Generates numbered frames, cycling through the flows and the sizes.
pub struct Stream {
    traffic: Traffic,
    id: u16,
    /// The sequence number of the next frame.
    number: u64,
    /// The position of frame 0 in the cycles of flows and sizes.
    first_position: u64,
    /// `None` if every frame must be built in full, as with a mix of sizes or a random order.
    counters: Option<Vec<Counter>>,
    steps: [u8; HEAD],
    /// The previous frame's first bytes, its length and its timestamp.
    last: [u8; HEAD],
    len: usize,
    sent_at: u64,
    /// The sequence number of the first frame after the current run.
    run_end: u64,
    /// Replaces `run_end` for frames with a filler, because the fast path in `write_next` writes no
    /// filler.
    filled_run_end: u64,
    two_lines: bool,
}

fn counters(traffic: &Traffic) -> Option<Vec<Counter>> {
    if traffic.flows.shuffle.is_some() || traffic.sizes.cycle().len() > 1 {
        return None;
    }
    let layout = traffic.head.layout;
    let mut counters = vec![(layout.number() + 3, 1), (layout.filler() - 1, -1)];
    let (mut in_addresses, mut in_ports) = (0, 0);
    for wheel in traffic.flows.wheels.iter().filter(|wheel| wheel.is_fast()) {
        let step = i32::from(u8::try_from(wheel.values.step).ok()?);
        counters.push((layout.field(wheel.values.field).end - 1, step));
        match wheel.values.field {
            Field::SrcIp | Field::DstIp => in_addresses += step,
            Field::SrcPort | Field::DstPort => in_ports += step,
            Field::SrcMac | Field::DstMac | Field::Vlan => {}
        }
    }
    counters.extend(layout.ip_checksum().map(|at| (at + 1, -in_addresses)));
    counters.push((layout.transport_checksum() + 1, -in_addresses - in_ports));
    let moving = counters.into_iter().filter(|&(_, step)| step != 0);
    Some(moving.map(|(at, step)| Counter { at, step }).collect())
}

/// Writes the UDP or TCP checksum for `sum`. In UDP zero means "no checksum", so it is sent as all
/// ones (RFC 768).
#[inline(always)]
fn put_sum(frame: &mut [u8], layout: Layout, sum: u16) {
    put(frame, layout.transport_checksum(), if sum == VALID && !layout.tcp { sum } else { !sum });
}

impl Stream {
    pub fn new(traffic: &Traffic, id: u16) -> Stream {
        let counters = counters(traffic);
        let mut steps = [0; HEAD];
        for counter in counters.iter().flatten() {
            steps[counter.at] = counter.step as u8;
        }
        Stream {
            two_lines: traffic.head.layout.filler() > LINE,
            traffic: traffic.clone(),
            id,
            number: 0,
            first_position: 0,
            counters,
            steps,
            last: [0; HEAD],
            len: 0,
            sent_at: 0,
            run_end: 0,
            filled_run_end: 0,
        }
    }

    /// Begins with the flow and size that frame `position` would have had.
    pub fn starting_at(self, position: u64) -> Stream {
        Stream { first_position: position, ..self }
    }

    /// Numbers the frames from `number`, as if those before it had been written.
    #[inline]
    pub(crate) fn skip_to(&mut self, number: u64) {
        if number != self.number {
            (self.number, self.run_end, self.filled_run_end) = (number, 0, 0);
        }
    }

    pub(crate) fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    /// The slow path, for a frame that starts a run or has a filler.
    #[inline(never)]
    fn write_any(&mut self, buffer: &mut [u8], now: u64) {
        if self.number < self.filled_run_end && now == self.sent_at {
            self.step(buffer);
        } else if let Some(signed) = &self.traffic.signed {
            let signature =
                Signature { stream: self.id, sequence: self.number as u32, sent_at: now as u32 };
            self.len = signed.write(buffer, self.number, signature);
            for (field, place) in [(Field::DstMac, 0..6), (Field::SrcMac, 6..12)] {
                if self.traffic.shape.given(field).is_some() {
                    buffer[place.clone()].copy_from_slice(&self.traffic.head.bytes[place]);
                }
            }
            return;
        } else {
            self.build(buffer, now);
            if !self.traffic.verify {
                return;
            }
            self.filled_run_end = std::mem::take(&mut self.run_end);
        }
        let layout = self.traffic.head.layout;
        let filled = filler::write(&mut buffer[layout.filler()..self.len], self.number as u32);
        let unfilled = !word(buffer, layout.transport_checksum()).expect("it is in the head");
        put_sum(buffer, layout, fold(filled + u64::from(unfilled.swap_bytes())).swap_bytes());
    }

    /// Builds a frame in full, except for its filler, and works out the length of the run that it
    /// starts.
    #[inline(always)]
    fn build(&mut self, buffer: &mut [u8], now: u64) {
        let position = self.first_position + self.number;
        let flow = self.traffic.flows.flow(position);
        self.len = self.traffic.len_at(position);
        self.traffic.head.layout.specialise(
            #[inline(always)]
            |layout| self.write(buffer, layout, flow, now),
        );

        let Some(counters) = &self.counters else { return };
        // A run ends before any byte would carry or borrow. A checksum's byte stops short of zero,
        // because zero has two forms in one's complement.
        let mut followers = u64::MAX;
        for &Counter { at, step } in counters {
            let room = if step > 0 { u8::MAX - buffer[at] } else { buffer[at].saturating_sub(1) };
            followers = followers.min((u32::from(room) / step.unsigned_abs()).into());
        }
        for wheel in self.traffic.flows.wheels.iter().filter(|wheel| wheel.is_fast()) {
            followers = followers.min(wheel.steps_left(flow));
        }
        (self.run_end, self.sent_at) = (self.number + 1 + followers, now);
        self.last.copy_from_slice(&buffer[..HEAD]);
    }

    #[inline(always)]
    fn write(&self, buffer: &mut [u8], layout: Layout, flow: u64, now: u64) {
        let Traffic { head: template, flows, .. } = &self.traffic;
        let (len, sequence) = (self.len, self.number as u32);
        let head: &mut [u8; HEAD] = buffer.first_chunk_mut().expect("a buffer holds a head");
        let head_len = if layout.filler() > LINE { HEAD } else { LINE };
        head[..head_len].copy_from_slice(&template.bytes[..head_len]);
        set_flow(head, layout, flows, flow);
        set_len(head, layout, len);
        if let Some(at) = layout.ip_checksum() {
            let checksum = !layout.ip_sum(head);
            put(head, at, checksum);
        }
        // The signature sums to zero, so the checksum can leave it out.
        let sum = layout.transport_sum(&buffer[..layout.payload()], len, 0);
        put_sum(buffer, layout, sum);
        Signature { stream: self.id, sequence, sent_at: now as u32 }.write(buffer, layout);
    }

    #[inline(always)]
    fn step(&mut self, buffer: &mut [u8]) {
        let head = buffer.first_chunk_mut().expect("a buffer holds a head");
        self.step_line(head, 0);
        if self.two_lines {
            self.step_line(head, LINE);
        }
    }

    #[inline(always)]
    fn step_line(&mut self, buffer: &mut [u8; HEAD], from: usize) {
        let line: [u8; LINE] =
            std::array::from_fn(|at| self.last[from + at].wrapping_add(self.steps[from + at]));
        self.last[from..from + LINE].copy_from_slice(&line);
        buffer[from..from + LINE].copy_from_slice(&line);
    }
}

impl Source for Stream {
    #[inline(always)]
    fn write_next(&mut self, buffer: &mut [u8], now: u64) -> usize {
        if self.number < self.run_end && now == self.sent_at {
            self.step(buffer);
        } else {
            self.write_any(buffer, now);
        }
        self.number += 1;
        self.len
    }

    fn timeline(&self) -> Option<Timeline> {
        self.traffic.timeline()
    }
}

#[cfg(test)]
impl Stream {
    /// The next `count` frames, all of one burst, written into the same buffer.
    pub(crate) fn frames(&mut self, count: usize, now: u64) -> Vec<Vec<u8>> {
        let mut buffer = vec![0; HEAD.max(self.traffic.sizes.largest().buffer_len())];
        let mut next = || {
            let len = self.write_next(&mut buffer, now);
            buffer[..len].to_vec()
        };
        (0..count).map(|_| next()).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;
    use std::ops::Range;

    use etherparse::{NetHeaders, PacketHeaders, TransportHeader};
    use proptest::prelude::*;

    use super::*;
    use crate::Shape;

    fn distinct(words: &str, frames: usize, field: Range<usize>) -> usize {
        let frames = Stream::new(&Shape::of(words).traffic().unwrap(), 1).frames(frames, 0);
        frames.iter().map(|frame| &frame[field.clone()]).collect::<HashSet<_>>().len()
    }

    #[test]
    fn there_are_exactly_as_many_flows_as_asked() {
        let (source_mac, tuple) = (6..12, 26..38);
        assert_eq!(distinct("l2:10000", 25_000, source_mac.clone()), 10_000);
        assert_eq!(distinct("l2:10000", 25_000, tuple.clone()), 1);
        assert_eq!(distinct("l2:10000 spread", 25_000, 6..38), 10_000);
        assert_eq!(distinct("l2:10000 spread", 25_000, tuple.clone()), 4096);
        assert_eq!(distinct("l3:130050", 300_000, tuple.clone()), 130_050);
        assert_eq!(distinct("l3:130050 random", 130_050, tuple.clone()), 130_050);
        assert_eq!(distinct("l3:130050", 1000, source_mac), 1);
        assert_eq!(distinct("l3:5000 dst-port=1..3", 20_000, tuple.clone()), 15_000);
        assert_eq!(distinct("src-port=1..6 dst-port=1..4", 100, tuple.clone()), 24);
        assert_eq!(distinct("src-port=1..6 dst-port=1..4 together", 100, tuple), 12);
    }

    fn assert_checksums_are_valid(frame: &[u8]) {
        let parsed = PacketHeaders::from_ethernet_slice(frame).unwrap();
        let payload = parsed.payload.slice();
        assert_eq!(payload.as_ptr_range().end, frame.as_ptr_range().end);
        let (has, should) = match (parsed.net.unwrap(), parsed.transport.unwrap()) {
            (NetHeaders::Ipv4(ip, _), transport) => {
                assert_eq!(ip.header_checksum, ip.calc_header_checksum());
                match transport {
                    TransportHeader::Udp(udp) => {
                        (udp.checksum, udp.calc_checksum_ipv4(&ip, payload))
                    }
                    TransportHeader::Tcp(tcp) => {
                        (tcp.checksum, tcp.calc_checksum_ipv4(&ip, payload))
                    }
                    other => panic!("{other:?}"),
                }
            }
            (NetHeaders::Ipv6(ip, _), TransportHeader::Udp(udp)) => {
                (udp.checksum, udp.calc_checksum_ipv6(&ip, payload))
            }
            (NetHeaders::Ipv6(ip, _), TransportHeader::Tcp(tcp)) => {
                (tcp.checksum, tcp.calc_checksum_ipv6(&ip, payload))
            }
            other => panic!("{other:?}"),
        };
        assert_eq!(Ok(has), should);
    }

    #[test]
    fn a_checksum_is_valid_at_every_value() {
        for words in ["src-port=0..65535", "tcp src-ip=198.18.0.0..198.18.255.255"] {
            for verify in [false, true] {
                let traffic = Shape::of(&format!("{words} 71")).traffic().unwrap().verified(verify);
                let frames = Stream::new(&traffic, 1).frames(1 << 16, 0);
                frames.iter().for_each(|frame| assert_checksums_are_valid(frame));
            }
        }
    }

    fn any_traffic() -> impl Strategy<Value = Traffic> {
        let one_of =
            |words: &'static str| prop::sample::select(words.split('|').collect::<Vec<_>>());
        let words = [
            one_of("|tcp"),
            one_of("|ipv6"),
            one_of("|vlan=5..5|vlan=250..300"),
            one_of(
                "|l2:300|spread l2:5000|l3:4100|l3:4294967296|together src-port=7..17 dst-port=250..700",
            ),
            one_of("|||random"),
            one_of("|101|1518|88x2+9018"),
        ];
        (words, prop::bool::weighted(0.2)).prop_map(|(words, verify)| {
            let mut shape = Shape::of(&words.join(" "));
            if shape.flows.count() > 1 << 20 {
                shape.fields.iter_mut().for_each(|values| values.count = 1);
            }
            Traffic { verify, ..shape.traffic().unwrap() }
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_run_is_what_building_each_frame_would_give(
            traffic in any_traffic(), first in 0..1u64 << 33, id: u16, now: u64,
        ) {
            let (mut quick, mut slow) = (Stream::new(&traffic, id), Stream::new(&traffic, id));
            slow.counters = None;
            quick.skip_to(first);
            slow.skip_to(first);
            for now in [now, now.wrapping_add(1000)] {
                let frames = quick.frames(300, now);
                prop_assert!(frames == slow.frames(300, now));
                frames[..20].iter().for_each(|frame| assert_checksums_are_valid(frame));
            }
        }
    }
}
