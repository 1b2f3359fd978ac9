//! The things that are measured. A new one is a file here and a line in [`DatapathId::ALL`].

mod bridge;
mod command;
mod external;
mod forwarder;
mod none;
mod ovs;
mod route;
mod testpmd;

use std::fmt;
use std::str::FromStr;

use hopbench_traffic::FrameSize;
pub use ovs::check_flows;
use serde_with::{DeserializeFromStr, SerializeDisplay};

use crate::error::{Result, first_fault};
use crate::lab::Blueprint;
use crate::lab::room::Room;
use crate::lab::step::Step;
use crate::meter::DatapathCounters;
use crate::plan::{Engine, Guest, Rules, Setup, Topology, Tunable, Wire};
use crate::results::Observed;

pub trait Datapath: Sync {
    fn name(&self) -> &'static str;

    fn default_wire(&self) -> Wire {
        Wire::Veth
    }

    /// Then it reaches guests by vhost-user, and takes a NIC by its PCI address.
    fn is_dpdk(&self) -> bool {
        self.default_wire() == Wire::Virtio
    }

    fn default_rules(&self) -> Rules {
        Rules::Port
    }

    /// What `setup` asks for that it does not have, as in "topology pvp".
    fn lacks(&self, setup: &Setup) -> Option<String>;

    fn takes(&self, _tunable: Tunable) -> bool {
        false
    }

    /// Whether it is `hopbench forward`, which needs the tags left in the frames.
    fn is_forwarder(&self) -> bool {
        false
    }

    /// Whether its first port may be a bond of the kernel's.
    fn takes_bond(&self) -> bool {
        false
    }

    /// Whether it has an XDP program on an interface, and so takes `--xdp-mode`.
    fn uses_xdp(&self) -> bool {
        false
    }

    /// Whether it has an AF_XDP socket on each of an interface's queues.
    fn uses_sockets(&self) -> bool {
        self.is_dpdk()
    }

    fn largest_frame(&self, _wire: Wire) -> FrameSize {
        FrameSize::MAX
    }

    /// What the names of its threads that spin have in them.
    fn poller_name(&self) -> Option<&'static str> {
        None
    }

    /// Whether it makes its vhost-user sockets. Otherwise it connects to them.
    fn is_vhost_server(&self) -> bool {
        false
    }

    /// What starts it in its namespace, where its ports are already up.
    fn steps(&self, lab: &Blueprint) -> Vec<Step>;

    /// What only it can count: drops that the wire does not see, and its poller's cycles.
    fn counters(&self, _lab: &Blueprint, _room: &mut Room) -> Result<DatapathCounters> {
        Ok(DatapathCounters::default())
    }

    /// What it says of itself. An error here means that it is not running as was asked.
    fn observe(&self, _lab: &Blueprint, _room: &mut Room) -> Result<Observed> {
        Ok(Observed::new())
    }
}

/// What a datapath lacks that has those `rules`, and no vhost-user ports.
fn lacks_beside(rules: &[Rules], setup: &Setup) -> Option<String> {
    first_lack([
        (setup.wire == Wire::Virtio, &format!("{} wire", setup.wire)),
        (setup.topology == Topology::Loop, "topology loop"),
        (setup.has_guest(Guest::Testpmd), "vhost-user port for a testpmd guest"),
        (setup.rules == Rules::File && !rules.contains(&Rules::File), "use for a file of flows"),
        (!rules.contains(&setup.rules), &format!("{} rules", setup.rules)),
    ])
}

fn first_lack<const N: usize>(lacks: [(bool, &str); N]) -> Option<String> {
    first_fault(lacks).map(String::from)
}

#[derive(Clone, Copy, SerializeDisplay, DeserializeFromStr)]
pub struct DatapathId(&'static dyn Datapath);

impl DatapathId {
    pub const NONE: DatapathId = DatapathId(&none::BareWire);
    pub const BRIDGE: DatapathId = DatapathId(&bridge::Bridge);

    pub const XDP: DatapathId = DatapathId(&forwarder::Forwarder(Engine::Xdp));
    pub const COMMAND: DatapathId = DatapathId(&command::Command);

    pub const EXTERNAL: DatapathId = DatapathId(&external::External);

    pub const ALL: &[DatapathId] = &[
        DatapathId::NONE,
        DatapathId::BRIDGE,
        DatapathId(&route::Route),
        DatapathId::XDP,
        DatapathId(&forwarder::Forwarder(Engine::AfXdp)),
        DatapathId(&ovs::Ovs::Kernel),
        DatapathId(&ovs::Ovs::AfXdp),
        DatapathId(&ovs::Ovs::Dpdk),
        DatapathId(&testpmd::Testpmd),
        DatapathId::COMMAND,
        DatapathId::EXTERNAL,
    ];

    /// Whether it needs nothing from the user.
    pub fn is_own(&self) -> bool {
        ![DatapathId::COMMAND, DatapathId::EXTERNAL].contains(self)
    }

    pub fn own() -> impl Iterator<Item = DatapathId> {
        DatapathId::ALL.iter().copied().filter(DatapathId::is_own)
    }
}

impl std::ops::Deref for DatapathId {
    type Target = dyn Datapath;

    fn deref(&self) -> &Self::Target {
        self.0
    }
}

impl PartialEq for DatapathId {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl fmt::Display for DatapathId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for DatapathId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DatapathId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        crate::plan::choose("datapath", text, DatapathId::ALL)
    }
}
