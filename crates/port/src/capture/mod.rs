//! Capture files as ports: classic pcap is written, and pcap or pcapng is read.

mod framing;
mod reader;
mod writer;

pub use framing::Place;
pub use reader::{CaptureError, Packet, read};
pub use writer::{Writer, header};
