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

/// Writes the filler of frame `sequence` from `start` on, and returns its [`crate::checksum::sum`]. `start` is at least 8.
#[inline(always)]
pub(crate) fn write(frame: &mut [u8], start: usize, sequence: u32) -> u64 {
    let (words, rest) = frame[start..].as_chunks_mut();
    let (last, sum) =
        if words.is_empty() { (first(sequence), 0) } else { write_words(words, sequence) };
    let (bits, (part, more)) = (8 * rest.len() as u32, part(last, rest.len()));
    // The last bytes are written as one word with those before them.
    let end = frame.last_chunk_mut().expect("headers come first");
    let before = u64::from_le_bytes(*end) << bits;
    *end = (before | part).rotate_right(bits).to_le_bytes();
    sum + more
}

#[multiversion(targets("x86_64+avx2"))]
fn write_words(words: &mut [[u8; 8]], sequence: u32) -> (u64, u64) {
    walk(sequence, words.iter_mut(), |bytes, word| *bytes = word.to_le_bytes())
}

/// Returns the [`crate::checksum::sum`] of the bytes from `start` on, or `None` if they are not the filler of frame
/// `sequence`.
#[inline(always)]
pub(crate) fn check(frame: &[u8], start: usize, sequence: u32) -> Option<u64> {
    let (words, rest) = frame[start..].as_chunks();
    let (last, sum) =
        if words.is_empty() { (first(sequence), 0) } else { check_words(words, sequence)? };
    let (end, (wanted, more)) = (u64::from_le_bytes(*frame.last_chunk()?), part(last, rest.len()));
    (part(end.rotate_left(8 * rest.len() as u32), rest.len()).0 == wanted).then_some(sum + more)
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
        let mut filler = [0; 19];
        write(&mut filler, 8, 0);
        assert_eq!(filler[8..], [0xb9, 0x79, 0x37, 0x9e, 0x15, 0x7c, 0x4a, 0x7f, 0xce, 0xf5, 0x81]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_sum_is_that_of_the_bytes_and_any_bit_shows(len in 1..9000usize, sequence: u32, bit: usize) {
            let mut frame = vec![7; 8 + len];
            let sum = write(&mut frame, 8, sequence);
            prop_assert_eq!((sum, check(&frame, 8, sequence)), (checksum::sum(&frame[8..]), Some(sum)));
            prop_assert_eq!(&frame[..8], [7; 8]);
            frame[8 + bit / 8 % len] ^= 1 << (bit % 8);
            prop_assert_eq!(check(&frame, 8, sequence), None);
        }
    }
}
