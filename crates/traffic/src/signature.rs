//! The 14 bytes that mark a test frame. docs/frames.md describes the format.

use crate::checksum::{VALID, fold};
use crate::head::put;
use crate::layout::Layout;

/// Twelve fixed bits, then the format's version.
const MAGIC: u16 = 0x68b1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    /// Tells one sender's frames from another's, and a trial's from those of its warm-up.
    pub stream: u16,
    /// The low 32 bits of the frame's number.
    pub sequence: u32,
    /// The low 32 bits of the sender's clock, in nanoseconds.
    pub sent_at: u32,
}

/// A signature as read from a frame, unchecked, packed into two integers that are quick to compare.
#[derive(Clone, Copy)]
pub(crate) struct Raw {
    /// The magic, the stream and the sequence.
    pub name: u64,
    /// The time and the check word.
    rest: u64,
}

#[inline(always)]
fn long_word(frame: &[u8], at: usize) -> u64 {
    u32::from_be_bytes(frame[at..at + 4].try_into().expect("four bytes")).into()
}

impl Raw {
    #[inline(always)]
    pub fn at(frame: &[u8], layout: Layout) -> Raw {
        let (stamp, end) = (layout.stamp(), layout.filler());
        let eight = |at: usize| u64::from_be_bytes(frame[at..at + 8].try_into().expect("eight"));
        if layout.tcp {
            let name = (long_word(frame, layout.payload()) << 32) | long_word(frame, stamp);
            let check = long_word(frame, end - 4) & 0xffff;
            Raw { name, rest: (long_word(frame, stamp + 4) << 16) | check }
        } else {
            Raw { name: eight(layout.payload()), rest: eight(end - 8) << 16 >> 16 }
        }
    }

    /// Whether the signature's 16-bit words sum to one's-complement zero, that is, to a multiple of
    /// 0xffff. This needs no division: multiplied by the inverse of 0xffff modulo 2^64, only such
    /// multiples give at most `u64::MAX / 0xffff`.
    #[inline(always)]
    pub fn adds_up(self) -> bool {
        const INVERSE: u64 = 0x0001_0001_0001_0001_u64.wrapping_neg();
        self.name.wrapping_add(self.rest).wrapping_mul(INVERSE) <= u64::MAX / u64::from(VALID)
    }

    #[inline(always)]
    pub fn sent_at(self) -> u32 {
        (self.rest >> 16) as u32
    }
}

impl Signature {
    #[inline]
    pub fn name(self) -> u64 {
        (u64::from(MAGIC) << 48) | (u64::from(self.stream) << 32) | u64::from(self.sequence)
    }

    /// Writes the signature, with a check word that makes its words sum to one's-complement zero.
    /// So a damaged signature is detected, and writing one does not change the UDP or TCP checksum.
    #[inline(always)]
    pub fn write(self, frame: &mut [u8], layout: Layout) {
        let (payload, stamp, lead) = (layout.payload(), layout.stamp(), self.name() >> 32);
        frame[payload..payload + 4].copy_from_slice(&(lead as u32).to_be_bytes());
        frame[stamp..stamp + 4].copy_from_slice(&self.sequence.to_be_bytes());
        frame[stamp + 4..stamp + 8].copy_from_slice(&self.sent_at.to_be_bytes());
        let sum = fold(lead + u64::from(self.sequence) + u64::from(self.sent_at));
        put(frame, layout.filler() - 2, VALID - sum);
    }

    #[inline(always)]
    pub fn read(frame: &[u8], layout: Layout) -> Option<Signature> {
        let raw = Raw::at(frame, layout);
        let (stream, sequence) = ((raw.name >> 32) as u16, raw.name as u32);
        let signature = Signature { stream, sequence, sent_at: raw.sent_at() };
        (raw.name == signature.name() && raw.adds_up()).then_some(signature)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wire_format_is_as_documented() {
        let signature = Signature { stream: 1, sequence: 0x0002_0003, sent_at: 0x0004_0005 };
        let (mut udp, mut tcp) = ([0; 60], [0; 60]);
        signature.write(&mut udp, Layout::PLAIN);
        assert_eq!(udp[42..56], [0x68, 0xb1, 0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0x97, 0x3f]);
        signature.write(&mut tcp, Layout { tcp: true, ..Layout::PLAIN });
        assert_eq!(tcp[38..46], [0, 2, 0, 3, 0, 4, 0, 5]);
        assert_eq!(tcp[54..], [0x68, 0xb1, 0, 1, 0x97, 0x3f]);
    }
}
