//! Downloads a distribution's packages and unpacks them, without root and without installing them.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hopbench_model::error::{Context, Error, Result};

use crate::process::{Invocation, Program};
use crate::sysfs::{entries, os_release};

pub const APT_GET: Program = Program { name: "apt-get", package: "apt" };
pub const APT_CACHE: Program = Program { name: "apt-cache", package: "apt" };
const DPKG_DEB: Program = Program { name: "dpkg-deb", package: "dpkg" };
pub const PATIENCE: Duration = Duration::from_secs(1200);

/// Fails unless it can be a suite's or a package's name, and is no option or path.
pub fn check_name(name: &str) -> Result<()> {
    let is_plain = name.starts_with(char::is_alphanumeric)
        && name.chars().all(|c| c.is_alphanumeric() || "+-.".contains(c));
    let error = || Error::usage(format!("`{name}` is neither a suite nor a package"));
    is_plain.then_some(()).ok_or_else(error)
}

pub fn extract(packages: &[PathBuf], root: &Path) -> Result<()> {
    packages.iter().try_for_each(|package| {
        let paths = [package.as_path(), root].map(Path::to_string_lossy);
        DPKG_DEB.with("--extract").words(paths).run_within(PATIENCE).map(drop)
    })
}

/// apt on a system where nothing is installed. Its lists and downloads are removed when it is dropped.
pub struct Apt {
    folder: tempfile::TempDir,
    options: Vec<String>,
}

impl Apt {
    /// It works in `parent`, and reads `suite`, or else this host's own sources.
    pub fn new(parent: &Path, suite: Option<&str>) -> Result<Apt> {
        let folder = tempfile::tempdir_in(parent).and_then(|folder| {
            fs::create_dir_all(folder.path().join("lists/partial")).map(|()| folder)
        });
        let folder = folder.cannot("make a folder for apt")?;
        let path = folder.path().display();
        let options = [
            format!("Dir::State::lists={path}/lists"),
            format!("Dir::Cache={path}"),
            format!("Dir::Cache::archives={path}"),
            "Dir::Cache::pkgcache=pkgcache.bin".into(),
            "Dir::State::status=/dev/null".into(),
            "Debug::NoLocking=true".into(),
            "Acquire::Languages=none".into(),
            "APT::Sandbox::User=root".into(),
        ];
        let mut apt = Apt { folder, options: options.into() };
        suite.into_iter().try_for_each(|suite| apt.keep_to(suite)).map(|()| apt)
    }

    pub fn call(&self, program: Program, arguments: &str) -> Invocation {
        let options = self.options.iter().flat_map(|option| ["-o", option]);
        program.with(arguments).words(options).in_folder(self.folder.path())
    }

    pub fn update(&self) -> Result<()> {
        self.call(APT_GET, "update -qq").run_within(PATIENCE).map(drop)
    }

    pub fn downloaded(&self) -> Vec<PathBuf> {
        let all = entries(self.folder.path()).into_iter();
        all.filter(|(name, _)| name.ends_with(".deb")).map(|(_, path)| path).collect()
    }

    /// Has it read only that suite, from the mirror that has this host's own.
    fn keep_to(&mut self, suite: &str) -> Result<()> {
        let own = os_release("VERSION_CODENAME").unwrap_or_default();
        let targets = APT_GET
            .with("indextargets --no-release-info --format")
            .words(["$(RELEASE) $(REPO_URI)"])
            .run()?;
        let mirror = targets.lines().find_map(|line| line.strip_prefix(&own)?.strip_prefix(' '));
        let mirror = mirror.ok_or_else(|| {
            Error::unsupported(format!(
                "apt has no source for {own}, so there is no mirror to ask for {suite}"
            ))
        })?;
        let keys = format!(
            "/usr/share/keyrings/{}-archive-keyring.gpg",
            os_release("ID").unwrap_or_default()
        );
        let list = self.folder.path().join("sources.list");
        fs::write(&list, format!("deb [signed-by={keys}] {mirror} {suite} main\n"))
            .cannot("write apt's sources")?;
        self.options.extend([
            format!("Dir::Etc::sourcelist={}", list.display()),
            "Dir::Etc::sourceparts=/dev/null".into(),
        ]);
        Ok(())
    }
}
