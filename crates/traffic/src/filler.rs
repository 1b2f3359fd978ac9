//! The payload of a verified frame. It depends on the sequence number, so one that is stale, or
//! belongs to another frame, shows.

use crate::sighting::ODD;

#[inline]
fn word(sequence: u32, index: usize) -> [u8; 8] {
    let first = (u64::from(sequence) + 1).wrapping_mul(ODD).rotate_left(32);
    first.wrapping_add((index as u64).wrapping_mul(ODD)).to_le_bytes()
}

#[inline]
pub(crate) fn write(filler: &mut [u8], sequence: u32) {
    let (words, rest) = filler.as_chunks_mut();
    for (index, bytes) in words.iter_mut().enumerate() {
        *bytes = word(sequence, index);
    }
    rest.copy_from_slice(&word(sequence, words.len())[..rest.len()]);
}

#[inline]
pub(crate) fn matches(filler: &[u8], sequence: u32) -> bool {
    let (words, rest) = filler.as_chunks();
    words.iter().enumerate().all(|(index, bytes)| *bytes == word(sequence, index))
        && word(sequence, words.len()).starts_with(rest)
}
