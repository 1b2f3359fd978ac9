//! Sends on an AF_XDP socket.

use std::io;

use libc::xdp_desc;
use rustix::io::Errno;
use rustix::net::{SendFlags, sockopt};

use super::ring::{Consumer, Producer};
use super::socket::{CopyMode, Socket};
use super::umem::CHUNK;
use crate::{OpenError, Transmit};

const CHUNKS: u32 = 2048;

/// The frames that one `sendto` takes in copy mode, before it says EAGAIN.
const DEFAULT_BUDGET: u32 = 32;
/// Raises that. Older kernels lack the option.
const XDP_MAX_TX_SKB_BUDGET: libc::c_int = 9;
const BUDGET: u32 = 256;

pub struct XskSender {
    transmit: Producer<xdp_desc>,
    completion: Consumer<u64>,
    socket: Socket,
    /// The chunks that are ours. A stack, so that those still in the cache are used first.
    free: Vec<u64>,
    frame_len: u32,
    refused: u64,
    zero_copy: bool,
}

impl XskSender {
    pub fn open(interface: &str, mode: CopyMode) -> Result<XskSender, OpenError> {
        let socket = Socket::new(CHUNKS)?;
        let (transmit, completion) =
            socket.transmit_rings().map_err(OpenError::system("map the transmit rings"))?;
        // With the default buffer, large frames in flight would hold the sender back before any
        // ring filled, and an overloaded datapath would look like a slow tester.
        sockopt::set_socket_send_buffer_size_force(&socket.fd, 2 * socket.umem.bytes() as usize)
            .map_err(OpenError::system("enlarge the socket's send buffer"))?;
        let zero_copy = socket.bind(interface, mode)?;
        let _ = socket.set(XDP_MAX_TX_SKB_BUDGET, &BUDGET);

        let free = socket.umem.addresses().collect();
        Ok(XskSender { transmit, completion, socket, free, frame_len: 0, refused: 0, zero_copy })
    }

    pub fn zero_copy(&self) -> bool {
        self.zero_copy
    }

    fn reclaim(&mut self) {
        self.completion.poll();
        self.completion.consume(|address| self.free.push(address));
    }

    /// Has the kernel take the queued frames, as far as it will.
    ///
    /// Only the errors tell how far that was: until recently the kernel moved the ring's consumer
    /// index only when it had emptied the ring.
    fn kick(&mut self) -> io::Result<()> {
        let pending = self.transmit.pending();
        if pending == 0 || (self.zero_copy && !self.transmit.needs_wakeup()) {
            return Ok(());
        }
        let mut full_calls = pending / DEFAULT_BUDGET;
        for _ in 0..=pending {
            // `poll` would kick too, but it hides the errors.
            match rustix::net::send(&self.socket.fd, &[], SendFlags::DONTWAIT) {
                // In copy mode the kernel completes a frame that the driver dropped; only EBUSY
                // tells, and each EBUSY is one frame.
                Err(Errno::BUSY) if !self.zero_copy => self.refused += 1,
                Err(Errno::AGAIN) if !self.zero_copy && full_calls > 0 => full_calls -= 1,
                Ok(_) | Err(Errno::AGAIN | Errno::BUSY | Errno::NOBUFS | Errno::INTR) => break,
                Err(other) => return Err(other.into()),
            }
        }
        Ok(())
    }
}

impl Transmit for XskSender {
    fn prime(&mut self, template: &[u8]) {
        assert!(template.len() <= CHUNK as usize && self.transmit.pending() == 0);
        self.frame_len = template.len() as u32;
        for address in self.socket.umem.addresses() {
            // SAFETY: the kernel never writes to a sender's chunks, and it has taken every
            // queued frame.
            unsafe { self.socket.umem.frame(address, self.frame_len) }.copy_from_slice(template);
        }
    }

    #[inline]
    fn send(&mut self, frames: u32, mut patch: impl FnMut(&mut [u8])) -> io::Result<u32> {
        self.reclaim();
        let frames = frames.min(self.free.len() as u32).min(self.transmit.room());
        let (umem, len) = (&mut self.socket.umem, self.frame_len);
        let kept = self.free.len() - frames as usize;
        self.transmit.produce(self.free.drain(kept..).map(|addr| {
            // SAFETY: the chunk was on the free list.
            patch(unsafe { umem.frame(addr, len) });
            xdp_desc { addr, len, options: 0 }
        }));
        self.kick()?;
        Ok(frames)
    }

    fn flush(&mut self) -> io::Result<u32> {
        self.reclaim();
        self.kick()?;
        // A zero-copy device reads a frame from the UMEM until it completes it.
        Ok(if self.zero_copy { CHUNKS - self.free.len() as u32 } else { self.transmit.pending() })
    }

    fn take_refused(&mut self) -> u64 {
        std::mem::take(&mut self.refused)
    }
}
