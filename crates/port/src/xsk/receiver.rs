//! Receives on an AF_XDP socket.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use libc::{SOL_SOCKET, c_int};
use rustix::net::sockopt;

use super::ring::{Consumer, Producer};
use super::socket::Socket;
use crate::abi::Descriptor;
use crate::{Interface, OpenError, Receive, option};

pub struct XskReceiver {
    fill: Producer<u64>,
    receive: Consumer<Descriptor>,
    socket: Arc<Socket>,
    /// The chunks of one batch, on their way back to the fill ring.
    spent: Vec<u64>,
    /// The parts so far of a frame that comes in several chunks.
    gathered: Vec<u8>,
    pub(crate) zero_copy: bool,
    /// Whether the socket busy-polls. After `try_busy_polling` it is `None` until the first frame,
    /// as only then does the kernel know whether it can.
    pub(crate) busy_poll: Option<bool>,
}

impl XskReceiver {
    /// Uses the UMEM's chunks from index `first` on. The socket must not be bound yet.
    pub(super) fn new(
        socket: &Arc<Socket>,
        interface: Interface,
        first: u32,
    ) -> Result<XskReceiver, OpenError> {
        let (mut fill, receive) =
            socket.receive_rings().map_err(OpenError::system("map the receive rings"))?;
        let mut spent: Vec<u64> = socket.umem.addresses().skip(first as usize).collect();
        fill.produce(spent.drain(..));
        Ok(XskReceiver {
            zero_copy: false,
            fill,
            receive,
            socket: socket.clone(),
            spent,
            gathered: Vec::with_capacity(interface.longest),
            busy_poll: Some(false),
        })
    }

    /// Asks for busy polling: each poll of an empty ring then runs the driver's NAPI poll, instead
    /// of waiting for an interrupt. It works only if the driver gives the socket a NAPI id, which
    /// veth does not.
    pub(crate) fn try_busy_polling(&mut self) {
        const SO_PREFER_BUSY_POLL: c_int = 69;
        const SO_BUSY_POLL_BUDGET: c_int = 70;
        let settings =
            [(SO_PREFER_BUSY_POLL, 1), (libc::SO_BUSY_POLL, 20), (SO_BUSY_POLL_BUDGET, 64)];
        let set =
            |(name, value): (c_int, c_int)| option::set(&self.socket.fd, SOL_SOCKET, name, &value);
        if settings.into_iter().try_for_each(set).is_ok() {
            self.busy_poll = None;
        }
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.socket.fd.as_fd()
    }

    pub(crate) fn hugepages(&self) -> bool {
        self.socket.umem.hugepages
    }
}

impl Receive for XskReceiver {
    #[inline]
    fn poll(&mut self) -> io::Result<u32> {
        let found = self.receive.poll();
        if found > 0 && self.busy_poll.is_none() {
            let napi = option::get::<u32>(&self.socket.fd, SOL_SOCKET, libc::SO_INCOMING_NAPI_ID);
            self.busy_poll = Some(napi.is_ok_and(|id| id != 0));
        }
        if found == 0 && (self.fill.needs_wakeup() || self.busy_poll == Some(true)) {
            self.socket.wake_receiver()?;
        }
        Ok(found)
    }

    #[inline]
    fn receive(&mut self, mut observe: impl FnMut(&[u8])) {
        self.receive.consume(|part| {
            self.spent.push(part.addr);
            // SAFETY: the kernel has just handed the chunk back.
            let mut frame: &[u8] = unsafe { self.socket.umem.frame(part.addr, part.len) };
            let goes_on = part.options & libc::XDP_PKT_CONTD != 0;
            if goes_on || !self.gathered.is_empty() {
                self.gathered.extend(frame);
                frame = &self.gathered;
            }
            if !goes_on {
                observe(frame);
                self.gathered.clear();
            }
        });
        if !self.spent.is_empty() {
            self.fill.produce(self.spent.drain(..));
        }
    }

    fn dropped(&mut self) -> io::Result<u64> {
        let statistics = sockopt::xdp_statistics(&self.socket.fd)?;
        Ok(statistics.rx_dropped + statistics.rx_ring_full.unwrap_or(0))
    }
}
