//! The standard streams. Results go to standard output, and all else to standard error.

use std::fmt::Display;
use std::io;
use std::io::Write;
use std::sync::OnceLock;

use hopbench_model::error::{Error, Result};
use hopbench_model::text::without_controls;

/// The first failure to write a result.
static FAILURE: OnceLock<io::Error> = OnceLock::new();

/// Prints a result. A write error is kept for [`check_output`] to report, so that the work still
/// finishes and writes its files.
pub fn show(text: impl Display) {
    note_output(writeln!(io::stdout(), "{}", without_controls(&text.to_string())));
}

/// Remembers a write error. A broken pipe is ignored: a reader such as `head` has all that it
/// wanted.
pub fn note_output(outcome: io::Result<()>) {
    if let Some(error) = outcome.err().filter(|error| error.kind() != io::ErrorKind::BrokenPipe) {
        let _ = FAILURE.set(error);
    }
}

pub fn check_output() -> Result<()> {
    match FAILURE.get() {
        Some(error) => Err(Error::failed(format!("cannot write to standard output: {error}"))),
        None => Ok(()),
    }
}

/// Prints progress, a note or an error.
pub fn tell(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", without_controls(&text.to_string()));
}
