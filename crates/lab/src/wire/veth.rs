//! The veth wire.
//!
//! ```text
//! near          datapath          far
//!  t0 ───────▶ d0      d1 ───────▶ t1         the bare wire is t0 ───────▶ t1
//!  t0 ◀──────▶ d0                             with guests, there is one uplink
//! ```

use hopbench_host::process::IP;
use hopbench_model::plan::ContainerLink;

use crate::devices::Devices;
use crate::step::{Place, Step, Steps};
use crate::veth::set_offloads;

impl Devices {
    /// Adds the steps that create the veth pairs. `path_of` gives a namespace's path for `ip ... netns`.
    pub(super) fn lay_veths(
        &self,
        steps: &mut Steps,
        mtu: usize,
        path_of: impl Fn(Place) -> String,
    ) {
        let mut pair = |place, device: &str, peer_place, peer: &str| {
            const ONE_QUEUE: &str = "numtxqueues 1 numrxqueues 1";
            let add = IP.with(format!(
                "link add {device} {ONE_QUEUE} type veth peer name {peer} {ONE_QUEUE} netns {}",
                path_of(peer_place)
            ));
            steps.push(place, Step::from(add).needs("load the veth module: sudo modprobe veth"));
        };
        let is_veth =
            |place| !self.is_container(place) || self.container == Some(ContainerLink::Veth);
        for ((place, device), port) in
            self.ends().zip(&self.ports).filter(|(end, _)| is_veth(end.0))
        {
            for (veth, peer) in self.veths_of(device).iter().zip(self.veths_of(port)) {
                pair(place, veth, Place::Datapath, &peer);
            }
        }
        if self.ports.is_empty() {
            pair(Place::Near, &self.near, Place::Far, &self.far);
        }

        let (far, namespace) = (self.far.clone(), path_of(Place::Far));
        match self.container {
            Some(ContainerLink::Macvlan) => {
                let add = IP.with(format!(
                    "link add link {} name {far} netns {namespace} type macvlan mode bridge",
                    self.ports[0]
                ));
                steps.push(Place::Datapath, Step::from(add).needs_module("macvlan"));
            }
            Some(ContainerLink::Netkit) => {
                let add = Step::AddNetkit { device: self.ports[1].clone(), peer: far, namespace };
                steps.push(Place::Datapath, add.needs_module("netkit"));
            }
            Some(ContainerLink::Veth) | None => {}
        }

        let bonds = [(Place::Near, &self.near)]
            .into_iter()
            .chain(self.ports.first().map(|port| (Place::Datapath, port)));
        let bonds: Vec<_> =
            bonds.filter(|_| self.is_bonded).map(|(place, bond)| (place, bond.as_str())).collect();
        for &(place, bond) in &bonds {
            let add = IP.with(format!(
                "link add {bond} type bond mode 802.3ad miimon 100 xmit_hash_policy layer3+4"
            ));
            steps.push(place, Step::from(add).needs_module("bonding"));
            for veth in self.veths_of(bond) {
                steps.push(place, IP.with(format!("link set {veth} master {bond}")));
            }
        }

        self.address_ends(steps);
        let ports = self.ports.iter().map(|port| (Place::Datapath, port.as_str()));
        for (place, device) in ports.chain(self.ends()) {
            // A container's link is left as a runtime makes it.
            if self.container.is_none() || device == self.near || device == self.ports[0] {
                self.veths_of(device).iter().for_each(|veth| steps.push(place, set_offloads(veth)));
            }
            steps.push(place, IP.with(format!("link set {device} mtu {mtu} up")));
        }
        for (place, veth) in self.beneath(bonds) {
            let invocation = IP.with(format!("-details link show {veth}"));
            steps.push(
                place,
                Step::Until { invocation, word: "collecting,distributing> ad_partner".into() },
            );
        }
    }
}
