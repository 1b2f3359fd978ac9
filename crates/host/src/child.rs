//! Child processes: talking to their consoles, and ending them.

use std::io::Write;
use std::os::fd::BorrowedFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use hopbench_model::error::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

use crate::output::Log;

/// A child process that is killed and reaped when dropped.
pub struct Owned {
    pub name: String,
    pub inner: Child,
}

impl Owned {
    pub fn spawn(name: &str, command: &mut Command) -> Result<Owned> {
        // In its own process group the child does not get the terminal's Ctrl-C, which would look
        // like a failure of the child.
        let inner = command.process_group(0).spawn().cannot(format!("start {name}"))?;
        Ok(Owned { name: name.into(), inner })
    }

    /// A command that runs this binary with one of its hidden subcommands.
    pub fn own_command(subcommand: &str) -> Command {
        // This path still works when the binary has been replaced during a long run.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("hopbench").arg(subcommand);
        command
    }

    /// Starts `own_command(subcommand)`, with its standard input and output piped.
    pub fn spawn_self(name: &str, subcommand: &str) -> Result<Owned> {
        Owned::spawn(
            name,
            Owned::own_command(subcommand).stdin(Stdio::piped()).stdout(Stdio::piped()),
        )
    }

    /// Waits up to `limit` for the process to clean up and exit. Ctrl-C does not cut the wait
    /// short.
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

/// A long-running program and its output. The owner must keep reading the output, or the program
/// blocks.
pub struct Process {
    pub child: Owned,
    stdout: Log,
    stderr: Log,
    pub may_finish: bool,
    prompt: Option<String>,
    /// The length of its standard output at the last `ask` or `prod`.
    asked_at: usize,
}

impl Process {
    pub fn spawn(name: &str, mut command: Command, prompt: Option<String>) -> Result<Process> {
        let [(stdout, output), (stderr, errors)] = [Log::new()?, Log::new()?];
        let child = Owned::spawn(name, command.stdout(output).stderr(errors))?;
        Ok(Process { child, stdout, stderr, may_finish: false, prompt, asked_at: 0 })
    }

    /// Writes `command` to the console. A failure is ignored: it means that the program has died,
    /// which its owner detects.
    pub fn ask(&mut self, command: &str) {
        self.asked_at = self.stdout.len();
        let _ = self.child.inner.stdin.as_mut().map(|console| writeln!(console, "{command}"));
    }

    /// Sends SIGUSR1, to have the program print its answer.
    pub fn prod(&mut self) {
        self.asked_at = self.stdout.len();
        let _ = kill_process(Pid::from_child(&self.child.inner), Signal::USR1);
    }

    /// The first complete line of output since the last `ask` or `prod`.
    pub fn line(&mut self) -> Option<String> {
        self.stdout.text_from(self.asked_at).split_once('\n').map(|(line, _)| line.into())
    }

    /// What lies between the console's echo of `command` and its next prompt, once that has come.
    pub fn answer(&mut self, command: &str) -> Option<String> {
        let text = self.stdout.text_from(self.asked_at);
        Some(text.split_once(command)?.1.split_once(self.prompt.as_ref()?)?.0.to_owned())
    }

    pub fn output(&mut self) -> String {
        self.stdout.text_from(0)
    }

    pub fn log(&mut self) -> String {
        self.output() + &self.stderr.text_from(0)
    }

    pub fn read_logs(&mut self) {
        self.stdout.read();
        self.stderr.read();
    }

    /// The output pipes, to poll for more output.
    pub fn pipes(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.stdout.pipe().into_iter().chain(self.stderr.pipe())
    }
}
