//! The record of a borrowed interface: written before it is touched, and removed once it is as it was.
//!
//! The journal is in /run, since a reboot undoes all that it has. Its owner holds a lock on each entry,
//! so an entry that is not locked is that of a run which was killed.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{FlockOperation, flock};
use rustix::mount::{UnmountFlags, mount_bind, unmount};
use serde::{Deserialize, Serialize};

use super::guard;
use super::settings::Settings;
use crate::error::{Context, Error, Result};
use crate::files::entries;
use crate::interrupt;
use crate::lab::links;
use crate::lab::namespace::{Namespace, enter_at};
use crate::lab::process::IP;

const FOLDER: &str = "/run/hopbench/journal";
/// The kernel gives a NIC back in the background, when the namespace that had it ends.
const KERNEL_S_RETURN: Duration = Duration::from_secs(3);

/// An interface that a lab wants.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loan {
    pub interface: String,
    /// Its name in the lab's namespace. Without one it stays where it is.
    pub lab_name: Option<String>,
    /// What puts its pause frames back, as `ethtool -A` takes it, if the lab turns them off.
    pub pause: Option<String>,
    pub force: bool,
}

#[derive(Serialize, Deserialize)]
struct Record {
    /// The cookie of the network namespace that it belongs in.
    home: u64,
    lab_name: Option<String>,
    settings: Settings,
}

pub struct Entry {
    path: PathBuf,
    record: Record,
    _lock: File,
}

fn here() -> Result<u64> {
    hopbench_port::namespace_cookie()
        .cannot("tell network namespaces apart")
        .map_err(|error| error.or_unsupported("boot Linux 5.14 or later, for the nic wire"))
}

fn has(name: &str) -> Result<bool> {
    Ok(links::all()?.iter().any(|link| link.name == name))
}

/// The entries for this namespace whose runs are alive, and those that killed runs left.
fn entries_here() -> Result<(Vec<Record>, Vec<Entry>)> {
    let (mut alive, mut left) = (Vec::new(), Vec::new());
    for (_, path) in entries(FOLDER).into_iter().filter(|(name, _)| name.ends_with(".json")) {
        // Its run may just have ended.
        let Ok(file) = File::open(&path) else { continue };
        let is_left =
            flock(&file, FlockOperation::NonBlockingLockExclusive).is_ok() && path.exists();
        let record: Record = serde_json::from_reader(std::io::BufReader::new(&file))
            .cannot(format!("read {}", path.display()))?;
        match record.home == here()? {
            true if is_left => left.push(Entry { path, record, _lock: file }),
            true => alive.push(record),
            false => {}
        }
    }
    Ok((alive, left))
}

pub fn left_behind() -> Result<Vec<Entry>> {
    entries_here().map(|(_, left)| left)
}

/// Fails if another run has the interface, or has left it changed.
pub fn check_free(interface: &str) -> Result<()> {
    let (alive, left) = entries_here()?;
    if left.iter().any(|entry| entry.interface() == interface) {
        return Err(Error::usage(format!("a run has left {interface} changed"))
            .help("on its host: sudo hopbench clean"));
    }
    if alive.iter().any(|record| record.settings.interface == interface) {
        return Err(Error::usage(format!("another hopbench run has {interface}"))
            .help("wait for it to end"));
    }
    Ok(())
}

impl Entry {
    /// Notes all of the interface's settings.
    pub fn write(loan: &Loan) -> Result<Entry> {
        check_free(&loan.interface)?;
        guard::check(&loan.interface, loan.lab_name.is_some(), loan.force)?;
        let (home, lab_name) = (here()?, loan.lab_name.clone());
        let record =
            Record { home, lab_name, settings: Settings::of(&loan.interface, loan.pause.clone())? };
        let path = Path::new(FOLDER).join(format!("{home}-{}.json", loan.interface));
        let write = || {
            fs::create_dir_all(FOLDER)?;
            let mut file = File::create(path.with_extension("new"))?;
            flock(&file, FlockOperation::NonBlockingLockExclusive)?;
            file.write_all(&serde_json::to_vec_pretty(&record)?)?;
            fs::rename(path.with_extension("new"), &path).map(|()| file)
        };
        Ok(Entry { _lock: write().cannot(format!("write {}", path.display()))?, path, record })
    }

    pub fn interface(&self) -> &str {
        &self.record.settings.interface
    }

    /// Where the lab's namespace is mounted. If that ended, the kernel would delete a virtual interface
    /// in it, and give a NIC to the first namespace and not to its own.
    fn anchor(&self) -> PathBuf {
        self.path.with_extension("net")
    }

    /// Moves the interface to the namespace at that path, if it is to move.
    pub fn lend(&self, namespace: &str) -> Result<()> {
        let (Some(lab_name), name) = (&self.record.lab_name, self.interface()) else {
            return Ok(());
        };
        File::create(self.anchor())
            .and_then(|_| Ok(mount_bind(namespace, self.anchor())?))
            .cannot("keep the lab's namespace")?;
        IP.with(format!("link set dev {name} down")).run()?;
        let moved = IP.with(format!("link set dev {name} netns {namespace} name {lab_name}")).run();
        moved
            .map(drop)
            .map_err(|error| error.or_unsupported("use a port that may leave its namespace"))
    }

    fn fetch(&self, lab_name: &str) -> Result<()> {
        let (name, home, anchor) = (self.interface(), Namespace::current()?, self.anchor());
        let put = |old: &str, place: &str| {
            IP.with(format!("link set dev {old} down")).run()?;
            IP.with(format!("link set dev {old} {place} name {name}")).run().map(drop)
        };
        // An anchor that was never mounted, or is no longer, is an empty file of /run.
        if anchor
            .metadata()
            .is_ok_and(|file| self.path.metadata().is_ok_and(|own| own.dev() != file.dev()))
        {
            enter_at(&anchor.display().to_string(), || match has(lab_name)? {
                true => put(lab_name, &format!("netns {}", home.path())),
                false => Ok(()),
            })?;
        }
        let is_back = || match has(lab_name)? {
            true => put(lab_name, "").map(Some),
            false => Ok(has(name)?.then_some(())),
        };
        interrupt::retry(KERNEL_S_RETURN, is_back).map(drop)
    }

    /// Gives the interface back as it was. If that fails, the entry stays for another try.
    pub fn undo(self) -> Result<()> {
        let path = self.path.display();
        self.record.lab_name.iter().try_for_each(|lab_name| self.fetch(lab_name))?;
        let _ = unmount(self.anchor(), UnmountFlags::DETACH);
        let _ = fs::remove_file(self.anchor());
        let outcome = match has(self.interface())? {
            true => self.record.settings.restore(),
            false => Err(Error::failed(format!("{} has gone", self.interface()))),
        };
        outcome.map_err(|error| {
            error.help(format!(
                "its settings are in {path}. `sudo hopbench clean` tries again; to give up, remove that file"
            ))
        })?;
        fs::remove_file(&self.path).cannot(format!("remove {path}"))
    }
}
