//! AF_XDP ports, after the kernel's Documentation/networking/af_xdp.rst.
//!
//! A socket serves queue 0 of one interface in one direction, from a UMEM of its own. One frame
//! is one chunk. The interface is looked up in the calling thread's network namespace.

mod mapping;
mod receiver;
mod ring;
mod sender;
mod socket;
mod umem;

pub use receiver::XskReceiver;
pub use sender::XskSender;
pub use socket::CopyMode;
