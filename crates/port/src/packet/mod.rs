//! AF_PACKET ports, after the kernel's Documentation/networking/packet_mmap.rst. They are slower
//! than AF_XDP's, and work on any interface.

mod receiver;
mod sender;

use std::os::fd::{AsRawFd, OwnedFd};
use std::{io, mem};

pub use receiver::PacketReceiver;
use rustix::net::{AddressFamily, SocketFlags, SocketType};
pub use sender::PacketSender;

use crate::abi::Membership;
use crate::{Interface, OpenError, option};

/// A socket that receives nothing until it is bound.
fn socket() -> Result<OwnedFd, OpenError> {
    rustix::net::socket_with(AddressFamily::PACKET, SocketType::RAW, SocketFlags::CLOEXEC, None)
        .map_err(OpenError::system("open an AF_PACKET socket"))
}

fn bind(socket: &OwnedFd, interface: Interface, protocol: u16) -> Result<(), OpenError> {
    // SAFETY: the structure holds only integers.
    let mut address: libc::sockaddr_ll = unsafe { mem::zeroed() };
    address.sll_family = libc::AF_PACKET as u16;
    address.sll_protocol = protocol.to_be();
    address.sll_ifindex = interface.index()? as i32;
    let (place, len) = (std::ptr::from_ref(&address).cast(), size_of_val(&address) as u32);
    // SAFETY: `place` points at `len` readable bytes.
    match unsafe { libc::bind(socket.as_raw_fd(), place, len) } {
        0 => Ok(()),
        _ => Err(OpenError::system("bind the AF_PACKET socket")(io::Error::last_os_error())),
    }
}

/// Makes the device promiscuous until the returned socket is closed, even if that is because the
/// process was killed.
pub(crate) fn promiscuous(interface: Interface) -> Result<OwnedFd, OpenError> {
    let socket = socket()?;
    let request = Membership {
        interface: interface.index()?,
        kind: libc::PACKET_MR_PROMISC as u16,
        ..Membership::default()
    };
    option::set(&socket, libc::SOL_PACKET, libc::PACKET_ADD_MEMBERSHIP, &request)
        .map_err(OpenError::system("receive frames for other MACs"))?;
    Ok(socket)
}
