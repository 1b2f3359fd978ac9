//! Captures other programs' output: all of it for a short command, and the start and the end for a
//! daemon.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::io::{PipeReader, PipeWriter, Read, Seek};
use std::os::fd::{AsFd, BorrowedFd};

use hopbench_model::error::{Context, Result};
use rustix::fs::{MemfdFlags, OFlags, fcntl_setfl, memfd_create};

/// How much of the start of a daemon's output is kept, and of its end.
const HEAD: usize = 256 << 10;
const TAIL: usize = 1 << 20;
/// The pipe's size. A daemon blocks only if it writes more than this between two reads.
const PIPE: usize = 1 << 20;

/// A file in memory that a program writes to. Unlike a pipe it needs no reader, and unlike a
/// file on disk it cannot be left behind.
pub struct Output(File);

impl Output {
    pub fn new() -> Result<Output> {
        let file = memfd_create("output", MemfdFlags::CLOEXEC)
            .and_then(|file| fcntl_setfl(&file, OFlags::APPEND).map(|()| file));
        Ok(Output(file.cannot("make room for a program's output")?.into()))
    }

    pub fn for_child(&self) -> Result<File> {
        self.0.try_clone().cannot("pass a file to a program")
    }

    pub fn text(&self) -> Result<String> {
        let (mut file, mut bytes) = (&self.0, Vec::new());
        file.rewind()
            .and_then(|()| file.read_to_end(&mut bytes))
            .cannot("read a program's output")?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

/// One of a daemon's streams, which may go on for days.
pub struct Log {
    /// `None` once every writer has closed the pipe.
    pipe: Option<PipeReader>,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    /// The number of bytes discarded between `head` and `tail`.
    left_out: usize,
}

impl Log {
    /// Returns the log, and the pipe's write end for the daemon.
    pub fn new() -> Result<(Log, PipeWriter)> {
        let (reader, writer) = io::pipe().cannot("make a pipe")?;
        fcntl_setfl(&reader, OFlags::NONBLOCK).cannot("make a pipe")?;
        let _ = rustix::pipe::fcntl_setpipe_size(&reader, PIPE);
        Ok((
            Log { pipe: Some(reader), head: Vec::new(), tail: VecDeque::new(), left_out: 0 },
            writer,
        ))
    }

    pub fn pipe(&self) -> Option<BorrowedFd<'_>> {
        self.pipe.as_ref().map(AsFd::as_fd)
    }

    /// Reads what is waiting in the pipe, without blocking.
    pub fn read(&mut self) {
        let (Some(pipe), mut new) = (&self.pipe, Vec::new()) else { return };
        // An empty pipe that is still open gives `WouldBlock`. So a short read with no error means
        // that it has closed.
        if pipe.take(PIPE as u64).read_to_end(&mut new).is_ok_and(|len| len < PIPE) {
            self.pipe = None;
        }
        let (first, rest) = new.split_at(new.len().min(HEAD - self.head.len()));
        self.head.extend(first);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(TAIL);
        self.tail.drain(..excess);
        self.left_out += excess;
    }

    /// The total number of bytes written so far, including those discarded.
    pub(crate) fn len(&mut self) -> usize {
        self.read();
        self.head.len() + self.left_out + self.tail.len()
    }

    /// The output from byte offset `start` on. `start` is an earlier result of `len`.
    pub fn text_from(&mut self, start: usize) -> String {
        self.read();
        let mut bytes = self.head.get(start..).unwrap_or_default().to_vec();
        let tail_start = self.head.len() + self.left_out;
        if self.left_out > 0 && start < tail_start {
            bytes.extend(format!("\n[{} bytes are left out]\n", self.left_out).bytes());
        }
        bytes.extend(self.tail.range(start.saturating_sub(tail_start)..));
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_long_log_keeps_its_two_ends_and_its_positions() {
        let (mut log, mut daemon) = Log::new().unwrap();
        daemon.write_all(b"first").unwrap();
        for _ in 0..1000 {
            daemon.write_all(&[b'x'; 4000]).unwrap();
            log.read();
        }
        let asked_at = log.len();
        daemon.write_all(b"last").unwrap();
        let all = log.text_from(0);
        assert!(
            all.starts_with("firstx") && all.ends_with("xlast") && all.len() < HEAD + TAIL + 50
        );
        assert_eq!((asked_at, log.text_from(asked_at).as_str()), (4_000_005, "last"));
    }
}
