//! Our own forwarders, run as a user would run `hopbench forward`; or the user's XDP program.

use hopbench_forward::READY;
use hopbench_forward::summary::{PortCounts, Summary};
use hopbench_host::process::HOPBENCH;
use hopbench_model::error::{Context, Result};
use hopbench_model::modes::XdpMode;
use hopbench_model::plan::{Engine, PortId, Rules};
use hopbench_model::results::Observed;
use hopbench_port::object::Hook;

use super::{Datapath, object};
use crate::blueprint::{Blueprint, DatapathPort};
use crate::meter::DatapathCounters;
use crate::node::{ERROR_AS_JSON, Node};
use crate::step::Step;
use crate::veth::{transmit_drops, xdp_passes};

const DAEMON: &str = "forward";
const TABLE: &str = "/run/table.toml";

pub struct Forwarder(pub Engine);

/// `None` for a cross-connect.
fn table(lab: &Blueprint) -> Option<String> {
    let (name, mut text) = (|port: PortId| &lab.port(port).name, String::new());
    if lab.rules == Rules::L3 {
        for (prefix, port) in &lab.routes {
            let (port, hop) = (name(*port), lab.next_hop(*port));
            text +=
                &format!("[[route]]\nprefix = '{prefix}'\nport = '{port}'\nnext-hop = '{hop}'\n");
        }
        return Some(text);
    }
    let guests = lab.guests?;
    text += "[ports]\n";
    let uplink = name(lab.graph.entry());
    if guests.count == 1 {
        text += &format!("{uplink} = {{ default = '{}' }}\n", name(PortId::Guest(0)));
    }
    for DatapathPort { name, .. } in lab.ports.iter().filter(|port| port.id.faces_guest()) {
        text += &match lab.access_vlan() {
            Some(vlan) => format!("{name} = {{ default = '{uplink}', vlan = {vlan} }}\n"),
            None => format!("{name} = {{ default = '{uplink}' }}\n"),
        };
    }
    for (mac, port) in &lab.stations {
        text += &format!("[[mac]]\naddress = '{mac}'\nport = '{}'\n", name(*port));
    }
    Some(text)
}

fn summary(node: &mut Node) -> Result<Summary> {
    serde_json::from_str(&node.prod(DAEMON)?).cannot("read the forwarder's counts")
}

impl Datapath for Forwarder {
    fn steps(&self, lab: &Blueprint) -> Vec<Step> {
        let mode = lab.xdp_mode.expect("a datapath that uses XDP is given a mode");
        if let Some(object) = &lab.tuning.xdp_object {
            return object::users(lab, object, Hook::Xdp(mode));
        }
        let table = table(lab).map(|text| Step::WriteFile { path: TABLE.into(), text });
        let invocation = HOPBENCH
            .with(format!("forward {} --json --xdp-mode {mode}", self.0))
            .at(Some("/proc/self/exe".into()))
            .env(ERROR_AS_JSON, "1")
            .words(lab.ports.iter().map(|port| &port.name))
            .words(table.iter().flat_map(|_| ["--table", TABLE]))
            .words((table.is_none() && lab.ports.len() == 1).then_some("--reflect"))
            // The lab has set them, but a NIC that always takes tags out of frames must be refused.
            .words((!lab.has_hardware_ports() || lab.vlan.is_none()).then_some("--keep-offloads"));
        let cpus = lab.placement.datapath.clone();
        let start = [
            Step::Daemon { name: DAEMON.into(), invocation, cpus, ready: None },
            Step::Await { daemon: DAEMON.into(), words: READY.into(), seconds: 10 },
        ];
        table.into_iter().chain(start).collect()
    }

    /// The wire's own counters have all the other drops.
    fn counters(&self, lab: &Blueprint, node: &mut Node) -> Result<DatapathCounters> {
        let mut counters = DatapathCounters::default();
        if lab.tuning.xdp_object.is_some() {
            if lab.xdp_mode == Some(XdpMode::Native) && !lab.has_hardware_ports() {
                counters.xdp_passes = Some(xdp_passes(node, &lab.ports[0].name)?);
            }
            return Ok(counters);
        }
        if self.0 == Engine::AfXdp {
            let ports = summary(node)?.ports;
            counters.add_drops(
                "af-xdp.transmit_ring",
                ports.iter().map(|port| port.send_drops["ring_full"]).sum(),
            );
        } else if lab.has_hardware_ports() {
            // No NIC's driver has these among its standard counters.
            for (DatapathPort { id, .. }, counts) in lab.ports.iter().zip(summary(node)?.ports) {
                if let Some(&frames) = counts.send_drops.get("redirect_failed")
                    && !id.faces_guest()
                {
                    counters.add_drops(&format!("{id}.redirect_failed"), frames);
                }
            }
        }
        if self.0 == Engine::Xdp
            && lab.taps().next().is_some()
            && lab.xdp_mode == Some(XdpMode::Native)
        {
            // A tap counts only the first frame of a batch that it has no room for.
            let Summary { ports, counts_failed_redirects, .. } = summary(node)?;
            let is_tap = |port: &&PortCounts| {
                counts_failed_redirects && lab.taps().any(|tap| tap == port.name)
            };
            for PortCounts { name, send_drops, .. } in ports.iter().filter(is_tap) {
                let uncounted =
                    send_drops["redirect_failed"].wrapping_sub(transmit_drops(node, name)?);
                counters.add_drops(lab.guest_ring(), uncounted);
            }
        }
        Ok(counters)
    }

    fn observe(&self, lab: &Blueprint, node: &mut Node) -> Result<Observed> {
        if lab.tuning.xdp_object.is_some() {
            return Ok(Observed::new());
        }
        let Summary { entries, zero_copy, .. } = summary(node)?;
        let entries = entries.map(|entries| ("table_entries".into(), entries.into()));
        Ok(entries
            .into_iter()
            .chain(zero_copy.map(|is| ("datapath_zero_copy".into(), is.into())))
            .collect())
    }
}
