//! Sends on an AF_XDP socket.

use std::io;
use std::sync::Arc;

use super::ring::{Consumer, Producer};
use super::socket::Socket;
use crate::abi::Descriptor;
use crate::statistics::most_in_flight;
use crate::{Interface, OpenError, Transmit};

/// The most frames that can be in flight at once. Half as many, if they are jumbo frames.
const BUFFERS: u32 = 2048;

pub struct XskSender {
    transmit: Producer<Descriptor>,
    completion: Consumer<u64>,
    socket: Arc<Socket>,
    /// A buffer is this many chunks in a row, so that a frame can be written in one piece.
    chunks: u32,
    /// The free buffers. It is a stack, so that those still in the cache are used first.
    free: Vec<u64>,
    /// For each buffer of several chunks, how many of them the kernel has.
    lent: Vec<u8>,
    refused: u64,
    pub(crate) zero_copy: bool,
}

impl XskSender {
    /// The number of its buffers, and the chunks in each.
    fn buffers_for(interface: Interface, chunk: u64) -> (u32, u32) {
        let chunks = interface.longest.div_ceil(chunk as usize).max(1) as u32;
        (if chunks > 1 { BUFFERS / 2 } else { BUFFERS }, chunks)
    }

    pub(super) fn chunks_for(interface: Interface, chunk: u64) -> u32 {
        let (buffers, chunks) = XskSender::buffers_for(interface, chunk);
        buffers * chunks
    }

    /// Uses the first chunks of the UMEM. The socket must not be bound yet.
    pub(super) fn new(socket: &Arc<Socket>, interface: Interface) -> Result<XskSender, OpenError> {
        let (buffers, chunks) = XskSender::buffers_for(interface, socket.umem.chunk);
        let (transmit, completion) =
            socket.transmit_rings().map_err(OpenError::system("map the transmit rings"))?;

        let free =
            socket.umem.addresses().step_by(chunks as usize).take(buffers as usize).collect();
        let (socket, lent) = (socket.clone(), vec![0; buffers as usize]);
        Ok(XskSender {
            transmit,
            completion,
            socket,
            chunks,
            free,
            lent,
            refused: 0,
            zero_copy: false,
        })
    }

    /// Finishes the set-up. Call it after the socket is bound.
    pub(super) fn start(&mut self, interface: Interface, zero_copy: bool) -> Result<(), OpenError> {
        if zero_copy && let Some(frames) = most_in_flight(interface.name) {
            self.free.truncate(frames as usize);
            self.lent.truncate(frames as usize);
        }
        self.zero_copy = zero_copy;
        self.socket.prepare_to_send()
    }

    pub(crate) fn hugepages(&self) -> bool {
        self.socket.umem.hugepages
    }

    fn reclaim(&mut self) {
        self.completion.poll();
        if self.chunks == 1 {
            return self.completion.consume(|address| self.free.push(address));
        }
        let len = u64::from(self.chunks) * self.socket.umem.chunk;
        self.completion.consume(|address| {
            let lent = &mut self.lent[(address / len) as usize];
            *lent -= 1;
            self.free.extend((*lent == 0).then_some(address - address % len));
        });
    }

    fn kick(&mut self) -> io::Result<()> {
        self.socket.kick(&self.transmit, self.zero_copy).map(|refused| self.refused += refused)
    }
}

/// A descriptor for each chunk of a frame.
fn parts(start: u64, len: u64, chunk: u64) -> impl Iterator<Item = Descriptor> {
    (0..len).step_by(chunk as usize).map(move |offset| Descriptor {
        addr: start + offset,
        len: (len - offset).min(chunk) as u32,
        options: if offset + chunk < len { libc::XDP_PKT_CONTD } else { 0 },
    })
}

impl Transmit for XskSender {
    fn clear(&mut self) {
        assert!(self.transmit.pending() == 0);
        let len = self.lent.len() as u32 * self.chunks * self.socket.umem.chunk as u32;
        // SAFETY: the kernel never writes to a sender's chunks, and it has taken every frame.
        unsafe { self.socket.umem.frame(0, len) }.fill(0);
    }

    #[inline]
    fn send(&mut self, frames: u32, mut write: impl FnMut(&mut [u8]) -> usize) -> io::Result<u32> {
        self.reclaim();
        let frames = frames.min(self.free.len() as u32).min(self.transmit.room() / self.chunks);
        let (umem, room) = (&self.socket.umem, self.chunks * self.socket.umem.chunk as u32);
        let kept = self.free.len() - frames as usize;
        // SAFETY: the buffer was on the free list.
        let written =
            self.free.drain(kept..).map(|at| (at, write(unsafe { umem.frame(at, room) })));
        if self.chunks == 1 {
            self.transmit.produce(written.map(|(addr, len)| Descriptor {
                addr,
                len: len as u32,
                options: 0,
            }));
        } else {
            self.transmit.produce(written.flat_map(|(addr, len)| {
                self.lent[(addr / u64::from(room)) as usize] =
                    len.div_ceil(umem.chunk as usize) as u8;
                parts(addr, len as u64, umem.chunk)
            }));
        }
        self.kick()?;
        Ok(frames)
    }

    fn flush(&mut self) -> io::Result<u32> {
        self.reclaim();
        self.kick()?;
        // In zero-copy mode a frame is pending until its completion, as the device reads it from
        // the UMEM until then.
        Ok(if self.zero_copy {
            (self.lent.len() - self.free.len()) as u32
        } else {
            self.transmit.pending()
        })
    }

    fn take_refused(&mut self) -> u64 {
        std::mem::take(&mut self.refused)
    }
}
