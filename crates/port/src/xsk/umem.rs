//! The frame buffers that a socket shares with the kernel.

use std::io;
use std::slice;

use crate::mapping::Mapping;

/// The smallest chunk that the kernel takes.
pub(crate) const CHUNK: u64 = 2048;

pub(crate) struct Umem {
    mapping: Mapping,
    chunks: u32,
    pub hugepages: bool,
}

impl Umem {
    pub fn new(chunks: u32) -> io::Result<Umem> {
        let len = chunks as usize * CHUNK as usize;
        let huge = Mapping::in_hugepages(len);
        Ok(Umem {
            hugepages: huge.is_ok(),
            mapping: huge.or_else(|_| Mapping::zeroed(len))?,
            chunks,
        })
    }

    pub fn start(&self) -> u64 {
        self.mapping.place::<u8>(0, 0).as_ptr() as u64
    }

    pub fn bytes(&self) -> u64 {
        u64::from(self.chunks) * CHUNK
    }

    /// The address of each chunk.
    pub fn addresses(&self) -> impl Iterator<Item = u64> + use<> {
        (0..self.chunks).map(|chunk| u64::from(chunk) * CHUNK)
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
