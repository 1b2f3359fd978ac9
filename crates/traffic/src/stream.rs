//! Writes numbered test frames.
//!
//! The frames of a burst mostly differ by a constant in a few bytes: the last byte of the sequence
//! number, of each field that varies, and of the checksums that cover them. Such a series of frames
//! is called a run. The first frame of a run is built in full, and each of the others by adding an
//! array of per-byte steps to the frame before.

use crate::checksum::fold;
use crate::field::Field;
use crate::head::{HEAD, put_sum, seal, set_flow};
use crate::layout::{Layout, word};
use crate::signature::Signature;
use crate::stencil::Stencil;
use crate::{Greets, Timeline, Traffic, filler, handshake};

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
    /// `None` where a frame's checksums must be worked out from its bytes.
    stencil: Option<Stencil>,
    /// The number of the frame after the last that was built, and its places in the cycles of flows and of sizes.
    turns: (u64, u64, usize),
    /// The layout of the signed packet without its tags and tunnel, and the bytes that those add.
    packet: (Layout, usize),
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
    if !traffic.flows.is_counting()
        || traffic.sizes.cycle().len() > 1
        || traffic.greets != Greets::None
    {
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
    if let Some((tunnel, ip)) = traffic.head.tunnel {
        counters.extend(tunnel.flow_byte(ip).map(|at| (at, i32::from(traffic.flows.count > 1))));
    }
    let moving = counters.into_iter().filter(|&(_, step)| step != 0);
    Some(moving.map(|(at, step)| Counter { at, step }).collect())
}

