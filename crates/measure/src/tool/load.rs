//! The frames that `send` sends, and the files that they may come from.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use hopbench_model::error::{Error, Result};
use hopbench_model::files::{read_text, too_large};
use hopbench_traffic::pktgen::Script;
use hopbench_traffic::{FrameSize, Recording, Schedule, Traffic, pktgen};

use super::packets::{Packets, each_packet, is_signed};

const MOST_SCRIPT_BYTES: u64 = 1_000_000;

/// A time in which `send` sends at one rate.
#[derive(Clone, Copy)]
pub struct Period {
    /// From the start of the first. It waits for the one before it to end.
    pub begins: Duration,
    pub schedule: Schedule,
}

pub enum Load {
    Generated(Box<Traffic>),
    Recorded(Recording, Packets),
}

/// Reads a Pktgen-DPDK script, and returns the traffic that it sets up for port `number`.
pub fn read_script(path: &Path, number: u8) -> Result<Script> {
    let text = read_text(path, MOST_SCRIPT_BYTES)?;
    pktgen::read(&text, number).map_err(|error| {
        let line = text.lines().nth(error.line - 1).unwrap_or_default();
        let line: String = line.trim().chars().take(120).collect();
        let message = format!("{}, {error}\n  | {line}", path.display());
        Error::usage(message.replace(|c: char| c.is_control() && c != '\n', " "))
    })
}

/// Reads the Ethernet frames that a capture of up to `most_bytes` has in full, and that are no longer than
/// `longest` and fit `mtu`.
pub fn read_recording(
    path: &Path,
    most_bytes: u64,
    longest: usize,
    mtu: Option<usize>,
) -> Result<(Recording, Packets)> {
    if path.metadata().is_ok_and(|file| file.len() > most_bytes) {
        return Err(too_large(path, most_bytes).help("split it with `editcap -c`"));
    }
    let (mut recording, mut has_unsigned) = (Recording::default(), false);
    let packets = each_packet(path, most_bytes, |packet| {
        let fits =
            packet.len <= longest && mtu.is_none_or(|mtu| Recording::mtu_of(packet.bytes) <= mtu);
        if packet.is_whole() && fits {
            recording.push(packet.bytes, packet.time.map_or(0, |time| time.as_nanos() as u64));
            has_unsigned = has_unsigned || !is_signed(packet);
        }
        ControlFlow::Continue(())
    })?;
    hopbench_host::interrupt::check()?;
    let packets = Packets {
        has_unsigned,
        too_long: packets.whole_ethernet_frames - recording.count(),
        ..packets
    };
    if recording.count() == 0 {
        let help = match mtu.filter(|_| packets.too_long > 0) {
            Some(mtu) => format!("the port's MTU is {mtu}, and `ip link set` raises it"),
            None => "capture whole frames: tcpdump -s 0".into(),
        };
        return Err(
            Error::usage(format!("{} has no frame to send: {packets}", path.display())).help(help)
        );
    }
    Ok((recording, packets))
}

impl Load {
    pub fn largest(&self) -> FrameSize {
        match self {
            Load::Generated(traffic) => traffic.sizes.largest(),
            Load::Recorded(recording, _) => recording.largest(),
        }
    }

    pub fn mtu(&self) -> usize {
        match self {
            Load::Generated(traffic) => traffic.mtu(),
            Load::Recorded(recording, _) => recording.mtu(),
        }
    }

    /// The mean size of a frame on the wire, in bits, with preamble and gap.
    pub fn wire_bits(&self) -> f64 {
        match self {
            Load::Generated(traffic) => traffic.sizes.wire_bits(),
            Load::Recorded(recording, _) => recording.wire_bits(),
        }
    }
}
