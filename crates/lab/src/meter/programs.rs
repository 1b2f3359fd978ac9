//! The programs that a lab's processes are running, and the files that its command names.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use hopbench_model::results::Input;

/// What is in these belongs to the moment, or to one lab.
const TRANSIENT: [&str; 4] = ["/proc", "/sys", "/dev", "/run"];

pub fn is_transient(path: &str) -> bool {
    TRANSIENT.iter().any(|folder| Path::new(path).starts_with(folder))
}

fn is_break(c: char) -> bool {
    c.is_whitespace() || ";&|()<>=:,'\"`".contains(c)
}

/// A shell command, with another name for each file for whose absolute path `new_name` has one.
pub fn with_files_replaced(command: &str, new_name: impl Fn(&str) -> Option<String>) -> String {
    let piece = |piece: &str| {
        let word = piece.trim_end_matches(is_break);
        let name = std::path::absolute(word).ok().and_then(|path| new_name(path.to_str()?));
        name.map_or(piece.into(), |name| name + &piece[word.len()..])
    };
    command.split_inclusive(is_break).map(piece).collect()
}

/// The files that a shell command names, by their absolute paths. Those that it redirects to are left out.
pub fn named_by(command: &str) -> Vec<String> {
    let written = command
        .split('>')
        .skip(1)
        .flat_map(|rest| rest.split(is_break).find(|word| !word.is_empty()));
    let written: Vec<&str> = written.collect();
    let words = shlex::split(command).unwrap_or_default();
    let pieces = words.iter().map(String::as_str).chain(command.split(is_break));
    let paths = pieces.filter(|word| !written.contains(word)).flat_map(std::path::absolute);
    // An empty file is a flag or a lock.
    let files =
        paths.filter(|path| path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0));
    files.map(|path| path.display().to_string()).filter(|path| !is_transient(path)).collect()
}

/// The files that a command names, and has not written since it `began`.
pub fn files_of(command: &str, began: SystemTime) -> Vec<Input> {
    let is_older = |path: &String| {
        fs::metadata(path).and_then(|file| file.modified()).is_ok_and(|at| at < began)
    };
    named_by(command)
        .into_iter()
        .filter(is_older)
        .flat_map(|path| Input::read(&path, &path))
        .collect()
}

/// Each but this one, with the digest of what is really running, even if its file has been replaced since.
/// With `only_names` none is read.
pub fn programs_of(processes: &[i32], only_names: bool) -> Vec<Input> {
    let identity = |link: &str| fs::metadata(link).ok().map(|file| (file.dev(), file.ino()));
    let links = processes.iter().map(|pid| format!("/proc/{pid}/exe"));
    let mut distinct: BTreeMap<_, _> =
        links.filter_map(|link| Some((identity(&link)?, link))).collect();
    distinct.retain(|&file, _| Some(file) != identity("/proc/self/exe"));
    let program = |link: String| {
        // The process may run another program at any moment, so the name is that of the open file.
        let file = fs::File::open(link).ok()?;
        let path = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).ok()?;
        Input::of(
            path.to_string_lossy().trim_end_matches(" (deleted)"),
            file.take(if only_names { 0 } else { u64::MAX }),
        )
        .ok()
    };
    distinct.into_values().filter_map(program).collect()
}
