//! Parses and checks one frame from its own bytes, so a receiver needs no description of the
//! traffic.

use crate::checksum::is_valid;
use crate::filler;
use crate::filler::ODD;
use crate::layout::{Layout, link, word};
use crate::located::Located;
use crate::signature::Signature;
use crate::tunnel::look_inside;

/// The longest that padding can make a short frame: Ethernet's minimum of 60 bytes, plus 4 for a
/// VLAN tag.
const PADDED: usize = 64;

/// A test frame, reduced to what the analyser counts.
#[derive(Clone, Copy, Debug)]
pub struct ParsedFrame {
    pub(crate) signature: Signature,
    pub(crate) flow: u64,
    pub(crate) len: usize,
    pub(crate) intact: bool,
    /// It is only the first piece of its packet.
    pub(crate) is_fragment: bool,
    /// The frame was verified, and has the filler for its sequence number rather than zeros.
    pub(crate) is_filled: bool,
}

impl ParsedFrame {
    /// Its stream and its number, as one number that is never zero.
    pub fn name(&self) -> u64 {
        self.signature.name()
    }

    /// Whether a frame that was cut off after these bytes may have had a signature beyond them.
    pub fn may_hide_signature(start: &[u8]) -> bool {
        /// With fewer bytes, a frame's protocol may not be known.
        const TELLING: usize = 32;
        /// That of TCP over IPv6, up to the end of its signature.
        const LONGEST_PACKET_HEAD: usize = 66;
        let mut padded = [0; crate::HEAD];
        padded.iter_mut().zip(start).for_each(|(own, byte)| *own = *byte);
        start.len() < TELLING
            || Layout::of(&padded).is_some_and(|layout| layout.filler() > start.len())
            || link(&padded, 0)
                .and_then(|(at, kind)| look_inside(&padded, at, kind))
                .is_some_and(|inside| inside.at + LONGEST_PACKET_HEAD > start.len())
    }

    /// `None` for a frame that has no intact signature.
    pub fn of(frame: &[u8], verify: bool) -> Option<ParsedFrame> {
        ParsedFrame::located(frame, verify).map(|(parsed, _)| parsed)
    }

    #[inline]
    pub(crate) fn located(frame: &[u8], verify: bool) -> Option<(ParsedFrame, Located)> {
        let (signature, located) = Located::signature_in(frame)?;
        let (len, packet, is_fragment) =
            (frame.len(), &frame[located.shift..], located.is_fragment);
        let parsed = located.layout.specialise(
            #[inline(always)]
            |layout| {
                let end = layout.end(packet);
                // A capture may keep the FCS.
                let is_whole = (layout.filler()..=packet.len()).contains(&end)
                    && packet.len() <= PADDED.max(end + 4);
                let (intact, is_filled) = match verify && is_whole {
                    true => inspect(&packet[..end], layout, signature.sequence),
                    false => (is_whole, false),
                };
                let flow = flow(&frame[..located.link], packet, layout);
                ParsedFrame { signature, flow, len, intact, is_fragment, is_filled }
            },
        );
        Some((parsed, located))
    }
}

/// A hash of a frame's flow. The top bits are the best mixed. It is zero for a frame that is not
/// UDP or TCP, or is too short for a signature.
pub fn flow_hash(frame: &[u8]) -> u64 {
    Layout::of(frame).map_or(0, |layout| {
        layout.specialise(|layout| flow(&frame[..layout.ip - 2], frame, layout))
    })
}

/// A hash of the MACs, tags, addresses and ports.
#[inline(always)]
pub(crate) fn flow(link: &[u8], packet: &[u8], layout: Layout) -> u64 {
    let mix = |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(ODD);
    let ((words, rest), ports) = (link.as_chunks(), &packet[layout.ports()]);
    let half =
        |bytes: &[u8]| bytes.first_chunk().map_or(0, |&word| u64::from(u32::from_ne_bytes(word)));
    let words = words.iter().chain(packet[layout.addresses()].as_chunks().0);
    words.map(|&word| u64::from_ne_bytes(word)).fold(mix(0, half(rest) << 32 | half(ports)), mix)
}

/// Verifies a packet. The headers are checked by their checksums, so that a datapath may rewrite
/// them, and the filler byte for byte. An all-zero filler passes too, as a sender that does not
/// verify writes none. Returns whether the packet is intact, and whether it has its filler.
#[inline(always)]
pub(crate) fn inspect(packet: &[u8], layout: Layout, sequence: u32) -> (bool, bool) {
    let (head, filler) = packet.split_at(layout.filler());
    let filled = filler::check(packet, layout.filler(), sequence);
    let is_sound = (filled.is_some() || filler.iter().fold(0, |all, byte| all | byte) == 0)
        && (layout.ipv6 || is_valid(layout.ip_sum(head)))
        && is_valid(layout.transport_sum(head, packet.len()) + filled.unwrap_or(0))
        && (layout.tcp || word(head, layout.transport_checksum()) != Some(0));
    (is_sound, filled.is_some())
}
