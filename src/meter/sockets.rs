//! The drop counters of other processes' AF_XDP sockets.

use std::collections::HashMap;

use rustix::fs::fstat;
use rustix::net::sockopt::xdp_statistics;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::files::entries;

/// The frames that the AF_XDP sockets of `processes` had no room to receive. Only a socket's
/// holder may ask it, so this borrows each file descriptor.
pub fn socket_drops(processes: &[i32]) -> u64 {
    let of_process = |&pid: &i32| {
        let process = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty()).ok()?;
        let of_file = |(number, _): (String, _)| {
            let socket = pidfd_getfd(&process, number.parse().ok()?, PidfdGetfdFlags::empty());
            let socket = socket.ok()?;
            let statistics = xdp_statistics(&socket).ok()?;
            let drops = statistics.rx_dropped + statistics.rx_ring_full.unwrap_or(0);
            Some((fstat(&socket).ok()?.st_ino, drops))
        };
        Some(entries(format!("/proc/{pid}/fd")).into_iter().filter_map(of_file).collect::<Vec<_>>())
    };
    // A socket may have several descriptors, in one process or in its children.
    let sockets: HashMap<_, _> = processes.iter().filter_map(of_process).flatten().collect();
    sockets.values().sum()
}
