//! The veth wire.
//!
//! ```text
//! near          datapath          far
//!  t0 ───────▶ d0      d1 ───────▶ t1         the bare wire is t0 ───────▶ t1
//!  t0 ◀──────▶ d0                             with guests, there is one uplink
//! ```

use hopbench_host::nics::ethtool::Offloads;
use hopbench_host::process::{ETHTOOL, IP};
use hopbench_model::error::{Context, Error, Result};
use hopbench_port::driver_statistics;

use crate::devices::Devices;
use crate::node::Node;
use crate::step::{Place, Step, Steps};

/// A veth receives through NAPI, and takes XDP redirects, only with GRO on and with TSO off on its peer.
/// Turning transmit checksumming off leaves one kind of TSO on. With VLAN offload a tag would travel
/// beside its frame, where XDP cannot see it.
pub(super) fn set_offloads(veth: &str) -> Step {
    ETHTOOL.with(format!("-K {veth} gro on tx off tso off txvlan off rxvlan off")).into()
}

pub(super) fn set_threaded(veth: &str) -> Step {
    Step::attribute(veth, "threaded", 1)
        .needs("boot Linux 5.13 or later, for threaded NAPI on veth")
}

impl Devices {
    /// Lays the wire. `path_of` says how `ip` can name a namespace.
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
        for ((place, device), port) in self.ends().zip(&self.ports) {
            for (veth, peer) in self.veths_of(device).iter().zip(self.veths_of(port)) {
                pair(place, veth, Place::Datapath, &peer);
            }
        }
        if self.ports.is_empty() {
            pair(Place::Near, &self.near, Place::Far, &self.far);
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
        for (place, device) in self.ends().chain(ports) {
            self.veths_of(device).iter().for_each(|veth| steps.push(place, set_offloads(veth)));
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

/// The offloads that are on, by ethtool's names.
pub fn offloads(node: &Node, device: &str) -> Result<Vec<String>> {
    const OFFLOADS: [&str; 8] = [
        "rx-checksumming",
        "tx-checksumming",
        "scatter-gather",
        "tcp-segmentation-offload",
        "generic-segmentation-offload",
        "generic-receive-offload",
        "rx-vlan-offload",
        "tx-vlan-offload",
    ];
    let offloads = node.namespace.enter(|| Offloads::of(device))?;
    Ok(OFFLOADS.into_iter().filter(|name| offloads.is_on(name)).map(String::from).collect())
}

pub fn transmit_drops(node: &Node, device: &str) -> Result<u64> {
    node.namespace.attribute(device, "statistics/tx_dropped")
}

/// The frames that an XDP program could not pass on, and those that it chose to drop.
pub(super) fn receive_drops(node: &Node, device: &str) -> Result<(u64, u64)> {
    let read = || driver_statistics(device).cannot(format!("read the counters of {device}"));
    let statistics = node.namespace.enter(read)?;
    let total = |wanted: &str| {
        let is_wanted = |name: &str| {
            name.strip_prefix("rx_queue_")
                .and_then(|rest| rest.split_once('_'))
                .is_some_and(|(_, counter)| counter == wanted)
        };
        let each = statistics.iter().filter(|(name, _)| is_wanted(name)).map(|counter| counter.1);
        each.reduce(|sum, frames| sum + frames)
            .ok_or_else(|| Error::failed(format!("{device} has no counter of its {wanted}")))
    };
    Ok((total("drops")?, total("xdp_drops")?))
}
