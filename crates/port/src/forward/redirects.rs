//! Counts failed redirects, with bpf/redirects.bpf.c.

use aya::maps::{HashMap, PerCpuArray};
use aya::{Ebpf, include_bytes_aligned};

use super::{Count, Counts};
use crate::{OpenError, trace};

/// The default value has no tracing program attached.
#[derive(Default)]
pub(super) struct Redirects {
    object: Option<Ebpf>,
    slots: u32,
}

impl Redirects {
    pub fn watch(names: &[&str]) -> Result<Redirects, OpenError> {
        let object = trace::attach(
            include_bytes_aligned!(concat!(env!("OUT_DIR"), "/redirects.o")),
            "trace redirects",
        )?;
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
