//! Replaces a file so that a failed write leaves the old content intact.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use tempfile::NamedTempFile;

use crate::error::{Error, Result};
use crate::user;

/// Creates a temporary file in the folder of `path`. Under sudo, the user who ran sudo owns it.
pub fn draft_for(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let draft = tempfile::Builder::new()
        .prefix(".hopbench-")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder.unwrap_or(Path::new(".")))?;
    if let Some(user) = user::behind_sudo() {
        // chown fails on a file system without owners, such as FAT. Write the file anyway.
        let _ = fchown(&draft, Some(user.uid), Some(user.gid));
    }
    Ok(draft)
}

/// Writes the file at `path` by calling `write`. An existing file keeps its old content until the
/// new content is complete. Its mode, owner and links are preserved.
pub fn replace<T>(path: &Path, write: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
    let old = match path.metadata() {
        Ok(old) if old.is_file() && old.len() > 0 => old,
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        Err(_) if !path.is_symlink() => {
            let draft = draft_for(path)?;
            let outcome = write(draft.as_file())?;
            draft.persist(path)?;
            return Ok(outcome);
        }
        // A pipe, a device, an empty file or a dangling symlink has no content to protect.
        _ => return write(&File::create(path)?),
    };
    // This fails on a file that the user has made read-only.
    let mut target = File::options().write(true).open(path)?;
    let path = fs::canonicalize(path)?;
    let (beside, mut draft) = match draft_for(&path) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            (false, NamedTempFile::new()?)
        }
        draft => (true, draft?),
    };
    let has_owner = fchown(&draft, Some(old.uid()), Some(old.gid())).is_ok();
    let has_mode = draft.as_file().set_permissions(old.permissions()).is_ok();
    let outcome = write(draft.as_file())?;
    if beside && has_owner && has_mode && old.nlink() == 1 {
        draft.persist(path)?;
    } else {
        // A rename is impossible or would lose the owner, mode or hard links, so copy in place.
        // Reserve the space first, if the file system can, so that a full disk leaves the file
        // unchanged.
        let len = draft.as_file().metadata()?.len();
        let keep_size = rustix::fs::FallocateFlags::KEEP_SIZE;
        if let Err(full @ (rustix::io::Errno::NOSPC | rustix::io::Errno::DQUOT)) =
            rustix::fs::fallocate(&target, keep_size, 0, len)
        {
            return Err(full.into());
        }
        draft.rewind()?;
        io::copy(&mut draft, &mut target)?;
        target.set_len(len)?;
    }
    Ok(outcome)
}

/// Fails if `path` is a non-empty file that `is_ours` does not recognise as hopbench's output.
pub fn check_replaceable(path: &Path, is_ours: impl FnOnce(&Path) -> bool) -> Result<()> {
    let has_content = path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0);
    if has_content && !is_ours(path) {
        return Err(Error::usage(format!(
            "{} is there already, and hopbench did not write it",
            path.display()
        )));
    }
    Ok(())
}
