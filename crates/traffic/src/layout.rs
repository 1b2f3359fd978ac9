//! Where things are in a test frame: Ethernet, IPv4 without options, UDP, signature, filler.

use std::ops::Range;

use crate::signature;

/// The part of the source MAC that `l2` flows vary.
pub(crate) const SOURCE_MAC_TAIL: Range<usize> = 8..12;
pub(crate) const ETHER_TYPE: Range<usize> = 12..14;
pub(crate) const IP_HEADER: Range<usize> = 14..34;
pub(crate) const IP_CHECKSUM: Range<usize> = 24..26;
/// Both addresses and both ports.
pub(crate) const TUPLE: Range<usize> = 26..38;
pub(crate) const IP_ADDRESSES: Range<usize> = 26..34;
pub(crate) const UDP_HEADER: Range<usize> = 34..42;
pub(crate) const UDP_CHECKSUM: Range<usize> = 40..42;
pub(crate) const SIGNATURE: Range<usize> = 42..FILLER;
pub(crate) const FILLER: usize = 42 + signature::LEN;
