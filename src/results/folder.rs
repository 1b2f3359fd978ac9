//! The folder that a run writes: always a new one, and the calling user's even under sudo.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{fchown, lchown};
use std::path::{Path, PathBuf};

use super::Results;
use crate::error::{Context, Error, Result};

const RESULTS: &str = "results.json";
const RESULTS_DRAFT: &str = ".results.json.new";

pub struct Folder {
    path: PathBuf,
    /// The user and group behind sudo.
    owner: (Option<u32>, Option<u32>),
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
            .help("name a new or empty folder, or leave --out out"))
    }

    /// Takes `asked`, or else a new folder named after the time and the label, and writes the
    /// first `results` there.
    pub fn create(asked: Option<&Path>, results: &Results) -> Result<Folder> {
        let id = |name| std::env::var(name).ok().and_then(|id| id.parse().ok());
        let mut folder = Folder { path: PathBuf::new(), owner: (id("SUDO_UID"), id("SUDO_GID")) };
        let claimed = match asked {
            Some(path) => folder.claim(path.into(), results),
            None => folder.claim_new(results),
        };
        claimed
            .cannot(format!("write results to {}", folder.path.display()))
            .map_err(|error| Error::usage(error.message).help("name another folder with --out"))?;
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

    pub fn results_path(&self) -> PathBuf {
        self.path.join(RESULTS)
    }

    /// Replaces results.json in one step, so that it is whole whenever the run ends.
    pub fn save(&self, results: &Results) -> Result<()> {
        let json = serde_json::to_vec_pretty(results).cannot("encode the results")?;
        self.write_new(RESULTS_DRAFT, &json)
            .and_then(|draft| draft.sync_data())
            .and_then(|()| fs::rename(self.path.join(RESULTS_DRAFT), self.results_path()))
            .cannot(format!("write {}", self.results_path().display()))
    }

    pub fn add_file(&self, name: &str, text: &str) -> Result<()> {
        let written = self.write_new(name, text.as_bytes()).map(drop);
        written.cannot(format!("write {}", self.path.join(name).display()))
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
