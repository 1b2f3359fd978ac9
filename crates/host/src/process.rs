//! Starts other programs: with argument lists, never through a shell, and never without a time-out.

use std::ffi::CString;
use std::fmt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use hopbench_model::cpus::Cpus;
use hopbench_model::error::{Context, Error, Result};
use rustix::process::{Signal, chdir, chroot, set_parent_process_death_signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::child::{Owned, Process};
use crate::interrupt;
use crate::output::Output;
use crate::packages::install_command;

/// How long a command, or a daemon that is starting, may take.
pub const TIME_OUT: Duration = Duration::from_secs(10);

/// Where a root or a prefix has its programs. In Debian, /usr/sbin has only a link to ovs-vswitchd, which is made when
/// the package is installed.
pub const FOLDERS_OF_PROGRAMS: [&str; 7] = [
    "usr/local/sbin",
    "usr/local/bin",
    "usr/lib/openvswitch-switch",
    "usr/sbin",
    "usr/bin",
    "sbin",
    "bin",
];

/// Whether a release is a whole system, with its own C library, and not a prefix on this one.
pub fn is_root(release: &str) -> bool {
    release != "/" && Path::new(release).join("proc").is_dir()
}

/// A program, with the Debian package that has it.
#[derive(Clone, Copy)]
pub struct Program {
    pub name: &'static str,
    pub package: &'static str,
}

pub const IP: Program = Program { name: "ip", package: "iproute2" };
pub const BRIDGE: Program = Program { name: "bridge", package: "iproute2" };
pub const ETHTOOL: Program = Program { name: "ethtool", package: "ethtool" };
pub const TC: Program = Program { name: "tc", package: "iproute2" };
pub const HOPBENCH: Program = Program { name: "hopbench", package: "hopbench" };
const STDBUF: Program = Program { name: "stdbuf", package: "coreutils" };

impl Program {
    /// An invocation of the program. `arguments` is split at spaces, so it must be our own text and
    /// not a user's.
    pub fn with(self, arguments: impl AsRef<str>) -> Invocation {
        Invocation {
            program: self.name.into(),
            package: self.package.into(),
            arguments: arguments.as_ref().split_whitespace().map(String::from).collect(),
            environment: Vec::new(),
            path: None,
            release: None,
            folder: None,
            prompt: None,
            may_finish: false,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub program: String,
    package: String,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
    /// The program's path. If it is `None`, the program is looked for on the PATH.
    path: Option<String>,
    /// The root or the prefix that it is taken from, if not from this host's own.
    release: Option<String>,
    /// Where it runs, if not in the current folder.
    folder: Option<PathBuf>,
    /// What it prints when it waits for a command, if it has a console.
    prompt: Option<String>,
    /// When it runs as a daemon, an exit with status 0 is not a failure.
    may_finish: bool,
}

impl Invocation {
    pub fn env(mut self, name: &str, value: &str) -> Invocation {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Adds arguments without splitting them.
    pub fn words(mut self, words: impl IntoIterator<Item = impl Into<String>>) -> Invocation {
        self.arguments.extend(words.into_iter().map(Into::into));
        self
    }

    pub fn at(self, path: Option<String>) -> Invocation {
        Invocation { path, ..self }
    }

    pub fn of_release(self, release: Option<&String>) -> Invocation {
        Invocation { release: release.cloned(), ..self }
    }

    pub fn in_folder(self, folder: impl Into<PathBuf>) -> Invocation {
        Invocation { folder: Some(folder.into()), ..self }
    }

    pub fn with_console(self, prompt: &str) -> Invocation {
        Invocation { prompt: Some(prompt.into()), ..self }
    }

    pub fn may_finish(self) -> Invocation {
        Invocation { may_finish: true, ..self }
    }

    fn find(&self) -> Result<PathBuf> {
        let name = self.path.as_ref().unwrap_or(&self.program);
        let Some(release) = &self.release else {
            return which::which(name).map_err(|_| {
                Error::unsupported(format!("{name} is not installed, or not on the PATH"))
                    .help(install_command(&self.package))
            });
        };
        let path = |folder| Path::new(release).join(folder).join(name);
        let found = FOLDERS_OF_PROGRAMS
            .map(path)
            .into_iter()
            .find(|path| path.is_symlink() || path.is_file());
        found.ok_or_else(|| Error::unsupported(format!("{release} has no {name}")))
    }

    /// Resolves the program's path now, for an environment that has this host's files but another
    /// PATH, such as a guest.
    pub fn found(self) -> Result<Invocation> {
        Ok(Invocation { path: Some(self.find()?.display().to_string()), ..self })
    }

    pub fn command(&self) -> Result<Command> {
        let mut words = vec![self.find()?];
        // Make its output line-buffered. Otherwise a prompt could appear before the answer that
        // precedes it, which would still be in stdio's buffer.
        let root = self.release.as_ref().filter(|release| is_root(release));
        if self.prompt.is_some() {
            words.splice(..0, [STDBUF.with("").of_release(root).find()?, "--output=L".into()]);
        }
        let inside = |word: &PathBuf| match root.map(|root| word.strip_prefix(root)) {
            Some(Ok(path)) => Path::new("/").join(path),
            _ => word.clone(),
        };
        let words: Vec<PathBuf> = words.iter().map(inside).collect();
        let mut command = Command::new(&words[0]);
        if words.len() == 1 {
            command.arg0(&self.program);
        }
        // The program chroot would not keep that name, by which Open vSwitch calls its files.
        if let Some(root) = root.and_then(|root| CString::new(root.as_str()).ok()) {
            let enter = move || Ok(chroot(root.as_c_str()).and_then(|()| chdir(c"/"))?);
            // SAFETY: the closure makes two system calls and allocates nothing.
            unsafe { command.pre_exec(enter) };
        }
        if let Some(prefix) = self.release.as_ref().filter(|_| root.is_none()) {
            let multiarch = format!("lib/{}-linux-gnu", std::env::consts::ARCH);
            let folders = [&multiarch, "lib64", "lib"].map(|folder| format!("{prefix}/{folder}"));
            command.env("LD_LIBRARY_PATH", folders.join(":"));
        }
        command.args(&words[1..]);
        command.args(&self.arguments).envs(self.environment.iter().cloned());
        self.folder.iter().for_each(|folder| _ = command.current_dir(folder));
        Ok(command)
    }

    /// The command for a child that ends with this process.
    fn child_command(&self, cpus: Option<&Cpus>) -> Result<Command> {
        let mut command = self.command()?;
        command.stdin(if self.prompt.is_some() { Stdio::piped() } else { Stdio::null() });
        let set = cpus.map(crate::cpus::mask);
        let prepare = move || {
            // The tester's side has no PID namespace that would kill its children when it exits.
            set_parent_process_death_signal(Some(Signal::KILL))?;
            Ok(set.iter().try_for_each(|set| rustix::thread::sched_setaffinity(None, set))?)
        };
        // SAFETY: the closure makes two system calls and allocates nothing.
        unsafe { command.pre_exec(prepare) };
        Ok(command)
    }

    /// Starts the program in the calling thread's namespaces.
    pub fn spawn(&self, cpus: Option<&Cpus>) -> Result<Process> {
        let command = self.child_command(cpus)?;
        let mut process = Process::spawn(&self.program, command, self.prompt.clone())?;
        process.may_finish = self.may_finish;
        Ok(process)
    }

    /// Runs the program to completion, and returns its standard output.
    pub fn run(&self) -> Result<String> {
        self.run_while(|| Ok(()))
    }

    /// Like `run`, but gives up as soon as `healthy` fails.
    pub fn run_while(&self, healthy: impl FnMut() -> Result<()>) -> Result<String> {
        self.run_until(TIME_OUT, healthy)
    }

    /// Like `run`, for a program that takes long.
    pub fn run_within(&self, limit: Duration) -> Result<String> {
        self.run_until(limit, || Ok(()))
    }

    fn run_until(
        &self,
        limit: Duration,
        mut healthy: impl FnMut() -> Result<()>,
    ) -> Result<String> {
        let ([output, errors], mut command) =
            ([Output::new()?, Output::new()?], self.child_command(None)?);
        command.stdout(output.for_child()?).stderr(errors.for_child()?);
        let mut child = Owned::spawn(&self.program, &mut command)?;
        let status = interrupt::retry(limit, || healthy().and_then(|()| child.ended()))?;
        match status {
            Some(status) if status.success() => output.text(),
            Some(status) => {
                let errors = errors.text()?;
                let said =
                    if errors.trim().is_empty() { "it gave no reason" } else { errors.trim() };
                Err(Error::failed(format!("`{}` failed ({status}): {said}", self.command_line())))
            }
            None => {
                Err(Error::failed(format!("`{}` gave no answer in {limit:?}", self.command_line())))
            }
        }
    }

    pub fn run_json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.run()?).cannot(format!("read the output of `{self}`"))
    }

    fn command_line(&self) -> String {
        [self.path.as_ref().unwrap_or(&self.program)]
            .into_iter()
            .chain(&self.arguments)
            .map(|word| quoted(word))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

/// Quotes a word for a shell, if it needs that.
pub fn quoted(word: &str) -> String {
    // `=` and `,` need no quotes in an argument, but shlex would give them some.
    let is_plain =
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "-_./:=,@".contains(c));
    shlex::try_quote(word).ok().filter(|_| !is_plain).map_or(word.into(), Into::into)
}

impl fmt::Display for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.environment.iter().try_for_each(|(name, value)| write!(f, "{name}={value} "))?;
        match self.release.as_deref() {
            Some(root) if is_root(root) => write!(f, "chroot {} ", quoted(root))?,
            Some(prefix) => write!(f, "PATH={0}/sbin:{0}/bin ", quoted(prefix))?,
            None => {}
        }
        f.write_str(&self.command_line())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hopbench_model::error::ErrorKind;

    #[test]
    fn a_missing_program_gets_its_install_command() {
        let error = Program { name: "no-such-program", package: "its-package" }.with("").run();
        let error = error.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Unsupported);
        assert!(error.help.unwrap().ends_with(" its-package"));
    }

    #[test]
    fn a_failure_has_the_command_and_its_complaint() {
        let error = Program { name: "ls", package: "" }.with("/no/such;file").run().unwrap_err();
        assert!(error.message.starts_with("`ls '/no/such;file'` failed (exit status: 2): ls: "));
    }
}
