//! The veth wire.
//!
//! ```text
//! near          datapath          far
//!  t0 ───────▶ d0      d1 ───────▶ t1         the bare wire is t0 ───────▶ t1
//!  t0 ◀──────▶ d0                             with guests, there is one uplink
//! ```

use hopbench_traffic::{FAR_END, NEAR_END};
use serde::{Deserialize, Serialize};

use super::placement::Placement;
use super::process::{ETHTOOL, IP};
use super::room::Room;
use super::step::{Place, Step, Steps};
use crate::datapath::DatapathId;
use crate::error::Result;
use crate::meter::{DatapathCounters, number_after};
use crate::plan::{Mode, Rules, Setup, Test, Topology, Uplink, router_mac};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Devices {
    pub near: String,
    /// The bare wire has none.
    pub ports: Vec<String>,
    far: String,
    topology: Topology,
    /// The far end's stack sees the test frames, as it does beside AF_PACKET.
    stack_sees_frames: bool,
    is_routed: bool,
    /// The near end and the first port are bonds, each of two veths.
    is_bonded: bool,
    is_two_way: bool,
    tcp: bool,
}

/// Where the kernel does the work of receiving for the tester.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FarEnd {
    /// In a thread on the tester's CPU, woken by a timer. It costs the datapath nothing, but
    /// adds about 40 µs.
    Batched,
    /// At once, on the datapath's CPU.
    Immediate,
    /// At once, in a thread on the tester's CPU. That is for TCP, whose stack the datapath must not
    /// be charged for.
    Threaded,
}

impl FarEnd {
    /// Latency under load is taken as the load was found, with `Batched`.
    pub fn for_test(test: Test) -> FarEnd {
        match test {
            Test::Latency => FarEnd::Immediate,
            _ if test.is_tcp() => FarEnd::Threaded,
            _ => FarEnd::Batched,
        }
    }
}

impl Devices {
    /// With `napi/` before it, a name still fits in the 15 characters of a thread's name.
    pub fn new(setup: &Setup, tag: &str) -> Devices {
        let name = |device: &str| format!("{device}-{tag}");
        let ports = if setup.datapath == DatapathId::NONE { 0 } else { setup.topology.uplinks() };
        Devices {
            near: name("t0"),
            ports: (0..ports).map(|nth| name(&format!("d{nth}"))).collect(),
            far: name("t1"),
            topology: setup.topology,
            stack_sees_frames: setup.mode == Mode::Packet,
            is_two_way: setup.is_two_way(),
            tcp: setup.tcp,
            is_bonded: setup.uplink == Uplink::Lacp,
            is_routed: setup.rules == Rules::L3,
        }
    }

    /// Where frames come back to the tester, if they do on this wire.
    pub fn far_end(&self) -> Option<(Place, &str)> {
        match self.topology {
            Topology::P2p => Some((Place::Far, &self.far)),
            Topology::Pvp => Some((Place::Near, &self.near)),
            Topology::Pv | Topology::Loop => None,
        }
    }

    /// The same, and then where those of the other direction do.
    pub fn far_ends(&self) -> impl Iterator<Item = (Place, &str)> {
        self.far_end().into_iter().chain(self.is_two_way.then_some((Place::Near, &*self.near)))
    }

    /// The veths that are a device: itself, or a bond's members.
    fn veths_of(&self, device: &str) -> Vec<String> {
        let is_bond = self.is_bonded && (device == self.near || device == self.ports[0]);
        if is_bond {
            ["a-", "b-"].map(|part| device.replace('-', part)).into()
        } else {
            vec![device.into()]
        }
    }

    pub fn beneath<'a>(
        &self,
        devices: impl IntoIterator<Item = (Place, &'a str)>,
    ) -> Vec<(Place, String)> {
        let veths =
            |(place, device)| self.veths_of(device).into_iter().map(move |veth| (place, veth));
        devices.into_iter().flat_map(veths).collect()
    }

    /// The datapath's.
    pub fn veths(&self) -> impl Iterator<Item = String> {
        self.ports.iter().flat_map(|port| self.veths_of(port))
    }

    pub fn far_veths(&self) -> Vec<(Place, String)> {
        self.beneath(self.far_ends())
    }

    /// The devices whose work of receiving is the datapath's. On the bare wire they are the far ends.
    fn ingresses(&self) -> Vec<(Place, &str)> {
        match &self.ports[..] {
            [] => self.far_ends().filter(|_| !self.tcp).collect(),
            ports => {
                let ports = ports.iter().take(1 + usize::from(self.is_two_way));
                ports.map(|port| (Place::Datapath, port.as_str())).collect()
            }
        }
    }

    /// The tester's devices.
    pub fn ends(&self) -> impl Iterator<Item = (Place, &str)> {
        let far = self.far_end().filter(|&(place, _)| place == Place::Far);
        [(Place::Near, self.near.as_str())].into_iter().chain(far)
    }

