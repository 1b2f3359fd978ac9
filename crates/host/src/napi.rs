//! The kernel threads that receive frames on a veth.
//!
//! By default a veth's receive work, and so the whole of a kernel datapath, runs on the sender's
//! CPU. That slows the sender and fakes zero loss. With threaded NAPI the work has a thread, which
//! can be pinned, and whose time the scheduler counts exactly.

use hopbench_model::cpus::CpuId;
use hopbench_model::error::{Error, Result};
use rustix::process::Pid;

use crate::cpus::{pin, set_policy};
use crate::namespace::PRIVILEGE_HELP;
use crate::sysfs::processes;

/// Finds the receive threads of `device`, in the order of its queues.
///
/// It matches them by name, which does not show the namespace. That is why a lab's devices have
/// random names.
pub fn find(device: &str) -> Result<Vec<i32>> {
    let name = format!("napi/{device}");
    let threads = processes()?.filter(|thread| thread.comm.starts_with(&format!("{name}-")));
    let threads: Vec<i32> = threads.map(|thread| thread.pid).collect();
    if threads.is_empty() {
        return Err(Error::unsupported(format!("the kernel thread {name} is not to be seen"))
            .help(PRIVILEGE_HELP));
    }
    Ok(threads)
}

/// Pins the thread, at the lowest real-time priority: at normal priority a poller on the same CPU
/// would starve it.
pub fn place(thread: i32, cpu: CpuId) -> Result<()> {
    pin(Pid::from_raw(thread), cpu)?;
    set_policy(thread, libc::SCHED_FIFO, 1).map_err(|error| error.or_unsupported(PRIVILEGE_HELP))
}
