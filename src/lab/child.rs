//! Running programs: their output, their console, and their end.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};

use rustix::process::{Pid, Signal, kill_process};

use crate::error::{Context, Result};

/// How much of the end of a program's output is kept.
const OUTPUT_KEPT: u64 = 16 << 20;

/// A file in memory that a program writes to. Unlike a pipe it needs no reader, and unlike a
/// file on disk it cannot be left behind.
pub(super) struct Output(File);

impl Output {
    pub fn new() -> Result<Output> {
        let file = memfd_create("output", MemfdFlags::CLOEXEC)
            .and_then(|file| fcntl_setfl(&file, OFlags::APPEND).map(|()| file));
        Ok(Output(file.cannot("make room for a program's output")?.into()))
    }

    pub fn for_child(&self) -> Result<File> {
        self.0.try_clone().cannot("pass a file to a program")
    }

    fn len(&self) -> u64 {
        self.0.metadata().map_or(0, |file| file.len())
    }

    pub fn text_from(&self, start: u64) -> Result<String> {
        let (mut file, mut bytes) = (&self.0, Vec::new());
        file.seek(SeekFrom::Start(start.max(self.len().saturating_sub(OUTPUT_KEPT))))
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

    /// This binary, with one of its hidden commands.
    pub fn own_command(subcommand: &str) -> Command {
        // This path still works when the binary has been replaced during a long run.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("hopbench").arg(subcommand);
        command
    }

    /// Starts that, with pipes for its standard streams.
    pub fn spawn_self(name: &str, subcommand: &str) -> Result<Owned> {
        Owned::spawn(
            name,
            Owned::own_command(subcommand).stdin(Stdio::piped()).stdout(Stdio::piped()),
        )
    }

    /// Gives a process that is cleaning up that long to end, even after Ctrl-C.
    pub fn wait_for(&mut self, limit: Duration) {
        let deadline = Instant::now() + limit;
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
    pub(super) stdout: Output,
    pub(super) stderr: Output,
    pub(super) may_finish: bool,
    prompt: Option<String>,
    /// How much it had written when it was last asked something.
    asked_at: u64,
}

impl Process {
    pub(super) fn spawn(
        name: &str,
        command: &mut Command,
        prompt: Option<String>,
    ) -> Result<Process> {
        let [stdout, stderr] = [Output::new()?, Output::new()?];
        command.stdout(stdout.for_child()?).stderr(stderr.for_child()?);
        Ok(Process {
            child: Owned::spawn(name, command)?,
            stdout,
            stderr,
            may_finish: false,
            prompt,
            asked_at: 0,
        })
    }

    /// A program that cannot be written to has died, which its owner finds out.
    pub fn ask(&mut self, command: &str) {
        self.asked_at = self.stdout.len();
        let _ = self.child.inner.stdin.as_mut().map(|console| writeln!(console, "{command}"));
    }

    /// Asks by SIGUSR1.
    pub fn prod(&mut self) {
        self.asked_at = self.stdout.len();
        let _ = kill_process(Pid::from_child(&self.child.inner), Signal::USR1);
    }

    /// The first whole line that it has written since it was asked.
    pub fn line(&self) -> Result<Option<String>> {
        Ok(self.stdout.text_from(self.asked_at)?.split_once('\n').map(|(line, _)| line.into()))
    }

    /// What lies between the console's echo of `command` and its next prompt, once that has come.
    pub fn answer(&self, command: &str) -> Result<Option<String>> {
        let text = self.stdout.text_from(self.asked_at)?;
        let answer =
            || Some(text.split_once(command)?.1.split_once(self.prompt.as_ref()?)?.0.to_owned());
        Ok(answer())
    }

    pub fn output(&self) -> Result<String> {
        self.stdout.text_from(0)
    }

    pub fn log(&self) -> Result<String> {
        Ok(self.stdout.text_from(0)? + &self.stderr.text_from(0)?)
    }
}
