//! Counts failed redirects, with bpf/redirects.bpf.c.

use std::os::unix::fs::MetadataExt;

use aya::maps::{HashMap, PerCpuArray};
use aya::programs::BtfTracePoint;
use aya::{Btf, Ebpf, EbpfLoader, include_bytes_aligned};

use super::{Count, Counts};
use crate::OpenError;

/// The default value has no tracing program attached.
#[derive(Default)]
pub(super) struct Redirects {
    object: Option<Ebpf>,
    slots: u32,
}

fn attach() -> Result<Ebpf, Box<dyn std::error::Error + Send + Sync>> {
    let (kernel, namespace) =
        (Btf::from_sys_fs()?, std::fs::metadata("/proc/thread-self/ns/net")?.ino() as u32);
    let mut object = EbpfLoader::new()
        .btf(Some(&kernel))
        .override_global("namespace", &namespace, true)
        .load(include_bytes_aligned!(concat!(env!("OUT_DIR"), "/redirects.o")))?;
    for (tracepoint, program) in object.programs_mut() {
        let program: &mut BtfTracePoint = program.try_into()?;
        program.load(tracepoint, &kernel)?;
        program.attach()?;
    }
    Ok(object)
}

impl Redirects {
    pub fn watch(names: &[&str]) -> Result<Redirects, OpenError> {
        let object =
            attach().map_err(|source| OpenError::Bpf { action: "trace redirects", source })?;
        let mut redirects = Redirects { object: Some(object), slots: names.len() as u32 };
        for (slot, name) in names.iter().enumerate() {
            redirects.follow(crate::interface::interface_index(name)?, slot)?;
        }
        Ok(redirects)
    }

    /// Counts the failed redirects of the interface with ifindex `index` under `slot`.
    pub fn follow(&mut self, index: u32, slot: usize) -> Result<(), OpenError> {
        let slots = self.object.as_mut().and_then(|object| object.map_mut("slots"));
        HashMap::<_, u32, u32>::try_from(slots.expect("it watches its slots"))
            .and_then(|mut slots| slots.insert(index, slot as u32, 0))
            .map_err(OpenError::bpf("trace an interface's redirects"))
    }

    pub fn counts(&self) -> Result<Vec<Counts>, OpenError> {
        let failure = OpenError::bpf("read the failed redirects");
        let of_slot = |slot| {
            let map = self.object.as_ref().and_then(|object| object.map("failed"));
            let map: PerCpuArray<_, u64> =
                map.expect("it watches its slots").try_into().map_err(&failure)?;
            let mut counts = Counts::default();
            counts[Count::RedirectFailed] = map.get(&slot, 0).map_err(&failure)?.iter().sum();
            Ok(counts)
        };
        (0..self.slots).map(of_slot).collect()
    }
}
