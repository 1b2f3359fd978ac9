//! The namespaces that keep a datapath off the host, and end it with the lab.

use std::io;

use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::thread::UnshareFlags;

use super::INIT_COMMAND;
use crate::error::{Context, Result};
use crate::lab::child::Owned;
use crate::lab::namespace::{PRIVILEGE_HELP, unshare};

/// Dropping it kills every process that was started since it was made.
pub struct Sandbox {
    init: Owned,
}

impl Sandbox {
    /// Moves this process, which must have one thread, into network and mount namespaces of its
    /// own, and its future children into a PID namespace. The process itself stays in the host's,
    /// where the kernel's threads are. It can start no thread afterwards.
    pub fn enter() -> Result<Sandbox> {
        unshare(UnshareFlags::NEWNET | UnshareFlags::NEWNS | UnshareFlags::NEWPID)?;
        let fresh = |kind: &str, path: &str| mount(kind, path, kind, MountFlags::empty(), None);
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .and_then(|()| fresh("sysfs", "/sys"))
            // libxdp pins its programs here, which would keep them loaded after a kill.
            .and_then(|()| fresh("bpf", "/sys/fs/bpf"))
            // This hides the sockets of the host's own daemons, and vanishes with ours.
            .and_then(|()| fresh("tmpfs", "/run"))
            .cannot("give the datapath mounts of its own")
            .map_err(|error| error.or_unsupported(PRIVILEGE_HELP))?;
        Ok(Sandbox { init: Owned::spawn_self("the lab's init", INIT_COMMAND)? })
    }

    /// A process that is in all of the namespaces.
    pub fn init_pid(&self) -> u32 {
        self.init.inner.id()
    }

    /// The datapath's processes, however they were started, by their ids on the host.
    pub fn processes(&self) -> Result<Vec<i32>> {
        let namespace_of = |pid: i32| std::fs::read_link(format!("/proc/{pid}/ns/pid"));
        let init = self.init_pid() as i32;
        let ours = namespace_of(init).cannot("find the lab's PID namespace")?;
        let all = procfs::process::all_processes().cannot("list the processes")?;
        let pids = all.flatten().map(|process| process.pid);
        Ok(pids
            .filter(|&pid| pid != init && namespace_of(pid).is_ok_and(|ns| ns == ours))
            .collect())
    }
}

/// The first process of the PID namespace. Its input closes when its parent ends, however that
/// ends; then it exits, and the kernel kills all the others.
pub fn hold_pid_namespace() -> Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop).cannot("read standard input")
}
