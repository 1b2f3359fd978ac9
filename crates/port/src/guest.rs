//! bpf/guest.bpf.c, on a virtual machine's own devices.

use aya::maps::PerCpuArray;
use aya::programs::links::FdLink;
use aya::{Ebpf, EbpfLoader, include_bytes_aligned};
use hopbench_model::modes::XdpMode;

use crate::{OpenError, xdp};

pub struct GuestProgram {
    _links: Vec<FdLink>,
    object: Ebpf,
}

impl GuestProgram {
    /// Attaches the program to `devices`. It sends frames back on `out`, or drops them if that is
    /// `None`. With `own_mac`, frames to any other MAC count as strays.
    pub fn attach(
        devices: &[&str],
        out: Option<&str>,
        own_mac: Option<[u8; 6]>,
    ) -> Result<Self, OpenError> {
        let out = out.map_or(Ok(0), crate::interface::interface_index)?;
        let mut object = EbpfLoader::new()
            .override_global("out_ifindex", &out, true)
            .override_global("own_mac", &own_mac.unwrap_or_default(), true)
            .load(include_bytes_aligned!(concat!(env!("OUT_DIR"), "/guest.o")))
            .map_err(OpenError::bpf("load the guest's program"))?;
        // virtio-net takes redirects only on a device that has a program itself.
        let _links = xdp::attach(
            xdp::load(&mut object, "hopbench_guest", false)?,
            devices,
            XdpMode::Native,
        )?;
        Ok(GuestProgram { _links, object })
    }

    /// The received frames that were not strays, and the strays.
    pub fn counts(&self) -> Result<[u64; 2], OpenError> {
        let failure = OpenError::bpf("read the guest's counts");
        let map = self.object.map("counts").expect("the program has this map");
        let map: PerCpuArray<_, u64> = map.try_into().map_err(&failure)?;
        let count = |kind| map.get(&kind, 0).map(|each| each.iter().sum()).map_err(&failure);
        Ok([count(0)?, count(1)?])
    }
}
