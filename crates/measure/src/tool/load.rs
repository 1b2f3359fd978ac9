//! The frames that `send` sends, and the files that they may come from.

use std::ops::ControlFlow;
use std::path::Path;

use hopbench_model::error::{Error, Result};
use hopbench_model::files::{read_text, too_large};
use hopbench_traffic::pktgen::Script;
use hopbench_traffic::{FrameSize, Recording, Traffic, pktgen};

use super::packets::{Packets, each_packet, is_signed};

const MOST_SCRIPT_BYTES: u64 = 1_000_000;
/// The largest capture that can be replayed, as all of it is held in memory.
const MOST_REPLAY_BYTES: u64 = 1_000_000_000;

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

impl Load {
    /// Loads a capture for replay, keeping only the Ethernet frames that were captured in full.
    pub fn recorded(path: &Path) -> Result<Load> {
        let too_large = || too_large(path, MOST_REPLAY_BYTES).help("split it with `editcap -c`");
        if path.metadata().is_ok_and(|file| file.len() > MOST_REPLAY_BYTES) {
            return Err(too_large());
        }
        let (mut recording, mut bytes, mut has_unsigned) = (Recording::default(), 0, false);
        let packets = each_packet(path, |packet| {
            if packet.is_whole() && packet.len <= FrameSize::MAX.buffer_len() {
                recording.push(packet.bytes);
                has_unsigned = has_unsigned || !is_signed(packet);
            }
            // Count the bytes here too, as the length of a pipe cannot be checked beforehand.
            bytes += 16 + packet.bytes.len() as u64;
            if bytes > MOST_REPLAY_BYTES {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        })?;
        hopbench_host::interrupt::check()?;
        if bytes > MOST_REPLAY_BYTES {
            return Err(too_large());
        }
        if recording.count() == 0 {
            return Err(Error::usage(format!(
                "{} has no frame to send: {packets}",
                path.display()
            ))
            .help("capture whole frames on an Ethernet interface: tcpdump -s 0 -i IFACE"));
        }
        Ok(Load::Recorded(recording, Packets { has_unsigned, ..packets }))
    }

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
