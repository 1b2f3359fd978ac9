//! Asks a driver what `ethtool` would, by ioctl, for systems that have no ethtool.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use hopbench_model::testbed::Quirk;
use rustix::net::{AddressFamily, SocketType};
use zerocopy::{FromBytes, IntoBytes};

use crate::interface::request_for;
use crate::mapping::Mapping;

// From linux/ethtool.h.
const GET_DRIVER: u32 = 0x03;
const GET_RINGS: u32 = 0x10;
const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;
const GET_SET_INFO: u32 = 0x37;
const STATISTICS_SET: u32 = 1;
const NAME_LEN: usize = 32;

/// How many times to try if the number of counters changes during a read, as it does when the
/// number of queues changes.
const ATTEMPTS: usize = 100;

/// Makes an ethtool ioctl with `header`. Returns the header as the kernel left it, and the
/// `reply_len` bytes after it. Returns `None` if the reply was longer and hit the guard page: most
/// kernels ignore the buffer size that the header gives.
fn ask<H: FromBytes + IntoBytes + zerocopy::Immutable>(
    socket: &OwnedFd,
    interface: &str,
    header: H,
    reply_len: usize,
) -> io::Result<Option<(H, Vec<u8>)>> {
    let len = size_of::<H>() + reply_len;
    let memory = Mapping::fenced(len)?;
    // SAFETY: the mapping has `len` zeroed bytes before its guard page, and nothing else refers to
    // them.
    let buffer = || unsafe { std::slice::from_raw_parts_mut(memory.place(0, len).as_ptr(), len) };
    header.write_to_prefix(buffer()).expect("there is room for the header");
    let mut request = request_for(interface);
    request.ifr_ifru.ifru_data = memory.place(0, len).as_ptr();
    // SAFETY: the kernel writes from the mapping's start onwards, and stops at the guard page.
    if unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL, &mut request) } != 0 {
        let error = io::Error::last_os_error();
        return if error.raw_os_error() == Some(libc::EFAULT) { Ok(None) } else { Err(error) };
    }
    Ok(H::read_from_prefix(buffer()).ok().map(|(header, reply)| (header, reply.to_vec())))
}

/// `None` if the number of counters changed between the ioctls.
fn read(socket: &OwnedFd, interface: &str) -> io::Result<Option<Vec<(String, u64)>>> {
    let [low, high]: [u32; 2] = zerocopy::transmute!(1u64 << STATISTICS_SET);
    let Some(([.., count], _)) = ask(socket, interface, [GET_SET_INFO, 0, low, high, 0], 0)? else {
        return Ok(None);
    };
    let len = count as usize;
    let names = ask(socket, interface, [GET_STRINGS, STATISTICS_SET, count], len * NAME_LEN)?;
    let values = ask(socket, interface, [GET_STATISTICS, count], len * 8)?;
    let (Some(([.., name_count], names)), Some(([_, value_count], values))) = (names, values)
    else {
        return Ok(None);
    };
    let names = names
        .chunks(NAME_LEN)
        .map(|name| String::from_utf8_lossy(name).trim_end_matches('\0').into());
    let values = values.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
    Ok((name_count == count && value_count == count).then(|| names.zip(values).collect()))
}

/// The driver's own counters, with their names.
pub fn driver_statistics(interface: &str) -> io::Result<Vec<(String, u64)>> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    let settled = (0..ATTEMPTS).find_map(|_| read(&socket, interface).transpose());
    settled.unwrap_or_else(|| Err(io::Error::other("the driver's counters keep changing")))
}

/// The most frames that a zero-copy socket may have in flight, for a driver that must never find its ring full.
pub(crate) fn most_in_flight(interface: &str) -> Option<u32> {
    const DRIVER_LEN: usize = 192;
    const RESERVED: u32 = 8;
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None).ok()?;
    let (_, driver) = ask(&socket, interface, GET_DRIVER, DRIVER_LEN).ok()??;
    let name = std::ffi::CStr::from_bytes_until_nul(&driver).ok()?.to_str().ok()?;
    let ([.., transmit_ring], _) =
        ask(&socket, interface, [GET_RINGS, 0, 0, 0, 0, 0, 0, 0, 0], 0).ok()??;
    Quirk::OverrunsRing.is_of(name).then(|| transmit_ring.saturating_sub(RESERVED).max(1))
}