    /// Lays the wire. `path_of` says how `ip` can name a namespace.
    pub fn lay(&self, steps: &mut Steps, mtu: usize, path_of: impl Fn(Place) -> String) {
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

        for ((place, device), host) in self.ends().zip([NEAR_END, FAR_END]) {
            steps.push(place, IP.with(format!("link set {device} address {}", host.mac)));
            // A stack that had the frames' address would answer them.
            if !(self.stack_sees_frames && (place == Place::Far || self.is_two_way)) {
                steps.push(place, IP.with(format!("address add {}/15 dev {device}", host.ip)));
            }
        }
        let ports = self.ports.iter().map(|port| (Place::Datapath, port.as_str()));
        for (place, device) in self.ends().chain(ports) {
            // A veth receives through NAPI, and takes XDP redirects, only with GRO on and with TSO
            // off on its peer. Turning transmit checksumming off leaves one kind of TSO on. With VLAN offload
            // a tag would travel beside its frame, where XDP cannot see it.
            for veth in self.veths_of(device) {
                steps.push(
                    place,
                    ETHTOOL.with(format!("-K {veth} gro on tx off tso off txvlan off rxvlan off")),
                );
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
        // A datapath need not carry ARP.
        for (nth, ((place, device), peer)) in
            self.ends().zip([FAR_END, NEAR_END]).enumerate().filter(|_| self.tcp)
        {
            let (ip, mac) =
                (peer.ip, if self.is_routed { router_mac(nth) } else { peer.mac.into() });
            steps.push(place, IP.with(format!("neighbour add {ip} lladdr {mac} dev {device}")));
        }
    }

    /// Moves the work of receiving from the near end, and all that follows from it in the kernel,
    /// to the datapath's CPU.
    pub fn place_ingress(&self, placement: &Placement) -> Steps {
        let mut steps = Steps::default();
        for (place, device) in self.beneath(self.ingresses()) {
            let threaded = Step::attribute(&device, "threaded", 1);
            steps
                .push(place, threaded.needs("boot Linux 5.13 or later, for threaded NAPI on veth"));
            let cpu = placement.datapath.first();
            steps.push(Place::Datapath, Step::PlaceNapi { device, cpu });
        }
        steps
    }

    /// A far end that is an ingress stays where it is.
    pub fn place_far_end(&self, far_end: FarEnd, placement: &Placement) -> Steps {
        let mut steps = Steps::default();
        for (place, device) in
            self.beneath(self.far_ends().filter(|end| !self.ingresses().contains(end)))
        {
            let (batched, threaded) =
                (u64::from(far_end == FarEnd::Batched), far_end != FarEnd::Immediate);
            for (name, value) in [
                ("napi_defer_hard_irqs", 100 * batched),
                ("gro_flush_timeout", 50_000 * batched),
                ("threaded", threaded.into()),
            ] {
                steps.push(place, Step::attribute(&device, name, value));
            }
            if threaded {
                steps.push(place, Step::PlaceNapi { device, cpu: placement.tester.last() });
            }
        }
        steps
    }

    /// Adds the counters of the datapath's namespace.
    ///
    /// veth counts most drops in several places. These are the ones that count each drop once.
    pub fn count_ports(&self, room: &mut Room, counters: &mut DatapathCounters) -> Result<()> {
        let Some((first, last)) = self.ports.first().zip(self.ports.last()) else { return Ok(()) };
        for (nth, ((_, ingress), egress)) in
            self.ingresses().into_iter().zip([last, first]).enumerate()
        {
            for veth in self.veths_of(ingress) {
                let (failed, by_program) = receive_drops(room, &veth)?;
                counters.add_drops(&format!("port{nth}.redirect_failed"), failed);
                counters.add_drops(&format!("port{nth}.xdp_drop"), by_program);
            }
            // The ring that was full belongs to the peer, which the tester empties.
            counters.add_drops("tester.wire_ring", transmit_drops(room, egress)?);
        }
        if self.far_end().is_some() {
            counters.passed = Some([
                room.namespace.attribute(first, "statistics/rx_packets")?,
                room.namespace.attribute(last, "statistics/tx_packets")?,
            ]);
        }
        Ok(())
    }
}

/// Adds the counters of the device where the tester receives. The drops of the one where it sends
/// are its `refused`.
pub fn count_far_end(room: &mut Room, device: &str, counters: &mut DatapathCounters) -> Result<()> {
    let (failed, by_program) = receive_drops(room, device)?;
    counters.add_drops("tester.socket_ring", failed);
    counters.discarded += by_program;
    Ok(())
}

/// The offloads that are on, by ethtool's names.
pub fn offloads(room: &mut Room, device: &str) -> Result<Vec<String>> {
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
    let shown = room.run(&ETHTOOL.with(format!("-k {device}")))?;
    let on = OFFLOADS.into_iter().filter(|name| shown.contains(&format!("\n{name}: on")));
    Ok(on.map(String::from).collect())
}

pub fn transmit_drops(room: &Room, device: &str) -> Result<u64> {
    room.namespace.attribute(device, "statistics/tx_dropped")
}

/// The frames that an XDP program could not pass on, and those that it chose to drop.
fn receive_drops(room: &mut Room, device: &str) -> Result<(u64, u64)> {
    let statistics = room.run(&ETHTOOL.with(format!("-S {device}")))?;
    let counter = |name| number_after(&statistics, name);
    Ok((counter("rx_queue_0_drops:")?, counter("rx_queue_0_xdp_drops:")?))
}
