//! The frame buffers that a socket shares with the kernel.

use std::io;
use std::slice;

use hopbench_model::modes::Mode;

use crate::mapping::Mapping;
use crate::{Interface, XdpFeatures};

/// The smallest chunk that the kernel takes.
pub(crate) const CHUNK: u64 = 2048;

/// The size of a chunk that receives from `interface`. In zero-copy mode the 82599, igb and igc round its room down to
/// whole kilobytes, and drop a frame that is longer.
pub(crate) fn chunk_for(interface: Interface) -> u64 {
    let may_be_zero_copy = || {
        interface.mode != Mode::Copy
            && XdpFeatures::of(interface.name).is_none_or(|features| features.zero_copy)
    };
    if interface.longest > 1000 && may_be_zero_copy() { 2 * CHUNK } else { CHUNK }
}

pub(crate) struct Umem {
    mapping: Mapping,
    chunks: u32,
    /// The bytes of each, a power of two.
    pub chunk: u64,
    pub hugepages: bool,
}

impl Umem {
    pub fn new(chunks: u32, chunk: u64) -> io::Result<Umem> {
        let len = chunks as usize * chunk as usize;
        let huge = Mapping::in_hugepages(len);
        Ok(Umem {
            hugepages: huge.is_ok(),
            mapping: huge.or_else(|_| Mapping::zeroed(len))?,
            chunks,
            chunk,
        })
    }

    pub fn start(&self) -> u64 {
        self.mapping.place::<u8>(0, 0).as_ptr() as u64
    }

    pub fn bytes(&self) -> u64 {
        u64::from(self.chunks) * self.chunk
    }

    /// The address of each chunk.
    pub fn addresses(&self) -> impl Iterator<Item = u64> + use<> {
        (0..self.bytes()).step_by(self.chunk as usize)
    }

    /// The bytes of one frame. Panics if they are not inside the UMEM.
    ///
    /// # Safety
    ///
    /// The kernel must not own the chunks: either they were never put on a fill or transmit ring,
    /// or it has since handed them back. Nothing else may refer to them.
    #[inline]
    #[expect(
        clippy::mut_from_ref,
        reason = "a sender and a receiver each have chunks of their own"
    )]
    pub unsafe fn frame(&self, address: u64, len: u32) -> &mut [u8] {
        let start = self.mapping.place::<u8>(address as usize, len as usize);
        // SAFETY: `place` checked the range, and the caller says that the kernel is not using it.
        unsafe { slice::from_raw_parts_mut(start.as_ptr(), len as usize) }
    }
}