impl Stream {
    pub fn new(traffic: &Traffic, id: u16) -> Stream {
        let counters = counters(traffic);
        let mut steps = [0; HEAD];
        for counter in counters.iter().flatten() {
            steps[counter.at] = counter.step as u8;
        }
        let layout = traffic.head.layout;
        let shift = layout.ip - 14;
        Stream {
            two_lines: layout.filler() > LINE,
            stencil: Stencil::of(traffic),
            turns: (u64::MAX, 0, 0),
            packet: (Layout { ip: 14, transport: layout.transport - shift, ..layout }, shift),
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
    pub fn skip_to(&mut self, number: u64) {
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
        } else if self.traffic.signed.is_some() {
            return self.replay(buffer, now);
        } else if !self.build(buffer, now) {
            return;
        }
        let layout = self.traffic.head.layout;
        let filled = filler::write(&mut buffer[layout.filler()..self.len], self.number as u32);
        let unfilled = !word(buffer, layout.transport_checksum()).expect("it is in the head");
        put_sum(buffer, layout, fold(filled + u64::from(unfilled.swap_bytes())).swap_bytes());
    }

    #[inline(never)]
    fn replay(&mut self, buffer: &mut [u8], now: u64) {
        let Some(signed) = &self.traffic.signed else { return };
        let signature =
            Signature { stream: self.id, sequence: self.number as u32, sent_at: now as u32 };
        self.len = signed.write(buffer, self.number, signature);
        for (field, place) in [(Field::DstMac, 0..6), (Field::SrcMac, 6..12)] {
            if self.traffic.shape.given(field).is_some() {
                buffer[place.clone()].copy_from_slice(&self.traffic.head.bytes[place]);
            }
        }
    }

    /// The flow and the length of the next frame. Only one that does not follow the last takes divisions.
    #[inline(always)]
    fn take_turn(&mut self, position: u64) -> (u64, usize) {
        let (flows, sizes) = (&self.traffic.flows, self.traffic.sizes.cycle());
        let (_, turn, size) = match self.turns {
            turns if turns.0 == self.number => turns,
            _ => (0, position % flows.count, (position % sizes.len() as u64) as usize),
        };
        self.turns = (
            self.number + 1,
            if turn + 1 == flows.count { 0 } else { turn + 1 },
            if size + 1 == sizes.len() { 0 } else { size + 1 },
        );
        (flows.flow_in_turn(position, turn), sizes[size].buffer_len())
    }

    /// Builds a frame in full, except for its filler. Returns whether it is to have one.
    #[inline(always)]
    fn build(&mut self, buffer: &mut [u8], now: u64) -> bool {
        let position = self.first_position + self.number;
        let (flow, len) = self.take_turn(position);
        let (template, (layout, shift)) = (&self.traffic.head, self.packet);
        let head: &mut [u8; HEAD] = buffer.first_chunk_mut().expect("a buffer holds a head");
        head[..LINE].copy_from_slice(&template.bytes[..LINE]);
        if self.two_lines {
            head[LINE..].copy_from_slice(&template.bytes[LINE..]);
        }
        // The signature sums to zero, so the checksum can leave it out.
        let signature =
            Signature { stream: self.id, sequence: self.number as u32, sent_at: now as u32 };
        match &self.stencil {
            Some(stencil) => {
                let sums = stencil.set_flow(head, flow as u32);
                layout.specialise(
                    #[inline(always)]
                    |layout| {
                        let packet = &mut head[shift..][..layout.filler()];
                        Stencil::seal(packet, layout, len - shift, sums);
                        signature.write(packet, layout);
                    },
                );
            }
            None => self.write_in_full(head, (flow, len), signature),
        }
        self.len = len;
        if let Some((tunnel, ip)) = template.tunnel {
            tunnel.seal(head, ip, len, flow);
        }
        if self.traffic.greets_at(position) {
            self.len = handshake::greet(head, template.layout, self.id, signature.sequence);
            return false;
        }
        if self.counters.is_some() {
            self.begin_run(head, flow, now);
        }
        self.traffic.verify
    }

    #[inline(never)]
    fn write_in_full(
        &self,
        head: &mut [u8; HEAD],
        (flow, len): (u64, usize),
        signature: Signature,
    ) {
        let layout = self.traffic.head.layout;
        set_flow(head, layout, &self.traffic.flows, flow);
        seal(head, layout, len, layout.payload());
        signature.write(head, layout);
    }

    /// Works out the length of the run that a frame starts.
    #[inline(never)]
    fn begin_run(&mut self, head: &[u8; HEAD], flow: u64, now: u64) {
        // A run ends before any byte would carry or borrow. A checksum's byte stops short of zero,
        // because zero has two forms in one's complement.
        let mut followers = u64::MAX;
        for &Counter { at, step } in self.counters.iter().flatten() {
            let room = if step > 0 { u8::MAX - head[at] } else { head[at].saturating_sub(1) };
            followers = followers.min((u32::from(room) / step.unsigned_abs()).into());
        }
        let flows = &self.traffic.flows;
        for wheel in flows.wheels.iter().filter(|wheel| wheel.is_fast()) {
            followers = followers.min(wheel.steps_left(flow)).min(flows.count - 1 - flow);
        }
        let end = if self.traffic.verify { &mut self.filled_run_end } else { &mut self.run_end };
        (*end, self.sent_at, self.last) = (self.number + 1 + followers, now, *head);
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
pub(crate) mod tests {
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
    fn traffic_without_its_churn_has_only_its_first_flows() {
        let frames =
            Stream::new(&Shape::of("l3:5 churn").traffic().unwrap().steady(), 1).frames(100, 0);
        assert_eq!(frames.iter().map(|frame| &frame[26..38]).collect::<HashSet<_>>().len(), 5);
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

    pub fn assert_checksums_are_valid(frame: &[u8]) {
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
            one_of("|||random|zipf:1|churn"),
            one_of("|141|1518|88x2+9018"),
            one_of("||||vxlan|geneve|gre|ipip|mpls"),
        ];
        (words, prop::bool::weighted(0.2)).prop_filter_map("it cannot exist", |(words, verify)| {
            let mut shape = Shape::of(&words.join(" "));
            if shape.flows.count() > 1 << 20 {
                shape.fields.iter_mut().for_each(|values| values.count = 1);
            }
            Some(shape.traffic().ok()?.verified(verify))
        })
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_run_is_what_building_each_frame_would_give(
            traffic in any_traffic(), first in 0..1u64 << 33, id: u16, now: u64,
        ) {
            let (mut quick, mut slow) = (Stream::new(&traffic, id), Stream::new(&traffic, id));
            (slow.counters, slow.stencil) = (None, None);
            quick.skip_to(first);
            slow.skip_to(first);
            for now in [now, now.wrapping_add(1000)] {
                let frames = quick.frames(300, now);
                prop_assert!(frames == slow.frames(300, now));
                for frame in &frames[..20] {
                    let (packet, kind) = (&frame[traffic.head.layout.ip..], [[8, 0], [0x86, 0xdd]][usize::from(traffic.head.layout.ipv6)]);
                    assert_checksums_are_valid(&[&frame[..12], &kind, packet].concat());
                    prop_assert!(traffic.shape.tunnel.is_none_or(|tunnel| tunnel.is_proper(frame, false)));
                }
            }
        }
    }
}
