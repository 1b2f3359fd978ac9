//! The interfaces of a veth or nic wire: which are where, where their work runs, and what they count.

use hopbench_model::cpus::Cpus;
use hopbench_model::error::Result;
use hopbench_model::modes::Mode;
use hopbench_model::placement::Placement;
use hopbench_model::plan::{ContainerLink, DatapathId, Floor, Rules, Setup, Test, Uplink, Wire};
use hopbench_model::results::SOCKET_RING;
use hopbench_model::testbed::Tune;
use serde::{Deserialize, Serialize};

use crate::meter::DatapathCounters;
use crate::nics::Nics;
use crate::node::Node;
use crate::step::{Place, Step, Steps};
use crate::veth::{receive_drops, transmit_drops};
use crate::{nic_drops, veth};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Devices {
    pub(crate) wire: Wire,
    pub near: String,
    /// The bare wire has none.
    pub ports: Vec<String>,
    pub(super) far: String,
    /// `None` on the veth wire.
    pub nics: Option<Nics>,
    /// Where frames come back to the tester, if they do on this wire.
    pub(crate) returns_to: Option<Place>,
    /// The far end's stack sees the test frames, as it does beside AF_PACKET.
    pub(crate) stack_sees_frames: bool,
    /// Nothing listens at the far end. Its stack drops the frames as not for this host.
    pub(crate) stack_drops_frames: bool,
    /// Under `l3` rules, the MAC of the port that each end is joined to.
    pub(crate) router_macs: Vec<String>,
    /// The near end and the first port are bonds, each of two veths.
    pub(super) is_bonded: bool,
    pub is_two_way: bool,
    pub(crate) tcp: bool,
    /// The far end's kind of device, if it is a container's.
    pub(crate) container: Option<ContainerLink>,
    pub(crate) rules: Rules,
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
            _ if test.is_tcp => FarEnd::Threaded,
            _ => FarEnd::Batched,
        }
    }
}

impl Devices {
    /// `name` gives a device its name in the lab.
    pub(crate) fn new(setup: &Setup, name: impl Fn(&str) -> String, nics: Option<Nics>) -> Devices {
        let graph = setup.graph();
        let container = setup.datapath.container_link.filter(|_| setup.is_container);
        let veths = match container {
            _ if setup.datapath == DatapathId::None => 0,
            Some(ContainerLink::Macvlan) => 1,
            Some(ContainerLink::Veth | ContainerLink::Netkit) | None => setup.uplinks(),
        };
        Devices {
            near: name("t0"),
            ports: match &nics {
                Some(nics) => nics.datapath.iter().map(|port| port.name.clone()).collect(),
                None => (0..veths).map(|nth| name(&format!("d{nth}"))).collect(),
            },
            far: name("t1"),
            nics,
            wire: setup.wire,
            returns_to: graph
                .returns_on
                .map(|port| if port == graph.entry() { Place::Near } else { Place::Far }),
            stack_sees_frames: setup.mode == Mode::Packet,
            stack_drops_frames: setup.floor == Floor::Skb,
            is_two_way: setup.is_two_way(),
            tcp: setup.tcp,
            is_bonded: setup.uplink == Uplink::Lacp,
            container,
            rules: setup.rules,
            router_macs: graph
                .ports
                .iter()
                .filter(|_| setup.is_routed())
                .map(|&port| graph.router_mac(port))
                .collect(),
        }
    }

    /// Where frames come back to the tester, if they do on this wire.
    pub fn far_end(&self) -> Option<(Place, &str)> {
        self.returns_to
            .map(|place| (place, if place == Place::Far { &*self.far } else { &self.near }))
    }

    /// A container's device has no NAPI: its frames are received on the CPU that sends them.
    pub(crate) fn is_container(&self, end: Place) -> bool {
        end == Place::Far && self.container.is_some()
    }

    /// Whether it is one of the user's NICs, and not a veth.
    pub fn is_hardware(&self, device: &str) -> bool {
        self.nics
            .as_ref()
            .and_then(|nics| nics.named(device))
            .is_some_and(|port| !port.nic.is_veth())
    }

    /// Where frames come back to the tester, in each direction.
    pub fn far_ends(&self) -> impl Iterator<Item = (Place, &str)> {
        let near = (self.is_two_way && self.returns_to != Some(Place::Near))
            .then_some((Place::Near, &*self.near));
        self.far_end().into_iter().chain(near)
    }

