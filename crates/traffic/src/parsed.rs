//! What one frame says of itself. A receiver needs to be told nothing of the traffic.

use crate::checksum::VALID;
use crate::filler;
use crate::filler::ODD;
use crate::layout::{Layout, word};
use crate::signature::Signature;

/// A device may pad a short frame to this length: the least, and a tag that was then taken off.
const PADDED: usize = 64;

/// A test frame, reduced to what the analyser counts.
#[derive(Clone, Copy, Debug)]
pub struct ParsedFrame {
    pub(crate) signature: Signature,
    pub(crate) flow: u64,
    pub(crate) len: usize,
    pub(crate) intact: bool,
    /// It was verified, and its filler is its own and not just zeros.
    pub(crate) is_filled: bool,
}

impl ParsedFrame {
    /// `None` for a frame that has no intact signature.
    pub fn of(frame: &[u8], verify: bool) -> Option<ParsedFrame> {
        Layout::of(frame)?.specialise(
            #[inline(always)]
            |layout| {
                let signature = Signature::read(frame, layout)?;
                let (len, end) = (frame.len(), layout.end(frame));
                // A capture may keep the FCS.
                let is_whole = (layout.filler()..=len).contains(&end) && len <= PADDED.max(end + 4);
                let (intact, is_filled) = match verify && is_whole {
                    true => inspect(&frame[..end], layout, signature.sequence),
                    false => (is_whole, false),
                };
                Some(ParsedFrame { signature, flow: flow(frame, layout), len, intact, is_filled })
            },
        )
    }
}

/// A hash of a frame's flow, whose top bits are the best. It is zero for what is not UDP or TCP.
pub fn flow_hash(frame: &[u8]) -> u64 {
    Layout::of(frame).map_or(0, |layout| layout.specialise(|layout| flow(frame, layout)))
}

/// A hash of the MACs, tags, addresses and ports.
#[inline(always)]
pub(crate) fn flow(frame: &[u8], layout: Layout) -> u64 {
    let mix = |hash: u64, word: u64| (hash.rotate_left(29) ^ word).wrapping_mul(ODD);
    let mut hash = 0;
    for part in [&frame[..layout.ip - 2], &frame[layout.addresses()], &frame[layout.ports()]] {
        let (words, rest) = part.as_chunks();
        hash = words.iter().map(|&word| u64::from_ne_bytes(word)).fold(hash, mix);
        hash = rest.first_chunk().map_or(hash, |&word| mix(hash, u32::from_ne_bytes(word).into()));
    }
    hash
}

/// Checks the headers by their checksums, so that a datapath may rewrite them, and the filler byte
/// for byte. A sender that was not asked to verify leaves the filler zero. Gives whether the frame is
/// sound, and whether it is filled.
#[inline(always)]
pub(crate) fn inspect(packet: &[u8], layout: Layout, sequence: u32) -> (bool, bool) {
    let (head, filler) = packet.split_at(layout.filler());
    let filled = filler::check(filler, sequence);
    let is_sound = (filled.is_some() || filler.iter().fold(0, |all, byte| all | byte) == 0)
        && (layout.ipv6 || layout.ip_sum(head) == VALID)
        && layout.transport_sum(head, packet.len(), filled.unwrap_or(0)) == VALID
        && (layout.tcp || word(head, layout.transport_checksum()) != Some(0));
    (is_sound, filled.is_some())
}
