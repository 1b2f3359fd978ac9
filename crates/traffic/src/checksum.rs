//! One's-complement arithmetic for Internet checksums (RFC 1071).

/// The sum of the 16-bit words, unfolded and byte-swapped. It adds 32-bit little-endian words, as a
/// wider word or another byte order gives the same sum (section 2). Shifting a sum by 8 bits also
/// swaps its bytes.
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

/// The folded sum of a region that includes its own valid checksum.
pub(crate) const VALID: u16 = 0xffff;

/// Whether a [`sum`] that is not zero is that of such a region.
#[inline(always)]
pub(crate) fn is_valid(sum: u64) -> bool {
    sum.is_multiple_of(VALID.into())
}

/// The checksum for a [`sum`].
pub(crate) fn checksum(sum: u64) -> u16 {
    !fold(sum).swap_bytes()
}
