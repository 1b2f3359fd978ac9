//! How each datapath is started and asked. What it can do is declared in the model's `DatapathId`.

mod bridge;
mod command;
mod driver;
mod forwarder;
mod job;
mod object;
mod ovs;
mod route;
mod testpmd;

pub use command::setup;
pub use driver::Datapath;
use hopbench_model::plan::{DatapathId, Engine};
pub use ovs::{FlowFile, check_flows};

use crate::blueprint::Blueprint;
use crate::step::Step;

pub fn driver(datapath: DatapathId) -> &'static dyn Datapath {
    match datapath {
        DatapathId::None | DatapathId::Macvlan | DatapathId::External => &Absent,
        DatapathId::Tc => &object::Tc,
        DatapathId::Netkit => &object::Netkit,
        DatapathId::Bridge => &bridge::Bridge,
        DatapathId::Route => &route::Route,
        DatapathId::Xdp => &forwarder::Forwarder(Engine::Xdp),
        DatapathId::AfXdp => &forwarder::Forwarder(Engine::AfXdp),
        DatapathId::OvsKernel => &ovs::Ovs::Kernel,
        DatapathId::OvsAfxdp => &ovs::Ovs::AfXdp,
        DatapathId::OvsDpdk => &ovs::Ovs::Dpdk,
        DatapathId::Testpmd => &testpmd::Testpmd,
        DatapathId::Command => &command::Command,
    }
}

/// There is nothing to start: the wire is bare or is all that it takes, or the datapath is already running.
struct Absent;

impl Datapath for Absent {
    fn steps(&self, _lab: &Blueprint) -> Vec<Step> {
        Vec::new()
    }
}
