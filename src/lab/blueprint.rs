//! All that a lab will be, computed before anything is touched.

use hopbench_traffic::Field;
use serde::{Deserialize, Serialize};

use super::cpus::CpuId;
use super::placement::Placement;
use super::step::{Place, Step, Steps};
use super::veth::{Devices, FarEnd};
use crate::datapath::DatapathId;
use crate::guest;
use crate::plan::{Guest, Guests, Rules, Setup, Switch, Topology, Tuning, Wire, XdpMode};

/// Where the vhost-user sockets are, as the datapath's side sees it.
const SOCKETS: &str = "/run/hopbench";

/// One of the datapath's ports.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Port {
    /// A veth's name, or the same with no device behind it.
    pub name: String,
    /// `None` for a veth.
    pub socket: Option<String>,
    pub faces_guest: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Blueprint {
    pub datapath: DatapathId,
    pub topology: Topology,
    pub rules: Rules,
    /// Whether frames come in on both ports of `p2p`.
    pub is_two_way: bool,
    pub xdp_mode: Option<XdpMode>,
    pub bridge_netfilter: Option<Switch>,
    pub queues: u32,
    pub guests: Option<Guests>,
    pub tuning: Tuning,
    /// Those that face the tester, and then those that face guests.
    pub ports: Vec<Port>,
    /// `None` on the virtio wire.
    pub veth: Option<Devices>,
    pub mtu: usize,
    /// Without its FCS.
    pub longest_frame: usize,
    /// The MAC that frames are sent to, or that of each of several guests; and their first VLAN.
    pub destinations: Vec<String>,
    pub vlan: Option<String>,
    pub placement: Placement,
    /// Whether its DPDK programs take them.
    pub hugepages: bool,
}

impl Blueprint {
    pub fn new(setup: &Setup, placement: &Placement) -> Blueprint {
        let veth = (setup.wire == Wire::Veth).then(|| Devices::with_random_names(setup));
        let vhost = |name: String, faces_guest| Port {
            socket: Some(format!("{SOCKETS}/{name}")),
            name,
            faces_guest,
        };
        let mut ports: Vec<Port> = match &veth {
            Some(devices) => {
                let port =
                    |name: &String| Port { name: name.clone(), socket: None, faces_guest: false };
                devices.ports.iter().map(port).collect()
            }
            None => (0..setup.topology.uplinks())
                .map(|nth| vhost(format!("port{nth}"), false))
                .collect(),
        };
        let guest_ports = setup.guests.map_or(0, |guests| guests.count * guests.ports);
        ports.extend((0..guest_ports).map(|nth| vhost(format!("guest{nth}"), true)));

        let traffic = setup.traffic();
        let values = |field| {
            traffic
                .fields()
                .filter(move |values| values.field == field)
                .flat_map(|values| values.each())
        };
        let guest_count = setup.guests.map_or(1, |guests| guests.count);
        let lab = Blueprint {
            datapath: setup.datapath,
            topology: setup.topology,
            rules: setup.rules,
            is_two_way: setup.is_two_way(),
            xdp_mode: setup.xdp_mode,
            bridge_netfilter: setup.bridge_netfilter,
            queues: setup.queues,
            guests: setup.guests,
            tuning: setup.tuning.clone(),
            ports,
            veth,
            mtu: traffic.mtu().max(1500),
            longest_frame: traffic.sizes.largest().buffer_len(),
            destinations: values(Field::DstMac).take(guest_count as usize).collect(),
            vlan: values(Field::Vlan).next(),
            placement: placement.for_lab(setup),
            hugepages: false,
        };
        Blueprint { hugepages: lab.finds_hugepages(), ..lab }
    }

    /// The names of the two ports of `p2p`.
    pub fn port_pair(&self) -> [String; 2] {
        [0, 1].map(|nth| self.ports[nth].name.clone())
    }

    /// The hops of a test frame through the datapath, each from one port to another, by index.
    pub fn hops(&self) -> Vec<(usize, usize)> {
        let last = self.ports.len() - 1;
        match self.topology {
            Topology::P2p if self.is_two_way => vec![(0, 1), (1, 0)],
            Topology::P2p | Topology::Pv => (1..=last).map(|out| (0, out)).collect(),
            Topology::Pvp => vec![(0, 1), (last, 0)],
            Topology::Loop => vec![(0, 0)],
        }
    }

    /// The ports that test frames leave by, each with the name of the place where they are lost
    /// if it takes no more. `own` is that of a veth's, whose ring is the datapath's own.
    pub fn exits<'a>(&'a self, own: &'a str) -> impl Iterator<Item = (usize, &'a str)> {
        let is_builtin = self.guests.is_some_and(|guests| guests.kind == Guest::Builtin);
        self.hops().into_iter().map(move |(_, out)| match &self.ports[out] {
            Port { socket: None, .. } => (out, own),
            Port { faces_guest: false, .. } => (out, "tester.wire_ring"),
            _ if is_builtin => (out, "tester.guest_ring"),
            _ => (out, crate::results::GUEST_RING),
        })
    }

    /// The datapath's last CPUs, one for each thread that polls.
    pub fn poller_cpus(&self) -> &[CpuId] {
        let cpus = self.placement.datapath.all();
        &cpus[cpus.len().saturating_sub(self.tuning.pmd_cores as usize)..]
    }

    /// `path_of` says how `ip` can name a namespace.
    pub fn steps(&self, path_of: impl Fn(Place) -> String) -> Steps {
        let mut steps = Steps::default();
        // Without IPv6 the lab is silent, so every frame that a counter sees is the tester's.
        for place in [Place::Near, Place::Datapath, Place::Far] {
            steps.push(
                place,
                Step::Sysctl { name: "ipv6/conf/default/disable_ipv6".into(), value: 1 },
            );
        }
        if let Some(devices) = &self.veth {
            devices.lay(&mut steps, self.mtu, path_of);
        }
        if self.ports.iter().any(|port| port.socket.is_some()) {
            steps.push(Place::Datapath, Step::MakeFolder(SOCKETS.into()));
        }
        // A socket's server starts first.
        let mut programs = [self.datapath.steps(self), guest::testpmd::start(self)];
        if !self.datapath.is_vhost_server() {
            programs.reverse();
        }
        for step in programs.concat().into_iter().chain(guest::testpmd::begin(self)) {
            steps.push(Place::Datapath, step);
        }
        // Last, since attaching an XDP program may give the device a new thread.
        steps.0.extend(self.ingress_steps().0);
        steps
    }

    pub fn ingress_steps(&self) -> Steps {
        self.veth.as_ref().map(|devices| devices.place_ingress(&self.placement)).unwrap_or_default()
    }

    pub fn far_end_steps(&self, far_end: FarEnd) -> Steps {
        self.veth
            .as_ref()
            .map(|devices| devices.place_far_end(far_end, &self.placement))
            .unwrap_or_default()
    }
}
