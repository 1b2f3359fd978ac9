//! Goes through a capture's packets, and counts their kinds.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::ControlFlow;
use std::path::Path;

use hopbench_host::interrupt;
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::files::too_large;
use hopbench_port::capture;
use hopbench_port::capture::{CaptureError, Packet};
use hopbench_traffic::{FrameSize, ParsedFrame};
use serde::Serialize;

/// How many packets of each kind a capture has.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Packets {
    pub packets: u64,
    pub whole_ethernet_frames: u64,
    /// The `whole_ethernet_frames` that are longer than hopbench, or the port, can send.
    pub too_long: u64,
    pub cut_short: u64,
    pub not_ethernet: u64,
    /// For a capture that is replayed: whether any frame is not a test frame.
    #[serde(skip)]
    pub(super) has_unsigned: bool,
}

impl fmt::Display for Packets {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Packets { packets, too_long, cut_short, not_ethernet, .. } = self;
        write!(f, "of {packets} packets, {cut_short} cut short, {not_ethernet} not Ethernet")?;
        if *too_long > 0 { write!(f, ", {too_long} too long for the port") } else { Ok(()) }
    }
}

/// `-` is standard input or standard output.
pub fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

pub(super) fn is_signed(packet: &Packet) -> bool {
    packet.is_whole() && ParsedFrame::of(packet.bytes, false).is_some()
}

/// Shows each packet to `visit`. Ctrl-C ends it early.
pub(super) fn each_packet(
    path: &Path,
    most_bytes: u64,
    mut visit: impl FnMut(&Packet) -> ControlFlow<()>,
) -> Result<Packets> {
    let action = format!("read {}", path.display());
    let file: Box<dyn Read + Send> = match is_standard_stream(path) {
        true => Box::new(std::io::stdin()),
        false => Box::new(File::open(path).cannot(&action).map_err(Error::into_usage)?),
    };
    let mut seen = Packets::default();
    let outcome = capture::read(file, most_bytes, |packet| {
        seen.packets += 1;
        *match (packet.is_ethernet, packet.is_whole()) {
            (false, _) => &mut seen.not_ethernet,
            (true, false) => &mut seen.cut_short,
            (true, true) => &mut seen.whole_ethernet_frames,
        } += 1;
        seen.too_long += u64::from(packet.is_whole() && packet.len > FrameSize::MAX.buffer_len());
        if interrupt::raised() { ControlFlow::Break(()) } else { visit(&packet) }
    });
    let help = match outcome {
        Err(CaptureError::TooLong) => {
            return Err(too_large(path, most_bytes).help("split it with `editcap -c`"));
        }
        Err(CaptureError::NotACapture | CaptureError::Obsolete) => {
            "unpack or convert it first, as with zstd -d or editcap".into()
        }
        Err(CaptureError::Unreadable) => "give the path of a capture file".into(),
        _ => format!(
            "its first {} packets are whole, and `editcap -r FILE NEW 1-{0}` saves them",
            seen.packets
        ),
    };
    outcome.cannot(action).map_err(|error| error.into_usage().help(help))?;
    Ok(seen)
}
