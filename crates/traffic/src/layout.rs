//! Where things are in a test frame: Ethernet, VLAN tags, IPv4 or IPv6, UDP or TCP, the signature
//! and the filler. bpf/signature.h finds the signature in the same way.

use std::ops::Range;

use crate::checksum::sum;
use crate::field::Field;

pub(crate) const IPV4: u16 = 0x0800;
pub(crate) const IPV6: u16 = 0x86dd;
pub(crate) const TAGS: [u16; 2] = [0x8100, 0x88a8];
pub(crate) const MOST_TAGS: usize = 2;
pub(crate) const TCP: u8 = 6;
pub(crate) const UDP: u8 = 17;

#[inline]
pub(crate) fn word(frame: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_be_bytes(*frame.get(at..)?.first_chunk()?))
}

/// Where the Ethernet header that begins at `start` ends, with its tags; and the EtherType of what follows.
#[inline]
pub(crate) fn link(frame: &[u8], start: usize) -> Option<(usize, u16)> {
    let mut end = start + 14;
    while end < start + 14 + 4 * MOST_TAGS && TAGS.contains(&word(frame, end - 2)?) {
        end += 4;
    }
    Some((end, word(frame, end - 2)?))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub ip: usize,
    pub ipv6: bool,
    /// Where the UDP or TCP header begins.
    pub transport: usize,
    pub tcp: bool,
}

impl Layout {
    /// Untagged UDP over IPv4.
    pub const PLAIN: Layout = Layout { ip: 14, ipv6: false, transport: 34, tcp: false };

    /// Calls `work` with the layout as a constant, where it is a common one. Offsets,
    /// lengths and their checks are then worked out by the compiler, which saves most of the work.
    #[inline(always)]
    pub fn specialise<T>(self, work: impl FnOnce(Layout) -> T) -> T {
        let of =
            |ip, ipv6, tcp| Layout { ip, ipv6, transport: ip + if ipv6 { 40 } else { 20 }, tcp };
        // Only untagged IPv4 without options has its transport header so early.
        match (self.transport, self.tcp) {
            (34, false) => work(of(14, false, false)),
            (34, true) => work(of(14, false, true)),
            (54, false) if self.ipv6 => work(of(14, true, false)),
            (54, true) if self.ipv6 => work(of(14, true, true)),
            _ => work(self),
        }
    }

    /// Whether the frame is just an IP packet of this layout, and that is no fragment.
    #[inline(always)]
    pub fn fits(self, frame: &[u8]) -> bool {
        let proto = if self.tcp { TCP } else { UDP };
        frame.len() >= self.filler()
            && frame[self.protocol()] == proto
            && match self.ipv6 {
                true => frame[self.ip] >> 4 == 6,
                false => usize::from(frame[self.ip]) == 0x40 + (self.transport - self.ip) / 4,
            }
            && self.end(frame) == frame.len()
            && !self.is_fragment(frame)
    }

    /// The same packet in a frame that has that many more bytes in front of it.
    #[inline]
    pub fn shifted(self, bytes: usize) -> Layout {
        Layout { ip: self.ip + bytes, transport: self.transport + bytes, ..self }
    }

    /// The layout of a frame that has room for a signature in its outermost packet.
    #[inline]
    pub fn of(frame: &[u8]) -> Option<Layout> {
        let (ip, kind) = link(frame, 0)?;
        Layout::at(frame, ip, kind)
    }

    /// The same for the packet of EtherType `kind` that begins at `ip`.
    #[inline]
    pub fn at(frame: &[u8], ip: usize, kind: u16) -> Option<Layout> {
        let (ipv6, header, proto) = match (kind, *frame.get(ip)?) {
            (IPV4, first @ 0x45..=0x4f) => (false, 4 * usize::from(first & 15), frame.get(ip + 9)?),
            (IPV6, 0x60..=0x6f) => (true, 40, frame.get(ip + 6)?),
            _ => return None,
        };
        let layout = Layout { ip, ipv6, transport: ip + header, tcp: *proto == TCP };
        ([TCP, UDP].contains(proto) && frame.len() >= layout.filler()).then_some(layout)
    }

