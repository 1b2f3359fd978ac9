//! The nic wire: the user's ports are borrowed, tuned and brought up.

use std::net::IpAddr;

use hopbench_host::nics::journal::Loan;
use hopbench_host::process::{ETHTOOL, IP};
use hopbench_model::testbed::Tune;
use ipnet::Ipv4Subnets;

use crate::devices::Devices;
use crate::nics::Nics;
use crate::step::{Place, Step, Steps};
use crate::tuned::Tuned;
use crate::veth;

impl Nics {
    pub(super) fn lay(&self, devices: &Devices, steps: &mut Steps, mtu: usize) {
        for (place, port) in self.all() {
            let (Some(interface), name) = (port.nic.interface.clone(), &port.name) else {
                continue;
            };
            let moves = place != Place::Datapath || !self.is_external;
            if moves || !port.tunes.is_empty() {
                let (lab_name, force) = (moves.then(|| name.clone()), self.testbed.force);
                let is_turned_off = port.has(Tune::PauseOff) && port.nic.pauses();
                let pause = port.nic.pause.clone().filter(|_| is_turned_off);
                steps.push(place, Step::Borrow(Loan { interface, lab_name, pause, force }));
            }
            port.steps().into_iter().for_each(|step| steps.push(place, step));
            if moves {
                steps.0.extend(port.nic.is_veth().then(|| (place, veth::set_offloads(name))));
                let help = format!("`ip -details link show {}` gives its largest MTU", port.nic);
                steps.push(
                    place,
                    Step::from(IP.with(format!("link set {name} mtu {mtu}"))).needs(&help),
                );
            } else if self.is_threaded(port) {
                steps.push(place, ETHTOOL.with(format!("-K {name} gro on")));
            }
        }
        devices.address_ends(steps);
        for (place, port) in
            self.all().filter(|(place, _)| *place != Place::Datapath || !self.is_external)
        {
            steps.0.extend(
                port.nic
                    .interface
                    .as_ref()
                    .map(|_| (place, IP.with(format!("link set {} up", port.name)).into())),
            );
        }
        // Some drivers make their queues only as they come up.
        let is_tuned = |port: &Tuned| !port.nic.is_veth() && !port.tunes.is_empty();
        for (place, port) in self.all().filter(|(_, port)| is_tuned(port)) {
            steps.push(place, Step::ReadBack(port.clone().into()));
        }
        for (nth, ((place, device), gateway)) in
            devices.ends().zip(&self.testbed.gateways).enumerate()
        {
            // A tester with a single port answers for the addresses of both ends on it.
            let own = if self.tester.len() == 1 {
                &self.addresses[..]
            } else {
                &self.addresses[nth..=nth]
            };
            answer_for(own, device, *gateway).into_iter().for_each(|step| steps.push(place, step));
        }
    }
}

/// Makes the namespace's stack answer ARP for every address of an IPv4 range, and neighbour
/// discovery for the first address of an IPv6 range.
fn answer_for(ranges: &[[IpAddr; 2]], device: &str, gateway: IpAddr) -> Vec<Step> {
    let mut steps = Vec::new();
    let set =
        |name: &str, value| Step::Sysctl { name: format!("ipv6/conf/{device}/{name}"), value };
    if gateway.is_ipv6() {
        steps.extend([set("accept_ra", 0), set("accept_dad", 0), set("disable_ipv6", 0)]);
    }
    for range in ranges {
        match *range {
            [IpAddr::V4(first), IpAddr::V4(last)] => steps.extend(
                Ipv4Subnets::new(first, last, 0)
                    .map(|net| IP.with(format!("route replace local {net} dev {device}")).into()),
            ),
            [first, _] => {
                steps.push(IP.with(format!("address add {first}/128 dev {device} nodad")).into())
            }
        }
    }
    steps.push(IP.with(format!("route replace {gateway} dev {device}")).into());
    steps
}
