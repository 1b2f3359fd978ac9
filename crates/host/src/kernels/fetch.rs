//! Gets a distribution's kernel with apt, without root and without installing it.

use hopbench_model::error::{Error, Result};

use super::unpack::{extract, is_part_of_a_kernel};
use super::{FETCHED, Kernel, kernel_in, numbers};
use crate::apt::{APT_CACHE, APT_GET, Apt, PATIENCE, check_name};
use crate::cache;
use crate::process::Program;

const DPKG: Program = Program { name: "dpkg", package: "dpkg" };

impl Apt {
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
    what.into_iter().try_for_each(check_name)?;
    let root = cache::add(FETCHED, |root| {
        let package = what.filter(|what| what.starts_with("linux-"));
        let apt = Apt::new(root, what.filter(|_| package.is_none()))?;
        // One of the host's sources may be out of reach, and have no kernels.
        let updated = apt.update();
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
        extract(&apt.downloaded(), root)
    })?;
    kernel_in(&root)
}
