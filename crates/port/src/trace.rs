//! Follows test frames through the kernel, with bpf/trace.bpf.c.

use std::os::unix::fs::MetadataExt;

use aya::maps::HashMap;
use aya::programs::BtfTracePoint;
use aya::{Btf, Ebpf, EbpfLoader, include_bytes_aligned};

use crate::OpenError;

/// Attaches each of an object's programs to the tracepoint of its name, for the calling thread's network namespace.
pub(crate) fn attach(object: &[u8], action: &'static str) -> Result<Ebpf, OpenError> {
    let attach = || -> Result<Ebpf, Box<dyn std::error::Error + Send + Sync>> {
        let (kernel, namespace) =
            (Btf::from_sys_fs()?, std::fs::metadata("/proc/thread-self/ns/net")?.ino() as u32);
        let mut object = EbpfLoader::new()
            .btf(Some(&kernel))
            .override_global("namespace", &namespace, true)
            .load(object)?;
        for (tracepoint, program) in object.programs_mut() {
            let program: &mut BtfTracePoint = program.try_into()?;
            program.load(tracepoint, &kernel)?;
            program.attach()?;
        }
        Ok(object)
    };
    attach().map_err(|source| OpenError::Bpf { action, source })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Happening {
    Received,
    Sent,
    Dropped { reason: u32, location: u64 },
    Redirected,
    NotRedirected { errno: i32 },
    Aborted,
}

pub struct Event {
    pub what: Happening,
    pub device: String,
    pub frames: u64,
}

/// It traces until it is dropped.
pub struct FrameTracer(Ebpf);

impl FrameTracer {
    pub fn attach() -> Result<FrameTracer, OpenError> {
        attach(include_bytes_aligned!(concat!(env!("OUT_DIR"), "/trace.o")), "trace frames")
            .map(FrameTracer)
    }

    /// What last happened is last.
    pub fn events(&self) -> Result<Vec<Event>, OpenError> {
        let failure = OpenError::bpf("read the traced frames");
        let map: HashMap<_, [u8; 32], [u64; 2]> =
            self.0.map("events").expect("it has the map").try_into().map_err(&failure)?;
        let mut all = map.iter().collect::<Result<Vec<_>, _>>().map_err(&failure)?;
        all.sort_by_key(|(_, [_, last_ns])| *last_ns);
        let event = |(key, [frames, _]): ([u8; 32], [u64; 2])| {
            let ([kind, detail, ..], [_, location, ..]): ([i32; 8], [u64; 4]) =
                (zerocopy::transmute!(key), zerocopy::transmute!(key));
            let kinds = [
                Happening::Received,
                Happening::Sent,
                Happening::Dropped { reason: detail as u32, location },
                Happening::Redirected,
                Happening::NotRedirected { errno: detail.saturating_neg() },
                Happening::Aborted,
            ];
            Event {
                what: kinds[kind as usize],
                device: String::from_utf8_lossy(&key[16..]).trim_end_matches('\0').into(),
                frames,
            }
        };
        Ok(all.into_iter().map(event).collect())
    }
}
