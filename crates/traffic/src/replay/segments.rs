//! Cuts the long TCP frames that GRO and TSO leave in a capture into the segments that were on the wire.

use super::Recording;
use super::packet::IpPacket;
use crate::checksum::checksum;
use crate::head::put;
use crate::layout::{Layout, word};

/// Only the last segment has them.
const FIN_AND_PSH: u8 = 0x09;

/// `None` for a frame that fits `mtu`, or is not TCP.
fn segments(frame: &[u8], mtu: usize) -> Option<impl Iterator<Item = Vec<u8>>> {
    let packet =
        IpPacket::of(frame).filter(|packet| packet.bytes.len() > mtu && packet.is_tcp())?;
    let headers = packet.payload_at().filter(|&len| len <= mtu / 2)?;
    let layout = Layout {
        ip: packet.at,
        ipv6: packet.is_v6,
        transport: packet.at + packet.header_len,
        tcp: true,
    };
    let (payload, each) = (&packet.bytes[headers..], mtu - headers);
    Some(payload.chunks(each).enumerate().map(move |(nth, own)| {
        let mut segment = [&frame[..packet.at + headers], own].concat();
        let ((length_at, from), len, tcp) = (layout.ip_length(), segment.len(), layout.transport);
        put(&mut segment, length_at, (len - from) as u16);
        let sequence: &mut [u8; 4] =
            segment[tcp + 4..].first_chunk_mut().expect("it is in the header");
        *sequence = u32::from_be_bytes(*sequence).wrapping_add((nth * each) as u32).to_be_bytes();
        if (nth + 1) * each < payload.len() {
            segment[tcp + 13] &= !FIN_AND_PSH;
        }
        if let Some(at) = layout.ip_checksum() {
            let id = word(&segment, layout.ip + 4).expect("it is in the header");
            put(&mut segment, layout.ip + 4, id.wrapping_add(nth as u16));
            put(&mut segment, at, 0);
            let checksum = checksum(layout.ip_sum(&segment));
            put(&mut segment, at, checksum);
        }
        put(&mut segment, layout.transport_checksum(), 0);
        let checksum = checksum(layout.transport_sum(&segment, len));
        put(&mut segment, layout.transport_checksum(), checksum);
        segment
    }))
}

/// The recording with such frames cut up, and their number. `None` if it has none.
pub(super) fn segmented(recording: &Recording, mtu: usize) -> Option<(Recording, usize)> {
    let frames = || {
        (0..recording.count() as usize)
            .map(|index| (recording.frame(index), recording.record(index).time_ns))
    };
    let long = Some(frames().filter(|(frame, _)| segments(frame, mtu).is_some()).count())
        .filter(|&long| long > 0)?;
    let mut cut = Recording::default();
    for (frame, time) in frames() {
        match segments(frame, mtu) {
            Some(segments) => segments.for_each(|segment| cut.push(&segment, time)),
            None => cut.push(frame, time),
        }
    }
    Some((cut, long))
}
