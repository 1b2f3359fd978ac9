//! What the bridge and the router are given for the rules `firewall`, `nat`, `vxlan` and `geneve`.

use hopbench_host::process::Program;
use hopbench_model::plan::jobs::{NAT_POOL, denied};
use hopbench_model::plan::{PortId, Rules};
use hopbench_traffic::{FAR_END, NEAR_END};

use crate::blueprint::Blueprint;
use crate::overlay::TunnelEnd;
use crate::step::Step;

const NFT: Program = Program { name: "nft", package: "nftables" };
const RULES: &str = "/run/rules.nft";
/// How long a tracker keeps a silent connection. Other labs may have their turns for longer than its default.
pub const KEPT_SECONDS: u64 = 3600;

/// The datapath's end of its tunnel.
pub fn tunnel_end(lab: &Blueprint) -> Option<TunnelEnd<'_>> {
    let (tunnel, port) = lab.rules.tunnel().zip(lab.underlay)?;
    let (underlay, peer_mac) = (&lab.port(port).name, lab.next_hop(port));
    Some(TunnelEnd { tunnel, is_near: port != lab.graph.entry(), underlay, peer_mac })
}

/// As in `198.19.128.1-198.19.128.254`.
pub fn nat_range() -> String {
    let [first, last] = [1, 254].map(|nth| std::net::Ipv4Addr::from_bits(NAT_POOL.to_bits() + nth));
    format!("{first}-{last}")
}

pub fn keep_connections() -> Vec<Step> {
    let keep =
        |kind| Step::Sysctl { name: format!("netfilter/nf_conntrack_{kind}"), value: KEPT_SECONDS };
    ["udp_timeout", "udp_timeout_stream"].map(keep).into()
}

/// Established connections pass at once. Only the first port may open one, if no rule of the list denies it.
fn firewall(lab: &Blueprint, family: &str) -> String {
    let (ip, proto) =
        (if lab.is_ipv6 { "ip6" } else { "ip" }, if lab.is_tcp { "tcp" } else { "udp" });
    let deny = |(source, port)| format!("    {ip} saddr {source} {proto} dport {port} drop\n");
    let list: String = (0..lab.acl_rules).map(|nth| deny(denied(nth, lab.is_ipv6))).collect();
    format!(
        "table {family} hopbench {{
  chain forward {{
    type filter hook forward priority 0; policy drop;
    ct state established accept
    iif \"{}\" ct state new jump acl
  }}
  chain acl {{
{list}    accept
  }}
}}\n",
        lab.ports[0].name
    )
}

fn nat(lab: &Blueprint) -> String {
    format!(
        "table ip hopbench {{
  chain postrouting {{
    type nat hook postrouting priority 100;
    oif \"{}\" snat to {}
  }}
}}\n",
        lab.port(PortId::Uplink(1)).name,
        nat_range()
    )
}

/// `family` is nftables' name for where the datapath forwards.
pub fn steps(lab: &Blueprint, family: &str) -> Vec<Step> {
    if let Some(end) = tunnel_end(lab) {
        // A router takes only frames for its own MAC, and inside the tunnel that is the host's behind it.
        let mac = if lab.routes.is_empty() {
            "02:03:00:00:00:00"
        } else if end.is_near {
            NEAR_END.mac
        } else {
            FAR_END.mac
        };
        return end.steps(mac, lab.mtu);
    }
    let text = match lab.rules {
        Rules::Firewall => firewall(lab, family),
        Rules::Nat => nat(lab),
        Rules::Port | Rules::Learning | Rules::L3 | Rules::Vxlan | Rules::Geneve | Rules::File => {
            return Vec::new();
        }
    };
    let module = if family == "bridge" { "nf_conntrack_bridge" } else { "nft_ct" };
    let load = Step::from(NFT.with(format!("--file {RULES}"))).needs_module(module);
    [vec![Step::WriteFile { path: RULES.into(), text }, load], keep_connections()].concat()
}
