//! The Linux bridge.

use hopbench_host::process::{BRIDGE, IP};
use hopbench_host::sysfs::read_value;
use hopbench_model::error::{Error, Result};
use hopbench_model::plan::{PortId, Rules, Switch, Topology};
use hopbench_model::results::Observed;
use hopbench_traffic::NEAR_END;

use super::{Datapath, job};
use crate::blueprint::{Blueprint, DatapathPort};
use crate::node::Node;
use crate::step::Step;

/// Present where br_netfilter is loaded. A new namespace has it on, whatever the host has.
const CALL_IPTABLES: &str = "bridge/bridge-nf-call-iptables";

/// Whether bridges in the calling thread's namespace pass frames through netfilter.
fn netfilter() -> Switch {
    let calls = read_value(format!("/proc/sys/net/{CALL_IPTABLES}"));
    if calls.is_some_and(|calls| calls != "0") { Switch::On } else { Switch::Off }
}

pub struct Bridge;

impl Datapath for Bridge {
    fn steps(&self, lab: &Blueprint) -> Vec<Step> {
        // A bridge that snoops multicast sends IGMP reports of its own.
        let add = Step::from(IP.with("link add br0 type bridge mcast_snooping 0"));
        let netfilter = lab.bridge_netfilter.unwrap_or(Switch::Off);
        let calls = |name: &str| Step::Sysctl {
            name: name.into(),
            value: (netfilter == Switch::On).into(),
        };
        let mut steps = job::steps(lab, "bridge");
        steps.extend([
            add.needs("load the bridge module: sudo modprobe bridge"),
            calls(CALL_IPTABLES),
            calls("bridge/bridge-nf-call-ip6tables"),
            calls("bridge/bridge-nf-call-arptables"),
        ]);
        if lab.access_vlan().is_some() {
            let filter = Step::from(IP.with("link set br0 type bridge vlan_filtering 1"));
            steps.push(filter.needs("boot a kernel built with CONFIG_BRIDGE_VLAN_FILTERING"));
        }
        let learning = if lab.rules == Rules::Learning { Switch::On } else { Switch::Off };
        for DatapathPort { id, .. } in &lab.ports {
            let name = lab.device(*id);
            steps.push(IP.with(format!("link set {name} master br0")).into());
            let mut set = BRIDGE.with(format!("link set dev {name} learning {learning}"));
            // A frame that a guest returns must not be flooded to that guest's other port.
            if id.faces_guest() && lab.topology == Topology::Pvp && lab.ports.len() > 2 {
                set = set.words(["flood", "off"]);
            }
            steps.push(set.into());
            if lab.ports.len() == 1 {
                steps.push(BRIDGE.with(format!("link set dev {name} hairpin on")).into());
            }
            if let Some(vlan) = lab.access_vlan() {
                let mut add = BRIDGE.with(format!("vlan add dev {name} vid {vlan}"));
                if id.faces_guest() {
                    add = add.words(["pvid", "untagged"]);
                }
                steps.push(add.into());
            }
        }
        // The destinations are always known, so that nothing is flooded.
        let source =
            (learning == Switch::Off).then(|| (NEAR_END.mac.to_owned(), lab.graph.entry()));
        let entry = |verb: &str, (mac, port): &(String, PortId)| {
            let line = format!("fdb {verb} {mac} dev {} master static", lab.device(*port));
            let vlan = lab.access_vlan().into_iter().flat_map(|vlan| ["vlan", vlan]);
            Step::from(BRIDGE.with(line).words(vlan))
        };
        steps.extend(source.iter().chain(&lab.stations).map(|station| entry("replace", station)));
        steps.push(IP.with("link set br0 up").into());
        // The table has been shuffled as it grew, and each entry that is ahead in a chain adds 1 to 3% to the cost.
        // A new one is the first in its chain.
        for station in &lab.stations {
            steps.extend(["del", "add"].map(|verb| entry(verb, station)));
        }
        steps
    }

    fn observe(&self, lab: &Blueprint, _node: &mut Node) -> Result<Observed> {
        let got = netfilter();
        if lab.bridge_netfilter == Some(Switch::On) && got != Switch::On {
            return Err(Error::unsupported("this kernel's bridge has no netfilter hooks")
                .help("load them, for every bridge of the host: sudo modprobe br_netfilter"));
        }
        Ok(Observed::from([("bridge_netfilter".into(), got.to_string().into())]))
    }
}
