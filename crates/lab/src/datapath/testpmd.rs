//! DPDK's testpmd: the least that a DPDK program can do to a frame.

use hopbench_model::error::Result;
use hopbench_model::plan::Forwarding;
use hopbench_model::results::Observed;

use super::Datapath;
use crate::blueprint::Blueprint;
use crate::dpdk;
use crate::dpdk::Forwarded;
use crate::meter::{DatapathCounters, PollerCycles};
use crate::node::Node;
use crate::step::Step;

const NAME: &str = "testpmd";

pub struct Testpmd;

impl Datapath for Testpmd {
    fn steps(&self, lab: &Blueprint) -> Vec<Step> {
        let devices = lab.ports.iter().enumerate().filter(|(_, port)| port.address.is_none()).map(
            |(nth, port)| match &port.socket {
                Some(socket) if lab.is_memif(port) => dpdk::memif(nth, socket),
                Some(socket) => format!("net_vhost{nth},iface={socket},queues={}", lab.queues),
                None => dpdk::af_xdp(nth, port),
            },
        );
        let forwarding = lab.tuning.forwarding.unwrap_or(Forwarding::Io);
        let testpmd = dpdk::Testpmd {
            name: NAME.into(),
            is_chosen: true,
            devices: devices.collect(),
            ports: &lab.ports,
            cpus: lab.poller_cpus(),
            // Each port forwards to the next, and the last to the first.
            options: format!("--forward-mode={forwarding} --port-topology=chained"),
            ready: None,
        };
        vec![testpmd.daemon(lab), Step::Tell { daemon: NAME.into(), command: "start".into() }]
    }

    fn observe(&self, _lab: &Blueprint, node: &mut Node) -> Result<Observed> {
        let log = node.log_of(NAME)?;
        let version =
            log.split_once("RTE Version: '").and_then(|(_, rest)| rest.split('\'').next());
        Ok(version.map(|version| ("datapath_version".into(), version.into())).into_iter().collect())
    }

    fn counters(&self, lab: &Blueprint, node: &mut Node) -> Result<DatapathCounters> {
        let forwarded = Forwarded::by(NAME, node)?;
        let mut counters = DatapathCounters::default();
        let first = lab.dpdk_port(&lab.ports[0]);
        for (port, place) in lab.exits("testpmd.transmit_ring") {
            counters.add_drops(place, forwarded.dropped(lab.dpdk_port(port))?);
            counters.passed =
                Some([forwarded.received(first)?, forwarded.sent(lab.dpdk_port(port))?]);
        }
        for port in lab.ports.iter().filter(|port| port.address.is_some()) {
            counters.add_drops(
                &format!("{}.nic_ring", port.id),
                forwarded.missed(lab.dpdk_port(port))?,
            );
        }
        // It gives only the total, so its threads share that evenly.
        let cpus = lab.poller_cpus();
        let busy_ns = forwarded.busy_ns().or((forwarded.received(first)? == 0).then_some(0));
        let each = busy_ns.map(|busy_ns| PollerCycles::of_busy_ns(busy_ns / cpus.len() as u64));
        counters.pollers = cpus.iter().filter_map(|cpu| Some((cpu.0, each?))).collect();
        Ok(counters)
    }
}
