//! Receives on one of a virtio device's receive queues.

use std::io;

use super::queue::Queue;
use super::{HEADER, VirtioSender, broken};
use crate::Receive;
use crate::mapping::prefetch;

/// More than a sender's batch, so that a backlog shrinks.
const BATCH: u16 = 256;
/// The offset of `num_buffers` in the virtio header: how many buffers the frame spans.
const NUM_BUFFERS: usize = 10;
/// The longest possible frame, even with every offload (5.1.6.3).
const LONGEST: usize = 65_562;

pub struct VirtioReceiver {
    queue: Queue,
    mergeable: bool,
    /// The ids and lengths of the buffers that have come back and are not yet read.
    found: Vec<(u16, u32)>,
    /// The parts so far of a frame that comes in several buffers, and how many are to come.
    gathered: Vec<u8>,
    parts_left: u16,
    /// A protocol violation by the device in the last batch. The next `poll` returns it as an
    /// error.
    fault: Option<&'static str>,
    /// Whether the device has ever run out of receive buffers. Only the device knows how many
    /// frames it dropped then.
    pub(crate) has_overflowed: bool,
}

impl VirtioReceiver {
    pub(super) fn new(mut queue: Queue, mergeable: bool) -> VirtioReceiver {
        queue.offer(queue.size(), |buffer| buffer.len());
        queue.publish();
        let (found, gathered) =
            (Vec::with_capacity(queue.size().into()), Vec::with_capacity(LONGEST));
        VirtioReceiver {
            queue,
            mergeable,
            found,
            gathered,
            parts_left: 0,
            fault: None,
            has_overflowed: false,
        }
    }

    /// Copies as many received frames to `sender` as it has room for, and calls `edit` on each
    /// copy. The rest stay queued. Returns whether any are left.
    #[inline]
    pub fn forward(
        &mut self,
        sender: &mut VirtioSender,
        mut edit: impl FnMut(&mut [u8]),
    ) -> io::Result<bool> {
        let found = self.poll()?;
        let room = sender.room(found)?;
        if room > 0 {
            let longest = sender.longest();
            self.read(room as usize, |frame| {
                sender.push(&frame[..frame.len().min(longest)], &mut edit)
            });
            sender.publish();
        }
        Ok(room < found)
    }

    /// Calls `observe` with the frames in the first `buffers` buffers of `found`, and offers those
    /// buffers to the device again.
    #[inline]
    fn read(&mut self, buffers: usize, mut observe: impl FnMut(&[u8])) {
        for &(id, _) in &self.found[..buffers] {
            prefetch::<false>(&self.queue.pool.buffer(id)[HEADER..]);
        }
        for (id, len) in self.found.drain(..buffers) {
            let Some(mut bytes) = self.queue.pool.buffer(id).get(..len as usize) else {
                self.fault = Some("it wrote more than a buffer holds");
                continue;
            };
            if self.parts_left == 0 {
                let Some((header, frame)) = bytes.split_first_chunk::<HEADER>() else {
                    self.fault = Some("it wrote less than a header");
                    continue;
                };
                let parts = [header[NUM_BUFFERS], header[NUM_BUFFERS + 1]];
                (self.parts_left, bytes) =
                    (if self.mergeable { u16::from_le_bytes(parts) } else { 1 }, frame);
            }
            if self.parts_left == 0 || self.gathered.len() + bytes.len() > LONGEST {
                self.fault = Some("it gave a frame no buffers, or too many");
                continue;
            }
            self.parts_left -= 1;
            if self.parts_left > 0 || !self.gathered.is_empty() {
                self.gathered.extend(bytes);
                bytes = &self.gathered;
            }
            if self.parts_left == 0 {
                observe(bytes);
                self.gathered.clear();
            }
        }
        self.queue.offer(buffers as u16, |buffer| buffer.len());
        self.queue.publish();
    }
}

impl Receive for VirtioReceiver {
    #[inline]
    fn poll(&mut self) -> io::Result<u32> {
        if let Some(rule) = self.fault {
            return Err(broken(rule));
        }
        let most = BATCH.saturating_sub(self.found.len() as u16);
        self.queue.take_used(most, |id, len| self.found.push((id, len)))?;
        self.has_overflowed |= self.found.len() >= BATCH.into() && self.queue.is_exhausted();
        Ok(self.found.len() as u32)
    }

    #[inline]
    fn receive(&mut self, observe: impl FnMut(&[u8])) {
        if !self.found.is_empty() {
            self.read(self.found.len(), observe);
        }
    }
}
