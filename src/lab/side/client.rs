//! The datapath's side, from the tester's.

use std::io::{BufRead, BufReader, Write};
use std::path::PathBuf;
use std::process::ChildStdout;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;

use super::{Request, SERVE_COMMAND};
use crate::error::{Context, Error, Result};
use crate::interrupt;
use crate::lab::blueprint::Blueprint;
use crate::lab::child::Owned;
use crate::lab::process::TIME_OUT;
use crate::lab::step::Step;
use crate::meter::{CpuTimes, DatapathCounters, Spin};
use crate::results::Observed;

/// Longer than the side's own time-outs, which give the better message.
const REPLY_TIME_OUT: Duration = TIME_OUT.saturating_mul(2);

pub struct Side {
    child: Owned,
    replies: BufReader<ChildStdout>,
    /// A request is unanswered, so the next reply would be the wrong one.
    out_of_step: bool,
    /// A process that is in all of the side's namespaces.
    pub init_pid: u32,
}

impl Side {
    pub fn start(blueprint: &Blueprint) -> Result<Side> {
        let mut child = Owned::spawn_self("the lab's datapath side", SERVE_COMMAND)?;
        let replies = BufReader::new(child.inner.stdout.take().expect("the output is piped"));
        let mut side = Side { child, replies, out_of_step: false, init_pid: 0 };
        side.init_pid = side.ask(&Request::Start(blueprint.clone().into()))?;
        Ok(side)
    }

    /// Where this process finds a file that the side has at `path`.
    pub fn path_to(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.init_pid).into()
    }

    pub fn apply(&mut self, step: &Step) -> Result<()> {
        self.ask(&Request::Apply(step.clone().into()))
    }

    pub fn cpu_times(&mut self) -> Result<CpuTimes> {
        self.ask(&Request::CpuTimes)
    }

    pub fn counters(&mut self) -> Result<DatapathCounters> {
        self.ask(&Request::Counters)
    }

    pub fn observe(&mut self) -> Result<Observed> {
        self.ask(&Request::Observe)
    }

    pub fn logs(&mut self) -> Result<Vec<(String, String)>> {
        self.ask(&Request::Logs)
    }

    /// Does `work` while the side spins, and gives what the spinner saw too.
    pub fn spinning<T>(&mut self, work: impl FnOnce() -> Result<T>) -> Result<(T, Spin)> {
        self.ask::<()>(&Request::StartSpinner)?;
        let outcome = work()?;
        Ok((outcome, self.ask(&Request::StopSpinner)?))
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        let gone = || Error::failed("the lab's datapath side has died");
        if std::mem::replace(&mut self.out_of_step, true) {
            return Err(gone());
        }
        let line = serde_json::to_string(request).cannot("encode a request")? + "\n";
        let requests = self.child.inner.stdin.as_mut().expect("the input is piped");
        requests.write_all(line.as_bytes()).map_err(|_| gone())?;

        interrupt::retry(REPLY_TIME_OUT, || Ok(self.readable_soon().then_some(())))?.ok_or_else(
            || {
                Error::failed(format!(
                    "the lab's datapath side gave no answer in {REPLY_TIME_OUT:?}"
                ))
            },
        )?;
        let mut reply = String::new();
        if self.replies.read_line(&mut reply).cannot("read a reply")? == 0 {
            return Err(gone());
        }
        self.out_of_step = false;
        serde_json::from_str(&reply).cannot("understand a reply")?
    }

    fn readable_soon(&self) -> bool {
        let mut pipe = [PollFd::new(self.replies.get_ref(), PollFlags::IN)];
        poll(&mut pipe, Some(&Timespec { tv_sec: 0, tv_nsec: 100_000_000 })) == Ok(1)
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        drop(self.child.inner.stdin.take());
        if self.out_of_step {
            let _ = kill_process(Pid::from_child(&self.child.inner), Signal::TERM);
        }
        self.child.wait_briefly();
    }
}
