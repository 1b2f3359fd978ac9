//! What one frame says of itself. A receiver needs to be told nothing of the traffic.

use crate::checksum::VALID;
use crate::filler;
use crate::layout::{Layout, word};
use crate::signature::Signature;

/// 2^64 over the golden ratio: multiplying by it mixes the bits upwards.
pub(crate) const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

/// A device may pad a short frame to this length: the least, and a tag that was then taken off.
const PADDED: usize = 64;

/// A test frame, reduced to what the analyser counts.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub(crate) signature: Signature,
    pub(crate) flow: u64,
    pub(crate) len: usize,
    pub(crate) intact: bool,
}

impl Sighting {
    /// `None` for a frame that has no intact signature.
    pub fn of(frame: &[u8], verify: bool) -> Option<Sighting> {
        Layout::of(frame)?.specialise(
            #[inline(always)]
            |layout| {
                let signature = Signature::read(frame, layout)?;
                let (len, end) = (frame.len(), layout.end(frame));
                // A capture may keep the FCS.
                let intact = (layout.filler()..=len).contains(&end)
                    && len <= PADDED.max(end + 4)
                    && (!verify || is_sound(&frame[..end], layout, signature.sequence));
                Some(Sighting { signature, flow: flow(frame, layout), len, intact })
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
/// for byte. A sender that was not asked to verify leaves the filler zero.
#[inline(always)]
fn is_sound(packet: &[u8], layout: Layout, sequence: u32) -> bool {
    let filler = &packet[layout.filler()..];
    (layout.ipv6 || layout.ip_sum(packet) == VALID)
        && layout.transport_sum(packet, packet.len()) == VALID
        && (layout.tcp || word(packet, layout.transport_checksum()) != Some(0))
        && (filler::matches(filler, sequence) || filler.iter().all(|&byte| byte == 0))
}
