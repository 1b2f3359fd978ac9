//! The 14 bytes that mark a test frame. docs/method.md describes the format.

use crate::checksum::{VALID, fold};

/// Fits the 64-byte frames of UDP, of UDP over a VLAN, and of TCP with its sequence fields.
pub(crate) const LEN: usize = 14;

/// Twelve fixed bits, then the format's version.
const MAGIC: u16 = 0x68b1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    /// Tells a trial's frames from those of probes, warm-ups and earlier trials.
    pub stream: u16,
    /// The low 32 bits of the frame's number.
    pub sequence: u32,
    /// The low 32 bits of the sender's clock, in nanoseconds.
    pub sent_at: u32,
}

impl Signature {
    /// The check word makes the signature's words add up to one's-complement zero. So a damaged
    /// signature shows, and stamping a frame leaves its UDP checksum as it was.
    #[inline]
    fn check(self) -> u16 {
        VALID
            - fold(
                u64::from(MAGIC)
                    + u64::from(self.stream)
                    + u64::from(self.sequence)
                    + u64::from(self.sent_at),
            )
    }

    #[inline]
    pub fn write(self, out: &mut [u8]) {
        out[0..2].copy_from_slice(&MAGIC.to_be_bytes());
        out[2..4].copy_from_slice(&self.stream.to_be_bytes());
        out[4..8].copy_from_slice(&self.sequence.to_be_bytes());
        out[8..12].copy_from_slice(&self.sent_at.to_be_bytes());
        out[12..14].copy_from_slice(&self.check().to_be_bytes());
    }

    #[inline]
    pub fn read(bytes: &[u8]) -> Option<Signature> {
        let (magic, rest) = bytes.split_first_chunk()?;
        let (stream, rest) = rest.split_first_chunk()?;
        let (sequence, rest) = rest.split_first_chunk()?;
        let (sent_at, rest) = rest.split_first_chunk()?;
        let signature = Signature {
            stream: u16::from_be_bytes(*stream),
            sequence: u32::from_be_bytes(*sequence),
            sent_at: u32::from_be_bytes(*sent_at),
        };
        let check = u16::from_be_bytes(*rest.first_chunk()?);
        (u16::from_be_bytes(*magic) == MAGIC && check == signature.check()).then_some(signature)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wire_format_is_as_documented() {
        let mut bytes = [0; LEN];
        Signature { stream: 1, sequence: 0x0002_0003, sent_at: 0x0004_0005 }.write(&mut bytes);
        assert_eq!(bytes, [0x68, 0xb1, 0, 1, 0, 2, 0, 3, 0, 4, 0, 5, 0x97, 0x3f]);
    }
}
