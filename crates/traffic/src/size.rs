//! The size of a frame, in its three senses.

use std::fmt;
use std::str::FromStr;

use crate::quantity::{Count, ParseError, refuse};

/// The bytes of an Ethernet frame with its FCS. Size 64 is 60 in a buffer and 84 on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FrameSize(u16);

const HEADER: usize = 14;
const FCS: usize = 4;
const PREAMBLE_AND_GAP: u64 = 20;

impl FrameSize {
    pub const MIN: FrameSize = FrameSize(64);
    pub const MAX: FrameSize = FrameSize(1518);

    /// The bytes that software sees.
    pub fn buffer_len(self) -> usize {
        usize::from(self.0) - FCS
    }

    /// The smallest MTU that carries the frame.
    pub fn mtu(self) -> usize {
        self.buffer_len() - HEADER
    }

    /// The bit times for which the frame occupies a link.
    pub fn wire_bits(self) -> u64 {
        8 * (u64::from(self.0) + PREAMBLE_AND_GAP)
    }
}

impl FromStr for FrameSize {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let Ok(Count(bytes)) = text.trim().trim_end_matches(['B', 'b']).parse() else {
            refuse!("expected a number of bytes from {} to {}", Self::MIN, Self::MAX);
        };
        if bytes < Self::MIN.0.into() {
            refuse!("the smallest Ethernet frame is {} bytes, counting its FCS", Self::MIN);
        }
        if bytes > Self::MAX.0.into() {
            refuse!(
                "the largest frame is {} bytes, counting its FCS: jumbo frames are not supported",
                Self::MAX
            );
        }
        Ok(FrameSize(bytes as u16))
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
        assert_eq!("1518B".parse::<FrameSize>().unwrap().mtu(), 1500);
    }

    #[test]
    fn sizes_that_ethernet_lacks_are_refused() {
        for text in ["63", "1519", "65600", "0", "64.5", "big"] {
            assert!(text.parse::<FrameSize>().is_err(), "{text}");
        }
    }
}
