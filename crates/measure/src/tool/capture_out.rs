//! Sends to a capture file, at full speed and not in real time.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use hopbench_host::interrupt;
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::replace::{check_replaceable, replace};
use hopbench_model::units::BYTES;
use hopbench_port::capture;
use hopbench_port::capture::Writer;
use hopbench_traffic::{FrameSize, HEAD, Pacer, Source, Stream};

use super::packets::{each_packet, is_signed, is_standard_stream};
use super::{Load, Period};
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
    let read = each_packet(path, u64::MAX, |packet| {
        let is_early = packet.time.is_some_and(|time| time <= Duration::from_secs(128));
        is_ours = is_signed(packet) && (is_early || !is_first);
        is_first = false;
        if is_ours { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    is_ours && read.is_ok() && !interrupt::raised()
}

/// Writes the frames of paced `periods`, each with the time at which it is due. The same flags
/// always give the same file.
pub fn write_frames(path: &Path, load: &Load, periods: &[Period]) -> Result<Sending> {
    // A frame takes 24 bytes more on the wire than in a buffer, and a pcap record takes 16 more. So
    // a record is 8 bytes shorter than the frame on the wire.
    let frames: f64 =
        periods.iter().map(|period| period.schedule.frames().unwrap_or(u64::MAX) as f64).sum();
    let bytes = frames * (load.wire_bits() / 8.0 - 8.0);
    if bytes > MOST_BYTES_WRITTEN {
        let (bytes, most) = (BYTES.show(bytes), BYTES.show(MOST_BYTES_WRITTEN));
        return Err(Error::usage(format!(
            "the capture would have {bytes}, and the limit is {most}"
        ))
        .help("give --count, or a lower --rate or shorter --duration"));
    }
    let write_to = |file: &mut dyn Write| match load {
        Load::Generated(traffic) => {
            write(Writer::new(file, false)?, Stream::new(traffic, 1), periods)
        }
        Load::Recorded(recording, packets) => {
            write(Writer::new(file, packets.has_unsigned)?, recording.playback(), periods)
        }
    };
    if is_standard_stream(path) {
        if io::stdout().is_terminal() {
            return Err(Error::usage("a capture is not written to a terminal")
                .help("pipe it, as in | tcpdump -r -"));
        }
        return write_to(&mut io::stdout().lock()).cannot("write to standard output");
    }
    check_replaceable(path, is_written_by_send).map_err(|error| {
        error.help("to replay it, give it to --pcap; to write it anew, remove it first")
    })?;
    let written = replace(path, |mut file| write_to(&mut file));
    let is_bad_path = written.as_ref().is_err_and(|error| {
        use std::io::ErrorKind::{IsADirectory, NotADirectory, NotFound, PermissionDenied};
        matches!(error.kind(), NotFound | PermissionDenied | IsADirectory | NotADirectory)
    });
    let written = written.cannot(format!("write {}", path.display()));
    if is_bad_path { written.map_err(Error::into_usage) } else { written }
}

fn write(
    mut writer: Writer<&mut dyn Write>,
    mut source: impl Source,
    periods: &[Period],
) -> io::Result<Sending> {
    let mut buffer = vec![0; HEAD.max(FrameSize::MAX.buffer_len())];
    let (mut sending, mut began) = (Sending::default(), 0);
    let mut write_period = |&Period { begins, schedule }: &Period| {
        let (mut pacer, mut outcome) = (Pacer::new(schedule).following(source.timeline()), Ok(()));
        let before = sending.offered;
        began = began.max(begins.as_nanos() as u64);
        while let Some(due) =
            pacer.frames_due(pacer.due_at()).filter(|_| outcome.is_ok() && !interrupt::raised())
        {
            let now = pacer.due_at();
            // Round to the microsecond, so that the timestamp in the frame equals that of its pcap record.
            let stamp = (began + now) / 1000 * 1000;
            outcome = (0..due).try_for_each(|_| {
                let len = source.write_next(&mut buffer, stamp);
                sending.bytes += len as u64;
                writer.write(&buffer[..len], Duration::from_nanos(stamp))
            });
            pacer.offered(due, now);
            sending.offered += u64::from(due);
        }
        let taken = schedule.due_to_take(sending.offered - before);
        (began, sending.duration_ns) = (began + taken, sending.duration_ns + taken);
        outcome
    };
    match periods.iter().try_for_each(&mut write_period).and_then(|()| writer.finish()) {
        // A reader such as `tcpdump -c 5` has all that it wanted.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        _ => Ok(Sending {
            queued: sending.offered,
            duration_ns: sending.duration_ns.max(1),
            ..sending
        }),
    }
}
