//! The signature that marks a test frame. docs/frames.md describes the format.

use crate::checksum::{VALID, fold, is_valid};
use crate::head::put;
use crate::layout::Layout;

/// Twelve fixed bits, then the format's version.
const MAGIC: u16 = 0x68b1;

/// Version 2 is TCP's. A connection tracker drops a frame whose sequence or acknowledgement number leaves the window,
/// so these two and the window's size are constant except for their lowest bits, which carry the time. The
/// acknowledgement stays below the sequence number, as the other direction must not acknowledge what was never sent.
pub(crate) const SEQUENCE: u32 = 0x68b2_0000;
pub(crate) const ACKNOWLEDGEMENT: u32 = 0x68b1_f000;
const WINDOW: u16 = 0xfe00;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    /// Tells one sender's frames from another's, and a trial's from those of its warm-up.
    pub stream: u16,
    /// The low 32 bits of the frame's number.
    pub sequence: u32,
    /// The low 32 bits of the sender's clock, in nanoseconds.
    pub sent_at: u32,
}

/// A signature as read from a frame, unchecked, packed into integers that are quick to compare.
#[derive(Clone, Copy)]
struct Raw {
    /// The magic, the stream and the sequence.
    pub name: u64,
    /// Two numbers that together have each of its words once.
    words: [u64; 2],
    pub sent_at: u32,
}

impl Raw {
    #[inline(always)]
    pub fn at(frame: &[u8], layout: Layout) -> Raw {
        let (tcp, payload) = (layout.transport, layout.payload());
        let eight = |at: usize| u64::from_be_bytes(frame[at..at + 8].try_into().expect("eight"));
        let last = eight(layout.filler() - 8);
        if !layout.tcp {
            // The two reads overlap by a word.
            let name = eight(payload);
            return Raw { name, words: [name >> 16, last], sent_at: (last >> 16) as u32 };
        }
        // The payload's six bytes.
        let rest = last << 16 >> 16;
        let (numbers, window) = (eight(tcp + 4), eight(tcp + 8) & 0xffff);
        let fixed = (u64::from(SEQUENCE) << 32) | u64::from(ACKNOWLEDGEMENT);
        if numbers & !0xfff_0000_0fff == fixed && window & !0xff == WINDOW.into() {
            let stream = eight(tcp + 12) & 0xffff;
            return Raw {
                name: (u64::from(MAGIC) << 48) | (stream << 32) | rest >> 16,
                words: [numbers, window + stream + rest],
                sent_at: (numbers >> 32 << 20 | (numbers & 0xfff) << 8 | window & 0xff) as u32,
            };
        }
        // Stored captures have version 1, with the frame's number and the time in TCP's two numbers.
        let (sequence, sent_at) = (numbers >> 32, numbers as u32);
        Raw { name: rest >> 16 << 32 | sequence, words: [numbers, rest], sent_at }
    }

    /// Whether the signature's 16-bit words sum to one's-complement zero.
    #[inline(always)]
    pub fn adds_up(self) -> bool {
        let (sum, carry) = self.words[0].overflowing_add(self.words[1]);
        is_valid(sum + u64::from(carry))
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
        let mut put_long = |at: usize, word: u32| {
            frame[at..at + 4].copy_from_slice(&word.to_be_bytes());
            u64::from(word)
        };
        let (tcp, payload) = (layout.transport, layout.payload());
        let mut sum = put_long(layout.number(), self.sequence);
        if layout.tcp {
            let window = WINDOW | (self.sent_at & 0xff) as u16;
            sum += put_long(tcp + 4, SEQUENCE | self.sent_at >> 20);
            sum += put_long(tcp + 8, ACKNOWLEDGEMENT | self.sent_at >> 8 & 0xfff);
            sum += u64::from(window) + u64::from(self.stream);
            put(frame, tcp + 14, window);
            put(frame, tcp + 18, self.stream);
        } else {
            sum +=
                put_long(payload, (self.name() >> 32) as u32) + put_long(payload + 8, self.sent_at);
        }
        let sum = fold(sum);
        put(frame, layout.filler() - 2, VALID - sum);
    }

    #[inline(always)]
    pub fn read(frame: &[u8], layout: Layout) -> Option<Signature> {
        let raw = Raw::at(frame, layout);
        let (stream, sequence) = ((raw.name >> 32) as u16, raw.name as u32);
        let signature = Signature { stream, sequence, sent_at: raw.sent_at };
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
        assert_eq!(tcp[38..46], [0x68, 0xb2, 0, 0, 0x68, 0xb1, 0xf4, 0]);
        assert_eq!(tcp[48..], [0xfe, 5, 0, 0, 0, 1, 0, 2, 0, 3, 0x3c, 0x8f]);
    }

    #[test]
    fn tcp_is_read_in_both_versions() {
        let (layout, mut frame) = (Layout { tcp: true, ..Layout::PLAIN }, [0; 60]);
        frame[38..50].copy_from_slice(&[0, 2, 0, 3, 0, 4, 0, 5, 0x50, 0x18, 0xff, 0xff]);
        frame[54..].copy_from_slice(&[0x68, 0xb1, 0, 1, 0x97, 0x3f]);
        assert_eq!(
            Signature::read(&frame, layout),
            Some(Signature { stream: 1, sequence: 0x0002_0003, sent_at: 0x0004_0005 })
        );
        let signature = Signature { stream: 0xfedc, sequence: 0x89ab_cdef, sent_at: 0xf123_4567 };
        signature.write(&mut frame, layout);
        assert_eq!(Signature::read(&frame, layout), Some(signature));
    }
}
