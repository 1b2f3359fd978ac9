//! Where things are in a captured frame, which may hold anything.

use std::net::IpAddr;
use std::ops::Range;

use crate::checksum::{is_valid, sum};
use crate::layout::{IPV4, IPV6, MOST_TAGS, TAGS, TCP, UDP, word};

/// VXLAN, Linux's older port for it, Geneve and GTP-U. Their payload begins with the headers of another packet.
const TUNNEL_PORTS: [u16; 4] = [4789, 8472, 6081, 2152];
const INNER_HEADERS: usize = 128;

/// Where a frame's own protocol is named, behind its VLAN tags.
pub(super) fn ether_type_at(frame: &[u8]) -> usize {
    let is_tag =
        |&tags: &usize| word(frame, 12 + 4 * tags).is_some_and(|kind| TAGS.contains(&kind));
    12 + 4 * (0..MOST_TAGS).take_while(is_tag).count()
}

/// An IP packet that a frame holds in full, without the frame's padding.
#[derive(Clone, Copy)]
pub(super) struct IpPacket<'f> {
    /// Its offset in the frame.
    pub at: usize,
    pub bytes: &'f [u8],
    pub header_len: usize,
    pub is_v6: bool,
}

impl<'f> IpPacket<'f> {
    #[inline]
    pub fn of(frame: &'f [u8]) -> Option<IpPacket<'f>> {
        let at = ether_type_at(frame) + 2;
        let (is_v6, header_len, len) = match (word(frame, at - 2)?, *frame.get(at)?) {
            (IPV4, first @ 0x45..=0x4f) => {
                (false, 4 * usize::from(first & 15), word(frame, at + 2)?.into())
            }
            (IPV6, 0x60..=0x6f) => (true, 40, 40 + usize::from(word(frame, at + 4)?)),
            _ => return None,
        };
        (len >= header_len).then_some(IpPacket {
            at,
            bytes: frame.get(at..at + len)?,
            header_len,
            is_v6,
        })
    }

    /// Its parts that a router leaves as they are: all but the TTL and the header's checksum.
    #[inline]
    pub fn lasting(self) -> [Range<usize>; 3] {
        let end = self.bytes.len();
        if self.is_v6 { [0..7, 8..8, 8..end] } else { [0..8, 9..10, 12..end] }
    }

    /// Its addresses, and the ports if it has any.
    pub fn flow(self) -> [&'f [u8]; 2] {
        let ports = self.payload_at().and(self.bytes.get(self.header_len..self.header_len + 4));
        [&self.bytes[if self.is_v6 { 8..40 } else { 12..20 }], ports.unwrap_or_default()]
    }

    /// Where the payload of UDP or TCP begins, as far as no datapath should look at it.
    pub fn payload_at(self) -> Option<usize> {
        let (bytes, at) = (self.bytes, self.header_len);
        match bytes[if self.is_v6 { 6 } else { 9 }] {
            _ if !self.is_v6 && word(bytes, 6)? & 0x3fff != 0 => None,
            UDP if TUNNEL_PORTS.contains(&word(bytes, at + 2)?) => Some(at + 8 + INNER_HEADERS),
            UDP => Some(at + 8),
            TCP => Some(at + 4 * usize::from(bytes.get(at + 12)? >> 4).max(5)),
            _ => None,
        }
    }

    pub fn is_tcp(self) -> bool {
        self.bytes[if self.is_v6 { 6 } else { 9 }] == TCP
    }

    /// Whether the header's checksum is right. IPv6 has none.
    pub fn is_sound(self) -> bool {
        self.is_v6 || is_valid(sum(&self.bytes[..self.header_len]))
    }

    /// Its destination, if a router would forward it there.
    pub fn routed_to(self) -> Option<IpAddr> {
        let address = |at: usize| match self.is_v6 {
            true => self.bytes[at..].first_chunk::<16>().map(|&bytes| IpAddr::from(bytes)),
            false => self.bytes[at..].first_chunk::<4>().map(|&bytes| IpAddr::from(bytes)),
        };
        let is_routed = |address: &IpAddr| match address {
            IpAddr::V4(ip) => !matches!(ip.octets(), [0 | 127 | 224.., ..] | [169, 254, ..]),
            IpAddr::V6(ip) => !matches!(ip.segments()[0], 0 | 0xfe80..=0xfebf | 0xff00..),
        };
        let (ttl, source, destination) = if self.is_v6 { (7, 8, 24) } else { (8, 12, 16) };
        let is_plain = self.at == 14 && self.bytes[ttl] > 1 && self.is_sound();
        address(source)
            .filter(is_routed)
            .and(address(destination))
            .filter(|to| is_plain && is_routed(to))
    }
}
