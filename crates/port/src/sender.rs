//! The sending half of any kind of port. It dispatches on the kind once for each batch.

use std::io;

use hopbench_model::modes::Mode;

use crate::packet::PacketSender;
use crate::xsk::XskSender;
use crate::{Facts, Interface, MemifSender, OpenError, Transmit, VirtioSender, xsk};

pub enum Sender {
    Xsk(XskSender),
    Packet(PacketSender),
    Virtio(VirtioSender),
    Memif(MemifSender),
}

macro_rules! each {
    ($sender:expr, $port:ident => $work:expr) => {
        match $sender {
            Sender::Xsk($port) => $work,
            Sender::Packet($port) => $work,
            Sender::Virtio($port) => $work,
            Sender::Memif($port) => $work,
        }
    };
}

impl Sender {
    /// AF_PACKET leaves the choice of queue to the kernel.
    pub fn open(interface: Interface, queue: u32) -> Result<Sender, OpenError> {
        match interface.mode {
            Mode::Packet => PacketSender::open(interface).map(Sender::Packet),
            _ => xsk::sender(interface, queue).map(Sender::Xsk),
        }
    }

    /// `None` for a port that is not on an interface.
    pub fn facts(&self) -> Option<Facts> {
        match self {
            Sender::Xsk(port) => Some(Facts::of_xsk(port.zero_copy, port.hugepages())),
            Sender::Packet(_) => Some(Facts::PACKET),
            Sender::Virtio(_) | Sender::Memif(_) => None,
        }
    }
}

impl Transmit for Sender {
    fn clear(&mut self) {
        each!(self, port => port.clear())
    }

    #[inline]
    fn send(&mut self, frames: u32, write: impl FnMut(&mut [u8]) -> usize) -> io::Result<u32> {
        each!(self, port => port.send(frames, write))
    }

    fn flush(&mut self) -> io::Result<u32> {
        each!(self, port => port.flush())
    }

    #[inline]
    fn take_refused(&mut self) -> u64 {
        each!(self, port => port.take_refused())
    }
}
