//! The two layouts of a virtqueue's shared memory, split and packed. Neither tracks which buffers
//! the device holds.
//!
//! Every field is little-endian, and is accessed atomically. A store that hands buffers to the
//! device has release ordering, and a load that takes them back has acquire ordering.

mod packed;
mod split;
#[cfg(test)]
mod tests;

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

pub(super) use packed::Packed;
pub(super) use split::Split;
use zerocopy::FromBytes;

use crate::mapping::Mapping;

/// Where a queue's three areas are in the shared memory (2.6).
#[derive(Clone, Copy, Debug)]
pub(super) struct Areas {
    /// A power of two.
    pub size: u16,
    pub descriptors: usize,
    pub driver: usize,
    pub device: usize,
}

/// A buffer as the device sees it.
#[derive(Clone, Copy)]
pub(super) struct Offer {
    pub id: u16,
    pub address: u64,
    pub len: u32,
    pub device_writes: bool,
}

/// A used-buffer entry as the device wrote it, not yet validated.
#[derive(Clone, Copy)]
pub(super) struct Used {
    pub id: u32,
    pub len: u32,
}

/// In these methods, `position` is a wrapping count of the buffers that were offered, or used,
/// before the one in question.
pub(super) trait Ring {
    /// Writes an available buffer to the ring. The device does not see it until `publish`.
    fn offer(&mut self, position: u16, offer: Offer);

    /// Shows the device all offers before `position`.
    fn publish(&mut self, position: u16);

    fn wants_notice(&self) -> bool;

    /// How many buffers have been used from `position` on. `None` for a packed ring, which has no
    /// used index.
    fn look(&self, position: u16) -> Option<u16>;

    fn used(&self, position: u16) -> Option<Used>;
}

/// A type that is valid with any bytes, and that another process may write while we refer to it.
pub(super) trait AtomicWord: FromBytes + Sync {}

impl AtomicWord for AtomicU16 {}
impl AtomicWord for AtomicU32 {}
impl AtomicWord for AtomicU64 {}

/// A power-of-two number of atomic words in shared memory. An index wraps round them.
pub(super) struct Words<T> {
    first: NonNull<T>,
    mask: usize,
    _memory: Arc<Mapping>,
}

// SAFETY: the pointer leads into the mapping, which goes with it, and the words are atomic.
unsafe impl<T: AtomicWord> Send for Words<T> {}

impl<T: AtomicWord> Words<T> {
    pub fn new(memory: &Arc<Mapping>, offset: usize, count: usize) -> Words<T> {
        assert!(count.is_power_of_two());
        Words { first: memory.place(offset, count), mask: count - 1, _memory: memory.clone() }
    }

    #[inline(always)]
    pub fn at(&self, index: usize) -> &T {
        // SAFETY: `new` placed that many words, which are valid with any bytes.
        unsafe { self.first.add(index & self.mask).as_ref() }
    }
}
