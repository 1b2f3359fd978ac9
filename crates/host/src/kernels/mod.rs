//! The kernels that a virtual machine can boot: those at hand, and those that a user names.

mod fetch;
mod unpack;

use std::fs::File;
use std::path::{Path, PathBuf};

pub use fetch::fetch;
use hopbench_model::error::{Error, Result};
use hopbench_model::plan::lab_vm::{NEWEST, is_kernel_name, is_release_of};
use serde::{Deserialize, Serialize};

use crate::architecture::THIS;
use crate::cache;
use crate::process::{Invocation, Program};
use crate::sysfs::entries;

/// Where the image is in a build tree.
const BUILT_IMAGE: &str = THIS.built_image;
/// The cache's folder of those that were fetched.
const FETCHED: &str = "kernels";

/// The root, or a link to it, of the kernel that scripts/guest-kernel chose.
fn chosen() -> PathBuf {
    Path::new(cache::SHARED).join("kernel")
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Kernel {
    pub image: String,
    /// Empty for an image with no modules.
    pub release: String,
    /// The folder that has lib/modules.
    pub root: Option<PathBuf>,
}

/// One of kmod's tools. It is started through `kmod`, which is on an ordinary user's PATH too.
fn kmod(tool: &'static str) -> Invocation {
    Program { name: tool, package: "kmod" }.with("").at(Some("kmod".into()))
}

/// The numbers in a release or a package's name, by which they are put in order.
fn numbers(name: &str) -> Vec<u64> {
    name.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect()
}

fn kernels_in(root: &Path) -> impl Iterator<Item = Kernel> + use<> {
    let kernels = entries(root.join("boot")).into_iter().flat_map(|(_, path)| Kernel::at(&path));
    kernels.filter(|kernel| File::open(&kernel.image).is_ok())
}

/// The one in a folder of the cache.
fn kernel_in(root: &Path) -> Result<Kernel> {
    let lost = || Error::failed(format!("{} has lost its kernel", root.display()));
    kernels_in(root).next().ok_or_else(lost)
}

/// Those that are installed or have been fetched, the oldest first.
pub fn at_hand() -> Vec<Kernel> {
    let fetched = cache::all().flat_map(|cache| entries(cache.join(FETCHED))).map(|(_, root)| root);
    let roots = fetched.chain([chosen(), "/".into()]);
    let mut all: Vec<Kernel> = roots.flat_map(|root| kernels_in(&root)).collect();
    all.sort_by_cached_key(|kernel| (numbers(&kernel.release), kernel.release.clone()));
    all.dedup_by(|one, other| one.release == other.release);
    all
}

/// The path that stands for what the user wrote. A name that no kernel at hand has stays as it is.
pub fn locate(word: &str) -> Result<String, String> {
    if is_kernel_name(word) {
        let is_newest = word.eq_ignore_ascii_case(NEWEST);
        let found =
            at_hand().into_iter().rfind(|own| is_newest || is_release_of(&own.release, word));
        if found.is_some() || !Path::new(word).exists() {
            return Ok(found.map_or(word.into(), |kernel| kernel.image));
        }
    }
    let path = Path::new(word).canonicalize().map_err(|error| {
        format!(
            "{error}; give an image, a .deb, a build tree, or one that `hopbench kernels` lists"
        )
    })?;
    let image = match &kernels_in(&path).collect::<Vec<_>>()[..] {
        _ if path.is_file() => path,
        [only] => only.image.clone().into(),
        _ if path.join(BUILT_IMAGE).is_file() => path.join(BUILT_IMAGE),
        _ => {
            return Err(format!(
                "it is no file, and has neither {BUILT_IMAGE} nor one boot/vmlinuz-RELEASE"
            ));
        }
    };
    if image.extension().is_some_and(|ending| ending == "rpm") {
        return Err("of packages, only a .deb is unpacked; give the image that is in it".into());
    }
    File::open(&image).map(|_| image.display().to_string()).map_err(|error| error.to_string())
}

impl Kernel {
    /// The kernel whose image is at `path`. Its files must be laid out as in a distribution's package.
    pub fn at(path: &Path) -> Result<Kernel, String> {
        let path = path.canonicalize().map_err(|error| error.to_string())?;
        let release = path.file_name().and_then(|name| name.to_str()?.strip_prefix("vmlinuz-"));
        let found = release.zip(path.ancestors().nth(2)).filter(|(release, root)| {
            root.join(format!("lib/modules/{release}/modules.dep")).exists()
        });
        let (release, root) = found.ok_or(
            "it must be ROOT/boot/vmlinuz-RELEASE, with ROOT/lib/modules/RELEASE/modules.dep",
        )?;
        let (image, root) = (path.display().to_string(), Some(root.into()));
        Ok(Kernel { image, release: release.into(), root })
    }

    /// Makes ready to boot what [`locate`] gave. With `None` it is this host's own, or else the chosen one,
    /// or else the newest at hand.
    pub fn open(located: Option<&String>) -> Result<Kernel> {
        let lacking = |what: String| {
            Error::unsupported(format!("there is no kernel {what}"))
                .help("`hopbench kernels fetch` gets one, and takes a suite such as trixie or sid")
        };
        let Some(path) = located.map(Path::new) else {
            let (own, mut all) = (rustix::system::uname(), at_hand());
            let is_own = |kernel: &Kernel| kernel.release == own.release().to_string_lossy();
            let chosen = kernels_in(&chosen()).next().map(|kernel| kernel.release);
            all.sort_by_key(|kernel| (is_own(kernel), chosen.as_ref() == Some(&kernel.release)));
            return all
                .pop()
                .ok_or_else(|| lacking("to boot: this host's own is not in /boot".into()));
        };
        match path {
            _ if path.is_relative() => Err(lacking(format!("{} at hand", path.display()))),
            _ if path.extension().is_some_and(|ending| ending == "deb") => unpack::package(path),
            _ if path.ends_with(BUILT_IMAGE) => unpack::build_tree(path),
            _ => Ok(Kernel::at(path).unwrap_or_else(|_| Kernel::bare(path))),
        }
    }

    fn bare(image: &Path) -> Kernel {
        Kernel { image: image.display().to_string(), ..Kernel::default() }
    }

    /// The files of the `wanted` modules and of those that they need, in the order in which they are loaded.
    pub fn modules(&self, wanted: &str) -> Result<Vec<PathBuf>> {
        let Some(root) = &self.root else { return Ok(Vec::new()) };
        let list = kmod("modprobe")
            .words(["--config", "/dev/null", "--show-depends", "--set-version", &self.release])
            .words(["--dirname", &root.to_string_lossy(), "--all"])
            .words(wanted.split(' '))
            .run()
            .map_err(|error| error.or_unsupported("boot a distribution's generic kernel"))?;
        let mut paths: Vec<PathBuf> = Vec::new();
        for path in list.lines().filter_map(|line| line.trim_end().strip_prefix("insmod ")) {
            paths.extend(Some(path.into()).filter(|path| !paths.contains(path)));
        }
        Ok(paths)
    }
}
