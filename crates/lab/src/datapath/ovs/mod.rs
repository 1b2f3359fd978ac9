//! A private Open vSwitch: with the kernel's datapath, or its own on AF_XDP or DPDK ports.
//!
//! The datapath's side has a /run of its own, so the usual paths lead to this instance alone.

mod control;
mod flow_file;
mod job;
mod loading;
mod pmds;
mod rule_drops;
mod rules;
mod statistics;
mod steps;

pub use flow_file::FlowFile;
use hopbench_host::process::{Invocation, Program};
use hopbench_model::error::Result;
use hopbench_model::plan::Rules;
use hopbench_model::results::{OVS_DROP, Observed, UPCALL_LOST};
pub use loading::check_flows;

use super::Datapath;
use crate::blueprint::Blueprint;
use crate::meter::{DatapathCounters, Pollers, Table, number_after};
use crate::node::Node;
use crate::step::Step;
use crate::veth;

const FOLDER: &str = "/run/openvswitch";
const DAEMON: &str = "ovs-vswitchd";

#[derive(Clone, Copy, PartialEq)]
pub enum Ovs {
    Kernel,
    AfXdp,
    Dpdk,
}

impl Ovs {
    fn program(
        self,
        lab: &Blueprint,
        name: &'static str,
        arguments: impl AsRef<str>,
    ) -> Invocation {
        let package =
            if self == Ovs::Dpdk { "openvswitch-switch-dpdk" } else { "openvswitch-switch" };
        let invocation =
            Program { name, package }.with(arguments).of_release(lab.tuning.release.as_ref());
        ["OVS_RUNDIR", "OVS_DBDIR", "OVS_LOGDIR"]
            .iter()
            .fold(invocation, |i, name| i.env(name, FOLDER))
    }
}

impl Datapath for Ovs {
    fn steps(&self, lab: &Blueprint) -> Vec<Step> {
        [self.start(lab), self.connect(lab), self.rules(lab)].concat()
    }

    fn counters(&self, lab: &Blueprint, node: &mut Node) -> Result<DatapathCounters> {
        let shown = control::ask(node, "dpctl/show --statistics")?;
        let mut counters = DatapathCounters::default();
        counters.add_drops(UPCALL_LOST, number_after(&shown, "lost:")?);
        // The kernel's datapath has no rings of its own.
        if *self != Ovs::Kernel {
            for (port, place) in lab.exits("ovs.transmit_ring") {
                let name = &port.name;
                let mut drops = statistics::of_port(&shown, name, "TX", "dropped:")?;
                if *self == Ovs::AfXdp {
                    // It adds the kernel's count to its own, and the wire already has that.
                    drops = drops.wrapping_sub(veth::transmit_drops(node, name)?);
                }
                counters.add_drops(place, drops);
                let passed = [(&lab.ports[0].name, "RX"), (name, "TX")];
                let [came, left] =
                    passed.map(|(port, way)| statistics::of_port(&shown, port, way, "packets:"));
                counters.passed = Some([came?, left?]);
            }
        }

        for port in lab.ports.iter().filter(|port| port.address.is_some()) {
            let missed = statistics::of_port(&shown, &port.name, "RX", "dropped:")?;
            counters.add_drops(&format!("{}.nic_ring", port.id), missed);
        }

        if lab.rules == Rules::File || lab.rules.tracks_connections() || lab.tuning.setup.is_some()
        {
            // That takes up to half a second, so it is done only when more frames have vanished inside the switch.
            let vanished = statistics::vanished(&shown, lab, &counters);
            if vanished != node.rule_drops.0 {
                node.rule_drops = (vanished, self.rule_drops(lab, node)?);
            }
            counters.drops.extend(node.rule_drops.1.clone());
        }

        // An OVS that lacks one of these is still measured. Those counts are then unknown, and its cost a bound.
        let ports = self.program(lab, "ovs-ofctl", "--protocols=OpenFlow14 dump-ports br0");
        let ports = node.run(&ports).unwrap_or_default();
        let threads = control::ask(node, pmds::SHOW).unwrap_or_default();
        let threads = pmds::read(node, &threads)?;
        let mut ask = |command| control::ask(node, command).unwrap_or_default();
        counters.pollers = pmds::pollers(&threads);
        counters.ovs = Some(statistics::read(
            statistics::Shown {
                datapath: &shown,
                threads: &threads,
                queues: &ask("dpif-netdev/pmd-rxq-show"),
                ports: &ports,
                macs: &ask("fdb/stats-show br0"),
            },
            &lab.ports,
        ));
        Ok(counters)
    }

    fn count_reasons(&self, node: &mut Node, counters: &mut DatapathCounters) -> Result<()> {
        for line in control::ask(node, "coverage/show")?.lines() {
            let name = line.split(' ').next().unwrap_or_default();
            if let Some(reason) =
                name.strip_prefix("datapath_drop_").or(name.strip_prefix("drop_action_"))
            {
                counters.add_drops(&format!("{OVS_DROP}{reason}"), number_after(line, "total:")?);
            }
        }
        Ok(())
    }

    fn table(&self, node: &mut Node) -> Result<Option<Table>> {
        if *self == Ovs::Kernel {
            return Ok(Table::of_kernel());
        }
        let mut ask = |what| number_after(&control::ask(node, what)?, "");
        Ok(Some(Table {
            entries: ask("dpctl/ct-get-nconns")?,
            limit: ask("dpctl/ct-get-maxconns")?,
            ..Table::default()
        }))
    }

    fn flush_table(&self, node: &mut Node) -> Result<()> {
        control::ask(node, "dpctl/flush-conntrack").map(drop)
    }

    fn pollers(&self, _lab: &Blueprint, node: &mut Node) -> Result<Pollers> {
        let threads = control::ask(node, pmds::SHOW)?;
        pmds::read(node, &threads).map(|threads| pmds::pollers(&threads))
    }

    fn observe(&self, _lab: &Blueprint, node: &mut Node) -> Result<Observed> {
        let version = control::ask(node, "version")?;
        let flows = number_after(&control::ask(node, "dpctl/show")?, "flows:")?;
        Ok(Observed::from([
            ("datapath_version".into(), version.lines().next().unwrap_or_default().into()),
            ("datapath_flows".into(), flows.into()),
        ]))
    }
}