    /// The veths that are a device: itself, or a bond's members.
    pub(super) fn veths_of(&self, device: &str) -> Vec<String> {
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
    pub fn interfaces(&self) -> impl Iterator<Item = String> {
        self.ports.iter().flat_map(|port| self.veths_of(port))
    }

    /// Whether the datapath receives in threads that the lab has placed, and not in softirq.
    pub fn has_ingress_threads(&self) -> bool {
        self.nics
            .as_ref()
            .is_none_or(|nics| nics.datapath.first().is_some_and(|port| nics.is_threaded(port)))
    }

    /// The devices whose work of receiving is the datapath's. On the bare wire they are the far ends.
    fn ingresses(&self) -> Vec<(Place, &str)> {
        match &self.ports[..] {
            [] if self.tcp || self.nics.is_some() => Vec::new(),
            [] => self.far_ends().collect(),
            ports => {
                let ports =
                    ports.iter().take(1 + usize::from(self.is_two_way && self.container.is_none()));
                ports.map(|port| (Place::Datapath, port.as_str())).collect()
            }
        }
    }

    /// The tester's devices.
    pub fn ends(&self) -> impl Iterator<Item = (Place, &str)> {
        let far = self.far_end().filter(|&(place, _)| place == Place::Far);
        [(Place::Near, self.near.as_str())].into_iter().chain(far)
    }

    /// Moves the work of receiving from the near end, and all that follows from it in the kernel,
    /// to the datapath's CPU.
    pub fn place_ingress(&self, cpus: &Cpus) -> Steps {
        let mut steps = Steps::default();
        if self.has_ingress_threads() {
            for (place, device) in self.beneath(self.ingresses()) {
                steps.push(place, veth::set_threaded(&device));
                steps.push(Place::Datapath, Step::PlaceNapi { device, cpus: cpus.clone() });
            }
        }
        for port in self.nics.iter().flat_map(|nics| &nics.datapath) {
            if port.has(Tune::Affinity) && !port.nic.is_veth() {
                steps.push(
                    Place::Datapath,
                    Step::PlaceInterrupts { device: port.name.clone(), cpus: cpus.clone() },
                );
            }
        }
        steps
    }

    /// A far end that is an ingress stays where it is.
    pub fn place_far_end(&self, far_end: FarEnd, placement: &Placement) -> Steps {
        let mut steps = Steps::default();
        let cpus = placement.tester_receiving(self.nics.as_ref().map_or(1, |nics| nics.workers));
        for ((place, device), port) in
            self.ends().zip(self.nics.iter().flat_map(|nics| &nics.tester))
        {
            if port.has(Tune::Affinity) && !port.nic.is_veth() {
                steps.push(
                    place,
                    Step::PlaceInterrupts { device: device.into(), cpus: cpus.clone() },
                );
            }
        }
        let is_movable = |end: &(Place, &str)| {
            !self.ingresses().contains(end) && !self.is_hardware(end.1) && !self.is_container(end.0)
        };
        for (place, device) in self.beneath(self.far_ends().filter(is_movable)) {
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
                steps.push(place, Step::PlaceNapi { device, cpus: cpus.clone() });
            }
        }
        steps
    }

    /// Adds the counters of the datapath's namespace.
    ///
    /// veth counts most drops in several places. These are the ones that count each drop once.
    pub fn count_ports(&self, node: &mut Node, counters: &mut DatapathCounters) -> Result<()> {
        let Some((first, last)) = self.ports.first().zip(self.ports.last()) else { return Ok(()) };
        if self.is_hardware(first) {
            let ports = self.nics.iter().flat_map(|nics| &nics.datapath);
            return nic_drops::count_ports(ports, node, counters);
        }
        for (nth, ((_, ingress), egress)) in
            self.ingresses().into_iter().zip([last, first]).enumerate()
        {
            for veth in self.veths_of(ingress) {
                let (failed, by_program) = receive_drops(node, &veth)?;
                counters.add_drops(&format!("port{nth}.redirect_failed"), failed);
                counters.add_drops(&format!("port{nth}.xdp_drop"), by_program);
            }
            // The ring that was full belongs to the peer, which the tester empties.
            counters.add_drops("tester.wire_ring", transmit_drops(node, egress)?);
        }
        if self.far_end().is_some() {
            counters.passed = Some([
                node.namespace.attribute(first, "statistics/rx_packets")?,
                node.namespace.attribute(last, "statistics/tx_packets")?,
            ]);
        }
        Ok(())
    }

    /// Adds those of the devices in `node` where the tester receives. The drops of one where it sends
    /// are its `refused`.
    pub fn count_far_end(
        &self,
        place: Place,
        node: &Node,
        counters: &mut DatapathCounters,
    ) -> Result<()> {
        let only_sends = place == Place::Near && self.far_ends().all(|end| end.0 != place);
        if only_sends && self.is_hardware(&self.near) {
            nic_drops::count_allowances(node, &self.near, "tester", counters)?;
        }
        for (_, device) in
            self.beneath(self.far_ends().filter(|end| end.0 == place && !self.is_container(place)))
        {
            if self.is_hardware(&device) {
                nic_drops::count_received(node, &device, ["tester", "wire"], counters)?;
            } else if self.stack_drops_frames {
                counters.discarded += node.namespace.attribute(&device, "statistics/rx_packets")?;
            } else {
                let (failed, by_program) = receive_drops(node, &device)?;
                counters.add_drops(SOCKET_RING, failed);
                counters.discarded += by_program;
            }
        }
        Ok(())
    }
}
