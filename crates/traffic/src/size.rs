//! The size of a frame: with its FCS, in a buffer, and on the wire.

use std::fmt;
use std::str::FromStr;

use crate::quantity::{Count, ParseError, refuse};

/// The bytes of an Ethernet frame with its FCS. Size 64 is 60 in a buffer and 84 on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameSize(u16);

const HEADER: usize = 14;
const FCS: usize = 4;
const PREAMBLE_AND_GAP: u64 = 20;

/// The mean size on the wire, in bits, of `frames` frames that have `bytes` in all in their
/// buffers.
pub fn wire_bits_each(frames: u64, bytes: u64) -> f64 {
    let mean = bytes as f64 / frames.max(1) as f64;
    8.0 * (mean.max(FrameSize::MIN.buffer_len() as f64) + (FCS as u64 + PREAMBLE_AND_GAP) as f64)
}

impl FrameSize {
    pub const MIN: FrameSize = FrameSize(64);
    /// The largest untagged frame in an MTU of 1500.
    pub const STANDARD: FrameSize = FrameSize(1518);
    pub const MAX: FrameSize = FrameSize(9216);

    pub fn new(bytes: u64) -> Result<FrameSize, ParseError> {
        if bytes < Self::MIN.0.into() {
            refuse!("the smallest Ethernet frame is {} bytes, counting its FCS", Self::MIN);
        }
        if bytes > Self::MAX.0.into() {
            refuse!("the largest frame is {} bytes, counting its FCS", Self::MAX);
        }
        Ok(FrameSize(bytes as u16))
    }

    /// The size of a frame that has `len` bytes in its buffer, clamped to the valid sizes.
    pub fn holding(len: usize) -> FrameSize {
        FrameSize((len + FCS).clamp(Self::MIN.0.into(), Self::MAX.0.into()) as u16)
    }

    /// The largest untagged frame that an interface with this MTU carries.
    pub fn filling(mtu: usize) -> FrameSize {
        FrameSize::holding(mtu + HEADER)
    }

    /// The length in a buffer, which is without the FCS.
    pub const fn buffer_len(self) -> usize {
        self.0 as usize - FCS
    }

    /// The smallest MTU that carries the frame. Linux allows a VLAN tag on top of it.
    pub fn mtu(self, tagged: bool) -> usize {
        self.buffer_len() - HEADER - if tagged { 4 } else { 0 }
    }

    /// The size on the wire, in bits, with preamble and inter-frame gap.
    pub fn wire_bits(self) -> u64 {
        8 * (u64::from(self.0) + PREAMBLE_AND_GAP)
    }
}

impl FromStr for FrameSize {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let Ok(Count(bytes)) = text.trim().trim_end_matches(['B', 'b']).parse() else {
            refuse!(
                "expected a number of bytes from {} to {}, or a mix such as imix or 64x7+1518",
                Self::MIN,
                Self::MAX
            );
        };
        FrameSize::new(bytes)
    }
}

impl fmt::Display for FrameSize {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_counts_the_fcs() {
        let size: FrameSize = "64".parse().unwrap();
        assert_eq!((size.buffer_len(), size.wire_bits()), (60, 84 * 8));
        assert_eq!("1518B".parse::<FrameSize>().unwrap().mtu(false), 1500);
        assert_eq!(FrameSize(1522).mtu(true), 1500);
    }

    #[test]
    fn sizes_that_ethernet_lacks_are_refused() {
        for text in ["63", "9217", "65600", "0", "64.5", "big"] {
            assert!(text.parse::<FrameSize>().is_err(), "{text}");
        }
    }
}
