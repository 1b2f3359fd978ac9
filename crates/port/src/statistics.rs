//! What `ethtool -S` prints, for where there is no ethtool.

use std::io;
use std::os::fd::AsRawFd;

use rustix::net::{AddressFamily, SocketType};

use crate::interface::request_for;

// From linux/ethtool.h.
const GET_STRINGS: u32 = 0x1b;
const GET_STATISTICS: u32 = 0x1d;
const GET_SET_INFO: u32 = 0x37;
const STATISTICS_SET: u32 = 1;
const NAME_LEN: usize = 32;

/// The driver's own counters, with their names. Its queues must not change meanwhile.
pub fn driver_statistics(interface: &str) -> io::Result<Vec<(String, u64)>> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // The kernel puts `reply_len` bytes after the header.
    let ask = |header: &[u32], reply_len: usize| {
        let mut buffer: Vec<u8> = header.iter().flat_map(|word| word.to_ne_bytes()).collect();
        buffer.resize(buffer.len() + reply_len, 0);
        let mut request = request_for(interface);
        request.ifr_ifru.ifru_data = buffer.as_mut_ptr().cast();
        // SAFETY: the buffer outlives the call, and has room for the count that the kernel gave.
        match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL, &mut request) } {
            0 => Ok(buffer.split_off(4 * header.len())),
            _ => Err(io::Error::last_os_error()),
        }
    };
    let sets = (1u64 << STATISTICS_SET).to_ne_bytes();
    let [low, high] = [0, 1].map(|half| u32::from_ne_bytes(sets.as_chunks().0[half]));
    let count = u32::from_ne_bytes(ask(&[GET_SET_INFO, 0, low, high], 4)?.as_chunks().0[0]);
    let names = ask(&[GET_STRINGS, STATISTICS_SET, count], count as usize * NAME_LEN)?;
    let values = ask(&[GET_STATISTICS, count], count as usize * 8)?;
    let names = names
        .chunks(NAME_LEN)
        .map(|name| String::from_utf8_lossy(name).trim_end_matches('\0').into());
    Ok(names.zip(values.as_chunks().0.iter().copied().map(u64::from_ne_bytes)).collect())
}
