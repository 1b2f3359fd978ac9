//! The wires, and what each gives. How one is laid is in the lab's `wire`.

use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, VariantArray};

use crate::choice::chosen_by_name;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Wire {
    Veth,
    Virtio,
    Memif,
    Nic,
}

chosen_by_name!(Wire: "wire");

/// Ask a wire for these, and not for its name.
pub struct WireAbilities {
    /// Its ports are the kernel's interfaces, and its ends have network stacks. Otherwise they are sockets for shared memory.
    pub has_interfaces: bool,
    /// Its ports take `--queues`.
    pub has_queues: bool,
    /// Its ports are the user's, named in a testbed.
    pub needs_testbed: bool,
    /// Work follows its interrupts and belongs to no thread, so spinners measure the cost.
    pub has_interrupts: bool,
    /// The bare wire has a cost of its own, which is shown beside each datapath's.
    pub has_floor: bool,
    /// It copies each frame to make room for XDP.
    pub copies_for_xdp: bool,
    /// Its first port may be a bond.
    pub takes_bond: bool,
}

impl std::ops::Deref for Wire {
    type Target = WireAbilities;

    fn deref(&self) -> &WireAbilities {
        const SOCKETS: WireAbilities = WireAbilities {
            has_interfaces: false,
            has_queues: true,
            needs_testbed: false,
            has_interrupts: false,
            has_floor: false,
            copies_for_xdp: false,
            takes_bond: false,
        };
        const INTERFACES: WireAbilities = WireAbilities { has_interfaces: true, ..SOCKETS };
        match self {
            Wire::Veth => &WireAbilities {
                has_queues: false,
                has_floor: true,
                copies_for_xdp: true,
                takes_bond: true,
                ..INTERFACES
            },
            // All of its cost is the datapath's own vhost code, so it has no floor.
            Wire::Virtio => &SOCKETS,
            Wire::Memif => &WireAbilities { has_queues: false, ..SOCKETS },
            Wire::Nic => &WireAbilities { needs_testbed: true, has_interrupts: true, ..INTERFACES },
        }
    }
}
