//! The journal of borrowed interfaces. An entry is written before its interface is changed, and
//! removed once the interface is restored.
//!
//! The journal is in /run, since a reboot undoes every change that it records. A run holds a lock
//! on each of its entries, so an unlocked entry was left by a run that was killed.

use std::collections::BTreeMap;
use std::fs;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hopbench_model::error::{Context, Error, Result};
use rustix::fs::{FlockOperation, flock};
use rustix::mount::{UnmountFlags, mount_bind, unmount};
use serde::{Deserialize, Serialize};

use super::dependents;
use super::settings::Settings;
use crate::namespace::{Namespace, enter_at};
use crate::process::IP;
use crate::sysfs::{entries, read_value};
use crate::{interrupt, links};

const FOLDER: &str = "/run/hopbench/journal";
/// How long to wait for the kernel to return a NIC, which it does in the background when the NIC's
/// namespace is destroyed.
const KERNEL_S_RETURN: Duration = Duration::from_secs(3);

/// An interface that a lab wants.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loan {
    pub interface: String,
    /// Its name in the lab's namespace, or `None` if it stays in its own namespace.
    pub lab_name: Option<String>,
    /// If the lab turns pause frames off: the arguments for `ethtool -A` that restore them.
    pub pause: Option<String>,
    pub force: bool,
}

#[derive(Serialize, Deserialize)]
struct Record {
    /// The cookie of the network namespace that it belongs in.
    home: u64,
    lab_name: Option<String>,
    /// Its original ifindex. The kernel gives it another if that one is taken in the lab's
    /// namespace.
    index: Option<u32>,
    settings: Settings,
    /// The original affinity of each interrupt that the lab has moved. `settings` lacks the
    /// interrupts of a port that was down.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    affinities: BTreeMap<u32, String>,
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

fn index_of(name: &str) -> Result<Option<u32>> {
    Ok(links::all()?.iter().find(|link| link.name == name).map(|link| link.index))
}

fn has(name: &str) -> Result<bool> {
    Ok(index_of(name)?.is_some())
}

pub fn affinity_file(interrupt: u32) -> String {
    format!("/proc/irq/{interrupt}/smp_affinity_list")
}

/// Writes the record atomically, and returns the open file that holds its lock.
fn store(path: &Path, record: &Record) -> Result<File> {
    let write = || {
        fs::create_dir_all(FOLDER)?;
        let mut file = File::create(path.with_extension("new"))?;
        flock(&file, FlockOperation::NonBlockingLockExclusive)?;
        file.write_all(&serde_json::to_vec_pretty(record)?)?;
        fs::rename(path.with_extension("new"), path).map(|()| file)
    };
    write().cannot(format!("write {}", path.display()))
}

/// This namespace's entries: first those of live runs, then those that killed runs left.
fn entries_here() -> Result<(Vec<Record>, Vec<Entry>)> {
    let (mut alive, mut left) = (Vec::new(), Vec::new());
    for (_, path) in entries(FOLDER).into_iter().filter(|(name, _)| name.ends_with(".json")) {
        // The entry may have just been removed by its run.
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

/// Whether a live run has borrowed the interface.
pub fn is_lent(interface: &str) -> Result<bool> {
    Ok(entries_here()?.0.iter().any(|record| record.settings.interface == interface))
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
    /// Writes an entry with all of the interface's settings.
    pub fn write(loan: &Loan) -> Result<Entry> {
        check_free(&loan.interface)?;
        dependents::check_lendable(&loan.interface, loan.lab_name.is_some(), loan.force)?;
        Entry::of(Settings::of(&loan.interface, loan.pause.clone())?, loan.lab_name.clone())
    }

    /// Writes an entry with only the interface's offloads.
    pub fn write_offloads(interface: &str) -> Result<Entry> {
        check_free(interface)?;
        Entry::of(Settings::of_offloads(interface)?, None)
    }

    fn of(settings: Settings, lab_name: Option<String>) -> Result<Entry> {
        let (home, index) = (here()?, index_of(&settings.interface)?);
        let path = Path::new(FOLDER).join(format!("{home}-{}.json", settings.interface));
        let record = Record { home, lab_name, index, settings, affinities: BTreeMap::new() };
        Ok(Entry { _lock: store(&path, &record)?, path, record })
    }

    /// Records the affinities of interrupts that are about to be moved. An affinity that is already
    /// recorded is kept.
    pub fn note_affinities(&mut self, interrupts: &[u32]) -> Result<()> {
        for &interrupt in interrupts {
            if let Some(cpus) = read_value(affinity_file(interrupt)) {
                self.record.affinities.entry(interrupt).or_insert(cpus);
            }
        }
        self._lock = store(&self.path, &self.record)?;
        Ok(())
    }

    /// What the interface is called while it is lent.
    pub fn lent_name(&self) -> &str {
        self.record.lab_name.as_deref().unwrap_or(self.interface())
    }

    /// Whether the interface was never moved and has since been deleted, so that there is nothing
    /// to restore.
    pub fn is_void(&self) -> Result<bool> {
        let Record { lab_name: None, index: Some(index), .. } = self.record else {
            return Ok(false);
        };
        Ok(links::all()?.iter().all(|link| link.index != index))
    }

    pub fn interface(&self) -> &str {
        &self.record.settings.interface
    }

    /// The file on which the lab's namespace is bind-mounted, to keep it alive. If the namespace
    /// were destroyed, the kernel would delete a virtual interface in it, and move a NIC to the
    /// initial namespace rather than the one it came from.
    fn anchor(&self) -> PathBuf {
        self.path.with_extension("net")
    }

    /// Moves the interface into the namespace at the path `namespace`, if it has a `lab_name`.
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
        // If the namespace is not mounted, the anchor is an empty file on the same file system as
        // the entry.
        if anchor
            .metadata()
            .is_ok_and(|file| self.path.metadata().is_ok_and(|own| own.dev() != file.dev()))
        {
            enter_at(&anchor.display().to_string(), || match has(lab_name)? {
                true => {
                    let place = format!("netns {}", home.path());
                    let index = self.record.index.map(|index| format!(" index {index}"));
                    // Another interface may have taken the index meanwhile.
                    put(lab_name, &(place.clone() + &index.unwrap_or_default()))
                        .or_else(|_| put(lab_name, &place))
                }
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
        for (&interrupt, cpus) in &self.record.affinities {
            // The driver may have freed the interrupt.
            let _ = fs::write(affinity_file(interrupt), cpus);
        }
        self.record.lab_name.iter().try_for_each(|lab_name| self.fetch(lab_name))?;
        let _ = unmount(self.anchor(), UnmountFlags::DETACH);
        let _ = fs::remove_file(self.anchor());
        let outcome = match has(self.interface())? {
            _ if self.is_void()? => Ok(()),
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