    /// Where the payload begins.
    #[inline]
    pub const fn payload(self) -> usize {
        self.transport + if self.tcp { 20 } else { 8 }
    }

    /// Where the signature ends. In TCP, most of it is in the header.
    #[inline]
    pub const fn filler(self) -> usize {
        self.payload() + if self.tcp { 6 } else { 14 }
    }

    /// The offset of the frame's number.
    #[inline]
    pub fn number(self) -> usize {
        self.payload() + if self.tcp { 0 } else { 4 }
    }

    /// The offsets of the two bytes that differ in the signatures of a run of frames. The number's last byte counts
    /// up, and the check word's counts down.
    #[inline]
    pub fn counting_bytes(self) -> [usize; 2] {
        [self.number() + 3, self.filler() - 1]
    }

    #[inline]
    pub fn protocol(self) -> usize {
        self.ip + if self.ipv6 { 6 } else { 9 }
    }

    /// Whether it is one piece of an IPv4 packet. An IPv6 fragment has no layout.
    #[inline(always)]
    pub fn is_fragment(self, frame: &[u8]) -> bool {
        !self.ipv6 && word(frame, self.ip + 6).is_some_and(|word| word & 0x3fff != 0)
    }

    #[inline]
    pub fn addresses(self) -> Range<usize> {
        if self.ipv6 { self.ip + 8..self.ip + 40 } else { self.ip + 12..self.ip + 20 }
    }

    #[inline]
    pub fn ports(self) -> Range<usize> {
        self.transport..self.transport + 4
    }

    #[inline]
    pub fn field(self, field: Field) -> Range<usize> {
        let Range { start, end } = self.addresses();
        match field {
            Field::DstMac => 0..6,
            Field::SrcMac => 6..12,
            Field::Vlan => 14..16,
            Field::SrcIp => start..start.midpoint(end),
            Field::DstIp => start.midpoint(end)..end,
            Field::SrcPort => self.transport..self.transport + 2,
            Field::DstPort => self.transport + 2..self.transport + 4,
        }
    }

    /// The offset of the IP header's length field, and the offset that the length counts from.
    #[inline]
    pub fn ip_length(self) -> (usize, usize) {
        if self.ipv6 { (self.ip + 4, self.transport) } else { (self.ip + 2, self.ip) }
    }

    /// Where the IP header says that the packet ends.
    #[inline(always)]
    pub fn end(self, frame: &[u8]) -> usize {
        let (at, from) = self.ip_length();
        from + usize::from(word(frame, at).expect("the layout is inside the frame"))
    }

    #[inline]
    pub fn ip_checksum(self) -> Option<usize> {
        (!self.ipv6).then_some(self.ip + 10)
    }

    #[inline]
    pub fn transport_checksum(self) -> usize {
        self.transport + if self.tcp { 16 } else { 6 }
    }

    /// What is sent for a checksum of zero. In UDP zero means "no checksum" (RFC 768).
    pub fn in_place_of_zero(self) -> u16 {
        if self.tcp { 0 } else { u16::MAX }
    }

    /// The [`sum`] of the IP header.
    #[inline(always)]
    pub fn ip_sum(self, frame: &[u8]) -> u64 {
        sum(&frame[self.ip..self.transport])
    }

    /// The UDP or TCP [`sum`] of a packet that ends at offset `end`: the pseudo-header, and the bytes
    /// of `frame` from the transport header on.
    #[inline(always)]
    pub fn transport_sum(self, frame: &[u8], end: usize) -> u64 {
        let proto = if self.tcp { TCP } else { UDP };
        let pseudo = ((end - self.transport) as u64 + u64::from(proto)) << 8;
        pseudo + sum(&frame[self.addresses()]) + sum(&frame[self.transport..])
    }
}
