//! The folder that a run writes: always a new one, and the calling user's even under sudo.

use super::stored::{RESULTS, UPDATES};
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::lchown;
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};

use super::{Results, Update};
use crate::error::{Context, Error, Result};
use crate::replace::{draft_for, replace};

pub const REPORT: &str = "report.html";
/// All that the run was asked for, flags included.
pub const PLAN: &str = "plan.toml";

/// Up to this size, results.json is written after every repeat. Past it, it is written whenever it would grow
/// by a quarter, so that the time for all the writing stays in proportion to the run.
const SMALL_RESULTS: u64 = 1_000_000;

pub struct Folder {
    path: PathBuf,
    /// Keeps `--resume` out for as long as the run lives.
    lock: Option<File>,
    /// The sizes of results.json, and of the updates.
    saved_bytes: u64,
    update_bytes: u64,
}

/// Makes a folder and those above it, and notes in `made` the ones that were missing.
fn make_folders(path: &Path, made: &mut Vec<PathBuf>) -> io::Result<()> {
    let missing =
        path.ancestors().take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists());
    missing.collect::<Vec<_>>().into_iter().rev().try_for_each(|folder| make_folder(folder, made))
}

fn make_folder(path: &Path, made: &mut Vec<PathBuf>) -> io::Result<()> {
    fs::create_dir(path)?;
    made.push(path.into());
    if let Some(user) = crate::user::behind_sudo() {
        let _ = lchown(path, Some(user.uid), Some(user.gid));
    }
    Ok(())
}

/// A new folder, named after the time and the label.
fn make_named_folder(label: &str, made: &mut Vec<PathBuf>) -> io::Result<PathBuf> {
    let time = jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S").to_string();
    let label: String = label.chars().take(40).collect();
    let words = label.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    let name = ["hopbench", &time].into_iter().chain(words).collect::<Vec<_>>().join("-");
    let (mut path, mut attempt) = (PathBuf::from(&name), 1);
    while let Err(error) = make_folder(&path, made) {
        if error.kind() != io::ErrorKind::AlreadyExists {
            return Err(error);
        }
        attempt += 1;
        path = format!("{name}.{attempt}").into();
    }
    Ok(path)
}

/// Gives the file's size.
fn write_json(mut file: &File, results: &Results) -> io::Result<u64> {
    let mut buffered = BufWriter::new(&mut file);
    serde_json::to_writer_pretty(&mut buffered, results)?;
    buffered.into_inner()?.sync_data()?;
    Ok(file.metadata()?.len())
}

/// With its comment, the plan of a bare run is not an empty file.
fn plan_text(results: &Results) -> String {
    format!("# What this run was asked for.\n{}", results.plan)
}

impl Folder {
    /// Refuses a place where earlier results, or anything else, could be overwritten.
    pub fn check(path: &Path) -> Result<()> {
        let problem = match fs::read_dir(path).map(|mut entries| entries.next().is_none()) {
            Ok(true) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            Ok(false) => "it is not empty".to_owned(),
            Err(error) => error.to_string(),
        };
        Err(Error::usage(format!("cannot write results to {}: {problem}", path.display()))
            .help("name a new or empty folder, omit --out, or finish its run with --resume"))
    }

    pub fn at(path: &Path) -> Folder {
        Folder { path: path.into(), lock: None, saved_bytes: 0, update_bytes: 0 }
    }

    /// Takes over the folder of a run that has ended.
    pub fn reopen(path: &Path) -> Result<Folder> {
        let mut folder = Folder::at(path);
        match folder.lock() {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(Error::usage(format!("another run is still writing to {}", path.display())))
            }
            _ => Ok(folder),
        }
    }

    fn lock(&mut self) -> io::Result<()> {
        let folder = self.lock.insert(File::open(&self.path)?);
        Ok(flock(folder, FlockOperation::NonBlockingLockExclusive)?)
    }

    /// Takes `asked`, or else a new folder, and writes the plan and the first `results` there. If that fails,
    /// as on a full disk, it leaves nothing behind.
    pub fn create(asked: Option<&Path>, results: &Results) -> Result<Folder> {
        let mut made = Vec::new();
        let path = match asked {
            Some(path) => make_folders(path, &mut made).map(|()| path.into()),
            None => make_named_folder(&results.label, &mut made),
        };
        let claimed = path.and_then(|path| Folder::claim(&path, results, &mut made));
        if claimed.is_err() {
            for path in made.iter().rev() {
                let _ = fs::remove_file(path).or_else(|_| fs::remove_dir(path));
            }
        }
        claimed
            .cannot(format!("write results to {}", asked.unwrap_or(Path::new(".")).display()))
            .map_err(|error| error.into_usage().help("name another folder with --out"))
    }

    /// Of two runs that were given one folder, only the first can make its files.
    fn claim(path: &Path, results: &Results, made: &mut Vec<PathBuf>) -> io::Result<Folder> {
        let mut folder = Folder::at(path);
        let [plan, json] = [PLAN, RESULTS].map(|name| path.join(name));
        let drafts = [draft_for(&plan)?, draft_for(&json)?];
        drafts[0].as_file().write_all(plan_text(results).as_bytes())?;
        folder.saved_bytes = write_json(drafts[1].as_file(), results)?;
        for (draft, path) in drafts.into_iter().zip([plan, json]) {
            draft.persist_noclobber(&path)?;
            made.push(path);
        }
        // A file system that has no locks still takes results.
        let _ = folder.lock();
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn results_path(&self) -> PathBuf {
        self.path.join(RESULTS)
    }

    pub fn save_plan(&self, results: &Results) -> Result<()> {
        self.put(PLAN, plan_text(results))
    }

    /// Writes results.json, which then has all the updates.
    pub fn save(&mut self, results: &Results) -> Result<()> {
        self.saved_bytes = self.write(RESULTS, |file| write_json(file, results))?;
        self.update_bytes = 0;
        match fs::remove_file(self.path.join(UPDATES)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.cannot(format!("remove {UPDATES}")),
        }
    }

    /// Keeps a repeat. `all` gives the results that have it.
    pub fn record(&mut self, update: &Update, all: impl FnOnce() -> Results) -> Result<()> {
        if self.saved_bytes > SMALL_RESULTS {
            let line = serde_json::to_string(update).cannot("encode the results")? + "\n";
            if self.update_bytes == 0 {
                self.put(UPDATES, "")?;
            }
            let path = self.path.join(UPDATES);
            File::options()
                .append(true)
                .open(&path)
                .and_then(|mut file| {
                    file.write_all(line.as_bytes()).and_then(|()| file.sync_data())
                })
                .cannot(format!("write {}", path.display()))?;
            self.update_bytes += line.len() as u64;
            // results.json is indented, and so takes twice the room.
            if 8 * self.update_bytes < self.saved_bytes {
                return Ok(());
            }
        }
        self.save(&all())
    }

    pub fn put(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        self.write(name, |mut file| file.write_all(content.as_ref()))
    }

    /// Writes or replaces a file in one step, so that it is whole whenever the run ends.
    pub fn write<T>(
        &self,
        name: impl AsRef<Path>,
        write: impl FnOnce(&File) -> io::Result<T>,
    ) -> Result<T> {
        let path = self.path.join(name);
        make_folders(path.parent().unwrap_or(&path), &mut Vec::new())
            .and_then(|()| replace(&path, write))
            .cannot(format!("write {}", path.display()))
    }
}
