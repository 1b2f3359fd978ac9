//! Receives on an AF_XDP socket.

use std::io;
use std::os::fd::AsFd;

use libc::xdp_desc;
use rustix::io::Errno;
use rustix::net::RecvFlags;

use super::ring::{Consumer, Producer};
use super::socket::{CopyMode, Socket};
use crate::xdp::{Steering, interface_index};
use crate::{OpenError, Receive};

const CHUNKS: u32 = 4096;

/// Takes every frame that arrives on the interface, so it is for interfaces that the lab owns.
pub struct XskReceiver {
    steering: Steering,
    fill: Producer<u64>,
    receive: Consumer<xdp_desc>,
    socket: Socket,
    /// The chunks of one batch, on their way back to the fill ring.
    spent: Vec<u64>,
}

impl XskReceiver {
    pub fn open(interface: &str, mode: CopyMode) -> Result<XskReceiver, OpenError> {
        let socket = Socket::new(CHUNKS)?;
        let (mut fill, receive) =
            socket.receive_rings().map_err(OpenError::system("map the receive rings"))?;
        fill.produce(socket.umem.addresses());
        socket.bind(interface, mode)?;
        let mut steering = Steering::attach(interface_index(interface)?)?;
        steering.set_socket(Some(socket.fd.as_fd()))?;
        let spent = Vec::with_capacity(CHUNKS as usize);
        Ok(XskReceiver { steering, fill, receive, socket, spent })
    }

    /// While `discard` is on, frames are dropped in XDP, where the driver counts them.
    pub fn set_discard(&mut self, discard: bool) -> Result<(), OpenError> {
        self.steering.set_socket((!discard).then(|| self.socket.fd.as_fd()))
    }
}

impl Receive for XskReceiver {
    #[inline]
    fn poll(&mut self) -> io::Result<u32> {
        let found = self.receive.poll();
        if found == 0 && self.fill.needs_wakeup() {
            match rustix::net::recv(&self.socket.fd, &mut [0u8; 0], RecvFlags::DONTWAIT) {
                Ok(_) | Err(Errno::AGAIN | Errno::BUSY | Errno::INTR) => {}
                Err(other) => return Err(other.into()),
            }
        }
        Ok(found)
    }

    #[inline]
    fn receive(&mut self, mut observe: impl FnMut(&[u8])) {
        self.receive.consume(|frame| {
            // SAFETY: the kernel has just handed the chunk back.
            observe(unsafe { self.socket.umem.frame(frame.addr, frame.len) });
            self.spent.push(frame.addr);
        });
        if !self.spent.is_empty() {
            self.fill.produce(self.spent.drain(..));
        }
    }
}
