//! Capture files as ports: classic pcap is written, and pcap or pcapng is read.

mod framing;
mod pcapng;
mod reader;
mod writer;

pub use framing::Place;
pub use pcapng::Pcapng;
pub use reader::{CaptureError, Packet, read};
pub use writer::{Writer, header};
