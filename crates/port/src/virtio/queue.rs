//! A virtqueue with its buffers. It tracks which buffers the device holds, and whether the device
//! is still connected.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use hopbench_model::ring::RingLayout;
use rustix::io::Errno;
use rustix::net::RecvFlags;
use vmm_sys_util::eventfd::EventFd;

use super::ring::{Areas, Offer, Packed, Ring, Split};
use super::{GONE, HEADER, broken};
use crate::mapping::{Mapping, prefetch};

const LINE: usize = 64;
const PAGE: usize = 4096;
/// After this many empty polls in a row, which take under 10 ms, check that the socket is still
/// connected.
const FRUITLESS_LOOKS: u32 = 1 << 14;

/// Where a queue and its buffers are in the shared memory.
#[derive(Clone, Copy, Debug)]
pub(super) struct Plot {
    pub areas: Areas,
    buffers: usize,
    stride: usize,
    pub end: usize,
}

impl Plot {
    /// Lays out a queue from offset `start`, with `size` buffers that each hold `room` bytes after
    /// the virtio header.
    ///
    /// Each frame starts on a cache line, so its header is at the end of the line before. Buffers
    /// are an odd number of lines apart, so that they spread over every cache set.
    pub fn new(start: usize, size: u16, room: usize) -> Plot {
        let entries = usize::from(size);
        let after = |offset: usize, len: usize| (offset + len).next_multiple_of(PAGE);
        let driver = after(start, 16 * entries);
        let device = after(driver, 6 + 2 * entries);
        let buffers = after(device, 6 + 8 * entries);
        let stride = ((room.div_ceil(LINE) + 1) | 1) * LINE;
        let areas = Areas { size, descriptors: start, driver, device };
        Plot { areas, buffers, stride, end: after(buffers, entries * stride) }
    }
}

enum Form {
    Split(Split),
    Packed(Packed),
}

/// A queue's buffers, and which of them are lent to the device.
pub(super) struct Pool {
    memory: Arc<Mapping>,
    plot: Plot,
    in_order: bool,
    device_writes: bool,
    /// Wrapping counts of the buffers that have been offered to the device, and used by it.
    offered: u16,
    used: u16,
    /// A ring of buffer ids, in the order in which the device returned them. With `in_order` it
    /// never changes.
    turns: Box<[u16]>,
    /// Whether the device holds each buffer. With `in_order`, `offered` and `used` tell that
    /// instead.
    is_lent: Box<[bool]>,
}

impl Pool {
    #[inline(always)]
    fn slot(&self, position: u16) -> usize {
        usize::from(position & (self.plot.areas.size - 1))
    }

    #[inline(always)]
    fn header_at(&self, id: u16) -> usize {
        self.plot.buffers + usize::from(id) * self.plot.stride + LINE - HEADER
    }

    /// The bytes of a buffer, with its header.
    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.plot.stride - LINE + HEADER
    }

    #[inline(always)]
    pub fn lent(&self) -> u16 {
        self.offered.wrapping_sub(self.used)
    }

    /// Buffer `id`, including its virtio header. The device must not be holding it.
    #[inline(always)]
    pub fn buffer(&mut self, id: u16) -> &mut [u8] {
        let start = self.memory.place::<u8>(self.header_at(id), self.capacity());
        // SAFETY: `place` checked the range, no other queue has it, and `self` stays borrowed. A
        // device that writes to a buffer that it was not lent can change bytes, but no length.
        unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), self.capacity()) }
    }

    #[inline(always)]
    fn offer(
        &mut self,
        ring: &mut impl Ring,
        count: u16,
        mut fill: impl FnMut(&mut [u8]) -> usize,
    ) {
        assert!(count <= self.plot.areas.size - self.lent());
        if !self.device_writes {
            // The device has read these cache lines, so writing to them will miss. Prefetching them
            // all at once overlaps the misses.
            for ahead in 0..count {
                let id = self.turns[self.slot(self.offered.wrapping_add(ahead))];
                prefetch::<true>(&self.buffer(id)[HEADER..]);
            }
        }
        for _ in 0..count {
            let id = self.turns[self.slot(self.offered)];
            let len = fill(self.buffer(id));
            assert!(len <= self.capacity());
            let (address, device_writes) = (self.header_at(id) as u64, self.device_writes);
            ring.offer(self.offered, Offer { id, address, len: len as u32, device_writes });
            if !self.in_order {
                self.is_lent[usize::from(id)] = true;
            }
            self.offered = self.offered.wrapping_add(1);
        }
    }

    #[inline(always)]
    fn take_used(
        &mut self,
        ring: &impl Ring,
        most: u16,
        mut take: impl FnMut(u16, u32),
    ) -> io::Result<u16> {
        let (began, told) = (self.used, ring.look(self.used));
        let mut left = told.unwrap_or(self.lent());
        if left > self.lent() {
            return Err(broken("it used more buffers than it had"));
        }
        while left > 0 && self.used.wrapping_sub(began) < most {
            let Some(used) = ring.used(self.used) else { break };
            let id = u16::try_from(used.id).ok().filter(|&id| id < self.plot.areas.size);
            let id = id.ok_or_else(|| broken("it used a buffer that does not exist"))?;
            // With `VIRTIO_F_IN_ORDER`, one used entry may also cover the buffers before it, which
            // count as used in full (2.7.9).
            let skipped =
                if self.in_order { self.slot(id.wrapping_sub(self.used)) as u16 } else { 0 };
            let is_lent = self.in_order || std::mem::take(&mut self.is_lent[usize::from(id)]);
            if skipped >= left || !is_lent {
                return Err(broken("it used a buffer that it did not have"));
            }
            for before in 0..skipped {
                take(self.slot(self.used.wrapping_add(before)) as u16, self.capacity() as u32);
            }
            take(id, used.len);
            self.used = self.used.wrapping_add(skipped);
            self.turns[self.slot(self.used)] = id;
            (self.used, left) = (self.used.wrapping_add(1), left - skipped - 1);
        }
        Ok(self.used.wrapping_sub(began))
    }
}

