//! Names a frame's headers, for a message.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::layout::{IPV4, IPV6, TAGS, TCP, UDP, word};
use crate::tunnel::ETHERNET;

/// The name of the first header of `bytes`, with the kind and the offset of the next if that is known.
fn header(kind: u16, bytes: &[u8]) -> Option<(String, Option<(u16, usize)>)> {
    let (proto, at, name) = match kind {
        ETHERNET => return Some(("Ethernet".into(), Some((word(bytes, 12)?, 14)))),
        _ if TAGS.contains(&kind) => {
            return Some((format!("VLAN {}", word(bytes, 0)? & 0xfff), Some((word(bytes, 2)?, 4))));
        }
        0x8847 | 0x8848 => {
            let entry = u32::from_be_bytes(*bytes.first_chunk()?);
            let next = match (entry >> 8 & 1, bytes.get(4)? >> 4) {
                (0, _) => Some(kind),
                (_, 4) => Some(IPV4),
                (_, 6) => Some(IPV6),
                _ => None,
            };
            return Some((format!("MPLS label {}", entry >> 12), next.map(|next| (next, 4))));
        }
        IPV4 => {
            let address =
                |at: usize| bytes.get(at..)?.first_chunk::<4>().copied().map(Ipv4Addr::from);
            (
                *bytes.get(9)?,
                4 * usize::from(bytes[0] & 15).max(5),
                format!("IPv4 {} > {}", address(12)?, address(16)?),
            )
        }
        IPV6 => {
            let address =
                |at: usize| bytes.get(at..)?.first_chunk::<16>().copied().map(Ipv6Addr::from);
            (*bytes.get(6)?, 40, format!("IPv6 {} > {}", address(8)?, address(24)?))
        }
        0x0806 => return Some(("ARP".into(), None)),
        0x894f => return Some(("NSH".into(), None)),
        0x8864 => return Some(("PPPoE".into(), None)),
        other => return Some((format!("EtherType {other:#06x}"), None)),
    };
    let ports = word(bytes, at).zip(word(bytes, at + 2));
    let (inside, next) = match (proto, ports) {
        (UDP, Some((_, 4789))) => ("VXLAN".into(), Some((ETHERNET, at + 16))),
        (UDP, Some((_, 6081))) => (
            "Geneve".into(),
            bytes.get(at + 8).map(|first| (ETHERNET, at + 16 + 4 * usize::from(first & 63))),
        ),
        (UDP, Some((from, to))) => (format!("UDP {from} > {to}"), None),
        (TCP, Some((from, to))) => (format!("TCP {from} > {to}"), None),
        (47, Some((flags, kind))) => {
            ("GRE".into(), Some((kind, at + 4 + 4 * (flags & 0xb000).count_ones() as usize)))
        }
        (4, _) => return Some((name, Some((IPV4, at)))),
        (41, _) => return Some((name, Some((IPV6, at)))),
        (1 | 58, _) => ("ICMP".into(), None),
        (other, _) => (format!("IP protocol {other}"), None),
    };
    Some((format!("{name}, {inside}"), next))
}

/// As in "Ethernet, MPLS label 77, IPv4 198.18.0.1 > 198.19.0.1, UDP 1 > 2". The frame may be cut short.
pub fn name_headers(mut frame: &[u8]) -> String {
    let (mut names, mut kind) = (Vec::new(), ETHERNET);
    while let Some((name, next)) = header(kind, frame) {
        names.push(name);
        let Some((next, at)) = next else { break };
        (kind, frame) = (next, frame.get(at..).unwrap_or_default());
    }
    names.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Shape, Stream};

    #[test]
    fn headers_that_were_pushed_are_named() {
        let frame =
            |words| Stream::new(&Shape::of(words).traffic().unwrap(), 1).frames(1, 0).remove(0);
        let (plain, outer) = (frame("tcp"), frame("vlan=5..5 dst-port=4789..4789"));
        let inner = "IPv4 198.18.0.1 > 198.19.0.1, TCP 61000 > 61000";
        let labelled = [&plain[..12], &[0x88, 0x47, 0, 4, 0xd1, 64], &plain[14..]].concat();
        assert_eq!(name_headers(&labelled), format!("Ethernet, MPLS label 77, {inner}"));
        let wrapped = [&outer[..54], &plain].concat();
        assert_eq!(
            name_headers(&wrapped),
            format!("Ethernet, VLAN 5, IPv4 198.18.0.1 > 198.19.0.1, VXLAN, Ethernet, {inner}")
        );
    }
}
