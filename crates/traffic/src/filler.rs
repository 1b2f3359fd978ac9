//! The filler: the payload after the signature in a verified frame. It is derived from the sequence
//! number, so a stale payload, or another frame's, is detected.
//!
//! One pass writes or checks the filler, and also computes its part of the UDP or TCP checksum.

use multiversion::multiversion;

/// 2^64 over the golden ratio: multiplying by it mixes the bits upwards.
pub(crate) const ODD: u64 = 0x9e37_79b9_7f4a_7c15;

#[inline(always)]
fn first(sequence: u32) -> u64 {
    (u64::from(sequence) + 1).wrapping_mul(ODD).rotate_left(32)
}

/// Calls `each` with every item of `places` and the filler's 64-bit word for it. Returns the word
/// after the last, and the sum of the 32-bit halves of the words visited.
#[inline(always)]
fn walk<T>(
    sequence: u32,
    places: impl Iterator<Item = T>,
    mut each: impl FnMut(T, u64),
) -> (u64, u64) {
    let mut word = first(sequence);
    let (mut whole, mut high) = (0u64, 0u64);
    for place in places {
        each(place, word);
        (whole, high) = (whole.wrapping_add(word), high + (word >> 32));
        word = word.wrapping_add(ODD);
    }
    (word, high + whole.wrapping_sub(high << 32))
}

/// The first `len` bytes of a word, for a `len` below 8; and their [`crate::checksum::sum`].
#[inline(always)]
fn part(word: u64, len: usize) -> (u64, u64) {
    let part = word & !(u64::MAX << (8 * len));
    (part, (part >> 32) + (part & 0xffff_ffff))
}

/// Writes the filler of frame `sequence`, and returns its [`crate::checksum::sum`].
#[inline(always)]
pub(crate) fn write(filler: &mut [u8], sequence: u32) -> u64 {
    let (words, rest) = filler.as_chunks_mut();
    let (mut last, sum) =
        if words.is_empty() { (first(sequence), 0) } else { write_words(words, sequence) };
    let more = part(last, rest.len()).1;
    for byte in rest {
        (*byte, last) = (last as u8, last >> 8);
    }
    sum + more
}

#[multiversion(targets("x86_64+avx2"))]
fn write_words(words: &mut [[u8; 8]], sequence: u32) -> (u64, u64) {
    walk(sequence, words.iter_mut(), |bytes, word| *bytes = word.to_le_bytes())
}

/// Returns the [`crate::checksum::sum`] of `filler`, or `None` if it is not the filler of frame
/// `sequence`.
#[inline(always)]
pub(crate) fn check(filler: &[u8], sequence: u32) -> Option<u64> {
    let (words, rest) = filler.as_chunks();
    let (last, sum) =
        if words.is_empty() { (first(sequence), 0) } else { check_words(words, sequence)? };
    let (wanted, more) = part(last, rest.len());
    (rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)) == wanted)
        .then_some(sum + more)
}

#[multiversion(targets("x86_64+avx2"))]
fn check_words(words: &[[u8; 8]], sequence: u32) -> Option<(u64, u64)> {
    let mut differences = 0;
    let outcome = walk(sequence, words.iter(), |bytes, word| {
        differences |= u64::from_le_bytes(*bytes) ^ word
    });
    (differences == 0).then_some(outcome)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::checksum;

    #[test]
    fn the_bytes_are_those_in_stored_captures() {
        let mut filler = [0; 11];
        write(&mut filler, 0);
        assert_eq!(filler, [0xb9, 0x79, 0x37, 0x9e, 0x15, 0x7c, 0x4a, 0x7f, 0xce, 0xf5, 0x81]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_sum_is_that_of_the_bytes_and_any_bit_shows(len in 1..9000usize, sequence: u32, bit: usize) {
            let mut filler = vec![0; len];
            let sum = write(&mut filler, sequence);
            prop_assert_eq!((sum, check(&filler, sequence)), (checksum::sum(&filler), Some(sum)));
            filler[bit / 8 % len] ^= 1 << (bit % 8);
            prop_assert_eq!(check(&filler, sequence), None);
        }
    }
}
