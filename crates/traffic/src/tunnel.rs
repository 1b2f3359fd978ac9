//! The tunnels that a test frame may be in: their headers are written here, and looked through.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use crate::checksum::{checksum, is_valid};
use crate::head::{HEAD, put};
use crate::layout::{IPV4, IPV6, Layout, UDP, link, word};
use crate::quantity::{ParseError, refuse};
use crate::shape::{FAR_END, NEAR_END};

/// The EtherType of a frame inside a tunnel.
pub(crate) const ETHERNET: u16 = 0x6558;
const MPLS: u16 = 0x8847;
const GRE: u8 = 47;
const VXLAN_PORT: u16 = 4789;
const GENEVE_PORT: u16 = 6081;
/// The outer source port carries the flow in its low 14 bits, as RFC 7348, section 5, recommends.
pub(crate) const FIRST_SOURCE_PORT: u16 = 0xc000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tunnel {
    Vxlan,
    Geneve,
    Gre,
    Ipip,
    Mpls,
}

const NAMES: [&str; 5] = ["vxlan", "geneve", "gre", "ipip", "mpls"];

impl Tunnel {
    pub const ALL: [Tunnel; 5] =
        [Tunnel::Vxlan, Tunnel::Geneve, Tunnel::Gre, Tunnel::Ipip, Tunnel::Mpls];
    /// The VNI, or the MPLS label.
    pub const ID: u32 = 100;
    /// The outer addresses, on the near and on the far side.
    pub const ENDS: [Ipv4Addr; 2] =
        [Ipv4Addr::new(198, 18, 255, 1), Ipv4Addr::new(198, 19, 255, 1)];

    /// The bytes that it adds to a frame.
    pub const fn overhead(self) -> usize {
        match self {
            Tunnel::Vxlan | Tunnel::Geneve => 50,
            Tunnel::Gre => 24,
            Tunnel::Ipip => 20,
            Tunnel::Mpls => 4,
        }
    }

    /// Those that run over UDP have a whole Ethernet frame inside.
    pub const fn udp_port(self) -> Option<u16> {
        match self {
            Tunnel::Vxlan => Some(VXLAN_PORT),
            Tunnel::Geneve => Some(GENEVE_PORT),
            Tunnel::Gre | Tunnel::Ipip | Tunnel::Mpls => None,
        }
    }

    /// What takes the place of the EtherType `inner` of a frame. The lengths and the checksum are still zero.
    pub(crate) fn headers(self, inner: u16, is_reversed: bool) -> Vec<u8> {
        let (mut ends, mut macs) = (Tunnel::ENDS, [FAR_END.mac_bytes(), NEAR_END.mac_bytes()]);
        if is_reversed {
            ends.reverse();
            macs.reverse();
        }
        let ip = |proto: u8| {
            let start = [0x08, 0, 0x45, 0, 0, 0, 0, 0, 0x40, 0, 64, proto, 0, 0];
            [&start[..], &ends[0].octets(), &ends[1].octets()].concat()
        };
        let udp = |port: u16, flags: u32| {
            let numbers =
                [u32::from(FIRST_SOURCE_PORT) << 16 | u32::from(port), 0, flags, Tunnel::ID << 8];
            [
                &ip(UDP),
                numbers.map(u32::to_be_bytes).as_flattened(),
                macs.as_flattened(),
                &inner.to_be_bytes(),
            ]
            .concat()
        };
        match self {
            Tunnel::Vxlan => udp(VXLAN_PORT, 0x0800_0000),
            Tunnel::Geneve => udp(GENEVE_PORT, ETHERNET.into()),
            Tunnel::Gre => [&ip(GRE)[..], &u32::from(inner).to_be_bytes()].concat(),
            Tunnel::Ipip => ip(if inner == IPV6 { 41 } else { 4 }),
            Tunnel::Mpls => {
                [&MPLS.to_be_bytes()[..], &(Tunnel::ID << 12 | 0x140).to_be_bytes()].concat()
            }
        }
    }

    /// The layout of its outer packet, which begins at `ip`. MPLS has none.
    pub(crate) fn outer(self, ip: usize) -> Option<Layout> {
        (self != Tunnel::Mpls).then(|| Layout::PLAIN.shifted(ip - 14))
    }

