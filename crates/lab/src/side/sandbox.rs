//! The namespaces that isolate a datapath from the host, and kill it when the lab ends.

use std::collections::BTreeMap;
use std::io;

use hopbench_host::child::Owned;
use hopbench_host::namespace::{PRIVILEGE_HELP, unshare};
use hopbench_host::sysfs::processes;
use hopbench_model::error::{Context, Result};
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_change};
use rustix::thread::UnshareFlags;

use super::INIT_COMMAND;

/// Dropping it kills every process that was started since it was made.
pub struct Sandbox {
    init: Owned,
}

impl Sandbox {
    /// Moves this process, which must have one thread, into network and mount namespaces of its
    /// own, and its future children into a PID namespace. The process itself stays in the host's,
    /// where the kernel's threads are. It can start no thread afterwards.
    ///
    /// With `keeps_network` it stays in the current network namespace, to measure a datapath that
    /// is already running there.
    pub fn enter(keeps_network: bool) -> Result<Sandbox> {
        let network = if keeps_network { UnshareFlags::empty() } else { UnshareFlags::NEWNET };
        unshare(network | UnshareFlags::NEWNS | UnshareFlags::NEWPID)?;
        let fresh = |kind: &str, path: &str| mount(kind, path, kind, MountFlags::empty(), None);
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            // EBUSY means that this network namespace's sysfs is already mounted there.
            .and_then(|()| {
                fresh("sysfs", "/sys")
                    .or_else(|error| if error == Errno::BUSY { Ok(()) } else { Err(error) })
            })
            // libxdp pins its programs here, which would keep them loaded after a kill.
            .and_then(|()| fresh("bpf", "/sys/fs/bpf"))
            // A new /run hides the sockets of the host's own daemons, and our daemons' sockets
            // vanish with it.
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
        let mut children = BTreeMap::<i32, Vec<i32>>::new();
        processes()?
            .for_each(|process| children.entry(process.ppid).or_default().push(process.pid));
        // An orphan becomes a child of the init, which is a child of this process.
        let (mut found, mut parents) = (Vec::new(), vec![std::process::id() as i32]);
        while let Some(parent) = parents.pop() {
            let children = children.remove(&parent).unwrap_or_default();
            found.extend(children.iter().filter(|&&pid| pid != self.init_pid() as i32));
            parents.extend(children);
        }
        Ok(found)
    }
}

/// The first process of the PID namespace. Its input closes when its parent ends, however that
/// ends; then it exits, and the kernel kills all the others.
pub fn hold_pid_namespace() -> Result<()> {
    io::copy(&mut io::stdin(), &mut io::sink()).map(drop).cannot("read standard input")
}
