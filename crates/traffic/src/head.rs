//! The headers of a test frame: built once, and then set for each flow and size.

use etherparse::{
    IpDscp, IpEcn, IpHeaders, Ipv4Header, Ipv6Header, PacketBuilder, SingleVlanHeader, VlanHeader,
    VlanPcp,
};

use crate::checksum::checksum;
use crate::field::Field;
use crate::flows::FlowCycle;
use crate::layout::{Layout, word};
use crate::shape::{Marks, Proto, Shape};
use crate::tunnel::Tunnel;

/// Enough bytes for the longest headers and the signature. A stream's buffers are at least this
/// long.
pub const HEAD: usize = 128;

#[derive(Clone, Debug)]
pub(crate) struct Head {
    /// The checksums and the signature are zero.
    pub bytes: [u8; HEAD],
    /// That of the signed packet.
    pub layout: Layout,
    /// The tunnel round it, and where that one's headers begin.
    pub tunnel: Option<(Tunnel, usize)>,
}

/// The headers of a frame whose addresses, ports and VLAN are still zero.
fn blank(shape: &Shape) -> [u8; HEAD] {
    let Marks { ttl, tos, priority, .. } = shape.marks;
    let ip = if shape.is_ipv6() {
        let header = Ipv6Header { hop_limit: ttl, traffic_class: tos, ..Default::default() };
        IpHeaders::Ipv6(header, Default::default())
    } else {
        let header = Ipv4Header {
            time_to_live: ttl,
            dscp: IpDscp::try_new(tos >> 2).expect("six bits"),
            ecn: IpEcn::try_new(tos & 3).expect("two bits"),
            dont_fragment: true,
            ..Default::default()
        };
        IpHeaders::Ipv4(header, Default::default())
    };
    let link = PacketBuilder::ethernet2([0; 6], [0; 6]);
    let packet = if shape.is_tagged() {
        let pcp = VlanPcp::try_new(priority & 7).expect("three bits");
        link.vlan(VlanHeader::Single(SingleVlanHeader { pcp, ..Default::default() })).ip(ip)
    } else {
        link.ip(ip)
    };
    let mut bytes = [0; HEAD];
    match shape.proto {
        Proto::Udp => packet.udp(0, 0).write(&mut &mut bytes[..], &[]),
        Proto::Tcp => packet.tcp(0, 0, 0, 0).write(&mut &mut bytes[..], &[]),
    }
    .expect("the headers fit");
    bytes
}

#[inline]
pub(crate) fn put(bytes: &mut [u8], at: usize, word: u16) {
    bytes[at..at + 2].copy_from_slice(&word.to_be_bytes());
}

impl Head {
    /// `None` if a tunnel makes the headers too long.
    pub fn new(shape: &Shape) -> Option<Head> {
        let bytes = blank(shape);
        let layout = Layout::of(&bytes).expect("these are the headers of a test frame");
        let mut head = Head { bytes, layout, tunnel: None };
        if layout.tcp {
            head.bytes[layout.transport + 13] = shape.marks.tcp_flags;
        }
        for at in layout.ip_checksum().into_iter().chain([layout.transport_checksum()]) {
            put(&mut head.bytes, at, 0);
        }
        for values in Field::ALL.into_iter().filter_map(|field| shape.values(field)) {
            set(&mut head.bytes, layout, values.field, values.first);
        }
        let Some(tunnel) = shape.tunnel else { return Some(head) };
        let (link, packet) = (&head.bytes[..layout.ip - 2], &head.bytes[layout.ip..]);
        let outer = tunnel.headers(word(&head.bytes, link.len())?, shape.is_reversed);
        let bytes = *[link, &outer, packet].concat().first_chunk()?;
        let inner = layout.shifted(tunnel.overhead());
        (inner.filler() <= HEAD).then_some(Head {
            bytes,
            layout: inner,
            tunnel: Some((tunnel, layout.ip)),
        })
    }

    /// Sets every length and checksum in `head`, for a frame of that length and flow.
    pub fn seal(&self, head: &mut [u8; HEAD], len: usize, flow: u64) {
        seal(head, self.layout, len, self.layout.payload());
        if let Some((tunnel, ip)) = self.tunnel {
            tunnel.seal(head, ip, len, flow);
        }
    }

    /// The headers of one frame. The signature sums to zero, so the checksum can leave it out.
    pub fn of_flow(&self, flows: &FlowCycle, flow: u64, len: usize) -> [u8; HEAD] {
        let mut head = self.bytes;
        for wheel in &flows.wheels {
            set(&mut head, self.layout, wheel.values.field, wheel.values.nth(wheel.place(flow)));
        }
        self.seal(&mut head, len, flow);
        head
    }
}

fn set(head: &mut [u8; HEAD], layout: Layout, field: Field, value: u128) {
    let place = &mut head[layout.field(field)];
    let priority = if field == Field::Vlan { u128::from(place[0] & 0xf0) << 8 } else { 0 };
    place.copy_from_slice(&(priority | value).to_be_bytes()[16 - place.len()..]);
}

fn set_len(head: &mut [u8], layout: Layout, len: usize) {
    let (at, from) = layout.ip_length();
    put(head, at, (len - from) as u16);
    if !layout.tcp {
        put(head, layout.transport + 4, (len - layout.transport) as u16);
    }
}

/// Sets the lengths and the checksums of a packet that ends at `len`. Its bytes from `summed` on add up to nothing.
pub(crate) fn seal(head: &mut [u8; HEAD], layout: Layout, len: usize, summed: usize) {
    set_len(head, layout, len);
    if let Some(at) = layout.ip_checksum() {
        put(head, at, 0);
        let sum = layout.ip_sum(head);
        put(head, at, checksum(sum));
    }
    put(head, layout.transport_checksum(), 0);
    let checksum = checksum(layout.transport_sum(&head[..summed], len));
    put(
        head,
        layout.transport_checksum(),
        if checksum == 0 { layout.in_place_of_zero() } else { checksum },
    );
}
