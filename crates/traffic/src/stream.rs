//! Writes numbered test frames.
//!
//! The headers come from a [`Block`]. The signatures of a burst mostly differ by one in two bytes: the last of the
//! sequence number, and of the check word. Such a series of frames is called a run. Each frame of a run is its row of the
//! block plus one array of bytes, the stamp.

use crate::block::{Block, Row};
use crate::checksum::fold;
use crate::column::ROWS;
use crate::field::Field;
use crate::head::HEAD;
use crate::layout::Layout;
use crate::signature::Signature;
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

/// Where a verified frame has its filler, and the checksum that covers it.
#[derive(Clone, Copy)]
struct Filler {
    start: u8,
    checksum: u8,
    in_place_of_zero: u16,
}

/// Generates numbered frames, cycling through the flows and the sizes.
pub struct Stream {
    traffic: Traffic,
    id: u16,
    /// The sequence number of the next frame.
    number: u64,
    /// The position of frame 0 in the cycles of flows and sizes.
    first_position: u64,
    block: Box<Block>,
    /// The sequence number of its first row, which is a multiple of `ROWS`.
    block_start: Option<u64>,
    stamp: Row,
    sent_at: u64,
    /// The sequence number of the first frame after the current run.
    run_end: u64,
    /// A frame is complete with the first line of its row.
    is_one_line: bool,
    two_lines: bool,
    filler: Option<Filler>,
    /// The MACs that replace those of a capture, with their offsets.
    macs: Vec<(usize, [u8; 6])>,
}

impl Stream {
    pub fn new(traffic: &Traffic, id: u16) -> Stream {
        let mac = |&field: &Field| {
            let at = traffic.shape.given(field).map(|_| Layout::PLAIN.field(field).start)?;
            Some((at, *traffic.head.bytes[at..].first_chunk()?))
        };
        let layout = traffic.head.layout;
        Stream {
            is_one_line: layout.filler() <= LINE
                && !traffic.verify
                && traffic.greets == Greets::None,
            filler: traffic.verify.then_some(Filler {
                start: layout.filler() as u8,
                checksum: layout.transport_checksum() as u8,
                in_place_of_zero: layout.in_place_of_zero(),
            }),
            macs: [Field::DstMac, Field::SrcMac].iter().filter_map(mac).collect(),
            two_lines: layout.filler() > LINE,
            traffic: traffic.clone(),
            id,
            number: 0,
            first_position: 0,
            block: Block::new(traffic),
            block_start: None,
            stamp: Row([0; HEAD]),
            sent_at: 0,
            run_end: 0,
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
            (self.number, self.run_end) = (number, 0);
        }
    }

    pub(crate) fn traffic(&self) -> &Traffic {
        &self.traffic
    }

    #[inline(always)]
    fn signature(&self, number: u64, now: u64) -> Signature {
        Signature { stream: self.id, sequence: number as u32, sent_at: now as u32 }
    }

    /// Writes the filler of a frame of that length, and adds it to the checksum.
    #[inline(always)]
    fn fill(&self, buffer: &mut [u8], len: usize, place: &Filler) {
        let filled = filler::write(&mut buffer[..len], place.start.into(), self.number as u32);
        // Its offset is even and in the head. The mask shows the compiler that.
        let checksum = &mut buffer[usize::from(place.checksum) & (HEAD - 2)..][..2];
        let sum = !fold(filled + u64::from(!u16::from_le_bytes([checksum[0], checksum[1]])));
        checksum
            .copy_from_slice(&if sum == 0 { place.in_place_of_zero } else { sum }.to_le_bytes());
    }

    #[inline(never)]
    fn greet(&self, buffer: &mut [u8]) -> Option<usize> {
        let head = buffer.first_chunk_mut().expect("a buffer holds a head");
        self.traffic
            .greets_at(self.first_position + self.number)
            .then(|| handshake::greet(head, self.traffic.head.layout, self.id, self.number as u32))
    }

