//! Analyses a capture to its end, by its own timestamps and in constant memory.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;

use hopbench_model::error::Result;
use hopbench_port::capture::Packet;
use hopbench_traffic::ParsedFrame;

use super::hops::Hops;
use super::packets::{Packets, each_packet};
use super::receiving::Heard;

/// A capture of several queues or interfaces is not in the order of time. So many frames are held, and taken in that order.
const HELD: usize = 1 << 16;

pub struct Captured {
    pub heard: Heard,
    pub packets: Packets,
    /// The packets that were cut off before the place of a signature, and the most that was kept of one.
    pub hidden: Option<(u64, usize)>,
    /// The frames that the capture shows to have been sent, at any place.
    pub sent_at_least: u64,
    /// What the user should know of where the frames were captured.
    pub note: Option<String>,
}

/// A test frame that the capture cut short behind its signature is counted, and its content is not verified.
fn parse(packet: &Packet, verify: bool, padded: &mut Vec<u8>) -> Option<ParsedFrame> {
    if packet.is_whole() {
        return ParsedFrame::of(packet.bytes, verify);
    }
    ParsedFrame::of(packet.bytes, false).filter(|_| packet.is_ethernet)?;
    packet.bytes.clone_into(padded);
    padded.resize(packet.len.min(1 << 16), 0);
    ParsedFrame::of(padded, false)
}

pub fn read_frames(path: &Path, verify: bool) -> Result<Captured> {
    let mut hops = Hops::new(verify);
    let (mut held, mut signed, mut is_timed, mut hidden, mut padded) =
        (BTreeMap::new(), 0, true, None, Vec::new());
    let packets = each_packet(path, u64::MAX, |packet| {
        if let Some(parsed) = parse(packet, verify, &mut padded) {
            // Sums of times must not overflow, whatever a damaged file says.
            let time = packet.time.map_or(0, |time| time.as_nanos().min(1 << 63) as u64);
            held.insert((time, signed), (parsed, packet.place));
            (signed, is_timed) = (signed + 1, is_timed && packet.time.is_some());
        } else if packet.is_ethernet
            && packet.bytes.len() < packet.len
            && ParsedFrame::may_hide_signature(packet.bytes)
        {
            let (count, kept) = hidden.unwrap_or((0, 0));
            hidden = Some((count + 1, packet.bytes.len().max(kept)));
        }
        if let Some(((time, _), (parsed, place))) =
            (held.len() > HELD).then(|| held.pop_first()).flatten()
        {
            hops.take(time, parsed, place);
        }
        ControlFlow::Continue(())
    })?;
    held.into_iter().for_each(|((time, _), (parsed, place))| hops.take(time, parsed, place));
    let (tally, sent_at_least, note) = hops.close();
    Ok(Captured {
        heard: Heard { is_timed, passed: packets.packets - signed, ..Heard::of(tally) },
        packets,
        hidden,
        sent_at_least,
        note,
    })
}
