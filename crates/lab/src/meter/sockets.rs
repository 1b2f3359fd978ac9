//! What other processes' AF_XDP and packet sockets say of themselves.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};

use hopbench_host::sysfs::entries;
use rustix::fs::fstat;
use rustix::net::AddressFamily;
use rustix::net::sockopt::{socket_domain, xdp_options, xdp_statistics};
use rustix::net::xdp::XdpOptionsFlags;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

/// What `ask` gets from each socket. Only a socket's holder may ask it, so this borrows each file
/// descriptor.
fn of_each<T>(processes: &[i32], ask: impl Fn(&OwnedFd) -> Option<T>) -> impl Iterator<Item = T> {
    let of_process = |&pid: &i32| {
        let process = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
        let of_file = |(number, _): (String, _)| {
            let socket = pidfd_getfd(&process, number.parse().ok()?, PidfdGetfdFlags::empty());
            let socket = socket.ok()?;
            Some((fstat(&socket).ok()?.st_ino, ask(&socket)?))
        };
        Some(entries(format!("/proc/{pid}/fd")).into_iter().filter_map(of_file).collect::<Vec<_>>())
    };
    // A socket may have several descriptors, in one process or in its children.
    processes.iter().filter_map(of_process).flatten().collect::<HashMap<_, _>>().into_values()
}

/// The frames that they had no room to receive.
pub fn socket_drops(processes: &[i32]) -> u64 {
    let all = of_each(processes, |socket| xdp_statistics(socket).ok());
    all.map(|statistics| statistics.rx_dropped + statistics.rx_ring_full.unwrap_or(0)).sum()
}

/// Whether any has zero-copy, if there are any. One on a guest's tap never has.
pub fn are_zero_copy(processes: &[i32]) -> Option<bool> {
    let all = of_each(processes, |socket| xdp_options(socket).ok());
    all.map(|options| options.contains(XdpOptionsFlags::XDP_OPTIONS_ZEROCOPY)).max()
}

/// Whether any can carry frames: an AF_XDP socket or a packet socket.
pub fn has_frame_socket(processes: &[i32]) -> bool {
    of_each(processes, |socket| socket_domain(socket).ok())
        .any(|family| [AddressFamily::XDP, AddressFamily::PACKET].contains(&family))
}

/// The frames that the packet sockets had no room for. PACKET_STATISTICS would reset the holder's own count.
pub fn packet_socket_drops(processes: &[i32]) -> u64 {
    let drops = |socket: &OwnedFd| {
        let mut counts = [0u32; libc::SK_MEMINFO_DROPS as usize + 1];
        let mut len = size_of_val(&counts) as libc::socklen_t;
        let is_read = socket_domain(socket) == Ok(AddressFamily::PACKET)
            // SAFETY: the kernel writes no more than `len` bytes to `counts`.
            && unsafe { libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_MEMINFO, counts.as_mut_ptr().cast(), &mut len) } == 0;
        is_read.then(|| u64::from(counts[counts.len() - 1]))
    };
    of_each(processes, drops).sum()
}
