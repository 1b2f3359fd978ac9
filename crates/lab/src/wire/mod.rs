//! How each wire is laid. What it gives is declared in the model's `Wire`.

mod nic;
mod veth;

use hopbench_host::process::IP;
use hopbench_model::placement::Placement;
use hopbench_model::plan::jobs::NAT_POOL;
use hopbench_model::plan::{Graph, Rules, Setup, Wire};
use hopbench_model::testbed::Quirk;
use hopbench_traffic::{FAR_END, NEAR_END};

use crate::blueprint::TUNNEL;
use crate::devices::Devices;
use crate::nics::Nics;
use crate::overlay::TunnelEnd;
use crate::step::{Place, Steps};

/// The wire's interfaces, if it has any. `tag` makes their names the lab's own.
pub fn devices(setup: &Setup, tag: &str, placement: &Placement) -> Option<Devices> {
    // With `napi/` before it, a name still fits in the 15 characters of a thread's name.
    let name = |device: &str| format!("{device}-{tag}");
    let nics = match setup.wire {
        Wire::Virtio | Wire::Memif => return None,
        Wire::Veth => None,
        Wire::Nic => {
            setup.testbed.as_ref().map(|testbed| Nics::new(setup, testbed, placement, name))
        }
    };
    Some(Devices::new(setup, name, nics))
}

impl Devices {
    /// Lays the wire. `path_of` says how `ip` can name a namespace.
    pub fn lay(&self, steps: &mut Steps, mtu: usize, path_of: impl Fn(Place) -> String) {
        match self.wire {
            Wire::Virtio | Wire::Memif => {}
            Wire::Veth => self.lay_veths(steps, mtu, path_of),
            Wire::Nic => self.nics.iter().for_each(|nics| nics.lay(self, steps, mtu)),
        }
        if self.tcp {
            self.route_ends(steps, mtu);
        }
    }

    /// Gives each end's stack its way to the other. A datapath need not carry ARP.
    fn route_ends(&self, steps: &mut Steps, mtu: usize) {
        let gateways = self.nics.as_ref().map_or(&[][..], |nics| &nics.testbed.gateways);
        for (nth, ((place, mut device), peer)) in self.ends().zip([FAR_END, NEAR_END]).enumerate() {
            let (ip, mut mac) =
                (peer.ip, self.router_macs.get(nth).map_or(peer.mac, String::as_str));
            if let Some(tunnel) = self.rules.tunnel().filter(|_| place == Place::Far) {
                let end = TunnelEnd {
                    tunnel,
                    is_near: false,
                    underlay: device,
                    peer_mac: &Graph::mac_of_port(nth),
                };
                steps.push(place, IP.with(format!("address flush dev {device}")));
                end.steps(FAR_END.mac, mtu).into_iter().for_each(|step| steps.push(place, step));
                steps.push(place, IP.with(format!("address add {}/15 dev {TUNNEL}", FAR_END.ip)));
                (device, mac) = (TUNNEL, peer.mac);
            }
            let way = match gateways.get(nth) {
                Some(gateway) => format!("route add {ip} via {gateway} dev {device} onlink"),
                None => format!("neighbour add {ip} lladdr {mac} dev {device}"),
            };
            steps.push(place, IP.with(way));
            if self.rules == Rules::Nat && place == Place::Far {
                steps.push(place, IP.with(format!("route add {NAT_POOL}/24 via {ip}")));
            }
        }
    }

    fn address_ends(&self, steps: &mut Steps) {
        let answers = self.nics.as_ref().is_some_and(|nics| !nics.testbed.gateways.is_empty());
        for ((place, device), host) in
            self.ends().zip([NEAR_END, FAR_END]).filter(|_| !self.stack_drops_frames)
        {
            // Intel's NICs drop a frame that comes back with their own MAC as its source.
            let is_reflected = self.returns_to == Some(place) && place == Place::Near;
            let port = self.nics.as_ref().and_then(|nics| nics.named(device));
            let is_fixed = port.is_some_and(|port| port.nic.has(Quirk::FixedMac));
            if self.tcp || (!is_fixed && (answers || !(is_reflected && self.is_hardware(device)))) {
                steps.push(place, IP.with(format!("link set {device} address {}", host.mac)));
            }
            // A stack that had the frames' address would answer them.
            if answers || !(self.stack_sees_frames && (place == Place::Far || self.is_two_way)) {
                steps.push(place, IP.with(format!("address add {}/15 dev {device}", host.ip)));
            }
        }
    }
}
