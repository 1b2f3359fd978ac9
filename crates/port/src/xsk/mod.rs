//! AF_XDP ports, after the kernel's Documentation/networking/af_xdp.rst.
//!
//! A socket serves one queue of an interface, from a UMEM of its own unless it is a relay's. A frame is
//! one chunk, or several where the interface carries jumbo frames.

mod receiver;
pub(crate) mod ring;
mod sender;
pub(crate) mod socket;
pub(crate) mod umem;

use hopbench_model::modes::ONE_BUFFER;
use std::sync::Arc;

pub use receiver::XskReceiver;
pub use sender::XskSender;
use socket::Socket;

use crate::{Interface, OpenError};

const _: () = assert!(ONE_BUFFER == umem::CHUNK as usize - 256);

pub(crate) fn sender(interface: Interface, queue: u32) -> Result<XskSender, OpenError> {
    let socket = Arc::new(Socket::new(XskSender::chunks_for(interface, umem::CHUNK), umem::CHUNK)?);
    let mut sender = XskSender::new(&socket, interface)?;
    sender.start(interface, socket.bind(interface, queue)?)?;
    Ok(sender)
}

/// Opens a receiver with `chunks` UMEM chunks. With `sends`, it also returns a sender on the same
/// socket, which gets extra chunks at the start of the UMEM.
pub(crate) fn receiver(
    interface: Interface,
    queue: u32,
    chunks: u32,
    sends: bool,
) -> Result<(XskReceiver, Option<XskSender>), OpenError> {
    let chunk = umem::chunk_for(interface);
    let first = if sends { XskSender::chunks_for(interface, chunk) } else { 0 };
    let socket = Arc::new(Socket::new(first + chunks, chunk)?);
    let mut sender = sends.then(|| XskSender::new(&socket, interface)).transpose()?;
    let mut receiver = XskReceiver::new(&socket, interface, first)?;
    receiver.zero_copy = socket.bind(interface, queue)?;
    sender.iter_mut().try_for_each(|sender| sender.start(interface, receiver.zero_copy))?;
    Ok((receiver, sender))
}
