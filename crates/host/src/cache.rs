//! The folders in which kernels and releases are kept, and what has been learnt about them.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use hopbench_model::error::{Context, Result};

pub(crate) const SHARED: &str = "/var/cache/hopbench";

fn named() -> Option<PathBuf> {
    std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute())
}

fn users() -> Option<PathBuf> {
    Some(named().or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("hopbench"))
}

/// Those that are read.
pub(crate) fn all() -> impl Iterator<Item = PathBuf> {
    users().into_iter().chain([SHARED.into()])
}

/// The one that is written. Root's serves every user.
pub fn own() -> PathBuf {
    let is_shared = rustix::process::geteuid().is_root() && named().is_none();
    users().filter(|_| !is_shared).unwrap_or(SHARED.into())
}

/// Has `fill` make a folder's content, and name it. The folder appears in `kind` only once it is whole.
pub(crate) fn add(kind: &str, fill: impl FnOnce(&Path) -> Result<String>) -> Result<PathBuf> {
    let parent = own().join(kind);
    let action = format!("write in {}", parent.display());
    let work = fs::create_dir_all(&parent).and_then(|()| tempfile::tempdir_in(own()));
    let work = work
        .cannot(&action)
        .map_err(|error| error.help("set XDG_CACHE_HOME to a folder of yours"))?;
    let folder = parent.join(fill(work.path())?);
    fs::set_permissions(&work, Permissions::from_mode(0o755)).cannot(&action)?;
    match fs::rename(&work, &folder) {
        // It was there already, or another run has been quicker.
        Err(_) if folder.is_dir() => Ok(folder),
        outcome => outcome.map(|()| folder).cannot(&action),
    }
}
