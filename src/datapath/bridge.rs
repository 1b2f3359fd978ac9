//! The Linux bridge.

use hopbench_traffic::{FAR_END, NEAR_END};

use super::Datapath;
use crate::error::Result;
use crate::files::read_value;
use crate::lab::Blueprint;
use crate::lab::process::{IP, Program};
use crate::lab::room::Room;
use crate::lab::step::Step;
use crate::results::Observed;

const BRIDGE: Program = Program { name: "bridge", package: "iproute2" };

/// Present where br_netfilter is loaded, as Docker does, and then on by default.
const CALL_IPTABLES: &str = "bridge/bridge-nf-call-iptables";

pub struct Bridge;

impl Datapath for Bridge {
    fn name(&self) -> &'static str {
        "bridge"
    }

    fn steps(&self, lab: &Blueprint) -> Vec<Step> {
        // A bridge that snoops multicast sends IGMP reports of its own.
        let add = Step::from(IP.with("link add br0 type bridge mcast_snooping 0"));
        let mut steps = vec![
            add.needs("load the bridge module: sudo modprobe bridge"),
            Step::Sysctl { name: CALL_IPTABLES.into(), value: 0 },
        ];
        // `port` rules: nothing is learnt, and each end is known, so nothing is flooded either.
        for (port, end) in lab.ports().iter().zip([NEAR_END, FAR_END]) {
            steps.extend([
                IP.with(format!("link set {port} master br0")).into(),
                BRIDGE.with(format!("link set dev {port} learning off")).into(),
                BRIDGE.with(format!("fdb add {} dev {port} master static", end.mac_text())).into(),
            ]);
        }
        steps.push(IP.with("link set br0 up").into());
        steps
    }

    fn observe(&self, _lab: &Blueprint, _room: &mut Room) -> Result<Observed> {
        let netfilter = match read_value(format!("/proc/sys/net/{CALL_IPTABLES}")).as_deref() {
            None => "not loaded",
            Some("0") => "off",
            Some(_) => "on",
        };
        Ok(Observed::from([("bridge_netfilter".into(), netfilter.into())]))
    }
}
