//! Open vSwitch's flows. Its ports are numbered from 1, in the lab's order.

use std::io::Write;
use std::os::fd::AsRawFd;

use hopbench_model::error::{Context, Error, ErrorKind, Result};
use hopbench_model::plan::{Hop, PortId, Rules, RulesFile, Topology};
use hopbench_traffic::{FAR_END, NEAR_END};
use rustix::fs::{MemfdFlags, memfd_create};

use super::{FOLDER, Ovs};
use crate::blueprint::Blueprint;
use crate::step::Step;

const PROTOCOLS: &str = "--protocols=OpenFlow10,OpenFlow13,OpenFlow14,OpenFlow15";

/// Puts numbers in place of the words `port0`, `guest0` and so on.
fn numbered(flows: &str, number: impl Fn(PortId) -> Option<usize>) -> String {
    let is_break = |c: char| !c.is_alphanumeric() && c != '_';
    let piece = |piece: &str| {
        let (word, rest) = piece.split_at(piece.find(is_break).unwrap_or(piece.len()));
        let nth = |prefix| word.strip_prefix(prefix)?.parse().ok();
        let port =
            nth("port").map(PortId::Uplink).or(nth("guest").map(PortId::Guest)).and_then(&number);
        port.map_or(piece.into(), |port| format!("{port}{rest}"))
    };
    // OVS prints names in quotes, and takes no number in them.
    flows.replace('"', "").split_inclusive(is_break).map(piece).collect()
}

/// Has OVS read a user's flows, before any lab is built. A host without OVS skips its cases anyway.
pub fn check_flows(file: &RulesFile) -> Result<()> {
    let mut copy =
        std::fs::File::from(memfd_create("flows", MemfdFlags::CLOEXEC).cannot("copy the flows")?);
    copy.write_all(numbered(&file.text, |_| Some(1)).as_bytes()).cannot("copy the flows")?;
    let path = format!("/proc/{}/fd/{}", std::process::id(), copy.as_raw_fd());
    match Ovs::AfXdp.program("ovs-ofctl", format!("{PROTOCOLS} parse-flows {path}")).run() {
        Ok(output) if !output.contains("FLOW_MOD") => Err(Error::usage("it has no flows")),
        Err(error) if error.kind == ErrorKind::Failed => {
            let complaint = error.message.rsplit("ovs-ofctl: ").next().unwrap_or_default();
            Err(Error::usage(format!(
                "Open vSwitch says: {}",
                complaint.replace(&path, &file.path)
            )))
        }
        _ => Ok(()),
    }
}

/// `output` does nothing with a frame that came in on that port.
fn output(lab: &Blueprint, port: PortId) -> String {
    if lab.ports.len() == 1 {
        "in_port".into()
    } else {
        format!("output:{}", lab.index_of(port) + 1)
    }
}

/// The flow of a hop under `port` rules. Several guests are told apart by their MACs.
fn cross_connect(lab: &Blueprint, Hop { from, to }: Hop) -> String {
    let mut flow = format!("in_port={}", lab.index_of(from) + 1);
    if lab.stations.len() > 1 {
        flow += &format!(",dl_dst={}", lab.next_hop(to));
    }
    let tagging = lab.access_vlan().map(|vlan| match to {
        PortId::Guest(_) => "strip_vlan".into(),
        PortId::Uplink(_) => format!("mod_vlan_vid:{vlan}"),
    });
    let actions: Vec<String> = tagging.into_iter().chain([output(lab, to)]).collect();
    format!("{flow},actions={}", actions.join(","))
}

/// Table 0 admits a host by its port and MAC, and table 1 routes.
fn pipeline(lab: &Blueprint) -> String {
    let mut flows = String::new();
    let hosts = [NEAR_END, FAR_END]
        .into_iter()
        .take(lab.ports.iter().filter(|port| !port.id.faces_guest()).count());
    for (port, host) in (1..).zip(hosts) {
        flows += &format!("table=0,in_port={port},dl_src={},actions=goto_table:1\n", host.mac);
    }
    for &(ref address, port) in &lab.routes {
        let field = if address.contains(':') { "ipv6,ipv6_dst" } else { "ip,nw_dst" };
        let (from, to, out) = (lab.graph.router_mac(port), lab.next_hop(port), output(lab, port));
        flows +=
            &format!("table=1,{field}={address},actions=mod_dl_src:{from},mod_dl_dst:{to},{out}\n");
    }
    flows + "table=0,priority=0,actions=NORMAL\ntable=1,priority=0,actions=NORMAL\n"
}

impl Ovs {
    pub(super) fn rules(self, lab: &Blueprint) -> Vec<Step> {
        let flow = |flow: String| self.program("ovs-ofctl", format!("add-flow br0 {flow}")).into();
        let from_file = |text| {
            let path = format!("{FOLDER}/flows");
            let add = self.program("ovs-ofctl", format!("{PROTOCOLS} add-flows br0 {path}"));
            vec![Step::WriteFile { path, text }, add.into()]
        };
        match lab.rules {
            Rules::Port => {
                // The way back lets `ping` cross a lab that is held.
                let back =
                    (lab.topology == Topology::P2p && !lab.is_two_way && lab.ports.len() == 2)
                        .then_some(Hop { from: PortId::Uplink(1), to: PortId::Uplink(0) });
                let hops = lab.graph.hops.iter().copied().chain(back);
                hops.map(|hop| flow(cross_connect(lab, hop))).collect()
            }
            Rules::Learning => {
                let mut steps = vec![flow("actions=NORMAL".into())];
                // In pvp it learns the destination from the frames that come back. Elsewhere none do.
                if lab.topology != Topology::Pvp {
                    let vlan = lab.vlan.as_deref().unwrap_or("0");
                    for (mac, port) in &lab.stations {
                        let add = format!("fdb/add br0 {} {vlan} {mac}", lab.port(*port).name);
                        steps.push(self.program("ovs-appctl", add).into());
                    }
                }
                steps
            }
            Rules::L3 => from_file(pipeline(lab)),
            Rules::File => {
                let number = |port| Some(lab.graph.index_of(port)? + 1);
                from_file(numbered(
                    &lab.rules_file.as_ref().expect("such rules have a file").text,
                    number,
                ))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_of_ports_that_exist_are_replaced() {
        let number = |port| match port {
            PortId::Uplink(nth @ 0..2) => Some(nth as usize + 1),
            PortId::Guest(nth @ 0..2) => Some(nth as usize + 5),
            _ => None,
        };
        assert_eq!(
            numbered("in_port=\"port0\",actions=guest1,output:port2 # support1\nport1", number),
            "in_port=1,actions=6,output:port2 # support1\n2"
        );
    }
}
