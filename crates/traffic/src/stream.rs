//! The frames of one trial: a template built once, and the few bytes that change in each frame.

use std::ops::Range;

use etherparse::PacketBuilder;

use crate::checksum::{fold, sum};
use crate::flows::{self, FAR_END, FIRST_PORT, Flows, NEAR_END};
use crate::signature::Signature;
use crate::{FrameSize, filler, layout};

/// What the frames look like. The sender and the analyser are given the same.
#[derive(Clone, Copy, Debug)]
pub struct Traffic {
    pub size: FrameSize,
    pub flows: Flows,
    /// Fill each frame with bytes of its own, and check them on arrival.
    pub verify: bool,
}

/// Numbered frames that take the flows in turn.
pub struct Stream {
    traffic: Traffic,
    id: u16,
    template: Vec<u8>,
    /// The template's checksummed words, less those that `write_next` may change.
    ip_fixed: u64,
    udp_fixed: u64,
    sequence: u32,
    flow: u64,
}

impl Stream {
    pub fn new(traffic: Traffic, id: u16) -> Stream {
        const TTL: u8 = 64;
        let len = traffic.size.buffer_len();
        let mut template = Vec::with_capacity(len);
        PacketBuilder::ethernet2(NEAR_END.mac, FAR_END.mac)
            .ipv4(NEAR_END.ip.octets(), FAR_END.ip.octets(), TTL)
            .udp(FIRST_PORT, FIRST_PORT)
            .write(&mut template, &vec![0; len - layout::UDP_HEADER.end])
            .expect("any frame size fits in a UDP datagram");

        // In one's complement, adding a word's inverse takes it away.
        let without = |field: Range<usize>| u64::from(!fold(sum(&template[field])));
        Stream {
            ip_fixed: without(layout::IP_CHECKSUM) + without(layout::IP_ADDRESSES),
            udp_fixed: without(layout::UDP_CHECKSUM) + without(layout::TUPLE),
            traffic,
            id,
            template,
            sequence: 0,
            flow: 0,
        }
    }

    /// What a buffer must hold before its first `write_next`.
    pub fn template(&self) -> &[u8] {
        &self.template
    }

    /// Turns `frame`, which holds the template or an earlier frame of this stream, into the next.
    #[inline]
    pub fn write_next(&mut self, frame: &mut [u8], now: u64) {
        let signature = Signature { stream: self.id, sequence: self.sequence, sent_at: now as u32 };
        signature.write(&mut frame[layout::SIGNATURE]);

        let flow = self.flow as u32;
        match self.traffic.flows {
            Flows::L2(_) => {
                frame[layout::SOURCE_MAC_TAIL].copy_from_slice(&flow.to_be_bytes());
                if self.traffic.verify {
                    self.write_checksummed(frame, 0);
                }
            }
            Flows::L3(_) => self.write_checksummed(frame, flow),
        }

        self.sequence = self.sequence.wrapping_add(1);
        self.flow += 1;
        if self.flow == self.traffic.flows.count() {
            self.flow = 0;
        }
    }

    /// Writes the fields that the checksums cover, and then the checksums.
    #[inline]
    fn write_checksummed(&self, frame: &mut [u8], tuple: u32) {
        let tuple = flows::tuple(tuple);
        frame[layout::TUPLE].copy_from_slice(&tuple);
        let mut udp = self.udp_fixed + sum(&tuple);
        if self.traffic.verify {
            filler::write(&mut frame[layout::FILLER..], self.sequence);
            udp += sum(&frame[layout::FILLER..]);
        }
        // Zero would mean "no checksum"; all ones is the same number (RFC 768).
        let udp = match !fold(udp) {
            0 => 0xffff,
            other => other,
        };
        let ip = !fold(self.ip_fixed + sum(&tuple[..8]));
        frame[layout::IP_CHECKSUM].copy_from_slice(&ip.to_be_bytes());
        frame[layout::UDP_CHECKSUM].copy_from_slice(&udp.to_be_bytes());
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use etherparse::{NetHeaders, PacketHeaders, TransportHeader};
    use proptest::prelude::*;

    use super::*;

    fn distinct(flows: Flows, frames: usize, field: Range<usize>) -> usize {
        let mut stream = Stream::new(Traffic { size: FrameSize::MIN, flows, verify: false }, 1);
        let mut frame = stream.template().to_vec();
        let mut seen = HashSet::new();
        for _ in 0..frames {
            stream.write_next(&mut frame, 0);
            seen.insert(frame[field.clone()].to_vec());
        }
        seen.len()
    }

    #[test]
    fn there_are_exactly_as_many_flows_as_asked() {
        let (source_mac, tuple) = (6..12, 26..38);
        assert_eq!(distinct(Flows::L2(10_000), 25_000, source_mac.clone()), 10_000);
        assert_eq!(distinct(Flows::L2(10_000), 25_000, tuple.clone()), 1);
        assert_eq!(distinct(Flows::L3(130_050), 300_000, tuple), 130_050);
        assert_eq!(distinct(Flows::L3(130_050), 1000, source_mac), 1);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn etherparse_agrees_with_every_checksum(
            size in 64..=1518u16, l3: bool, verify: bool, first: u32, id: u16, now: u64,
        ) {
            let flows = if l3 { Flows::L3(1 << 32) } else { Flows::L2(1 << 32) };
            let size = size.to_string().parse().unwrap();
            let mut stream = Stream::new(Traffic { size, flows, verify }, id);
            (stream.sequence, stream.flow) = (first, first.into());
            let mut frame = stream.template().to_vec();
            prop_assert_eq!(frame.len(), size.buffer_len());

            for _ in 0..50 {
                stream.write_next(&mut frame, now);
                let parsed = PacketHeaders::from_ethernet_slice(&frame).unwrap();
                let (Some(NetHeaders::Ipv4(ip, _)), Some(TransportHeader::Udp(udp))) =
                    (parsed.net, parsed.transport)
                else {
                    panic!("not UDP over IPv4");
                };
                prop_assert_eq!(ip.header_checksum, ip.calc_header_checksum());
                prop_assert_eq!(Ok(udp.checksum), udp.calc_checksum_ipv4(&ip, parsed.payload.slice()));
            }
        }
    }
}