pub(super) struct Queue {
    pub pool: Pool,
    form: Form,
    pub kick: EventFd,
    /// The device stops when this closes.
    socket: Arc<UnixStream>,
    was_polled: bool,
    fruitless_looks: u32,
}

macro_rules! with_ring {
    ($form:expr, $ring:ident => $work:expr) => {
        match $form {
            Form::Split($ring) => $work,
            Form::Packed($ring) => $work,
        }
    };
}

impl Queue {
    pub fn new(
        memory: &Arc<Mapping>,
        socket: &Arc<UnixStream>,
        plot: Plot,
        layout: RingLayout,
        device_writes: bool,
    ) -> io::Result<Queue> {
        let size = plot.areas.size;
        let pool = Pool {
            memory: memory.clone(),
            plot,
            in_order: layout.in_order,
            device_writes,
            offered: 0,
            used: 0,
            turns: (0..size).collect(),
            is_lent: vec![false; size.into()].into(),
        };
        let form = match layout.packed {
            true => Form::Packed(Packed::new(memory, plot.areas)),
            false => Form::Split(Split::new(memory, plot.areas)),
        };
        let kick = EventFd::new(libc::EFD_CLOEXEC | libc::EFD_NONBLOCK)?;
        Ok(Queue {
            pool,
            form,
            kick,
            socket: socket.clone(),
            was_polled: false,
            fruitless_looks: 0,
        })
    }

    pub fn size(&self) -> u16 {
        self.pool.plot.areas.size
    }

    /// Offers the `count` buffers that have been free the longest. `fill` is called on each, and
    /// returns its length. The device sees them at the next `publish`.
    #[inline(always)]
    pub fn offer(&mut self, count: u16, fill: impl FnMut(&mut [u8]) -> usize) {
        with_ring!(&mut self.form, ring => self.pool.offer(ring, count, fill))
    }

    #[inline(always)]
    pub fn publish(&mut self) {
        with_ring!(&mut self.form, ring => ring.publish(self.pool.offered));
        // A device that re-enables notifications then checks the ring again. With a fence here,
        // either it sees our buffers or we see its flag. But a fence waits until every frame has
        // been written to the cache. So skip it if the device was polling. If it has just stopped
        // polling, a later `notice_change` sees that and kicks it.
        if !self.was_polled {
            fence(Ordering::SeqCst);
            self.was_polled = true;
        }
        self.notice_change();
    }

    /// Kicks the device if it was assumed to be polling, but has notifications enabled.
    #[inline(always)]
    pub fn notice_change(&mut self) {
        if self.was_polled && self.wants_notice() {
            self.was_polled = false;
            // The write fails only if the eventfd's counter is full, and then a kick is already
            // pending.
            let _ = self.kick.write(1);
        }
    }

    /// Whether the device wants a kick for new buffers. A device that polls disables notifications.
    #[inline(always)]
    pub fn wants_notice(&self) -> bool {
        with_ring!(&self.form, ring => ring.wants_notice())
    }

    /// Takes back up to about `most` used buffers, and calls `take` with each one's id and the
    /// length that the device reported.
    #[inline(always)]
    pub fn take_used(&mut self, most: u16, take: impl FnMut(u16, u32)) -> io::Result<()> {
        self.notice_change();
        let taken = with_ring!(&self.form, ring => self.pool.take_used(ring, most, take))?;
        self.fruitless_looks = if taken == 0 { self.fruitless_looks + 1 } else { 0 };
        if self.fruitless_looks == FRUITLESS_LOOKS {
            self.fruitless_looks = 0;
            return self.check_connection();
        }
        Ok(())
    }

    /// Whether the device has used every buffer that it was lent.
    pub fn is_exhausted(&self) -> bool {
        let Pool { used, offered, .. } = self.pool;
        with_ring!(&self.form, ring => match ring.look(used) {
            Some(count) => count == self.pool.lent(),
            None => ring.used(offered.wrapping_sub(1)).is_some(),
        })
    }

    #[cold]
    fn check_connection(&self) -> io::Result<()> {
        match rustix::net::recv(&self.socket, &mut [0u8; 1], RecvFlags::DONTWAIT | RecvFlags::PEEK)
        {
            Err(Errno::AGAIN | Errno::INTR) | Ok((1.., _)) => Ok(()),
            _ => Err(io::Error::new(io::ErrorKind::ConnectionAborted, GONE)),
        }
    }
}