    /// Sets the outer headers, which begin at `ip`, for a frame of that length and flow.
    #[inline]
    pub(crate) fn seal(self, head: &mut [u8; HEAD], ip: usize, len: usize, flow: u64) {
        if self == Tunnel::Mpls {
            return;
        }
        put(head, ip + 2, (len - ip) as u16);
        put(head, ip + 10, 0);
        let sum = Layout::PLAIN.ip_sum(&head[ip - 14..]);
        put(head, ip + 10, checksum(sum));
        if self.udp_port().is_some() {
            put(head, ip + 20, FIRST_SOURCE_PORT | flow as u16);
            put(head, ip + 24, (len - ip - 20) as u16);
        }
    }

    /// Whether the frame's outer header, which is known to be of this kind, is valid and has the lab's addresses and id.
    pub(crate) fn is_proper(self, frame: &[u8], is_reversed: bool) -> bool {
        let Some((ip, kind)) = link(frame, 0) else { return false };
        let (got, own) = (&frame[ip..], &self.headers(IPV4, is_reversed)[2..]);
        let has = |range: std::ops::Range<usize>| got.get(range.clone()) == own.get(range);
        if self == Tunnel::Mpls {
            return has(0..2) && got[2] >> 4 == own[2] >> 4;
        }
        let packet = &frame[ip - 14..];
        kind == IPV4
            && has(12..20)
            && is_valid(Layout::PLAIN.ip_sum(packet))
            && Layout::PLAIN.end(packet) <= packet.len()
            && (self.udp_port().is_none() || has(32..35))
    }
}

/// What is inside one tunnel.
pub(crate) struct Inside {
    pub tunnel: Tunnel,
    /// Where its next header begins, and that header's EtherType.
    pub at: usize,
    pub kind: u16,
    /// The outer packet is one piece of several.
    pub is_fragment: bool,
}

/// Looks into the packet of EtherType `kind` that begins at `at`.
pub(crate) fn look_inside(frame: &[u8], at: usize, kind: u16) -> Option<Inside> {
    let byte = |at: usize| frame.get(at).copied();
    let (proto, next) = match kind {
        MPLS => {
            let kind = match (byte(at + 2)? & 1, byte(at + 4)? >> 4) {
                (0, _) => MPLS,
                (_, 6) => IPV6,
                _ => IPV4,
            };
            return Some(Inside { tunnel: Tunnel::Mpls, at: at + 4, kind, is_fragment: false });
        }
        IPV4 => (byte(at + 9)?, at + 4 * usize::from(byte(at)? & 15).max(5)),
        IPV6 => (byte(at + 6)?, at + 40),
        _ => return None,
    };
    let is_fragment = kind == IPV4 && word(frame, at + 6)? & 0x3fff != 0;
    let (tunnel, at, kind) = match (proto, word(frame, next + 2)?) {
        // Linux's own default is 8472.
        (UDP, VXLAN_PORT | 8472) => (Tunnel::Vxlan, next + 16, ETHERNET),
        (UDP, GENEVE_PORT) => (
            Tunnel::Geneve,
            next + 16 + 4 * usize::from(byte(next + 8)? & 63),
            word(frame, next + 10)?,
        ),
        // The checksum, the key and the sequence number each have a flag, and four bytes.
        (GRE, kind) => {
            (Tunnel::Gre, next + 4 + 4 * (byte(next)? & 0xb0).count_ones() as usize, kind)
        }
        (4, _) => (Tunnel::Ipip, next, IPV4),
        (41, _) => (Tunnel::Ipip, next, IPV6),
        _ => return None,
    };
    let (at, kind) = if kind == ETHERNET { link(frame, at)? } else { (at, kind) };
    Some(Inside { tunnel, at, kind, is_fragment })
}

impl FromStr for Tunnel {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        match NAMES.iter().position(|name| name.eq_ignore_ascii_case(text.trim())) {
            Some(index) => Ok(Tunnel::ALL[index]),
            None => refuse!("the tunnels are: {}", NAMES.join(", ")),
        }
    }
}

impl fmt::Display for Tunnel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(NAMES[*self as usize])
    }
}
