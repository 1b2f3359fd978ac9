//! The datapaths, and what each can do. How one is started is in the lab's `datapath`.

use hopbench_traffic::FrameSize;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, VariantArray};

use super::names::Rules;
use super::tuning::Tunable;
use super::wires::Wire;
use crate::choice::chosen_by_name;
use crate::modes::{FRAMING, ONE_BUFFER};

/// In the order in which they are run and listed.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum DatapathId {
    None,
    Bridge,
    Route,
    /// A BPF program on each port's ingress.
    Tc,
    Macvlan,
    Netkit,
    Xdp,
    AfXdp,
    OvsKernel,
    OvsAfxdp,
    OvsDpdk,
    Testpmd,
    /// The user's own program.
    Command,
    External,
}

chosen_by_name!(DatapathId: "datapath");

/// The kind of device that a container is given.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum ContainerLink {
    Veth,
    /// It sits on the datapath's first port, and there is no second.
    Macvlan,
    Netkit,
}

/// Ask a datapath for these, and not for its name.
pub struct Abilities {
    /// What the help says of it, if its name is not enough.
    pub note: Option<&'static str>,
    /// It needs nothing from the user.
    pub is_own: bool,
    /// It is measured when no datapath is named.
    pub is_usual: bool,
    /// `None` if it cannot reach a container's plain device.
    pub container_link: Option<ContainerLink>,
    /// The kernel does all its work, as each frame comes.
    pub is_in_kernel: bool,
    pub default_wire: Wire,
    pub default_rules: Rules,
    /// The settings of its own that it has.
    pub tunables: &'static [Tunable],
    /// It reaches guests by vhost-user, and not by taps.
    pub takes_vhost_user: bool,
    /// It makes its vhost-user sockets. Otherwise it connects to them.
    pub is_vhost_server: bool,
    /// It can drive a NIC with a driver of its own.
    pub takes_pci_address: bool,
    /// Its first port may be a bond of the kernel's.
    pub takes_bond: bool,
    /// It has an XDP program on an interface, and so takes `--xdp-mode`.
    pub uses_xdp: bool,
    /// It has an AF_XDP socket on each of an interface's queues.
    pub uses_sockets: bool,
    /// Even from port to port, it looks each frame's MACs up.
    pub forwards_by_mac: bool,
    /// It can take a VLAN's tag off for a guest.
    pub knows_vlans: bool,
    /// It does not see a tag that the NIC has taken out of a frame.
    pub needs_tags_in_frames: bool,
    /// All its ports must have the same number of queues.
    pub needs_equal_queues: bool,
    /// The first frame of each flow takes a slow path.
    pub caches_flows: bool,
    /// What the names of its threads that spin have in them. Empty for any name.
    pub poller_name: Option<&'static str>,
    /// On a wire of interfaces. Over virtio, any datapath takes the largest.
    pub largest_frame: fn() -> FrameSize,
    /// About how long its lab takes to build and remove.
    pub start_up_ms: u64,
}

const KERNEL: Abilities = Abilities {
    note: None,
    is_own: true,
    is_usual: true,
    container_link: Some(ContainerLink::Veth),
    is_in_kernel: true,
    default_wire: Wire::Veth,
    default_rules: Rules::Port,
    tunables: &[],
    takes_vhost_user: false,
    is_vhost_server: false,
    takes_pci_address: false,
    takes_bond: false,
    uses_xdp: false,
    uses_sockets: false,
    forwards_by_mac: false,
    knows_vlans: true,
    needs_tags_in_frames: false,
    needs_equal_queues: false,
    caches_flows: false,
    poller_name: None,
    largest_frame: || FrameSize::MAX,
    start_up_ms: 400,
};

const FORWARDER: Abilities = Abilities {
    takes_bond: true,
    uses_xdp: true,
    needs_tags_in_frames: true,
    container_link: None,
    ..KERNEL
};

/// They neither look at a VLAN's tag nor take it off.
const TO_CONTAINER: Abilities = Abilities { is_usual: false, knows_vlans: false, ..KERNEL };

