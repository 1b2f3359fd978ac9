//! The one error type. It names the thing, the cause and the way out, and decides the exit status.

use std::fmt;

use hopbench_port::OpenError;
use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The discriminant is the exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// Something went wrong. A case that meets this has failed.
    Failed = 1,
    /// Bad usage or input.
    Usage = 2,
    /// This host cannot do it. A case that meets this is skipped.
    Unsupported = 3,
    /// A comparison had too little to go on.
    Unjudged = 4,
    Interrupted = 130,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
    pub help: Option<String>,
}

impl Error {
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Error {
        Error { kind, message: message.into(), help: None }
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

    pub fn help(self, help: impl Into<String>) -> Error {
        Error { help: Some(help.into()), ..self }
    }

    /// Says where it happened, if that was on another host.
    pub fn on_host(self, dut: Option<&crate::testbed::Dut>) -> Error {
        match dut {
            Some(dut) => {
                Error { message: format!("on {}: {}", dut.destination, self.message), ..self }
            }
            None => self,
        }
    }

    /// For a step that fails only on bad input.
    pub fn into_usage(self) -> Error {
        Error { kind: ErrorKind::Usage, ..self }
    }

    /// For a step that fails only where the host lacks something: the failure becomes a skip.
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

impl<T, E: std::error::Error> Context<T> for Result<T, E> {
    fn cannot(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|error| Error::failed(format!("cannot {action}: {}", with_causes(&error))))
    }
}

impl From<OpenError> for Error {
    fn from(error: OpenError) -> Error {
        let message = with_causes(&error);
        match error {
            OpenError::NoZeroCopy(_) => Error::unsupported(message)
                .help("use --mode copy, or --mode auto to take the fastest mode that works"),
            OpenError::NoAfXdp => {
                Error::unsupported(message).help("boot a kernel built with CONFIG_XDP_SOCKETS")
            }
            OpenError::QueueInUse(..) => Error::failed(message)
                .help("stop the program that holds it, which `ss --xdp -p` names, or give --mode packet"),
            OpenError::ProgramInUse(_) => Error::failed(message)
                .help("stop its owner, or give --mode packet to see the frames that it passes on"),
            OpenError::NoNativeXdp(..) => Error::unsupported(message).help(
                "generic XDP works anywhere. A veth needs as many queues to receive on as its peer \
                 has to send on",
            ),
            OpenError::NotOffered(_) => Error::unsupported(message)
                .help("ask for less, with --ring or --queues; --ring auto takes the best on offer"),
            OpenError::NoAnswer | OpenError::Handshake(_) => Error::failed(message)
                .help("the other side must be a vhost-user back end, such as net_vhost, that is not in use"),
            OpenError::NoMultiBuffer => Error::unsupported(message).help("boot Linux 6.6 or later"),
            OpenError::LockedMemory(_) => Error::unsupported(message)
                .help("raise it with `ulimit -l`, or give the process CAP_IPC_LOCK"),
            _ => Error::failed(message),
        }
    }
}

impl From<hopbench_traffic::ParseError> for Error {
    fn from(error: hopbench_traffic::ParseError) -> Error {
        Error::usage(error.to_string())
    }
}

impl From<ErrorKind> for std::process::ExitCode {
    fn from(kind: ErrorKind) -> Self {
        (kind as u8).into()
    }
}

/// The first of `faults` that holds.
pub fn first_fault<T>(faults: impl IntoIterator<Item = (bool, T)>) -> Option<T> {
    faults.into_iter().find_map(|(holds, fault)| holds.then_some(fault))
}
