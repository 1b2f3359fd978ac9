//! What bpf/forward.bpf.c does to a frame, in user space.

use super::prefixes::Prefixes;
use super::{Count, Role, Route, Table};

const HEADER: usize = 14;
const TAG: usize = 4;
/// The headroom that a buffer must have before its frame, for adding a VLAN tag.
pub const ROOM: usize = TAG;
const VLAN_ID: u16 = 0x0fff;

const TAGGED: u16 = 0x8100;
const IPV4: u16 = 0x0800;
const IPV6: u16 = 0x86dd;
const SLOW_PROTOCOLS: u16 = 0x8809;

/// The egress slot and the frame's new offset in its buffer, or the reason why it is not forwarded.
pub type Fate = Result<(usize, usize), Count>;

pub struct Switch {
    table: Table,
    /// The link and bond role of each slot.
    ingresses: Vec<(u16, Role)>,
    /// The slots that each link sends on.
    senders: Vec<Vec<u16>>,
    /// IPv4, and IPv6.
    routes: [Prefixes; 2],
}

#[inline]
fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

#[inline]
fn fold(sum: u32) -> u16 {
    let sum = (sum & 0xffff) + (sum >> 16);
    (sum + (sum >> 16)) as u16
}

impl Switch {
    pub fn new(table: &Table) -> Switch {
        Switch {
            ingresses: table.members().map(|(link, member)| (link, member.role)).collect(),
            senders: (0..table.links.len() as u16).map(|link| table.senders(link)).collect(),
            table: table.clone(),
            routes: Prefixes::of(table),
        }
    }

    /// `buffer` has [`ROOM`], and then the frame that came in at `slot`. It is changed only if the
    /// frame is forwarded.
    #[inline]
    pub fn forward(&self, slot: usize, buffer: &mut [u8]) -> Fate {
        let (from, role) = self.ingresses[slot];
        let (ingress, frame) = (&self.table.links[usize::from(from)], &mut buffer[ROOM..]);
        let mut kind = word(frame.get(..HEADER).ok_or(Count::Malformed)?, 12);
        if role == Role::Standby || (role == Role::Member && kind == SLOW_PROTOCOLS) {
            return Err(Count::Passed);
        }
        let (mut link, mut vlan, mut payload, mut route) =
            (ingress.fallback, ingress.vlan, HEADER, None);

        if let Some(entries) = &self.table.entries {
            if kind == TAGGED {
                let tag = frame.get(HEADER..HEADER + TAG).ok_or(Count::Malformed)?;
                if vlan != 0 {
                    return Err(Count::Passed);
                }
                (vlan, kind, payload) = (word(tag, 0) & VLAN_ID, word(tag, 2), HEADER + TAG);
            }
            let destination = *frame.first_chunk::<6>().expect("it has a header");
            if destination[0] & 1 != 0 {
                return Err(Count::Passed);
            }
            match entries.stations.get(&(vlan, destination)) {
                Some(&known) if known == from => return Err(Count::SamePort),
                Some(&known) => link = Some(known),
                None if destination == ingress.mac => {
                    let found = self.find_route(kind, &frame[payload..])?;
                    (link, vlan, route) = (Some(found.link), found.vlan, Some(found));
                }
                None => {}
            }
        }

        let link = usize::from(link.ok_or(Count::Passed)?);
        let (egress, senders) = (&self.table.links[link], &self.senders[link]);
        if egress.vlan != 0 && egress.vlan != vlan {
            return Err(Count::Passed);
        }
        let out = match senders[..] {
            [] => return Err(Count::LinkDown),
            [only] => only,
            _ => senders[usize::from(frame[5] ^ frame[11]) % senders.len()],
        };
        if let Some(route) = route {
            age(kind, &mut frame[payload..]);
            frame[..6].copy_from_slice(&route.next_hop);
            frame[6..12].copy_from_slice(&egress.mac);
        }
        // A frame that is switched between two trunk ports stays unchanged, even if it is only
        // priority-tagged.
        if self.table.entries.is_none() || (route.is_none() && ingress.vlan | egress.vlan == 0) {
            return Ok((out.into(), ROOM));
        }
        let tag = if egress.vlan == 0 { vlan } else { 0 };
        Ok((out.into(), retag(buffer, payload > HEADER, tag)))
    }

    #[inline]
    fn find_route(&self, kind: u16, packet: &[u8]) -> Result<Route, Count> {
        let (routes, address, hops_left) = match kind {
            IPV4 => {
                let header = packet.first_chunk::<20>().ok_or(Count::Malformed)?;
                let sum = (0..10).map(|nth| u32::from(word(header, 2 * nth))).sum();
                let is_whole = (20..=packet.len()).contains(&word(header, 2).into());
                match header[0] {
                    0x45 if fold(sum) == 0xffff && is_whole => {}
                    0x46..=0x4f => return Err(Count::Passed),
                    _ => return Err(Count::Malformed),
                }
                let address = u32::from_be_bytes(*header.last_chunk().expect("it fits"));
                (&self.routes[0], u128::from(address) << 96, header[8])
            }
            IPV6 => {
                let header = packet.first_chunk::<40>().ok_or(Count::Malformed)?;
                if header[0] >> 4 != 6 || usize::from(word(header, 4)) + 40 > packet.len() {
                    return Err(Count::Malformed);
                }
                (
                    &self.routes[1],
                    u128::from_be_bytes(*header.last_chunk().expect("it fits")),
                    header[7],
                )
            }
            _ => return Err(Count::Passed),
        };
        routes.find(address).filter(|_| hops_left > 1).ok_or(Count::Passed)
    }
}

#[inline]
fn age(kind: u16, packet: &mut [u8]) {
    if kind == IPV6 {
        return packet[7] -= 1;
    }
    packet[8] -= 1;
    // RFC 1624, equation 3.
    let checksum = !fold(u32::from(!word(packet, 10)) + u32::from(!0x0100u16));
    packet[10..12].copy_from_slice(&checksum.to_be_bytes());
}

/// Gives the frame the tag `vlan`, or none if that is 0, and returns where it then starts.
#[inline]
fn retag(buffer: &mut [u8], is_tagged: bool, vlan: u16) -> usize {
    let start = ROOM + TAG * usize::from(is_tagged) - TAG * usize::from(vlan != 0);
    if start != ROOM {
        buffer.copy_within(ROOM..ROOM + 12, start);
    }
    if vlan != 0 {
        let priority = if is_tagged { word(buffer, start + HEADER) & !VLAN_ID } else { 0 };
        buffer[start + 12..start + 14].copy_from_slice(&TAGGED.to_be_bytes());
        buffer[start + 14..start + 16].copy_from_slice(&(priority | vlan).to_be_bytes());
    }
    start
}
