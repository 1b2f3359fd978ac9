//! The one error type. Its message names the thing, the cause and the way out.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// Something went wrong. A case that meets this has failed.
    Failed,
    /// Bad usage or input.
    Usage,
    /// This host cannot do it. A case that meets this is skipped.
    Unsupported,
    /// A gate or `hopbench diff` had too little data to reach a verdict.
    Unjudged,
    Interrupted,
}

impl ErrorKind {
    /// The process's exit status for this kind of error. A lab also uses it to tell why its
    /// `hopbench forward` exited.
    pub fn exit_status(self) -> u8 {
        match self {
            ErrorKind::Failed => 1,
            ErrorKind::Usage => 2,
            ErrorKind::Unsupported => 3,
            ErrorKind::Unjudged => 4,
            ErrorKind::Interrupted => 130,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub help: Option<String>,
    /// The cause in machine-readable form, so that callers need not parse `message`.
    pub cause: Option<Cause>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    /// The other end of a port's socket has closed.
    PeerGone,
    /// The daemon of that name died, or did not answer.
    Daemon(String),
    /// This kernel lacks a module.
    NoModule,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into(), help: None, cause: None }
    }

    pub fn failed(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Failed, message)
    }

    pub fn usage(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Usage, message)
    }

    pub fn unsupported(message: impl Into<String>) -> Error {
        Error::new(ErrorKind::Unsupported, message)
    }

    /// A failure that reads "`name` `what`".
    pub fn of_daemon(name: &str, what: impl fmt::Display) -> Error {
        Error { cause: Some(Cause::Daemon(name.into())), ..Error::failed(format!("{name} {what}")) }
    }

    pub fn help(self, help: impl Into<String>) -> Error {
        Error { help: Some(help.into()), ..self }
    }

    /// Turns this into a usage error. For operations that fail only on bad input.
    pub fn into_usage(self) -> Error {
        Error { kind: ErrorKind::Usage, ..self }
    }

    /// Turns `Failed` into `Unsupported`, so that the case is skipped. For operations that fail
    /// only if the host lacks something.
    pub fn or_unsupported(self, help: impl Into<String>) -> Error {
        match self.kind {
            ErrorKind::Failed => Error::unsupported(self.message).help(help),
            _ => self,
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&crate::text::excerpt(&self.message))?;
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

pub fn with_causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

pub trait Context<T> {
    /// Turns another library's error into a failure that reads "cannot `action`: cause".
    fn cannot(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: std::error::Error + 'static> Context<T> for Result<T, E> {
    fn cannot(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|error| {
            let kind = (&error as &dyn std::error::Error).downcast_ref().map(io::Error::kind);
            let cause = (kind == Some(io::ErrorKind::ConnectionAborted)).then_some(Cause::PeerGone);
            Error { cause, ..Error::failed(format!("cannot {action}: {}", with_causes(&error))) }
        })
    }
}

impl From<hopbench_traffic::ParseError> for Error {
    fn from(error: hopbench_traffic::ParseError) -> Error {
        Error::usage(error.to_string())
    }
}

/// Returns the first fault whose condition is true.
pub fn first_fault<T>(faults: impl IntoIterator<Item = (bool, T)>) -> Option<T> {
    faults.into_iter().find_map(|(holds, fault)| holds.then_some(fault))
}