const DPDK: Abilities = Abilities {
    default_wire: Wire::Virtio,
    container_link: None,
    is_in_kernel: false,
    takes_vhost_user: true,
    takes_pci_address: true,
    uses_xdp: true,
    uses_sockets: true,
    largest_frame: || FrameSize::STANDARD,
    start_up_ms: 1500,
    ..KERNEL
};

const OVS_TUNABLES: &[Tunable] = &[Tunable::Program, Tunable::Ovs];

/// The longest frame of an MTU that fits one AF_XDP buffer.
pub(super) fn one_buffer() -> FrameSize {
    FrameSize::filling(ONE_BUFFER - FRAMING)
}

impl std::ops::Deref for DatapathId {
    type Target = Abilities;

    fn deref(&self) -> &Abilities {
        match self {
            DatapathId::None => {
                &Abilities { note: Some("the bare wire"), container_link: None, ..KERNEL }
            }
            DatapathId::Bridge => &Abilities { takes_bond: true, forwards_by_mac: true, ..KERNEL },
            DatapathId::Route => {
                &Abilities { takes_bond: true, default_rules: Rules::L3, ..KERNEL }
            }
            DatapathId::Tc => {
                &Abilities { note: Some("BPF redirect"), tunables: &[Tunable::Tc], ..TO_CONTAINER }
            }
            DatapathId::Macvlan => &Abilities {
                container_link: Some(ContainerLink::Macvlan),
                forwards_by_mac: true,
                ..TO_CONTAINER
            },
            DatapathId::Netkit => {
                &Abilities { container_link: Some(ContainerLink::Netkit), ..TO_CONTAINER }
            }
            DatapathId::Xdp => &Abilities { tunables: &[Tunable::XdpObject], ..FORWARDER },
            DatapathId::AfXdp => &Abilities {
                uses_sockets: true,
                largest_frame: one_buffer,
                is_in_kernel: false,
                ..FORWARDER
            },
            DatapathId::OvsKernel => &Abilities {
                tunables: OVS_TUNABLES,
                caches_flows: true,
                takes_bond: true,
                ..KERNEL
            },
            DatapathId::OvsAfxdp => &Abilities {
                tunables: OVS_TUNABLES,
                caches_flows: true,
                uses_xdp: true,
                uses_sockets: true,
                container_link: None,
                is_in_kernel: false,
                poller_name: Some("pmd-c"),
                // Its buffers have 2048 bytes, of which XDP's headroom takes 256 and its own 128.
                largest_frame: || FrameSize::holding(2048 - 256 - 128),
                ..KERNEL
            },
            DatapathId::OvsDpdk => &Abilities {
                tunables: OVS_TUNABLES,
                caches_flows: true,
                poller_name: Some("pmd-c"),
                ..DPDK
            },
            DatapathId::Testpmd => &Abilities {
                tunables: &[Tunable::Program, Tunable::Forwarding],
                is_vhost_server: true,
                knows_vlans: false,
                needs_equal_queues: true,
                // DPDK names its threads through /proc, which in the lab's PID namespace is not theirs.
                poller_name: Some(""),
                ..DPDK
            },
            DatapathId::Command => &Abilities {
                is_own: false,
                is_usual: false,
                tunables: &[Tunable::Command],
                is_vhost_server: true,
                ..KERNEL
            },
            DatapathId::External => &Abilities {
                note: Some("what is already between the tester's NICs"),
                is_own: false,
                is_usual: false,
                container_link: None,
                is_in_kernel: false,
                default_wire: Wire::Nic,
                ..KERNEL
            },
        }
    }
}

impl DatapathId {
    pub fn usual() -> impl Iterator<Item = DatapathId> {
        DatapathId::VARIANTS.iter().copied().filter(|datapath| datapath.is_usual)
    }

    /// Whether it has no way to a far end that is a wire.
    pub fn needs_container(self) -> bool {
        self.container_link.is_some_and(|link| link != ContainerLink::Veth)
    }

    pub fn takes(self, tunable: Tunable) -> bool {
        self.tunables.contains(&tunable)
    }

    pub fn largest_frame_on(self, wire: Wire) -> FrameSize {
        if wire.has_interfaces { (self.largest_frame)() } else { FrameSize::MAX }
    }
}
