//! A memif client that sends on one ring, after version 2.0 of the protocol, which VPP and DPDK's `net_memif` speak.
//!
//! It polls, and each frame has one buffer. The server is not trusted: each index and length that it writes is checked.

mod handshake;
mod ring;

use std::io;

pub use handshake::open_memif;
use ring::Ring;

use crate::mapping::prefetch;
use crate::{Receive, Transmit};

/// More than a sender's batch, so that a backlog shrinks.
const BATCH: u16 = 256;

pub struct MemifSender(Ring);

impl Transmit for MemifSender {
    fn clear(&mut self) {
        assert!(self.0.lent() == 0);
        (0..self.0.size()).for_each(|slot| self.0.buffer(slot).fill(0));
    }

    #[inline]
    fn send(&mut self, frames: u32, mut write: impl FnMut(&mut [u8]) -> usize) -> io::Result<u32> {
        let ring = &mut self.0;
        // Reading the tail takes a cache line away from the server.
        if u32::from(ring.size() - ring.lent()) < frames {
            let used = ring.used()?;
            ring.take_back(used);
        }
        let frames = frames.min((ring.size() - ring.lent()).into()) as u16;
        if frames > 0 {
            let first = ring.next_to_lend();
            let slots = (0..frames).map(|nth| first.wrapping_add(nth));
            slots.clone().for_each(|slot| prefetch::<true>(ring.buffer(slot)));
            for slot in slots {
                let len = write(ring.buffer(slot));
                ring.describe(slot, len);
            }
            ring.lend(frames);
            ring.notify();
        }
        Ok(frames.into())
    }

    fn flush(&mut self) -> io::Result<u32> {
        let used = self.0.used()?;
        self.0.take_back(used);
        Ok(self.0.lent().into())
    }

    /// Always zero: `send` queues nothing on a full ring.
    fn take_refused(&mut self) -> u64 {
        0
    }
}

pub struct MemifReceiver {
    ring: Ring,
    found: u16,
    /// The server has written a frame that does not fit one buffer. The next `poll` fails.
    is_broken: bool,
}

impl MemifReceiver {
    fn new(mut ring: Ring) -> MemifReceiver {
        (0..ring.size()).for_each(|slot| ring.describe(slot, ring.room()));
        ring.lend(ring.size());
        MemifReceiver { ring, found: 0, is_broken: false }
    }
}

impl Receive for MemifReceiver {
    #[inline]
    fn poll(&mut self) -> io::Result<u32> {
        if self.is_broken {
            return Err(io::Error::other(
                "the other side wrote a frame that is longer than a memif buffer",
            ));
        }
        self.found = self.ring.used()?.min(BATCH);
        Ok(self.found.into())
    }

    #[inline]
    fn receive(&mut self, mut observe: impl FnMut(&[u8])) {
        let (found, ring) = (std::mem::take(&mut self.found), &mut self.ring);
        if found == 0 {
            return;
        }
        // Every buffer is lent, so the oldest is in the slot that is lent next.
        let first = ring.next_to_lend();
        let slots = (0..found).map(|nth| first.wrapping_add(nth));
        slots.clone().for_each(|slot| prefetch::<false>(ring.buffer(slot)));
        for slot in slots {
            match ring.length(slot).and_then(|len| ring.buffer(slot).get(..len)) {
                Some(frame) => observe(frame),
                None => self.is_broken = true,
            }
            ring.describe(slot, ring.room());
        }
        ring.take_back(found);
        ring.lend(found);
    }
}
