//! Other releases of Open vSwitch and DPDK: those that have been fetched, and those that a user names.

use std::fs;
use std::path::{Path, PathBuf};

use hopbench_model::error::{Context, Result};

use crate::apt::{self, APT_GET, Apt, PATIENCE};
use crate::cache;
use crate::process::FOLDERS_OF_PROGRAMS;
use crate::sysfs::entries;

/// The cache's folder of those that were fetched.
const FETCHED: &str = "releases";
/// What the programs of a root must see of the lab.
pub const SHARED_FOLDERS: [&str; 5] = ["dev", "proc", "run", "sys", "tmp"];

/// The names and roots of those that have been fetched.
pub fn at_hand() -> Vec<(String, PathBuf)> {
    cache::all().flat_map(|cache| entries(cache.join(FETCHED))).collect()
}

/// The folder that stands for what the user wrote. A name that nothing at hand has stays as it is.
pub fn locate(word: &str) -> Result<String, String> {
    let is_name = apt::check_name(word).is_ok() && !Path::new(word).exists();
    let path = match at_hand().into_iter().find(|(name, _)| name.eq_ignore_ascii_case(word)) {
        Some((_, root)) => root,
        None if is_name => return Ok(word.into()),
        None => Path::new(word).canonicalize().map_err(|error| error.to_string())?,
    };
    match FOLDERS_OF_PROGRAMS.iter().any(|folder| path.join(folder).is_dir()) {
        true => Ok(path.display().to_string()),
        false => {
            Err("give a root or a prefix, which has bin or sbin. --binary names one program".into())
        }
    }
}

/// Unpacks a suite's Open vSwitch and DPDK, with all that they need, and gives that root.
pub fn fetch(suite: &str) -> Result<PathBuf> {
    // Debian 12 has testpmd in dpdk-dev.
    const PACKAGES: &str = "coreutils dpdk dpdk-dev openvswitch-switch-dpdk";
    apt::check_name(suite)?;
    cache::add(FETCHED, |root| {
        let apt = Apt::new(root, Some(suite))?;
        apt.update()?;
        let download = format!("install -qq --download-only --no-install-recommends {PACKAGES}");
        apt.call(APT_GET, &download).run_within(PATIENCE)?;
        apt::extract(&apt.downloaded(), root)?;
        let make = |folder: &&str| fs::create_dir_all(root.join(folder));
        SHARED_FOLDERS.iter().try_for_each(make).cannot("unpack the release")?;
        // From Debian 13 on, a package that nothing depends on makes these links.
        for folder in ["lib", "lib64"].into_iter().filter(|folder| !root.join(folder).exists()) {
            std::os::unix::fs::symlink(format!("usr/{folder}"), root.join(folder))
                .cannot("unpack the release")?;
        }
        Ok(suite.to_lowercase())
    })
}
