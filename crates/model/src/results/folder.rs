//! A run's output folder. It starts empty, and under sudo belongs to the user who ran sudo.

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
/// The file that holds the run's full plan, including its command-line flags.
pub const PLAN: &str = "plan.toml";
/// The same plan, with the copies of the inputs in place of the files that it named.
pub const REPEAT_PLAN: &str = "repeat.toml";

/// Up to this size, results.json is rewritten after every repeat. Above it, repeats are appended to
/// updates.jsonl, and results.json is rewritten only when it would grow by a quarter. That keeps
/// the total time spent writing linear in the length of the run.
const SMALL_RESULTS: u64 = 1_000_000;

pub struct Folder {
    path: PathBuf,
    /// An flock on the folder, so that `--resume` cannot open it while this run is alive.
    lock: Option<File>,
    /// The sizes of results.json and updates.jsonl.
    saved_bytes: u64,
    update_bytes: u64,
}

/// Creates a folder and any missing parents, and adds each one that it created to `made`.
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

/// Writes `results` as JSON, syncs the file, and returns its size.
fn write_json(mut file: &File, results: &Results) -> io::Result<u64> {
    let mut buffered = BufWriter::new(&mut file);
    serde_json::to_writer_pretty(&mut buffered, results)?;
    buffered.into_inner()?.sync_data()?;
    Ok(file.metadata()?.len())
}

/// The text of plan.toml. The header keeps it from being empty for a run without flags, as an empty
/// plan file is rejected.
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

    /// Creates the folder `asked`, or one with a generated name, and writes the plan and the
    /// initial `results` there. On failure, such as a full disk, it removes everything that it
    /// created.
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

    /// Writes plan.toml and results.json without overwriting. If two runs are given the same
    /// folder, the second one fails here.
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
        // Carry on without the lock if the file system does not support flock.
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

    /// Writes results.json in full, and removes updates.jsonl, which is then redundant.
    pub fn save(&mut self, results: &Results) -> Result<()> {
        self.saved_bytes = self.write(RESULTS, |file| write_json(file, results))?;
        self.update_bytes = 0;
        match fs::remove_file(self.path.join(UPDATES)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.cannot(format!("remove {UPDATES}")),
        }
    }

    /// Saves one finished repeat. `all` returns the full results including that repeat, and is
    /// called only if results.json is rewritten.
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
            // The updates take about twice the space once indented in results.json, so an eighth
            // here is a quarter there.
            if 8 * self.update_bytes < self.saved_bytes {
                return Ok(());
            }
        }
        self.save(&all())
    }

    pub fn put(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Result<()> {
        self.write(name, |mut file| file.write_all(content.as_ref()))
    }

    /// Writes or replaces a file in one step, so that a killed run leaves no partial file.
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
