//! Network namespaces that have no name.
//!
//! Only a file descriptor holds one, so the kernel removes it, with its links and settings, when
//! the process ends, however it ends.

use std::fs;
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use hopbench_model::error::{Context, Error, Result};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};

pub const PRIVILEGE_HELP: &str =
    "run it with sudo; a container must be privileged, and share the host's PID namespace";

pub fn require_root(reason: &str) -> Result<()> {
    if rustix::process::geteuid().is_root() {
        return Ok(());
    }
    Err(Error::unsupported(format!("hopbench needs root to {reason}")).help("run it with sudo"))
}

pub struct Namespace {
    network: File,
    /// A sysfs mount for this namespace, as /sys/class/net shows the namespace in which sysfs was
    /// mounted. The mount is detached: it has no mount point.
    sysfs: OwnedFd,
}

/// Takes the calling thread back to the namespace that it was in, when dropped.
struct WayBack(File);

fn current_network() -> Result<File> {
    File::open("/proc/thread-self/ns/net").cannot("open the current network namespace")
}

fn join(network: &File) -> rustix::io::Result<()> {
    rustix::thread::move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))
}

impl Drop for WayBack {
    fn drop(&mut self) {
        join(&self.0).expect("a thread can return to the namespace that it came from");
    }
}

/// Moves the calling thread into new namespaces.
pub fn unshare(namespaces: UnshareFlags) -> Result<()> {
    assert!(!namespaces.contains(UnshareFlags::FILES));
    // SAFETY: only unsharing the table of file descriptors is unsound.
    unsafe { rustix::thread::unshare_unsafe(namespaces) }
        .cannot("create a namespace")
        .map_err(|error| error.or_unsupported(PRIVILEGE_HELP))
}

fn enter<T>(network: &File, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let _way_back = WayBack(current_network()?);
    join(network).cannot("enter a network namespace")?;
    work()
}

pub fn enter_at<T>(path: &str, work: impl FnOnce() -> Result<T>) -> Result<T> {
    enter(&File::open(path).cannot("open a network namespace")?, work)
}

/// The number of `rx` or `tx` queues of an interface, given its folder in sysfs.
pub fn queues_in(folder: &Path, direction: &str) -> u32 {
    let exists = |queue: &u32| folder.join(format!("queues/{direction}-{queue}")).exists();
    1 + (1..).take_while(exists).count() as u32
}

impl Namespace {
    pub fn create() -> Result<Namespace> {
        let home = current_network()?;
        unshare(UnshareFlags::NEWNET)?;
        let _way_back = WayBack(home);
        Namespace::current()
    }

    /// The namespace that the calling thread is in.
    pub fn current() -> Result<Namespace> {
        let sysfs = rustix::mount::fsopen("sysfs", FsOpenFlags::FSOPEN_CLOEXEC).and_then(|fs| {
            rustix::mount::fsconfig_create(&fs)?;
            rustix::mount::fsmount(&fs, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
        });
        Ok(Namespace {
            network: current_network()?,
            sysfs: sysfs.cannot("mount sysfs").map_err(|e| e.or_unsupported(PRIVILEGE_HELP))?,
        })
    }

    /// Does `work` in the namespace. The programs that it starts, the sockets that it opens and
    /// the /proc/sys/net that it sees belong there.
    pub fn enter<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        enter(&self.network, work)
    }

    /// A path by which other programs can name the namespace.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.network.as_raw_fd())
    }

    /// The path of the namespace's /sys/class/net. It is valid only in this process, while `self`
    /// lives.
    pub fn interfaces(&self) -> PathBuf {
        format!("/proc/self/fd/{}/class/net", self.sysfs.as_raw_fd()).into()
    }

    /// Reads the number in /sys/class/net/`device`/`name`.
    pub fn attribute(&self, device: &str, name: &str) -> Result<u64> {
        let action = format!("read {name} of {device}");
        let text = fs::read_to_string(self.interfaces().join(device).join(name));
        text.cannot(&action)?.trim().parse().cannot(&action)
    }

    /// How many queues a device has in use in one `direction`, `rx` or `tx`.
    pub fn queues(&self, device: &str, direction: &str) -> u32 {
        queues_in(&self.interfaces().join(device), direction)
    }

    pub fn set_attribute(&self, device: &str, name: &str, value: u64) -> Result<()> {
        fs::write(self.interfaces().join(device).join(name), value.to_string())
            .cannot(format!("set {name} of {device}"))
    }
}
