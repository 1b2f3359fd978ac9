//! One's-complement arithmetic for patching Internet checksums (RFC 1071, RFC 1624).

/// Adds up big-endian 16-bit words. An odd last byte is the high half of a word.
#[inline]
pub(crate) fn sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks::<2>();
    let odd = rest.first().map_or(0, |&byte| u64::from(byte) << 8);
    words.iter().map(|&word| u64::from(u16::from_be_bytes(word))).sum::<u64>() + odd
}

/// Folds the carries of a sum below 2^47 back into 16 bits.
#[inline]
pub(crate) fn fold(sum: u64) -> u16 {
    let sum = (sum & 0xffff) + (sum >> 16);
    let sum = (sum & 0xffff) + (sum >> 16);
    (sum + (sum >> 16)) as u16
}

/// What a region that holds its own valid checksum folds to.
pub(crate) const VALID: u16 = 0xffff;
