//! The Linux bridge.

use hopbench_traffic::NEAR_END;

use super::Datapath;
use crate::error::{Error, Result};
use crate::files::read_value;
use crate::lab::Blueprint;
use crate::lab::process::{IP, Program};
use crate::lab::room::Room;
use crate::lab::step::Step;
use crate::plan::{Rules, Setup, Switch};
use crate::results::{Observed, Warning, WarningKind};

const BRIDGE: Program = Program { name: "bridge", package: "iproute2" };

/// Present where br_netfilter is loaded. A new namespace has it on, whatever the host has.
const CALL_IPTABLES: &str = "bridge/bridge-nf-call-iptables";

/// Whether bridges in the calling thread's namespace pass frames through netfilter.
fn netfilter() -> Switch {
    let calls = read_value(format!("/proc/sys/net/{CALL_IPTABLES}"));
    if calls.is_some_and(|calls| calls != "0") { Switch::On } else { Switch::Off }
}

pub struct Bridge;

impl Datapath for Bridge {
    fn name(&self) -> &'static str {
        "bridge"
    }

    fn lacks(&self, setup: &Setup) -> Option<String> {
        super::lacks_vhost(setup)
    }

    fn steps(&self, lab: &Blueprint) -> Vec<Step> {
        // A bridge that snoops multicast sends IGMP reports of its own.
        let add = Step::from(IP.with("link add br0 type bridge mcast_snooping 0"));
        let netfilter = lab.bridge_netfilter.unwrap_or_else(netfilter);
        let calls = |name: &str| Step::Sysctl {
            name: name.into(),
            value: (netfilter == Switch::On).into(),
        };
        let mut steps = vec![
            add.needs("load the bridge module: sudo modprobe bridge"),
            calls(CALL_IPTABLES),
            calls("bridge/bridge-nf-call-ip6tables"),
        ];
        // No frame comes from the far end, so it is always known, and nothing is flooded.
        let learning = if lab.rules == Rules::Learning { Switch::On } else { Switch::Off };
        let known =
            [(learning == Switch::Off).then_some(NEAR_END.mac), Some(&*lab.destinations[0])];
        for (port, mac) in lab.port_pair().iter().zip(known) {
            steps.push(IP.with(format!("link set {port} master br0")).into());
            steps.push(BRIDGE.with(format!("link set dev {port} learning {learning}")).into());
            steps.extend(mac.map(|mac| {
                BRIDGE.with(format!("fdb replace {mac} dev {port} master static")).into()
            }));
        }
        steps.push(IP.with("link set br0 up").into());
        steps
    }

    fn observe(&self, lab: &Blueprint, _room: &mut Room) -> Result<Observed> {
        let got = netfilter();
        if lab.bridge_netfilter == Some(Switch::On) && got != Switch::On {
            return Err(Error::unsupported("this kernel's bridge has no netfilter hooks")
                .help("load them, for every bridge of the host: sudo modprobe br_netfilter"));
        }
        Ok(Observed::from([("bridge_netfilter".into(), got.to_string().into())]))
    }

    fn warning(&self, lab: &Blueprint, observed: &Observed) -> Option<Warning> {
        (lab.bridge_netfilter.is_none() && observed["bridge_netfilter"] == "on").then(|| {
            WarningKind::BridgeNetfilter.with(
                "like this host's own bridges, it passes frames through netfilter, which adds to its cost",
            )
        })
    }
}
