//! AF_XDP ports, after the kernel's Documentation/networking/af_xdp.rst.
//!
//! A socket serves one queue of an interface in one direction, from a UMEM of its own. A frame is
//! one chunk, or several where the interface carries jumbo frames.

mod receiver;
mod ring;
mod sender;
mod socket;
mod umem;

pub use receiver::XskReceiver;
pub use sender::XskSender;

/// The longest frame that a chunk receives, after XDP's headroom.
pub const ONE_BUFFER: usize = umem::CHUNK as usize - 256;
