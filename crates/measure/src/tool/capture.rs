//! Sending to a capture file, and receiving from one. Both run at full speed, not in real time.

use super::packets::{Packets, each_packet, is_signed};
use std::fs::File;
use std::io::Read;
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use hopbench_host::interrupt;
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::replace::{check_replaceable, replace};
use hopbench_model::units::BYTES;
use hopbench_port::capture;
use hopbench_port::capture::Writer;
use hopbench_traffic::{
    Clock, FrameSize, HEAD, Pacer, ParsedFrame, PollWindow, Schedule, Source, Stream,
};

use super::Load;
use super::receiving::{Heard, Tally};
use crate::tester::worker::Sending;

const MOST_BYTES_WRITTEN: f64 = 4e9;

/// Whether `send` wrote the file. A real capture of test frames has wall-clock timestamps, while
/// those of `send` begin at the Unix epoch. If `send` wrote other frames too, it marked the file's
/// header.
fn is_written_by_send(path: &Path) -> bool {
    let mut header = [0; 24];
    let is_read = File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok();
    if !is_read || header != capture::header(false) {
        return is_read && header == capture::header(true);
    }
    // Jitter may delay the first burst by about a minute, so its timestamp need not be zero.
    let (mut is_ours, mut is_first) = (true, true);
    let read = each_packet(path, |packet| {
        let is_early = packet.time.is_some_and(|time| time <= Duration::from_secs(128));
        is_ours = is_signed(packet) && (is_early || !is_first);
        is_first = false;
        if is_ours { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    is_ours && read.is_ok() && !interrupt::raised()
}

/// Analyses a capture to its end, by its own timestamps.
pub fn read_frames(path: &Path, verify: bool) -> Result<(Heard, Packets)> {
    let mut tally = Tally::new(verify, Clock::Other);
    let (mut origin, mut is_timed, mut padded) = (None, true, Vec::new());
    let packets = each_packet(path, |packet| {
        let time = packet.time.unwrap_or_default();
        // Put the origin an hour before the first packet, as a capture of several queues is not
        // sorted by time.
        let origin = *origin.get_or_insert(time.saturating_sub(Duration::from_secs(3600)));
        let by = time.saturating_sub(origin).as_nanos() as u64;
        let (window, before) = (PollWindow { after: by, by }, tally.analyser.arrivals().received);
        tally.take(by, |analyser| match packet.is_ethernet {
            true if packet.is_whole() => analyser.observe(packet.bytes, window),
            // The capture's snapshot length cut this frame short. If the signature is there, pad
            // the frame and count it without verifying its content.
            true if ParsedFrame::of(packet.bytes, false).is_some() => {
                packet.bytes.clone_into(&mut padded);
                padded.resize(packet.len.min(1 << 16), 0);
                analyser.count(ParsedFrame::of(&padded, false), window);
            }
            _ => analyser.count(None, window),
        });
        is_timed &= packet.time.is_some() || tally.analyser.arrivals().received == before;
        ControlFlow::Continue(())
    })?;
    Ok((Heard { is_timed, ..Heard::of(tally) }, packets))
}

/// Writes the frames of a paced `schedule`, each with the time at which it is due. The same flags
/// always give the same file.
pub fn write_frames(path: &Path, load: &Load, schedule: Schedule) -> Result<Sending> {
    // A frame takes 24 bytes more on the wire than in a buffer, and a pcap record takes 16 more. So
    // a record is 8 bytes shorter than the frame on the wire.
    let bytes = schedule.frames().unwrap_or(u64::MAX) as f64 * (load.wire_bits() / 8.0 - 8.0);
    if bytes > MOST_BYTES_WRITTEN {
        let (bytes, most) = (BYTES.show(bytes), BYTES.show(MOST_BYTES_WRITTEN));
        return Err(Error::usage(format!(
            "the capture would have {bytes}, and the limit is {most}"
        ))
        .help("give --count, or a lower --rate or shorter --duration"));
    }
    check_replaceable(path, is_written_by_send).map_err(|error| {
        error.help("to replay it, give it to --pcap; to write it anew, remove it first")
    })?;
    let written = replace(path, |file| match load {
        Load::Generated(traffic) => {
            write(Writer::new(file, false)?, Stream::new(traffic, 1), schedule)
        }
        Load::Recorded(recording, packets) => {
            write(Writer::new(file, packets.has_unsigned)?, recording.replay(), schedule)
        }
    });
    let is_bad_path = written.as_ref().is_err_and(|error| {
        use std::io::ErrorKind::{IsADirectory, NotADirectory, NotFound, PermissionDenied};
        matches!(error.kind(), NotFound | PermissionDenied | IsADirectory | NotADirectory)
    });
    let written = written.cannot(format!("write {}", path.display()));
    if is_bad_path { written.map_err(Error::into_usage) } else { written }
}

fn write(
    mut writer: Writer<&File>,
    mut source: impl Source,
    schedule: Schedule,
) -> std::io::Result<Sending> {
    let mut buffer = vec![0; HEAD.max(FrameSize::MAX.buffer_len())];
    let mut pacer = Pacer::new(schedule);
    let mut sending = Sending::default();
    while let Some(due) = pacer.frames_due(pacer.due_at()).filter(|_| !interrupt::raised()) {
        let now = pacer.due_at();
        // Round to the microsecond, so that the timestamp in the frame equals that of its pcap
        // record.
        let stamp = now / 1000 * 1000;
        for _ in 0..due {
            let len = source.write_next(&mut buffer, stamp);
            writer.write(&buffer[..len], Duration::from_nanos(stamp))?;
            sending.bytes += len as u64;
        }
        pacer.offered(due, now);
        sending.offered += u64::from(due);
    }
    writer.finish()?;
    let duration_ns = schedule.due_to_take(sending.offered).max(1);
    Ok(Sending { queued: sending.offered, duration_ns, ..sending })
}
