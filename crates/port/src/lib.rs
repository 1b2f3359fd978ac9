//! Places where the tester sends or receives batches of frames, and the XDP programs that
//! hopbench attaches.
//!
//! The kernel's ABI and all shared-memory `unsafe` live here, behind safe types. The crate is
//! internal to hopbench: its items are not a stable interface.

mod error;
mod xdp;
mod xsk;

use std::io;

pub use error::OpenError;
pub use xdp::{CrossConnect, XdpMode};
pub use xsk::{CopyMode, XskReceiver, XskSender};

/// The sending half of a port.
pub trait Transmit {
    /// Copies `template` into every buffer, so that `send` need only patch it. No frame may be
    /// pending.
    fn prime(&mut self, template: &[u8]);

    /// Queues up to `frames` frames, calling `patch` on each, and starts them on their way.
    /// Returns how many there was room for.
    fn send(&mut self, frames: u32, patch: impl FnMut(&mut [u8])) -> io::Result<u32>;

    /// Pushes queued frames on, and returns how many have still not left.
    fn flush(&mut self) -> io::Result<u32>;

    /// How many queued frames the device has turned away since the last call.
    fn take_refused(&mut self) -> u64;
}

/// The receiving half of a port.
pub trait Receive {
    /// Takes note of the frames that have arrived, and returns their number.
    fn poll(&mut self) -> io::Result<u32>;

    /// Shows each frame that the last `poll` found to `observe`, and recycles its buffer.
    fn receive(&mut self, observe: impl FnMut(&[u8]));
}
