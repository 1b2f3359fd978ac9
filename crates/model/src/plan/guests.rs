//! What sits behind the datapath's guest ports.

use serde::{Deserialize, Serialize};
use serde_with::{As, DisplayFromStr};

use super::{Accel, Guest, GuestApp, Topology, VirtioPath};
use crate::ring::RingLayout;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guests {
    pub kind: Guest,
    pub count: u32,
    /// With two, a guest receives on one and sends on the other.
    pub ports: u32,
    /// `None` unless testpmd runs in it.
    pub path: Option<VirtioPath>,
    /// `None` unless it is a virtual machine.
    pub vm: Option<Vm>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vm {
    pub app: GuestApp,
    pub vcpus: u32,
    #[serde(with = "As::<DisplayFromStr>")]
    pub ring: RingLayout,
    pub ring_size: u32,
    pub accel: Accel,
}

const MERGEABLE: RingLayout = RingLayout { packed: false, in_order: false, mergeable: true };

impl Guests {
    pub(super) fn of_kind(kind: Guest, topology: Topology) -> Guests {
        let app = if topology == Topology::Pv { GuestApp::Drop } else { GuestApp::MacSwap };
        let vm = Vm { app, vcpus: 1, ring: MERGEABLE, ring_size: 256, accel: Accel::Auto };
        let path = (kind == Guest::Testpmd).then_some(VirtioPath::Mergeable);
        Guests { kind, path, vm: (kind == Guest::Qemu).then_some(vm), count: 1, ports: 1 }
    }

    pub(super) fn set_app(&mut self, app: GuestApp) {
        if let Some(vm) = &mut self.vm {
            vm.app = app;
            self.path = (app == GuestApp::Testpmd).then_some(VirtioPath::Mergeable);
        }
    }

    /// In a virtual machine, the device's features are what make DPDK take a path.
    pub(super) fn set_path(&mut self, path: VirtioPath) {
        self.path = self.path.and(Some(path));
        if self.path.is_some()
            && let Some(vm) = self.vm.as_mut()
        {
            vm.ring = match path {
                VirtioPath::Mergeable => MERGEABLE,
                VirtioPath::NonMergeable | VirtioPath::Vectorised => RingLayout::default(),
                VirtioPath::InOrder => RingLayout { in_order: true, ..MERGEABLE },
                VirtioPath::Packed => RingLayout { packed: true, ..MERGEABLE },
            };
        }
    }

    /// The CPUs that each should have. A virtual machine's last is for QEMU's own threads and vhost's.
    pub fn cpus_each(self) -> usize {
        self.vm.map_or(usize::from(self.kind == Guest::Testpmd), |vm| vm.vcpus as usize + 1)
    }
}
