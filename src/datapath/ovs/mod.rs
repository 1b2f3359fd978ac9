//! A private Open vSwitch: with the kernel's datapath, or its own on AF_XDP or DPDK ports.
//!
//! The datapath's side has a /run of its own, so the usual paths lead to this instance alone.

mod rules;
mod statistics;
mod steps;

use hopbench_traffic::FrameSize;

pub use rules::check_flows;

use super::Datapath;
use crate::error::Result;
use crate::lab::process::{Invocation, Program};
use crate::lab::room::Room;
use crate::lab::step::Step;
use crate::lab::{Blueprint, dpdk, veth};
use crate::meter::{DatapathCounters, number_after};
use crate::plan::{Named, Rules, Setup, Topology, Tunable, Wire};
use crate::results::{Observed, UPCALL_LOST};

const FOLDER: &str = "/run/openvswitch";

#[derive(Clone, Copy, PartialEq)]
pub enum Ovs {
    Kernel,
    AfXdp,
    Dpdk,
}

impl Ovs {
    fn program(self, name: &'static str, arguments: impl AsRef<str>) -> Invocation {
        let package =
            if self == Ovs::Dpdk { "openvswitch-switch-dpdk" } else { "openvswitch-switch" };
        let invocation = Program { name, package }.with(arguments);
        ["OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR"]
            .iter()
            .fold(invocation, |i, name| i.env(name, FOLDER))
    }
}

impl Datapath for Ovs {
    fn name(&self) -> &'static str {
        match self {
            Ovs::Kernel => "ovs-kernel",
            Ovs::AfXdp => "ovs-afxdp",
            Ovs::Dpdk => "ovs-dpdk",
        }
    }

    fn default_wire(&self) -> Wire {
        if *self == Ovs::Dpdk { Wire::Virtio } else { Wire::Veth }
    }

    fn lacks(&self, setup: &Setup) -> Option<String> {
        match self {
            Ovs::Kernel if setup.tuning.pmd_cores > 1 || setup.tuning.queue_affinity.is_some() => {
                Some("PMDs".into())
            }
            Ovs::Kernel | Ovs::AfXdp => super::lacks_beside(Rules::ALL, setup),
            Ovs::Dpdk if setup.topology == Topology::Loop => Some("topology loop".into()),
            Ovs::Dpdk => dpdk::lacks(setup),
        }
    }

    fn takes(&self, tunable: Tunable) -> bool {
        matches!(tunable, Tunable::Program | Tunable::Ovs)
    }

    fn takes_bond(&self) -> bool {
        *self == Ovs::Kernel
    }

    fn uses_sockets(&self) -> bool {
        self.uses_xdp()
    }

    fn uses_xdp(&self) -> bool {
        *self != Ovs::Kernel
    }

    fn largest_frame(&self, wire: Wire) -> FrameSize {
        match self {
            Ovs::Kernel => FrameSize::MAX,
            // Its buffers have 2048 bytes, of which XDP's headroom takes 256 and its own 128.
            Ovs::AfXdp => FrameSize::holding(2048 - 256 - 128),
            Ovs::Dpdk => dpdk::largest_frame(wire),
        }
    }

    fn poller_name(&self) -> Option<&'static str> {
        (*self != Ovs::Kernel).then_some("pmd-c")
    }

    fn steps(&self, lab: &Blueprint) -> Vec<Step> {
        [self.start(lab), self.connect(lab), self.rules(lab)].concat()
    }

    fn counters(&self, lab: &Blueprint, room: &mut Room) -> Result<DatapathCounters> {
        let shown = room.run(&self.program("ovs-appctl", "dpctl/show --statistics"))?;
        let mut counters = DatapathCounters::default();
        counters.add_drops(UPCALL_LOST, number_after(&shown, "lost:")?);
        // The kernel's datapath has no rings of its own.
        for (port, place) in lab.exits("ovs.transmit_ring").filter(|_| *self != Ovs::Kernel) {
            let name = &lab.ports[port].name;
            let mut drops = statistics::of_port(&shown, name, "TX", "dropped:")?;
            if *self == Ovs::AfXdp {
                // It adds the kernel's count to its own, and the wire already has that.
                drops = drops.wrapping_sub(veth::transmit_drops(room, name)?);
            }
            counters.add_drops(place, drops);
            let passed = [(&lab.ports[0].name, "RX"), (name, "TX")];
            let [came, left] =
                passed.map(|(port, way)| statistics::of_port(&shown, port, way, "packets:"));
            counters.passed = Some([came?, left?]);
        }

        for (nth, port) in lab.ports.iter().enumerate().filter(|(_, port)| port.address.is_some()) {
            let missed = statistics::of_port(&shown, &port.name, "RX", "dropped:")?;
            counters.add_drops(&format!("port{nth}.nic_ring"), missed);
        }

        // An OVS that lacks one of these is still measured. Those counts are then unknown, and its cost a bound.
        let mut ask =
            |program, command| room.run(&self.program(program, command)).unwrap_or_default();
        let threads = ask("ovs-appctl", "dpif-netdev/pmd-stats-show");
        counters.pollers = statistics::pollers(&threads);
        counters.ovs = Some(statistics::read(
            statistics::Shown {
                datapath: &shown,
                threads: &threads,
                queues: &ask("ovs-appctl", "dpif-netdev/pmd-rxq-show"),
                ports: &ask("ovs-ofctl", "--protocols=OpenFlow14 dump-ports br0"),
                macs: &ask("ovs-appctl", "fdb/stats-show br0"),
            },
            &lab.ports,
        ));
        Ok(counters)
    }

    fn observe(&self, _lab: &Blueprint, room: &mut Room) -> Result<Observed> {
        let version = room.run(&self.program("ovs-appctl", "version"))?;
        let flows = number_after(&room.run(&self.program("ovs-appctl", "dpctl/show"))?, "flows:")?;
        Ok(Observed::from([
            ("datapath_version".into(), version.lines().next().unwrap_or_default().into()),
            ("datapath_flows".into(), flows.into()),
        ]))
    }
}
