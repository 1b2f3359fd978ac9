//! A live port, as opposed to a capture file: an interface, or a vhost-user or memif socket.

use super::opened::{Needs, Opened};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hopbench_host::namespace::Namespace;
use hopbench_host::socket;
use hopbench_host::socket::Listening;
use hopbench_host::terminal::tell;
use hopbench_model::error::{Context, Error, Result};
use hopbench_port::{Device, Intake, Receiver, Sender, Wishes, open_memif};
use hopbench_traffic::BitRate;

use super::interface::Checked;
use super::{Load, PortAddress};

/// How long a server waits for the other side.
const PATIENCE: Duration = Duration::from_secs(60);

pub enum Endpoint {
    Interface(Checked),
    Virtio(PathBuf),
    Memif(PathBuf),
}

impl Endpoint {
    /// `force` allows an interface that carries the host's own traffic.
    pub fn new(port: &PortAddress, force: bool) -> Result<Endpoint> {
        match port {
            PortAddress::Interface(name) => Checked::new(name, force).map(Endpoint::Interface),
            PortAddress::Virtio(path) => Ok(Endpoint::Virtio(path.clone())),
            PortAddress::Memif(path) => Ok(Endpoint::Memif(path.clone())),
            PortAddress::Capture(_) => {
                Err(Error::usage(format!("no frames can come back on {port}")))
            }
        }
    }

    fn interface(&self) -> Option<&Checked> {
        if let Endpoint::Interface(interface) = self { Some(interface) } else { None }
    }

    pub fn mtu(&self) -> Option<usize> {
        self.interface().map(|interface| interface.mtu)
    }

    /// Whether it is an interface that has several. What is at the other end of its cable then has too, most likely.
    pub fn has_several_queues(&self) -> bool {
        self.interface().is_some_and(|interface| {
            Namespace::current().is_ok_and(|here| here.queues(&interface.name, "tx") > 1)
        })
    }

    pub fn speed(&self) -> Option<BitRate> {
        self.interface()?.speed()
    }

    pub fn check_mtu(&self, load: &Load) -> Result<()> {
        self.interface().map_or(Ok(()), |interface| interface.check_mtu(load.largest(), load.mtu()))
    }

    pub fn open(&self, needs: Needs) -> Result<Opened> {
        match self {
            Endpoint::Interface(interface) => interface.open(needs),
            Endpoint::Virtio(path) => Endpoint::open_virtio(path, needs),
            Endpoint::Memif(path) => {
                let (sender, receivers) = open_memif(path, needs.longest(), 1)
                    .cannot(format!("connect to {}", path.display()))
                    .map_err(|error| {
                        error.into_usage().help(
                            "start the other side first, as the server of a socket that is a file",
                        )
                    })?;
                Ok(Opened {
                    senders: vec![Sender::Memif(sender)],
                    intake: needs
                        .receives
                        .then(|| Intake::of(receivers.into_iter().map(Receiver::Memif))),
                    ..Opened::default()
                })
            }
        }
    }

    fn open_virtio(path: &Path, needs: Needs) -> Result<Opened> {
        let stream = if needs.is_server {
            let listening = Listening::at(path).map_err(Error::into_usage)?;
            tell(format!("waiting for the other side to connect to {}", path.display()));
            listening.accept(PATIENCE)?
        } else {
            socket::connect(path).map_err(|error| {
                error
                    .into_usage()
                    .help("start the other side first, or give --server if it is the client")
            })?
        };
        let [longest_sent, longest_received] = needs.longest();
        let wishes = Wishes {
            layout: needs.ring,
            queues: needs.queues,
            backlog: needs.backlog,
            longest_sent,
            longest_received,
        };
        let device = Device::open(stream, wishes)?;
        Ok(Opened {
            senders: device.senders.into_iter().map(Sender::Virtio).collect(),
            intake: needs.receives.then(|| Intake::of_virtio(device.receivers)),
            ring: Some(device.layout),
            ..Opened::default()
        })
    }
}
