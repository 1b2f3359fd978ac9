//! The tester as a tool of its own: on a user's interface, socket or capture file, with no lab.

mod capture_in;
mod capture_out;
mod endpoint;
mod hops;
mod idler;
mod interface;
mod load;
mod opened;
mod packets;
mod receiving;
mod sending;
mod ticker;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

pub use capture_in::{Captured, read_frames};
pub use capture_out::write_frames;
pub use endpoint::Endpoint;
pub use load::{Load, Period, read_recording, read_script};
pub use opened::{Needs, Opened};
pub use packets::{Packets, is_standard_stream};
pub use receiving::{Heard, Listening, NEW_QUEUE};
pub use sending::{send_and_receive, send_on};

/// A place to send or receive.
#[derive(Clone, Debug, PartialEq)]
pub enum PortAddress {
    Interface(String),
    Virtio(PathBuf),
    Memif(PathBuf),
    Capture(PathBuf),
}

impl FromStr for PortAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<PortAddress, String> {
        // No interface's name has a colon.
        let Some((kind, path)) = text.split_once(':') else {
            return Ok(PortAddress::Interface(text.into()));
        };
        match kind.to_lowercase().as_str() {
            "pcap" if !path.is_empty() => Ok(PortAddress::Capture(path.into())),
            "virtio" if !path.is_empty() => Ok(PortAddress::Virtio(path.into())),
            "memif" if !path.is_empty() => Ok(PortAddress::Memif(path.into())),
            _ => {
                Err("a port is an interface's name, virtio:SOCKET, memif:SOCKET or pcap:FILE"
                    .into())
            }
        }
    }
}

impl fmt::Display for PortAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            PortAddress::Interface(name) => f.write_str(name),
            PortAddress::Virtio(path) => write!(f, "virtio:{}", path.display()),
            PortAddress::Memif(path) => write!(f, "memif:{}", path.display()),
            PortAddress::Capture(path) => write!(f, "pcap:{}", path.display()),
        }
    }
}
