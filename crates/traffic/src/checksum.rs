//! One's-complement arithmetic for Internet checksums (RFC 1071).

/// The sum of the 16-bit words, not yet folded, and with their bytes swapped: wider words, and
/// either byte order, give the same sum (section 2). A shift by 8 bits is such a swap too.
#[inline(always)]
pub(crate) fn sum(bytes: &[u8]) -> u64 {
    let (words, rest) = bytes.as_chunks::<4>();
    let wide: u64 = words.iter().map(|&word| u64::from(u32::from_le_bytes(word))).sum();
    wide + rest.iter().rfold(0, |word, &byte| (word << 8) | u64::from(byte))
}

/// Folds the carries of a sum below 2^47 back into 16 bits.
#[inline]
pub(crate) fn fold(sum: u64) -> u16 {
    let (sum, carry) = (sum as u32).overflowing_add((sum >> 32) as u32);
    let sum = sum + u32::from(carry);
    (sum.wrapping_add(sum.rotate_left(16)) >> 16) as u16
}

/// What a region that holds its own valid checksum folds to.
pub(crate) const VALID: u16 = 0xffff;
