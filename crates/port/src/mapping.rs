//! Memory that is shared with the kernel, or with another process.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// A page-aligned mapping, unmapped when dropped.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to the process, not to the thread that made it.
unsafe impl Send for Mapping {}
// SAFETY: it hands out only raw pointers, and each caller is responsible for how it uses them.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Fails unless the host has enough free 2 MB hugepages for `len` bytes.
    pub fn in_hugepages(len: usize) -> io::Result<Mapping> {
        Mapping::anonymous(len.next_multiple_of(2 << 20), MapFlags::HUGETLB | MapFlags::HUGE_2MB)
    }

    pub fn zeroed(len: usize) -> io::Result<Mapping> {
        Mapping::anonymous(len, MapFlags::empty())
    }

    /// At least `len` zeroed bytes, followed by a guard page. A system call that writes into that
    /// page fails with EFAULT.
    pub fn fenced(len: usize) -> io::Result<Mapping> {
        let page = rustix::param::page_size();
        let len = len.next_multiple_of(page);
        let mapping = Mapping::zeroed(len + page)?;
        let fence = mapping.place::<u8>(len, page).as_ptr().cast();
        // SAFETY: the page is in the new mapping, to which nothing refers yet.
        unsafe { mm::mprotect(fence, page, mm::MprotectFlags::empty()) }?;
        Ok(mapping)
    }

    /// Zeroed, and made with no call that Miri lacks.
    #[cfg(test)]
    pub fn plain(len: usize) -> Mapping {
        // SAFETY: the kernel chooses the address, so no memory in use is replaced.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, MapFlags::PRIVATE) };
        Mapping::at(start.unwrap().cast(), len)
    }

    fn anonymous(len: usize, flags: MapFlags) -> io::Result<Mapping> {
        let flags = flags | MapFlags::PRIVATE | MapFlags::POPULATE;
        // SAFETY: the kernel chooses the address, so no memory in use is replaced.
        let start = unsafe { mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, flags) }?;
        let mapping = Mapping::at(start.cast(), len);
        // A fork copies at once the pages that the kernel has pinned, as it does a UMEM's.
        // SAFETY: a child only starts another program, and does not touch the mapping.
        unsafe { mm::madvise(start, len, mm::Advice::LinuxDontFork) }?;
        Ok(mapping)
    }

    pub fn of(file: BorrowedFd, offset: u64, len: usize) -> io::Result<Mapping> {
        let flags = MapFlags::SHARED | MapFlags::POPULATE;
        // SAFETY: the kernel chooses the address, so no memory in use is replaced.
        let start = unsafe { mm::mmap(ptr::null_mut(), len, READ_WRITE, flags, file, offset) }?;
        Ok(Mapping::at(start.cast(), len))
    }

    /// Memory for another process to map too. It is sealed, so that that one cannot shrink it while it is mapped.
    pub fn to_share(len: usize) -> io::Result<(OwnedFd, Arc<Mapping>)> {
        let file = fs::memfd_create("hopbench", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
        fs::ftruncate(&file, len as u64)?;
        fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
        let memory = Mapping::of(file.as_fd(), 0, len)?;
        Ok((file, Arc::new(memory)))
    }

    fn at(start: *mut u8, len: usize) -> Mapping {
        Mapping { start: NonNull::new(start).expect("mmap gives no null address"), len }
    }

    /// A pointer to `count` items at byte `offset`. Panics unless they are aligned and inside the
    /// mapping.
    #[inline]
    pub fn place<T>(&self, offset: usize, count: usize) -> NonNull<T> {
        assert!(offset <= self.len && count <= (self.len - offset) / size_of::<T>());
        assert!(offset.is_multiple_of(align_of::<T>()));
        // SAFETY: `offset` is inside the mapping, as just checked.
        unsafe { self.start.add(offset) }.cast()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: whoever keeps a pointer into the mapping also owns the mapping.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// Prefetches the cache line at the start of `bytes`, for writing or for reading.
#[inline(always)]
pub(crate) fn prefetch<const TO_WRITE: bool>(bytes: &[u8]) {
    let line = bytes.as_ptr();
    macro_rules! hint {
        ($instruction:literal) => {
            // SAFETY: a prefetch changes nothing, and cannot fault.
            unsafe { std::arch::asm!($instruction, in(reg) line, options(nostack, readonly, preserves_flags)) }
        };
    }
    #[cfg(target_arch = "x86_64")]
    if TO_WRITE {
        hint!("prefetchw [{}]")
    } else {
        hint!("prefetcht0 [{}]")
    }
    #[cfg(target_arch = "aarch64")]
    if TO_WRITE { hint!("prfm pstl1keep, [{}]") } else { hint!("prfm pldl1keep, [{}]") }
}
