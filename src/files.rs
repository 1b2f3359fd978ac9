//! Reading /proc, /sys and users' files.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use procfs::process::Stat;

use crate::error::{Context, Error, Result};
use crate::units::BYTES;

pub fn too_large(path: &Path, most: u64) -> Error {
    Error::usage(format!("{} is over the limit of {}", path.display(), BYTES.show(most as f64)))
}

/// A user's text file of up to `most` bytes, in UTF-8 or as its byte-order mark says.
pub fn read_text(path: &Path, most: u64) -> Result<String> {
    Ok(encoding_rs::UTF_8.decode(&read_bytes(path, most)?).0.into_owned())
}

pub fn read_bytes(path: &Path, most: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if path.metadata().is_ok_and(|file| file.len() > most) {
        return Err(too_large(path, most));
    }
    File::open(path)
        .and_then(|file| file.take(most + 1).read_to_end(&mut bytes))
        .cannot(format!("read {}", path.display()))
        .map_err(Error::into_usage)?;
    if bytes.len() as u64 > most {
        return Err(too_large(path, most));
    }
    Ok(bytes)
}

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
