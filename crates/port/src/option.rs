//! The socket options that rustix lacks.

use std::os::fd::{AsRawFd, OwnedFd};
use std::{io, mem};

use libc::{c_int, socklen_t};
use rustix::net::{AddressFamily, SocketType, sockopt};

use crate::OpenError;

pub(crate) fn set<T>(socket: &OwnedFd, level: c_int, option: c_int, value: &T) -> io::Result<()> {
    let (value, len) = (std::ptr::from_ref(value).cast(), size_of::<T>() as socklen_t);
    // SAFETY: `value` points at `len` readable bytes.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, value, len) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// `T` is an integer, or one of the kernel's structures of integers.
pub(crate) fn get<T: Copy>(socket: &OwnedFd, level: c_int, option: c_int) -> io::Result<T> {
    let (mut value, mut len) = (mem::MaybeUninit::<T>::zeroed(), size_of::<T>() as socklen_t);
    let place = value.as_mut_ptr().cast();
    // SAFETY: the kernel writes at most `len` bytes, which `value` has.
    match unsafe { libc::getsockopt(socket.as_raw_fd(), level, option, place, &mut len) } {
        // SAFETY: integers are valid with any bytes, and all of these were zeroed or written.
        0 => Ok(unsafe { value.assume_init() }),
        _ => Err(io::Error::last_os_error()),
    }
}

/// A number for the calling thread's network namespace that, unlike its inode, no later one is given.
pub fn namespace_cookie() -> io::Result<u64> {
    let socket = rustix::net::socket(AddressFamily::UNIX, SocketType::DGRAM, None)?;
    get(&socket, libc::SOL_SOCKET, libc::SO_NETNS_COOKIE)
}

/// With the default buffer, large frames in flight would hold a sender back before any ring
/// filled, and an overloaded datapath would look like a slow tester.
pub(crate) fn make_send_buffer(socket: &OwnedFd, bytes: usize) -> Result<(), OpenError> {
    sockopt::set_socket_send_buffer_size_force(socket, bytes)
        .map_err(OpenError::system("enlarge the socket's send buffer"))
}
