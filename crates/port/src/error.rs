//! Why a port could not be opened.

use std::io;

use hopbench_model::error::{Error, with_causes};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("there is no interface named {0}")]
    NoSuchInterface(String),
    #[error("{0} cannot do zero-copy: its driver does not support it")]
    NoZeroCopy(String),
    #[error("queue {1} of {0} is in use by another AF_XDP socket")]
    QueueInUse(String, u32),
    #[error("{0} already has an XDP program")]
    ProgramInUse(String),
    #[error("the driver of {0} cannot run XDP as the interface is set up")]
    NoNativeXdp(String, #[source] io::Error),
    #[error("{0} has been made again, and af-xdp has not taken it in yet")]
    Remade(String),
    #[error("this kernel has no AF_XDP sockets")]
    NoAfXdp,
    #[error("this kernel's XDP has no frames of several buffers, which jumbo frames need")]
    NoMultiBuffer,
    #[error("the limit on locked memory (memlock) leaves no room for {} kB of buffers", .0 / 1024)]
    LockedMemory(u64),
    #[error("the other side does not offer {0}")]
    NotOffered(String),
    #[error("the other side gave no answer to vhost-user's messages")]
    NoAnswer,
    #[error("the other side broke off vhost-user's handshake")]
    Handshake(#[from] vhost::Error),
    #[error("cannot {action}")]
    System { action: &'static str, source: io::Error },
    #[error("cannot {action}")]
    Bpf { action: &'static str, source: Box<dyn std::error::Error + Send + Sync> },
}

impl OpenError {
    pub(crate) fn system<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> OpenError {
        move |source| OpenError::System { action, source: source.into() }
    }

    pub(crate) fn bpf<E: std::error::Error + Send + Sync + 'static>(
        action: &'static str,
    ) -> impl Fn(E) -> OpenError {
        move |source| OpenError::Bpf { action, source: Box::new(source) }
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
