//! What Open vSwitch is given for the rules `firewall`, `nat`, `vxlan` and `geneve`.

use hopbench_host::process::IP;
use hopbench_model::plan::Rules;
use hopbench_model::plan::jobs::denied;
use hopbench_traffic::Tunnel;

use super::Ovs;
use super::flow_file::FlowFile;
use crate::blueprint::{Blueprint, TUNNEL};
use crate::datapath::job::{KEPT_SECONDS, keep_connections, nat_range, tunnel_end};
use crate::step::Step;

const TUNNEL_PORT: u32 = 100;

/// Table 0 tracks, table 1 lets established connections pass, and table 2 judges the first port's new ones.
fn tracking(lab: &Blueprint) -> String {
    let (ip, source, six) =
        if lab.is_ipv6 { ("ipv6", "ipv6_src", "6") } else { ("ip", "nw_src", "") };
    let proto = if lab.is_tcp { "tcp" } else { "udp" };
    let (known, new) = if lab.rules == Rules::Nat {
        (",nat", format!(",nat(src={})", nat_range()))
    } else {
        ("", String::new())
    };
    let deny = |(address, port)| {
        format!("table=2,priority=2,{proto}{six},{source}={address},tp_dst={port},actions=drop\n")
    };
    let list: String = (0..lab.acl_rules).map(|nth| deny(denied(nth, lab.is_ipv6))).collect();
    format!(
        "table=0,{ip},actions=ct(zone=1,table=1{known})
table=1,priority=2,in_port=1,ct_state=+trk+est,actions=output:2
table=1,priority=2,in_port=2,ct_state=+trk+est,actions=output:1
table=1,priority=1,in_port=1,ct_state=+trk+new-est,actions=goto_table:2
table=1,priority=0,actions=drop
table=2,priority=1,{ip},actions=ct(zone=1,commit{new}),output:2
{list}"
    )
}

impl Ovs {
    pub(super) fn track(self, lab: &Blueprint) -> Vec<Step> {
        let timeouts = match self {
            Ovs::Kernel => keep_connections(),
            Ovs::AfXdp | Ovs::Dpdk => {
                let record = "-- --id=@own create Datapath datapath_version=0 -- set Open_vSwitch . datapaths:netdev=@own";
                let kept = ["udp_first", "udp_single", "udp_multiple"]
                    .map(|state| format!("{state}={KEPT_SECONDS}"));
                vec![
                    self.program(lab, "ovs-vsctl", record).into(),
                    self.program(lab, "ovs-vsctl", "add-zone-tp netdev zone=1").words(kept).into(),
                ]
            }
        };
        [timeouts, self.load(lab, &FlowFile::of(&tracking(lab)), false)].concat()
    }

    /// The kernel's datapath leaves the underlay to the stack. The others have it in the bridge, whose own port has the address.
    pub(super) fn end_tunnel(self, lab: &Blueprint) -> Vec<Step> {
        let (Some(end), Some(underlay)) = (tunnel_end(lab), lab.underlay) else {
            return Vec::new();
        };
        let ([own, other], outer) = (end.addresses(), lab.index_of(underlay) + 1);
        let inner = 3 - outer;
        let add = format!(
            "add-port br0 {TUNNEL} -- set Interface {TUNNEL} type={} ofport_request={TUNNEL_PORT} options:remote_ip={other} options:key={} options:csum=false",
            end.tunnel,
            Tunnel::ID
        );
        let mut flows = format!(
            "in_port={inner},actions=output:{TUNNEL_PORT}\nin_port={TUNNEL_PORT},actions=output:{inner}\n"
        );
        let run = |name, arguments: String| Step::from(self.program(lab, name, arguments));
        let mut steps = vec![run("ovs-vsctl", add)];
        if self == Ovs::Kernel {
            steps.push(run("ovs-vsctl", format!("del-port br0 {}", end.underlay)));
            steps.extend(end.address_underlay());
        } else {
            flows +=
                &format!("in_port=LOCAL,actions=output:{outer}\nin_port={outer},actions=LOCAL\n");
            steps.extend([
                run(
                    "ovs-vsctl",
                    format!(
                        "set Bridge br0 other_config:hwaddr={}",
                        lab.graph.router_mac(underlay)
                    ),
                ),
                IP.with(format!("address add {own}/15 dev br0")).into(),
                IP.with("link set br0 up").into(),
                Step::Until {
                    invocation: self.program(lab, "ovs-appctl", "ovs/route/show"),
                    word: format!("{own}/32"),
                },
                run("ovs-appctl", format!("tnl/neigh/aging {KEPT_SECONDS}")),
                run("ovs-appctl", format!("tnl/neigh/set br0 {other} {}", end.peer_mac)),
            ]);
        }
        [steps, self.load(lab, &FlowFile::of(&flows), false)].concat()
    }
}
