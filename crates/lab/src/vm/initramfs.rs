//! A virtual machine's first files: this binary, its libraries, some of the kernel's modules, and its task.

use std::collections::BTreeMap;
use std::fs;
use std::fs::File;
use std::io::{BufWriter, Cursor, Read};
use std::path::{Path, PathBuf};

use cpio::NewcBuilder;
use hopbench_host::architecture::THIS;
use hopbench_host::kernels::Kernel;
use hopbench_model::error::{Context, Result};
use procfs::process::{MMapPath, Process};
use serde::Serialize;

use super::first_steps::{MODULES, TASK};
use super::inside::Task;

type Files = BTreeMap<PathBuf, Vec<u8>>;

fn read(path: impl AsRef<Path>, most: u64) -> Result<Vec<u8>> {
    let (path, mut bytes) = (path.as_ref(), Vec::new());
    File::open(path)
        .and_then(|file| file.take(most).read_to_end(&mut bytes))
        .cannot(format!("read {}", path.display()))?;
    Ok(bytes)
}

/// This binary, as /init, and its libraries. Each file is cut off after its last mapped byte, which
/// leaves out the symbols.
fn program() -> Result<Files> {
    let (own, mut ends) = (std::env::current_exe().cannot("find this binary")?, BTreeMap::new());
    for map in Process::myself()
        .and_then(|process| process.maps())
        .cannot("list this binary's libraries")?
    {
        if let MMapPath::Path(path) = map.pathname {
            let end: &mut u64 = ends.entry(path).or_default();
            *end = (*end).max(map.offset + map.address.1 - map.address.0);
        }
    }
    let file = |(path, end): (PathBuf, u64)| match path.file_name().and_then(|name| name.to_str()) {
        _ if path == own => Some(read("/proc/self/exe", end).map(|bytes| ("/init".into(), bytes))),
        Some(name) if name.starts_with("ld-") => {
            Some(read(&path, end).map(|bytes| (THIS.loader.into(), bytes)))
        }
        Some(name) if name.contains(".so") => {
            Some(read(&path, end).map(|bytes| (path.clone(), bytes)))
        }
        _ => None,
    };
    ends.into_iter().filter_map(file).collect()
}

/// The `wanted` kernel modules and their dependencies. Each file's name is prefixed with its place
/// in the load order.
fn modules(kernel: &Kernel, wanted: &str) -> Result<Files> {
    let file = |(nth, path): (usize, PathBuf)| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        Ok((format!("{MODULES}/{nth:02}-{name}").into(), read(&path, u64::MAX)?))
    };
    kernel.modules(wanted)?.into_iter().enumerate().map(file).collect()
}

/// That of a guest.
pub fn write_initramfs(path: &str, kernel: &Kernel, task: &Task) -> Result<()> {
    let mut task = task.clone();
    task.testpmd = task.testpmd.map(|testpmd| testpmd.found()).transpose()?;
    let wanted = if task.testpmd.is_some() {
        "virtio_pci 9pnet_virtio 9p uio_pci_generic"
    } else {
        "virtio_pci virtio_net"
    };
    write(path, kernel, wanted, &task)
}

pub(super) fn write(
    path: &str,
    kernel: &Kernel,
    wanted: &str,
    task: &impl Serialize,
) -> Result<()> {
    let mut files = program()?;
    files.extend(modules(kernel, wanted)?);
    files.insert(TASK.into(), serde_json::to_vec(task).cannot("encode the machine's task")?);

    let folders: Vec<PathBuf> =
        files.keys().flat_map(|path| path.ancestors().skip(1)).map(Path::to_owned).collect();
    let mut entries: BTreeMap<_, _> =
        folders.into_iter().map(|path| (path, (libc::S_IFDIR, Vec::new()))).collect();
    entries.extend(files.into_iter().map(|(path, bytes)| (path, (libc::S_IFREG, bytes))));
    let entries = entries.into_iter().map(|(path, (kind, bytes))| {
        (NewcBuilder::new(&format!(".{}", path.display())).mode(kind | 0o755), Cursor::new(bytes))
    });
    let written = fs::File::create(path)
        .and_then(|file| Ok(cpio::write_cpio(entries, BufWriter::new(file))?.into_inner()?));
    written.map(drop).cannot(format!("write {path}"))
}
