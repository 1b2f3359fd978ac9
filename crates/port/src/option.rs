//! The socket options that rustix lacks.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use libc::{c_int, socklen_t};
use rustix::net::{AddressFamily, SocketType, sockopt};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::OpenError;

pub(crate) fn set<T: IntoBytes + Immutable>(
    socket: &OwnedFd,
    level: c_int,
    option: c_int,
    value: &T,
) -> io::Result<()> {
    let bytes = value.as_bytes();
    let (start, len) = (bytes.as_ptr().cast(), bytes.len() as socklen_t);
    // SAFETY: `start` points at `len` readable bytes.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, start, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

pub(crate) fn get<T: FromBytes + IntoBytes>(
    socket: &OwnedFd,
    level: c_int,
    option: c_int,
) -> io::Result<T> {
    let mut value = T::new_zeroed();
    let bytes = value.as_mut_bytes();
    let (start, mut len) = (bytes.as_mut_ptr().cast(), bytes.len() as socklen_t);
    // SAFETY: the kernel writes at most `len` bytes, which `start` has.
    match unsafe { libc::getsockopt(socket.as_raw_fd(), level, option, start, &mut len) } {
        0 => Ok(value),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The cookie of the calling thread's network namespace. Unlike its inode number, it is never
/// reused for a later namespace.
pub fn namespace_cookie() -> io::Result<u64> {
    let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::DGRAM, None)?;
    get(&socket, libc::SOL_SOCKET, libc::SO_NETNS_COOKIE)
}

/// Enlarges the socket's send buffer. With the default size, large frames in flight would block the
/// sender before any ring filled, and an overloaded datapath would look like a slow tester.
pub(crate) fn make_send_buffer(socket: &OwnedFd, bytes: usize) -> Result<(), OpenError> {
    sockopt::set_socket_send_buffer_size_force(socket, bytes)
        .map_err(OpenError::system("enlarge the socket's send buffer"))
}
