//! BPF programs from an object file: a user's, and those of the datapaths `tc` and `netkit`.

use hopbench_model::plan::{BpfObject, Redirect};
use hopbench_port::object::{Hook, TC_OBJECT};

use super::Datapath;
use super::bridge::Bridge;
use super::route::Route;
use crate::blueprint::{Blueprint, DatapathPort};
use crate::step::Step;

fn attach(lab: &Blueprint, object: BpfObject, hook: Hook, devices: &[DatapathPort]) -> Step {
    let names = |ports: &[DatapathPort]| ports.iter().map(|port| port.name.clone()).collect();
    Step::Attach { object, ports: names(&lab.ports), hook, devices: names(devices) }
}

fn own(program: &str) -> BpfObject {
    BpfObject { path: "bpf/tc.bpf.c".into(), program: program.into(), bytes: TC_OBJECT.into() }
}

/// A user's program is on every port. What it passes to the stack is bridged, or routed under `l3` rules.
pub fn users(lab: &Blueprint, object: &BpfObject, hook: Hook) -> Vec<Step> {
    let behind = if lab.routes.is_empty() { Bridge.steps(lab) } else { Route.steps(lab) };
    [behind, vec![attach(lab, object.clone(), hook, &lab.ports)]].concat()
}

pub struct Tc;

impl Datapath for Tc {
    fn steps(&self, lab: &Blueprint) -> Vec<Step> {
        let program = match (&lab.tuning.tc_object, lab.tuning.redirect) {
            (Some(object), _) => return users(lab, object, Hook::TcIngress),
            (None, Redirect::Device) => "to_device",
            (None, Redirect::Peer) => "to_peer",
        };
        vec![attach(lab, own(program), Hook::TcIngress, &lab.ports)]
    }
}

/// As Cilium uses it: a redirect to the peer on the way in, and the peer's own program on the way out.
pub struct Netkit;

impl Datapath for Netkit {
    fn steps(&self, lab: &Blueprint) -> Vec<Step> {
        vec![
            attach(lab, own("to_peer"), Hook::TcIngress, &lab.ports[..1]),
            attach(lab, own("from_container"), Hook::NetkitPeer, &lab.ports[1..]),
        ]
    }
}
