//! The folder that a run writes: always a new one, and the calling user's even under sudo.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{fchown, lchown};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, flock};

use super::Results;
use crate::error::{Context, Error, Result};

pub(super) const RESULTS: &str = "results.json";
pub const REPORT: &str = "report.html";
/// All that the run was asked for, flags included.
pub const PLAN: &str = "plan.toml";

pub struct Folder {
    path: PathBuf,
    /// The user and group behind sudo.
    owner: (Option<u32>, Option<u32>),
    /// Keeps `--resume` out for as long as the run lives.
    lock: Option<File>,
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
        let owner = crate::user::behind_sudo().map(|user| (user.uid, user.gid)).unzip();
        Folder { path: path.into(), owner, lock: None }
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

    /// Takes `asked`, or else a new folder named after the time and the label, and writes the
    /// first `results` there.
    pub fn create(asked: Option<&Path>, results: &Results) -> Result<Folder> {
        let mut folder = Folder::at(Path::new(""));
        let claimed = match asked {
            Some(path) => folder.claim(path.into(), results),
            None => folder.claim_new(results),
        };
        claimed
            .cannot(format!("write results to {}", folder.path.display()))
            .map_err(|error| Error::usage(error.message).help("name another folder with --out"))?;
        // A file system that has no locks still takes results.
        let _ = folder.lock();
        Ok(folder)
    }

    fn claim_new(&mut self, results: &Results) -> io::Result<()> {
        let time = jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S").to_string();
        let label: String = results.label.chars().take(40).collect();
        let words = label.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        let name = ["hopbench", &time].into_iter().chain(words).collect::<Vec<_>>().join("-");
        self.path = PathBuf::from(&name);
        let mut attempt = 1;
        while let Err(error) = self.make_folder(&self.path) {
            if error.kind() != io::ErrorKind::AlreadyExists {
                return Err(error);
            }
            attempt += 1;
            self.path = format!("{name}.{attempt}").into();
        }
        self.claim(self.path.clone(), results)
    }

    /// Of two runs that were given one folder, only the first can create its results.json.
    fn claim(&mut self, path: PathBuf, results: &Results) -> io::Result<()> {
        self.path = path;
        self.write_new(RESULTS, &serde_json::to_vec_pretty(results)?).map(drop)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn results_path(&self) -> PathBuf {
        self.path.join(RESULTS)
    }

    pub fn save(&self, results: &Results) -> Result<()> {
        self.put(RESULTS, &serde_json::to_string_pretty(results).cannot("encode the results")?)
    }

    /// Writes or replaces a file in one step, so that it is whole whenever the run ends.
    pub fn put(&self, name: &str, text: &str) -> Result<()> {
        let (draft, path) = (format!("{name}.new"), self.path.join(name));
        // A killed run may have left one.
        let _ = fs::remove_file(self.path.join(&draft));
        self.write_new(&draft, text.as_bytes())
            .and_then(|file| if name == RESULTS { file.sync_data() } else { Ok(()) })
            .and_then(|()| fs::rename(self.path.join(draft), &path))
            .cannot(format!("write {}", path.display()))
    }

    fn write_new(&self, name: &str, bytes: &[u8]) -> io::Result<File> {
        let path = self.path.join(name);
        let missing = |folder: &&Path| !folder.as_os_str().is_empty() && !folder.exists();
        for folder in path.ancestors().skip(1).take_while(missing).collect::<Vec<_>>().iter().rev()
        {
            self.make_folder(folder)?;
        }
        let mut file = File::create_new(path)?;
        // A file system without owners, such as FAT, refuses. The results matter more.
        let _ = fchown(&file, self.owner.0, self.owner.1);
        file.write_all(bytes)?;
        Ok(file)
    }

    fn make_folder(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)?;
        let _ = lchown(path, self.owner.0, self.owner.1);
        Ok(())
    }
}
