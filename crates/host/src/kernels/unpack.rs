//! Lays a package's or a build tree's kernel out as though it were installed, in a folder of the cache.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use hopbench_model::error::{Context, Error, Result};
use hopbench_model::results::Input;

use super::{BUILT_IMAGE, Kernel, kernel_in, kmod};
use crate::apt::{self, PATIENCE};
use crate::cache;
use crate::sysfs::{entries, read_value};

/// Whether it is the name of a package that has a kernel's image or its modules.
pub(super) fn is_part_of_a_kernel(name: &str) -> bool {
    let release = |kind| name.strip_prefix("linux-")?.strip_prefix(kind)?.strip_prefix('-');
    let mut releases =
        ["image", "binary", "base", "modules", "modules-extra"].into_iter().filter_map(release);
    releases.any(|release| {
        release.starts_with(|c: char| c.is_ascii_digit()) && !release.contains("unsigned")
    })
}

fn index_modules(root: &Path, release: &str) -> Result<()> {
    kmod("depmod")
        .words(["--basedir", &root.to_string_lossy(), release])
        .run_within(PATIENCE)
        .map(drop)
}

/// Unpacks the packages of one kernel into `root`, and gives its release.
pub(super) fn extract(packages: &[PathBuf], root: &Path) -> Result<String> {
    apt::extract(packages, root)?;
    if !root.join("lib").exists() {
        symlink("usr/lib", root.join("lib")).cannot("unpack the kernel")?;
    }
    let has_modules = |(_, path): &(String, PathBuf)| path.join("kernel").is_dir();
    let (release, modules) = entries(root.join("lib/modules")).into_iter().find(has_modules).ok_or_else(|| {
        Error::failed("the package has no kernel with its modules")
            .help("put the kernel's other packages, such as linux-modules-RELEASE, in the same folder")
    })?;
    let image = root.join(format!("boot/vmlinuz-{release}"));
    if !image.exists() {
        let moved = fs::create_dir_all(root.join("boot"))
            .and_then(|()| fs::rename(modules.join("vmlinuz"), &image));
        moved.cannot(format!("find the image of {release} in its packages"))?;
    }
    fs::set_permissions(&image, Permissions::from_mode(0o644)).cannot("unpack the kernel")?;
    // No machine of ours has the hardware for these, and they are most of the size.
    for unused in ["sound", "drivers/gpu", "drivers/media"] {
        let _ = fs::remove_dir_all(modules.join("kernel").join(unused));
    }
    index_modules(root, &release).map(|()| release)
}

/// The cache's folder for what `files` hold. `fill` makes it the first time.
fn cached(files: &[PathBuf], fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    const KIND: &str = "unpacked";
    let digest = |path: &PathBuf| {
        let input = Input::read("", path).cannot(format!("read {}", path.display()))?;
        Ok(format!("{} {}", path.display(), input.sha256))
    };
    let all: String = files.iter().map(digest).collect::<Result<_>>()?;
    let name = Input::of("", all.as_bytes()).cannot("name the kernel")?.sha256[..16].to_owned();
    match cache::own().join(KIND).join(&name) {
        folder if folder.is_dir() => Ok(folder),
        _ => cache::add(KIND, |root| fill(root).map(|()| name)),
    }
}

/// The packages that `path` depends on are taken from its folder. They have its release and version in their names.
pub(super) fn package(path: &Path) -> Result<Kernel> {
    let from_release =
        |name: &str| name.find(|c: char| c.is_ascii_digit()).map(|at| name[at..].to_owned());
    let own = from_release(&path.file_name().unwrap_or_default().to_string_lossy());
    let is_part = |(name, other): &(String, PathBuf)| {
        other == path || (is_part_of_a_kernel(name) && from_release(name) == own)
    };
    let beside = entries(path.parent().unwrap_or(path)).into_iter().filter(is_part);
    let packages: Vec<PathBuf> = beside.map(|(_, path)| path).collect();
    let root = cached(&packages, |root| extract(&packages, root).map(drop))?;
    kernel_in(&root)
}

/// Its modules stay where they were built.
pub(super) fn build_tree(image: &Path) -> Result<Kernel> {
    let tree = image.ancestors().nth(Path::new(BUILT_IMAGE).iter().count()).unwrap_or(image);
    let order = tree.join("modules.order");
    let Some((release, modules)) =
        read_value(tree.join("include/config/kernel.release")).zip(read_value(&order))
    else {
        return Ok(Kernel::bare(image));
    };
    let root = cached(&[image.into(), order], |root| {
        let folder = root.join("lib/modules").join(&release);
        let modules = modules.lines().map(|line| Path::new(line).with_extension("ko"));
        for file in modules.chain(["modules.builtin".into()]) {
            let link = folder.join(&file);
            let made = fs::create_dir_all(link.parent().unwrap_or(&folder))
                .and_then(|()| symlink(tree.join(&file), link));
            made.cannot(format!("list {}", file.display()))?;
        }
        index_modules(root, &release)
    })?;
    Ok(Kernel { release, root: Some(root), ..Kernel::bare(image) })
}
