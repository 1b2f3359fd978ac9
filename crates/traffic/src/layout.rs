//! Where things are in a test frame: Ethernet, IPv4 without options, UDP, signature, filler.

use std::ops::Range;

use crate::signature;

/// The part of the source MAC that `l2` flows vary.
pub(crate) const SOURCE_MAC_TAIL: Range<usize> = 8..12;
pub(crate) const ETHER_TYPE: Range<usize> = 12..14;
pub(crate) const IP_HEADER: Range<usize> = 14..34;
pub(crate) const IP_CHECKSUM: Range<usize> = 24..26;
pub(crate) const SOURCE_IP: Range<usize> = 26..30;
pub(crate) const IP_ADDRESSES: Range<usize> = 26..34;
pub(crate) const UDP_HEADER: Range<usize> = 34..42;
pub(crate) const SOURCE_PORT: Range<usize> = 34..36;
pub(crate) const DESTINATION_PORT: Range<usize> = 36..38;
pub(crate) const UDP_CHECKSUM: Range<usize> = 40..42;
pub(crate) const SIGNATURE: Range<usize> = 42..FILLER;
pub(crate) const FILLER: usize = 42 + signature::LEN;

/// The filler of a verified frame, eight bytes at a time. It depends on the sequence number, so
/// a payload that is stale, or belongs to another frame, shows.
#[inline]
pub(crate) fn filler_words(sequence: u32) -> impl Iterator<Item = [u8; 8]> {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let first = (u64::from(sequence) + 1).wrapping_mul(ODD).rotate_left(32);
    (0u64..).map(move |word| first.wrapping_add(word.wrapping_mul(ODD)).to_be_bytes())
}
