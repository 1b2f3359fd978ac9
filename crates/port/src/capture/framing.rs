//! The link types of captures that can be made into Ethernet frames. tcpdump.org lists their headers.

use std::sync::LazyLock;

use hopbench_traffic::{FAR_END, NEAR_END};

/// The packet type of one that the capturing host sent.
const OUTGOING: u8 = 4;
/// A smaller protocol number is no EtherType.
const FIRST_ETHER_TYPE: [u8; 2] = [6, 0];

static MACS: LazyLock<[[u8; 6]; 2]> = LazyLock::new(|| [FAR_END.mac_bytes(), NEAR_END.mac_bytes()]);

/// Where a packet was captured. A capture of several interfaces has a packet once for each that it crossed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Place {
    /// `None` where the capture has several, and does not tell which.
    pub interface: Option<u32>,
    pub is_outgoing: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Framing {
    Ethernet,
    /// What `tcpdump -i any` writes.
    Cooked,
    Cooked2,
    RawIp,
    Other,
}

impl Framing {
    pub fn of(link_type: i32) -> Framing {
        match link_type {
            1 => Framing::Ethernet,
            113 => Framing::Cooked,
            276 => Framing::Cooked2,
            12 | 14 | 101 | 228 | 229 => Framing::RawIp,
            _ => Framing::Other,
        }
    }

    /// Writes a packet that is not Ethernet into `frame`, behind an Ethernet header. The MACs that the capture lacks are
    /// the lab's. `place` is updated with what the packet tells of it. `None` if it cannot be done.
    pub fn to_ethernet(self, packet: &[u8], frame: &mut Vec<u8>, place: &mut Place) -> Option<()> {
        let (ether_type, source, rest) = match self {
            Framing::Cooked => {
                let (head, rest) = packet.split_first_chunk::<16>()?;
                *place = Place { interface: None, is_outgoing: head[1] == OUTGOING };
                ([head[14], head[15]], (head[5] == 6).then_some(&head[6..12]), rest)
            }
            Framing::Cooked2 => {
                let (head, rest) = packet.split_first_chunk::<20>()?;
                let interface = Some(u32::from_be_bytes([head[4], head[5], head[6], head[7]]));
                *place = Place { interface, is_outgoing: head[10] == OUTGOING };
                ([head[0], head[1]], (head[11] == 6).then_some(&head[12..18]), rest)
            }
            Framing::RawIp => {
                (if packet.first()? >> 4 == 6 { [0x86, 0xdd] } else { [0x08, 0] }, None, packet)
            }
            Framing::Ethernet | Framing::Other => return None,
        };
        frame.clear();
        [&MACS[0], source.unwrap_or(&MACS[1]), &ether_type, rest]
            .into_iter()
            .for_each(|part| frame.extend(part));
        (ether_type >= FIRST_ETHER_TYPE).then_some(())
    }
}