    #[inline(never)]
    fn begin_run(&mut self, now: u64) {
        let row = self.number % ROWS as u64;
        let start = self.number - row;
        if self.block_start.replace(start) != Some(start) {
            self.block.move_to(&self.traffic, self.first_position + start);
        }
        let (layout, signature) = (self.traffic.head.layout, self.signature(self.number, now));
        let (stamp, [number, check]) = (&mut self.stamp.0, layout.counting_bytes());
        signature.write(stamp, layout);
        // A run ends with its block, or before the check word would borrow.
        self.run_end = (start + ROWS as u64).min(self.number + 1 + u64::from(stamp[check]));
        stamp[number] -= row as u8;
        stamp[check] = stamp[check].wrapping_add(row as u8);
        self.sent_at = now;
    }

    #[inline(always)]
    fn write_made(&self, buffer: &mut [u8]) -> usize {
        let head: &mut [u8; HEAD] = buffer.first_chunk_mut().expect("a buffer holds a head");
        let nth = self.number as usize % ROWS;
        let (row, stamp, len) =
            (&self.block.rows[nth].0, &self.stamp.0, self.block.lens[nth] as usize);
        let mut write_line = |from: usize| {
            let line: [u8; LINE] =
                std::array::from_fn(|at| row[from + at].wrapping_add(stamp[from + at]));
            head[from..from + LINE].copy_from_slice(&line);
        };
        write_line(0);
        if self.is_one_line {
            return len;
        }
        if self.two_lines {
            write_line(LINE);
        }
        if self.traffic.greets != Greets::None
            && let Some(len) = self.greet(buffer)
        {
            return len;
        }
        if let Some(filler) = &self.filler {
            self.fill(buffer, len, filler);
        }
        len
    }
}

impl Source for Stream {
    #[inline(always)]
    fn write_next(&mut self, buffer: &mut [u8], now: u64) -> usize {
        let number = self.number;
        if number >= self.run_end || now != self.sent_at {
            if let Some(signed) = &self.traffic.signed {
                self.number = number + 1;
                let len = signed.write(buffer, number, self.signature(number, now));
                self.macs.iter().for_each(|(at, mac)| buffer[*at..][..6].copy_from_slice(mac));
                return len;
            }
            self.begin_run(now);
        }
        let len = self.write_made(buffer);
        self.number = number + 1;
        len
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
                "|l2:3|l2:300|spread l2:5000|l3:4100|l3:4294967296|together src-port=7..17 dst-port=250..700|\
                 l3:5000 dst-port=1..3|l2:7 dst-mac=02:00:ff:ff:ff:fe..02:01:00:00:00:01|\
                 together src-port=1..65521 dst-port=1..65519 dst-mac=02:01:00:00:00:01..02:01:00:00:00:07",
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
        fn a_stream_is_what_building_each_frame_would_give(
            traffic in any_traffic(), first in 0..1u64 << 33, id: u16, now: u64,
        ) {
            let mut stream = Stream::new(&traffic, id).starting_at(5);
            stream.skip_to(first);
            for (first, now) in [(first, now), (first + 300, now.wrapping_add(1000))] {
                let frames = stream.frames(300, now);
                for (number, frame) in (first..).zip(&frames) {
                    let (layout, sizes) = (traffic.head.layout, traffic.sizes.cycle());
                    let len = sizes[(number + 5) as usize % sizes.len()].buffer_len();
                    let mut head = traffic.head.of_flow(&traffic.flows, traffic.flows.flow(number + 5), len);
                    Signature { stream: id, sequence: number as u32, sent_at: now as u32 }.write(&mut head, layout);
                    if traffic.verify {
                        let checksum = layout.transport_checksum()..layout.transport_checksum() + 2;
                        head[checksum.clone()].copy_from_slice(&frame[checksum]);
                    }
                    prop_assert_eq!((frame.len(), &frame[..layout.filler()]), (len, &head[..layout.filler()]));
                }
                for frame in &frames[..20] {
                    let (packet, kind) = (&frame[traffic.head.layout.ip..], [[8, 0], [0x86, 0xdd]][usize::from(traffic.head.layout.ipv6)]);
                    assert_checksums_are_valid(&[&frame[..12], &kind, packet].concat());
                    prop_assert!(traffic.shape.tunnel.is_none_or(|tunnel| tunnel.is_proper(frame, false)));
                }
            }
        }
    }
}
