//! Reads /proc and /sys.

use std::path::{Path, PathBuf};

use hopbench_model::error::{Context, Result};
use procfs::process::Stat;

/// The trimmed text of a file in /proc or /sys, or `None` where this host lacks it.
pub fn read_value(path: impl AsRef<Path>) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

/// The last part of what a symbolic link points to.
pub fn link_name(path: impl AsRef<Path>) -> Option<String> {
    Some(path.as_ref().read_link().ok()?.file_name()?.to_str()?.to_owned())
}

/// The entries of a folder in order, with their names. There are none if this host lacks it.
pub fn entries(folder: impl AsRef<Path>) -> Vec<(String, PathBuf)> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut entries: Vec<_> = entries
        .map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))
        .collect();
    entries.sort();
    entries
}

/// Every process and kernel thread on the host, less those that end while they are being listed.
pub fn processes() -> Result<impl Iterator<Item = Stat>> {
    let all = procfs::process::all_processes().cannot("list the processes")?;
    Ok(all.flatten().filter_map(|process| process.stat().ok()))
}

pub fn irqbalance_runs() -> bool {
    processes().is_ok_and(|mut all| all.any(|process| process.comm == "irqbalance"))
}

pub fn os_release(key: &str) -> Option<String> {
    let release = read_value("/etc/os-release")?;
    shlex::split(release.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?)?.pop()
}
