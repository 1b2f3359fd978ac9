//! A virtual machine's first files: this binary, its libraries, some of the kernel's modules, and its task.

use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs;
use std::fs::File;
use std::io::{BufWriter, Cursor, Read};
use std::os::unix::ffi::OsStrExt;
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
    // A library is looked for by a name that may be only a link to its file.
    let named = |name: PathBuf| Some((ends.get(&name.canonicalize().ok()?)?, name));
    let mut files = Files::from([(
        "/init".into(),
        read("/proc/self/exe", ends.get(&own).copied().unwrap_or(u64::MAX))?,
    )]);
    for (&end, name) in library_names().into_iter().filter_map(named) {
        let is_loader = name.file_name().is_some_and(|name| name.as_bytes().starts_with(b"ld-"));
        files.insert(if is_loader { THIS.loader.into() } else { name.clone() }, read(&name, end)?);
    }
    Ok(files)
}

/// The paths by which the loader found this process's libraries.
fn library_names() -> Vec<PathBuf> {
    extern "C" fn add(library: *mut libc::dl_phdr_info, _: usize, names: *mut c_void) -> c_int {
        // SAFETY: the loader gives a valid description, whose name is a C string, and `names` is the vector below.
        let (name, names) =
            unsafe { (CStr::from_ptr((*library).dlpi_name), &mut *names.cast::<Vec<PathBuf>>()) };
        names.push(OsStr::from_bytes(name.to_bytes()).into());
        0
    }
    let mut names = Vec::<PathBuf>::new();
    // SAFETY: the vector outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut names).cast()) };
    names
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
