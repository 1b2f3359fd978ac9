//! Requests to a child hopbench process and its replies: one line of JSON each, over the child's
//! standard input and output.

use std::fs::File;
use std::io;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::{ChildStdin, ChildStdout};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hopbench_model::error::{Context, Error, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Pid;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::child::Owned;
use crate::interrupt;
use crate::process::TIME_OUT;

/// Longer than the child's own time-outs, which give the better message.
const REPLY_TIME_OUT: Duration = TIME_OUT.saturating_mul(2);

pub struct Channel {
    pub child: Owned,
    requests: Option<Arc<Mutex<ChildStdin>>>,
    replies: BufReader<ChildStdout>,
    /// Set while a request is unanswered. A late reply would be mistaken for the answer to the next
    /// request.
    pub is_broken: bool,
}

impl Channel {
    /// The child's standard input and output must be piped.
    pub fn to(mut child: Owned) -> Channel {
        let requests = child.inner.stdin.take().map(|input| Arc::new(Mutex::new(input)));
        let replies = BufReader::new(child.inner.stdout.take().expect("the output is piped"));
        Channel { child, requests, replies, is_broken: false }
    }

    pub fn to_self(name: &str, subcommand: &str) -> Result<Channel> {
        Owned::spawn_self(name, subcommand).map(Channel::to)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child.inner)
    }

    /// A handle to the child's standard input, valid until the channel is closed.
    pub fn input(&self) -> Weak<Mutex<ChildStdin>> {
        self.requests.as_ref().map_or_else(Weak::new, Arc::downgrade)
    }

    /// Sends a request and waits for the reply. `longer` is added to the usual time-out.
    pub fn ask<T: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
        longer: Duration,
    ) -> Result<T> {
        let line = serde_json::to_string(request).cannot("encode a request")? + "\n";
        let write =
            |input: &Arc<Mutex<ChildStdin>>| input.lock().ok()?.write_all(line.as_bytes()).ok();
        let is_sent = !std::mem::replace(&mut self.is_broken, true)
            && self.requests.as_ref().and_then(write).is_some();
        let reply = if is_sent { self.line(REPLY_TIME_OUT + longer)? } else { None };
        let reply = reply.ok_or_else(|| Error::failed(format!("{} has died", self.child.name)))?;
        let answer = serde_json::from_str(&reply).cannot("understand a reply")?;
        self.is_broken = false;
        answer
    }

    /// The next line, or `None` if the child's output has closed.
    pub fn line(&mut self, limit: Duration) -> Result<Option<String>> {
        self.line_while(limit, || Ok(()))
    }

    /// Like `line`, but gives up as soon as `healthy` fails.
    pub fn line_while(
        &mut self,
        limit: Duration,
        mut healthy: impl FnMut() -> Result<()>,
    ) -> Result<Option<String>> {
        let is_readable = || {
            healthy()?;
            let mut pipe = [PollFd::new(self.replies.get_ref(), PollFlags::IN)];
            let soon = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };
            Ok((!self.replies.buffer().is_empty() || poll(&mut pipe, Some(&soon)) == Ok(1))
                .then_some(()))
        };
        interrupt::retry(limit, is_readable)?.ok_or_else(|| {
            Error::failed(format!("{} gave no answer in {limit:?}", self.child.name))
        })?;
        let mut line = Vec::new();
        self.replies.read_until(b'\n', &mut line).cannot("read a reply")?;
        Ok(line.ends_with(b"\n").then(|| String::from_utf8_lossy(&line).into_owned()))
    }

    /// Closes the child's input, which tells it to clean up and exit, and waits up to `limit` for
    /// that.
    pub fn close(&mut self, limit: Duration) {
        self.requests = None;
        self.child.wait_for(limit);
    }
}

/// The child's end of a channel, which reads requests from standard input.
pub struct Requests(BufReader<File>);

impl Requests {
    pub fn open() -> Result<Requests> {
        let input = io::stdin().as_fd().try_clone_to_owned().cannot("read standard input")?;
        Ok(Requests(BufReader::new(input.into())))
    }

    /// The next request, or `None` once the input has closed.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        self.receive_after(|_| ())
    }

    /// Like `receive`, for a child that has other work to do meanwhile. `wait` does that work, and
    /// must return when the input is readable.
    pub fn receive_after<T: DeserializeOwned>(
        &mut self,
        mut wait: impl FnMut(BorrowedFd),
    ) -> Result<Option<T>> {
        loop {
            if self.0.buffer().is_empty() {
                wait(self.0.get_ref().as_fd());
            }
            let mut line = String::new();
            if self.0.read_line(&mut line).cannot("read a request")? == 0 {
                return Ok(None);
            }
            // An empty line is a heartbeat.
            if !line.trim().is_empty() {
                return serde_json::from_str(&line).map(Some).cannot("read a request");
            }
        }
    }
}

/// Writes a reply. A failure is ignored: if the parent has gone, the next read finds the input
/// closed.
pub fn reply<T: Serialize>(answer: Result<T>) {
    let line = serde_json::to_string(&answer).expect("an answer is plain data");
    let _ = writeln!(io::stdout(), "{line}");
}
