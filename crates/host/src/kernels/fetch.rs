//! Gets a distribution's kernel with apt, without root and without installing it.

use std::fs;
use std::path::Path;

use hopbench_model::error::{Context, Error, Result};

use super::unpack::{PATIENCE, extract, is_part_of_a_kernel};
use super::{FETCHED, Kernel, cache, kernels_in, numbers};
use crate::describe::os_release;
use crate::process::{Invocation, Program};
use crate::sysfs::entries;

const APT_GET: Program = Program { name: "apt-get", package: "apt" };
const APT_CACHE: Program = Program { name: "apt-cache", package: "apt" };
const DPKG: Program = Program { name: "dpkg", package: "dpkg" };

/// apt, with its lists in a folder of its own.
struct Apt<'a> {
    folder: &'a Path,
    options: Vec<String>,
}

impl Apt<'_> {
    fn call(&self, program: Program, arguments: &str) -> Invocation {
        let options = self.options.iter().flat_map(|option| ["-o", option]);
        program.with(arguments).words(options).in_folder(self.folder)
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
        let list = self.folder.join("sources.list");
        fs::write(&list, format!("deb [signed-by={keys}] {mirror} {suite} main\n"))
            .cannot("write apt's sources")?;
        self.options.extend([
            format!("Dir::Etc::sourcelist={}", list.display()),
            "Dir::Etc::sourceparts=/dev/null".into(),
        ]);
        Ok(())
    }

    /// The package that stands for the newest series of generic kernels.
    fn newest(&self) -> Result<Option<String>> {
        let architecture = DPKG.with("--print-architecture").run()?;
        let pattern = format!("^linux-image-(([0-9]+[.][0-9]+-)?{}|generic)$", architecture.trim());
        let found =
            self.call(APT_CACHE, "--names-only search").words([pattern]).run_within(PATIENCE)?;
        let names = found.lines().filter_map(|line| line.split(' ').next());
        let mut all = Vec::new();
        for name in names {
            let release = self
                .parts(name)?
                .iter()
                .map(|part| numbers(part))
                .filter(|numbers| numbers.len() > 3)
                .max();
            all.push((release, name.to_owned()));
        }
        Ok(all.into_iter().max().map(|(_, name)| name))
    }

    /// The packages that have the files of that one's kernel.
    fn parts(&self, package: &str) -> Result<Vec<String>> {
        let all = self
            .call(APT_CACHE, "depends --recurse --important")
            .words([package])
            .run_within(PATIENCE)?;
        Ok(all.lines().filter(|name| is_part_of_a_kernel(name)).map(String::from).collect())
    }
}

/// `what` is a suite or a package. With `None` it is the newest in this host's own sources.
pub fn fetch(what: Option<&str>) -> Result<Kernel> {
    let is_plain = |what: &str| {
        what.starts_with(char::is_alphanumeric)
            && what.chars().all(|c| c.is_alphanumeric() || "+-.".contains(c))
    };
    if let Some(what) = what.filter(|what| !is_plain(what)) {
        return Err(Error::usage(format!("`{what}` is neither a suite nor a package")));
    }
    let root = cache::add(FETCHED, |root| {
        let folder = root.join("apt");
        fs::create_dir_all(folder.join("lists/partial")).cannot("make a folder for apt")?;
        let options = [
            format!("Dir::State::lists={}/lists", folder.display()),
            format!("Dir::Cache={}", folder.display()),
            "Dir::Cache::pkgcache=pkgcache.bin".into(),
            "Dir::State::status=/dev/null".into(),
            "Acquire::Languages=none".into(),
            "APT::Sandbox::User=root".into(),
        ];
        let mut apt = Apt { folder: &folder, options: options.into() };
        let package = what.filter(|what| what.starts_with("linux-"));
        what.filter(|_| package.is_none()).into_iter().try_for_each(|suite| apt.keep_to(suite))?;
        // One of the host's sources may be out of reach, and have no kernels.
        let updated = apt.call(APT_GET, "update -qq").run_within(PATIENCE);
        let package = package.map_or_else(|| apt.newest(), |name| Ok(Some(name.into())))?;
        let parts = package.map_or(Ok(Vec::new()), |package| apt.parts(&package));
        let parts = match parts {
            Ok(parts) if !parts.is_empty() => parts,
            _ => {
                updated?;
                return Err(Error::failed(format!(
                    "apt finds no kernel in {}",
                    what.unwrap_or("this host's sources")
                )));
            }
        };
        apt.call(APT_GET, "download -qq").words(parts).run_within(PATIENCE)?;
        let packages = entries(&folder).into_iter().filter(|(name, _)| name.ends_with(".deb"));
        let release = extract(&packages.map(|(_, path)| path).collect::<Vec<_>>(), root)?;
        fs::remove_dir_all(&folder).cannot("remove the packages").map(|()| release)
    })?;
    kernels_in(&root)
        .next()
        .ok_or_else(|| Error::failed(format!("{} has lost its kernel", root.display())))
}
