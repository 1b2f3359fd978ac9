//! Sends on a virtio device's transmit queues.

use std::io;

use super::HEADER;
use super::queue::Queue;
use crate::Transmit;

pub struct VirtioSender {
    queues: Vec<Queue>,
    /// With several queues, each frame is written here first, and its flow hash then picks the
    /// queue.
    scratch: Vec<u8>,
}

impl VirtioSender {
    pub(super) fn new(queue: Queue) -> VirtioSender {
        VirtioSender { scratch: vec![0; queue.pool.capacity() - HEADER], queues: vec![queue] }
    }

    /// Merges `senders` into one that keeps each flow on one queue, as a NIC's RSS does. `senders`
    /// must not be empty.
    pub fn spreading(senders: Vec<VirtioSender>) -> VirtioSender {
        let join = |mut all: VirtioSender, next: VirtioSender| {
            all.queues.extend(next.queues);
            all
        };
        senders.into_iter().reduce(join).expect("a device has a queue")
    }

    /// How many of `wanted` frames are sure to fit. It reclaims used buffers only if fewer than
    /// `wanted` are free, as reading the used ring takes a cache line away from the device.
    #[inline]
    pub(super) fn room(&mut self, wanted: u32) -> io::Result<u32> {
        let mut room = wanted;
        for queue in &mut self.queues {
            let free = |queue: &Queue| u32::from(queue.size() - queue.pool.lent());
            if free(queue) < wanted {
                queue.take_used(u16::MAX, |_, _| ())?;
            } else if wanted == 0 {
                queue.notice_change();
            }
            room = room.min(free(queue));
        }
        Ok(room)
    }

    pub(super) fn is_polled(&self) -> bool {
        !self.queues[0].wants_notice()
    }

    pub(super) fn longest(&self) -> usize {
        self.scratch.len()
    }

    /// Copies a frame to the first queue, and has `edit` change it there.
    #[inline]
    pub(super) fn push(&mut self, frame: &[u8], edit: impl FnMut(&mut [u8])) {
        copy(&mut self.queues[0], frame, edit);
    }

    #[inline]
    pub(super) fn publish(&mut self) {
        self.queues.iter_mut().for_each(Queue::publish);
    }
}

#[inline]
fn copy(queue: &mut Queue, frame: &[u8], mut edit: impl FnMut(&mut [u8])) {
    queue.offer(1, |buffer| {
        let place = &mut buffer[HEADER..HEADER + frame.len()];
        place.copy_from_slice(frame);
        edit(place);
        HEADER + frame.len()
    });
}

impl Transmit for VirtioSender {
    fn clear(&mut self) {
        self.scratch.fill(0);
        for queue in &mut self.queues {
            assert!(queue.pool.lent() == 0);
            (0..queue.size()).for_each(|id| queue.pool.buffer(id).fill(0));
        }
    }

    #[inline]
    fn send(&mut self, frames: u32, mut write: impl FnMut(&mut [u8]) -> usize) -> io::Result<u32> {
        let frames = self.room(frames)?;
        if frames == 0 {
            return Ok(0);
        }
        if let [queue] = &mut self.queues[..] {
            queue.offer(frames as u16, |buffer| HEADER + write(&mut buffer[HEADER..]));
        } else {
            for _ in 0..frames {
                let len = write(&mut self.scratch);
                let frame = &self.scratch[..len];
                let queue =
                    ((hopbench_traffic::flow_hash(frame) >> 32) * self.queues.len() as u64) >> 32;
                copy(&mut self.queues[queue as usize], frame, |_| ());
            }
        }
        self.publish();
        Ok(frames)
    }

    fn flush(&mut self) -> io::Result<u32> {
        self.room(u32::MAX)?;
        Ok(self.queues.iter().map(|queue| u32::from(queue.pool.lent())).sum())
    }

    /// Always zero: `send` queues nothing on a full ring, and the device rejects no frame.
    fn take_refused(&mut self) -> u64 {
        0
    }
}
