//! One memif ring and its buffers. In either direction the client lends slots by moving the head, and the server gives
//! them back by moving the tail.

use std::io;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicU32};

use rustix::net::RecvFlags;

use crate::mapping::Mapping;

const COOKIE: u32 = 0x03e3_1f20;
/// In a ring's flags: its reader polls, and wants no interrupt.
const MASK_INTERRUPT: u16 = 1;
/// In a descriptor's flags: the frame goes on in the next buffer.
const NEXT: u16 = 1;
/// After this many looks that found nothing, the socket is checked.
const FRUITLESS_LOOKS: u32 = 1 << 16;

#[repr(C)]
struct Header {
    cookie: AtomicU32,
    flags: AtomicU16,
    head: AtomicU16,
    _to_next_line: [AtomicU16; 28],
    tail: AtomicU16,
    _to_descriptors: [AtomicU16; 31],
}

#[repr(C)]
struct Descriptor {
    flags: AtomicU16,
    region: AtomicU16,
    length: AtomicU32,
    offset: AtomicU32,
    metadata: AtomicU32,
}

/// Where a ring is in the shared memory. Its buffers follow its descriptors.
#[derive(Clone, Copy)]
pub(super) struct Plot {
    pub start: usize,
    pub log2_size: u8,
    room: usize,
}

impl Plot {
    pub fn new(start: usize, log2_size: u8, longest: usize) -> Plot {
        // An odd number of cache lines, so that the buffers' first lines spread over all the cache's sets.
        Plot { start, log2_size, room: 64 * (longest.max(hopbench_traffic::HEAD).div_ceil(64) | 1) }
    }

    fn buffers(self) -> usize {
        (self.start + size_of::<Header>() + (size_of::<Descriptor>() << self.log2_size))
            .next_multiple_of(64)
    }

    pub fn end(self) -> usize {
        self.buffers() + (self.room << self.log2_size)
    }
}

pub(super) struct Ring {
    header: NonNull<Header>,
    descriptors: NonNull<Descriptor>,
    buffers: NonNull<u8>,
    room: usize,
    mask: u16,
    head: u16,
    /// As far as the slots have been taken back.
    tail: u16,
    fruitless_looks: u32,
    pub interrupt: OwnedFd,
    socket: Arc<OwnedFd>,
    _memory: Arc<Mapping>,
}

// SAFETY: the pointers are into the mapping, which the ring holds, and nothing else in this process uses its plot.
unsafe impl Send for Ring {}

impl Ring {
    pub fn new(
        memory: &Arc<Mapping>,
        socket: &Arc<OwnedFd>,
        plot: Plot,
        receives: bool,
    ) -> io::Result<Ring> {
        use rustix::event::{EventfdFlags, eventfd};
        let size = 1 << plot.log2_size;
        let ring = Ring {
            header: memory.place(plot.start, 1),
            descriptors: memory.place(plot.start + size_of::<Header>(), size),
            buffers: memory.place(plot.buffers(), size * plot.room),
            room: plot.room,
            mask: size as u16 - 1,
            head: 0,
            tail: 0,
            fruitless_looks: 0,
            interrupt: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            socket: socket.clone(),
            _memory: memory.clone(),
        };
        ring.header().cookie.store(COOKIE, Relaxed);
        ring.header().flags.store(if receives { MASK_INTERRUPT } else { 0 }, Relaxed);
        for slot in 0..size {
            ring.descriptor(slot as u16)
                .offset
                .store((plot.buffers() + slot * plot.room) as u32, Relaxed);
        }
        Ok(ring)
    }

    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: it is inside the mapping, and all its fields are atomic.
        unsafe { self.header.as_ref() }
    }

    #[inline(always)]
    fn descriptor(&self, slot: u16) -> &Descriptor {
        // SAFETY: the mask keeps it among the descriptors, and all its fields are atomic.
        unsafe { self.descriptors.add((slot & self.mask).into()).as_ref() }
    }

    #[inline(always)]
    pub fn buffer(&mut self, slot: u16) -> &mut [u8] {
        // SAFETY: the mask keeps it among the buffers. A server that writes to one that is not lent only spoils its frame.
        unsafe {
            std::slice::from_raw_parts_mut(
                self.buffers.add(usize::from(slot & self.mask) * self.room).as_ptr(),
                self.room,
            )
        }
    }

    pub fn size(&self) -> u16 {
        self.mask + 1
    }

    pub fn room(&self) -> usize {
        self.room
    }

    #[inline(always)]
    pub fn lent(&self) -> u16 {
        self.head.wrapping_sub(self.tail)
    }

    #[inline(always)]
    pub fn next_to_lend(&self) -> u16 {
        self.head
    }

    /// A length that has not changed is not written, so that the server keeps the cache line.
    #[inline(always)]
    pub fn describe(&self, slot: u16, len: usize) {
        let length = &self.descriptor(slot).length;
        if length.load(Relaxed) != len as u32 {
            length.store(len as u32, Relaxed);
        }
    }

    /// `None` for a part of a longer frame.
    #[inline(always)]
    pub fn length(&self, slot: u16) -> Option<usize> {
        let descriptor = self.descriptor(slot);
        (descriptor.flags.load(Relaxed) & NEXT == 0)
            .then(|| descriptor.length.load(Relaxed) as usize)
    }

    #[inline(always)]
    pub fn lend(&mut self, slots: u16) {
        self.head = self.head.wrapping_add(slots);
        self.header().head.store(self.head, Release);
    }

    #[inline(always)]
    pub fn notify(&self) {
        if self.header().flags.load(Relaxed) & MASK_INTERRUPT == 0 {
            // The write fails only if the counter is full, and then an interrupt is already pending.
            let _ = rustix::io::write(&self.interrupt, &1u64.to_ne_bytes());
        }
    }

    /// The lent slots that the server has done with.
    #[inline(always)]
    pub fn used(&mut self) -> io::Result<u16> {
        let used = self.header().tail.load(Acquire).wrapping_sub(self.tail);
        self.fruitless_looks = if used == 0 { self.fruitless_looks + 1 } else { 0 };
        if used > self.lent() || self.fruitless_looks == FRUITLESS_LOOKS {
            self.check(used)?;
        }
        Ok(used)
    }

    #[cold]
    fn check(&mut self, used: u16) -> io::Result<()> {
        self.fruitless_looks = 0;
        // The only message that can come now is a disconnect.
        if rustix::net::recv(&self.socket, &mut [0; 1], RecvFlags::DONTWAIT | RecvFlags::PEEK)
            .is_ok()
        {
            return Err(io::Error::other("the other side has gone"));
        }
        if used > self.lent() {
            return Err(io::Error::other(
                "the other side broke memif's rules: it gave back slots that it had not been lent",
            ));
        }
        Ok(())
    }

    #[inline(always)]
    pub fn take_back(&mut self, slots: u16) {
        self.tail = self.tail.wrapping_add(slots);
    }
}
