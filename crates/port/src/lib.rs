//! Places where the tester sends or receives batches of frames, the XDP programs that
//! hopbench attaches, and its own forwarders.
//!
//! The kernel's ABI and all shared-memory `unsafe` live here, behind safe types. The crate is
//! internal to hopbench: its items are not a stable interface.

mod abi;
pub mod capture;
mod error;
mod features;
pub mod forward;
mod guest;
mod intake;
mod interface;
mod mapping;
mod memif;
pub mod object;
mod option;
mod packet;
mod program_statistics;
pub mod requests;
pub mod sampler;
mod sender;
mod statistics;
mod tap;
mod test_run;
pub mod trace;
mod virtio;
mod xdp;
mod xsk;

use std::io;

pub use error::OpenError;
pub use features::XdpFeatures;
pub use guest::GuestProgram;
pub use intake::{Intake, Receiver, Share};
pub use interface::{Facts, Interface};
pub use memif::{MemifReceiver, MemifSender, open_memif};
pub use option::namespace_cookie;
pub use program_statistics::ProgramTimer;
pub use sender::Sender;
pub use statistics::driver_statistics;
pub use tap::Tap;
pub use test_run::{TestRuns, VERDICTS};
pub use virtio::{Device, VirtioReceiver, VirtioSender, Wishes};
pub use xdp::{PassAll, Unsteered};

/// The sending half of a port.
pub trait Transmit {
    /// Zeroes every buffer. No frame may be pending.
    fn clear(&mut self);

    /// Queues up to `frames` frames and starts transmitting them. Returns how many there was room
    /// for.
    ///
    /// `write` puts a frame in a buffer and returns its length. The buffer is as `write` last left
    /// it, and holds the port's longest frame and a `HEAD`.
    fn send(&mut self, frames: u32, write: impl FnMut(&mut [u8]) -> usize) -> io::Result<u32>;

    /// Continues transmitting the queued frames, and returns how many are still pending.
    fn flush(&mut self) -> io::Result<u32>;

    /// How many queued frames the device has dropped since the last call.
    fn take_refused(&mut self) -> u64;
}

/// The receiving half of a port.
pub trait Receive {
    /// Checks for arrivals, and returns the number of buffers that are ready. A frame may span
    /// several.
    fn poll(&mut self) -> io::Result<u32>;

    /// Calls `observe` with each frame that the last `poll` found, and recycles its buffer.
    fn receive(&mut self, observe: impl FnMut(&[u8]));

    /// Like `receive`, with the index of each frame's queue.
    fn receive_by_queue(&mut self, mut observe: impl FnMut(usize, &[u8])) {
        self.receive(|frame| observe(0, frame));
    }

    /// Whether a full ring upstream is holding frames back, so that the sender should pause.
    fn is_backed_up(&self) -> bool {
        false
    }

    /// The frames that were dropped for lack of room, since the port was opened.
    fn dropped(&mut self) -> io::Result<u64> {
        Ok(0)
    }
}

impl<R: Receive + ?Sized> Receive for &mut R {
    #[inline]
    fn poll(&mut self) -> io::Result<u32> {
        R::poll(self)
    }

    #[inline]
    fn receive(&mut self, observe: impl FnMut(&[u8])) {
        R::receive(self, observe);
    }

    fn dropped(&mut self) -> io::Result<u64> {
        R::dropped(self)
    }
}

/// Several queues, each taken in turn.
impl<R: Receive> Receive for [R] {
    #[inline]
    fn poll(&mut self) -> io::Result<u32> {
        self.iter_mut().map(R::poll).sum()
    }

    #[inline]
    fn receive(&mut self, mut observe: impl FnMut(&[u8])) {
        self.iter_mut().for_each(|queue| queue.receive(&mut observe));
    }

    fn receive_by_queue(&mut self, mut observe: impl FnMut(usize, &[u8])) {
        for (nth, queue) in self.iter_mut().enumerate() {
            queue.receive(|frame| observe(nth, frame));
        }
    }

    fn dropped(&mut self) -> io::Result<u64> {
        self.iter_mut().map(R::dropped).sum()
    }
}

/// The same cases on every run, so that a failure in CI can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(2544),
        failure_persistence: None,
        ..Default::default()
    }
}
