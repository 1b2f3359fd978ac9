//! Starts other programs: with argument lists, never through a shell, and never without a time-out.

use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::cpus::Cpus;
use crate::error::{Context, Error, Result};
use crate::interrupt;

/// How long a command, or a daemon that is starting, may take.
pub const TIME_OUT: Duration = Duration::from_secs(10);

/// How much of the end of a program's output is kept.
const OUTPUT_KEPT: u64 = 16 << 20;

/// A program, with the Debian package that has it.
#[derive(Clone, Copy)]
pub struct Program {
    pub name: &'static str,
    pub package: &'static str,
}

pub const IP: Program = Program { name: "ip", package: "iproute2" };
pub const ETHTOOL: Program = Program { name: "ethtool", package: "ethtool" };

impl Program {
    /// `arguments` is our own text, and is split at spaces.
    pub fn with(self, arguments: impl AsRef<str>) -> Invocation {
        Invocation {
            program: self.name.into(),
            package: self.package.into(),
            arguments: arguments.as_ref().split_whitespace().map(String::from).collect(),
            environment: Vec::new(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Invocation {
    pub program: String,
    package: String,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
}

impl Invocation {
    pub fn env(mut self, name: &str, value: &str) -> Invocation {
        self.environment.push((name.into(), value.into()));
        self
    }

    /// Starts the program in the calling thread's namespaces.
    pub fn spawn(&self, cpus: Option<&Cpus>) -> Result<Process> {
        let path = which::which(&self.program).map_err(|_| {
            Error::unsupported(format!("{} is not installed, or not on the PATH", self.program))
                .help(format!("sudo apt-get install {}", self.package))
        })?;
        let mut command = Command::new(path);
        command.arg0(&self.program).args(&self.arguments).envs(self.environment.iter().cloned());
        if let Some(set) = cpus.map(Cpus::as_set) {
            // SAFETY: the closure makes one system call and allocates nothing.
            unsafe { command.pre_exec(move || Ok(rustix::thread::sched_setaffinity(None, &set)?)) };
        }
        let [stdout, stderr] = [Output::new()?, Output::new()?];
        command.stdin(Stdio::null()).stdout(stdout.for_child()?).stderr(stderr.for_child()?);
        Ok(Process { child: Owned::spawn(&self.program, &mut command)?, stdout, stderr })
    }

    /// Runs the program to its end, and gives its standard output.
    pub fn run(&self) -> Result<String> {
        self.run_while(|| Ok(()))
    }

    /// The same, giving up as soon as `healthy` fails.
    pub fn run_while(&self, mut healthy: impl FnMut() -> Result<()>) -> Result<String> {
        let mut process = self.spawn(None)?;
        let status = interrupt::retry(TIME_OUT, || healthy().and_then(|()| process.child.ended()))?;
        match status {
            Some(status) if status.success() => process.stdout.text(),
            Some(status) => Err(Error::failed(format!(
                "`{}` failed ({status}): {}",
                self.command_line(),
                process.stderr.text()?.trim()
            ))),
            None => Err(Error::failed(format!(
                "`{}` gave no answer in {TIME_OUT:?}",
                self.command_line()
            ))),
        }
    }

    pub fn run_json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_str(&self.run()?).cannot(format!("read the output of `{self}`"))
    }

    fn command_line(&self) -> String {
        // `=` and `,` need no quotes in an argument, but shlex would give them some.
        let plain = |word: &str| word.chars().all(|c| c.is_alphanumeric() || "-_./:=,".contains(c));
        let quote = |word: &String| match shlex::try_quote(word) {
            Ok(quoted) if !plain(word) => quoted.into_owned(),
            _ => word.clone(),
        };
        [&self.program].into_iter().chain(&self.arguments).map(quote).collect::<Vec<_>>().join(" ")
    }
}

impl fmt::Display for Invocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.environment.iter().try_for_each(|(name, value)| write!(f, "{name}={value} "))?;
        f.write_str(&self.command_line())
    }
}

/// A file in memory that a program writes to. Unlike a pipe it needs no reader, and unlike a
/// file on disk it cannot be left behind.
struct Output(File);

impl Output {
    fn new() -> Result<Output> {
        let file = memfd_create("output", MemfdFlags::CLOEXEC)
            .and_then(|file| fcntl_setfl(&file, OFlags::APPEND).map(|()| file));
        Ok(Output(file.cannot("make room for a program's output")?.into()))
    }

    fn for_child(&self) -> Result<File> {
        self.0.try_clone().cannot("pass a file to a program")
    }

    fn text(&self) -> Result<String> {
        let (mut file, mut bytes) = (&self.0, Vec::new());
        file.seek(SeekFrom::End(0))
            .and_then(|len| file.seek(SeekFrom::Start(len.saturating_sub(OUTPUT_KEPT))))
            .and_then(|_| file.read_to_end(&mut bytes))
            .cannot("read a program's output")?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// A child process that is killed and reaped when dropped.
pub struct Owned {
    pub name: String,
    pub inner: Child,
}

impl Owned {
    pub fn spawn(name: &str, command: &mut Command) -> Result<Owned> {
        // In a group of its own the terminal's Ctrl-C does not reach it, and look like its failure.
        let inner = command.process_group(0).spawn().cannot(format!("start {name}"))?;
        Ok(Owned { name: name.into(), inner })
    }

    /// Starts this binary with one of its hidden commands, with pipes for its standard streams.
    pub fn spawn_self(name: &str, subcommand: &str) -> Result<Owned> {
        // This path still works when the binary has been replaced during a long run.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("hopbench").arg(subcommand).stdin(Stdio::piped()).stdout(Stdio::piped());
        Owned::spawn(name, &mut command)
    }

    /// Gives a process that is cleaning up two seconds to end, even after Ctrl-C.
    pub fn wait_briefly(&mut self) {
        let deadline = Instant::now() + Duration::from_secs(2);
        while matches!(self.ended(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    pub fn ended(&mut self) -> Result<Option<ExitStatus>> {
        self.inner.try_wait().cannot(format!("wait for {}", self.name))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        let _ = self.inner.kill();
        let _ = self.inner.wait();
    }
}

/// A running program, with what it has written.
pub struct Process {
    pub child: Owned,
    stdout: Output,
    stderr: Output,
}

impl Process {
    pub fn log(&self) -> Result<String> {
        Ok(self.stdout.text()? + &self.stderr.text()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn a_missing_program_gets_its_install_command() {
        let error = Program { name: "no-such-program", package: "its-package" }.with("").run();
        let error = error.unwrap_err();
        assert_eq!(error.kind, ErrorKind::Unsupported);
        assert_eq!(error.help.unwrap(), "sudo apt-get install its-package");
    }

    #[test]
    fn a_failure_has_the_command_and_its_complaint() {
        let error = Program { name: "ls", package: "" }.with("/no/such;file").run().unwrap_err();
        assert!(error.message.starts_with("`ls '/no/such;file'` failed (exit status: 2): ls: "));
    }
}
