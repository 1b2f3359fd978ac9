//! What the first process of any of our virtual machines does before its own work.

use std::fs::{self, File};
use std::path::Path;

use hopbench_host::sysfs::{entries, read_value};
use hopbench_model::error::{Context, Error, Result};
use rustix::mount::{MountFlags, mount, mount_move};
use serde::de::DeserializeOwned;

pub const TASK: &str = "/task.json";
pub const MODULES: &str = "/modules";
/// QEMU's arguments that share the host's files, which the machine cannot change.
pub const SHARE: &str =
    "-virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap";

pub(super) fn set(path: impl AsRef<Path>, value: impl ToString) -> Result<()> {
    fs::write(&path, value.to_string()).cannot(format!("write {}", path.as_ref().display()))
}

pub(super) fn fresh(kind: &str, path: &str) -> Result<()> {
    let _ = fs::create_dir(path);
    mount(kind, path, kind, MountFlags::empty(), None).cannot(format!("mount {path}"))
}

fn mount_the_kernel_s(root: &str) -> Result<()> {
    [("proc", "proc"), ("sysfs", "sys"), ("devtmpfs", "dev")]
        .iter()
        .try_for_each(|(kind, path)| fresh(kind, &format!("{root}/{path}")))
}

/// Loads the modules that came with the machine, and gives its task.
pub(super) fn take<T: DeserializeOwned>() -> Result<T> {
    const COMPRESSED_FILE: libc::c_int = 4;
    let task = read_value(TASK).filter(|_| std::process::id() == 1);
    let task = task.ok_or_else(|| Error::usage("this command is for hopbench's own use"))?;
    mount_the_kernel_s("")?;
    for (name, path) in entries(MODULES) {
        let flags = if name.ends_with(".ko") { 0 } else { COMPRESSED_FILE };
        let file = File::open(path).cannot(format!("open {name}"))?;
        rustix::system::finit_module(file, c"", flags).cannot(format!("load {name}"))?;
    }
    serde_json::from_str(&task).cannot("read the machine's task")
}

/// Mounts the host's files at /host, with the machine's own /proc, /sys, /dev and /run in them.
pub(super) fn mount_the_host() -> Result<()> {
    fs::create_dir("/host").cannot("create /host")?;
    let options = c"trans=virtio,version=9p2000.L,cache=loose,msize=512000";
    mount("host", "/host", "9p", MountFlags::RDONLY, options)
        .cannot("mount the host's files")
        .map_err(|error| error.help("the kernel needs VIRTIO_PCI, NET_9P_VIRTIO and 9P_FS, and its modules if they are not built in"))?;
    mount_the_kernel_s("/host")?;
    fresh("tmpfs", "/host/run")
}

pub(super) fn enter_the_host() -> Result<()> {
    std::env::set_current_dir("/host")
        .and_then(|()| Ok(mount_move(".", "/")?))
        .and_then(|()| std::os::unix::fs::chroot("."))
        .cannot("enter the host's files")
}
