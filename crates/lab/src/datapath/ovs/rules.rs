//! Open vSwitch's flows. Its ports are numbered from 1, in the lab's order.

use hopbench_model::plan::{Hop, PortId, Rules, Topology};
use hopbench_traffic::{FAR_END, NEAR_END};

use super::Ovs;
use super::flow_file::{FlowFile, numbered};
use crate::blueprint::Blueprint;
use crate::step::Step;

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
        let flow =
            |flow: String| self.program(lab, "ovs-ofctl", format!("add-flow br0 {flow}")).into();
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
                        steps.push(self.program(lab, "ovs-appctl", add).into());
                    }
                }
                steps
            }
            Rules::L3 => self.load(lab, &FlowFile::of(&pipeline(lab)), false),
            Rules::Firewall | Rules::Nat => self.track(lab),
            Rules::Vxlan | Rules::Geneve => self.end_tunnel(lab),
            Rules::File => {
                let number = |port| Some(lab.graph.index_of(port)? + 1);
                let file = lab.rules_file.as_ref().expect("such rules have a file");
                self.load(lab, &FlowFile::of(&numbered(&file.text, number)), file.needs_openflow_10)
            }
        }
    }
}
