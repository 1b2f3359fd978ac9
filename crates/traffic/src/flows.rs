//! Which addresses and ports each flow has. Flows are computed from their index, never stored.

use std::fmt;
use std::net::Ipv4Addr;
use std::str::FromStr;

use crate::quantity::{Count, ParseError, refuse};

/// One end of the lab: a locally administered MAC, and an address in the benchmarking range
/// 198.18.0.0/15.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub mac: [u8; 6],
    pub ip: Ipv4Addr,
}

impl Host {
    pub fn mac_text(&self) -> String {
        self.mac.map(|byte| format!("{byte:02x}")).join(":")
    }
}

/// The source of the first flow.
pub const NEAR_END: Host = Host { mac: [2, 0, 0, 0, 0, 0], ip: Ipv4Addr::new(198, 18, 0, 1) };
/// The destination of every flow. Its MAC lies outside the 2^32 that sources can take.
pub const FAR_END: Host = Host { mac: [2, 1, 0, 0, 0, 0], ip: Ipv4Addr::new(198, 19, 0, 1) };

/// The first dynamic port (RFC 6335), so that no flow looks like a known protocol.
pub(crate) const FIRST_PORT: u16 = 49152;

/// How many flows there are, and in which layer they differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flows {
    /// That many source MACs.
    L2(u64),
    /// That many 5-tuples.
    L3(u64),
}

impl Flows {
    pub const ONE: Flows = Flows::L2(1);
    const MOST: u64 = 1 << 32;

    pub fn count(self) -> u64 {
        let (Flows::L2(count) | Flows::L3(count)) = self;
        count
    }
}

/// The addresses and ports of an `l3` flow, as they stand in a frame. The source address takes 12
/// bits of its index, and each port 10.
#[inline]
pub(crate) fn tuple(index: u32) -> [u8; 12] {
    let mut bytes = [0; 12];
    bytes[..4].copy_from_slice(&(NEAR_END.ip.to_bits() + (index & 0xfff)).to_be_bytes());
    bytes[4..8].copy_from_slice(&FAR_END.ip.octets());
    bytes[8..10].copy_from_slice(&(FIRST_PORT + ((index >> 12) & 0x3ff) as u16).to_be_bytes());
    bytes[10..].copy_from_slice(&(FIRST_PORT + (index >> 22) as u16).to_be_bytes());
    bytes
}

impl FromStr for Flows {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        const EXPECTED: &str = "write l2:N for N source MACs, or l3:N for N 5-tuples";
        let Some((layer, count)) = text.split_once(':') else {
            refuse!("{EXPECTED}");
        };
        let Count(count) = count.parse()?;
        if count > Self::MOST {
            refuse!("the limit is 2^32 flows");
        }
        match layer.trim().to_lowercase().as_str() {
            "l2" => Ok(Flows::L2(count)),
            "l3" => Ok(Flows::L3(count)),
            _ => refuse!("{EXPECTED}"),
        }
    }
}

impl fmt::Display for Flows {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Flows::L2(count) => write!(f, "l2:{count}"),
            Flows::L3(count) => write!(f, "l3:{count}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flows_have_one_canonical_spelling() {
        assert_eq!("L2:10k".parse::<Flows>().unwrap().to_string(), "l2:10000");
        for text in ["10", "l4:10", "l2:0", "l3:4294967297"] {
            assert!(text.parse::<Flows>().is_err(), "{text}");
        }
    }

    #[test]
    fn the_last_flow_is_still_inside_the_benchmarking_range() {
        assert_eq!(tuple(u32::MAX), [198, 18, 16, 0, 198, 19, 0, 1, 0xc3, 0xff, 0xc3, 0xff]);
    }
}
