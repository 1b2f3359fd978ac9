//! The veth wire.
//!
//! ```text
//! near          datapath          far
//!  t0 ───────▶ d0      d1 ───────▶ t1         the bare wire is t0 ───────▶ t1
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
use crate::plan::{Mode, Setup};
use crate::results::Counters;

/// The lab's devices. `ports` is `None` on the bare wire.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Devices {
    pub near: String,
    pub ports: Option<[String; 2]>,
    pub far: String,
    mtu: usize,
    /// Without its FCS.
    pub longest_frame: usize,
    /// The far end's stack sees the test frames, as it does beside AF_PACKET.
    stack_sees_frames: bool,
}

/// Where the kernel does the work of receiving for the tester.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FarEnd {
    /// In a thread on the tester's CPU, woken by a timer. It costs the datapath nothing, but
    /// adds about 40 µs.
    Batched,
    /// At once, on the datapath's CPU.
    Immediate,
}

impl FarEnd {
    pub fn for_trial(measures_latency: bool) -> FarEnd {
        if measures_latency { FarEnd::Immediate } else { FarEnd::Batched }
    }
}

impl Devices {
    /// With `napi/` before it, a name still fits in the 15 characters of a thread's name.
    pub fn with_random_names(setup: &Setup) -> Devices {
        let tag = format!("{:06x}", fastrand::u32(..1 << 24));
        let name = |device: &str| format!("{device}-{tag}");
        let traffic = setup.traffic();
        Devices {
            near: name("t0"),
            ports: (setup.datapath != DatapathId::NONE).then(|| [name("d0"), name("d1")]),
            far: name("t1"),
            mtu: traffic.mtu().max(1500),
            longest_frame: traffic.sizes.largest().buffer_len(),
            stack_sees_frames: setup.mode == Mode::Packet,
        }
    }

    fn all(&self) -> Vec<(Place, &str)> {
        let ports = self.ports.iter().flatten().map(|port| (Place::Datapath, port.as_str()));
        [(Place::Near, self.near.as_str()), (Place::Far, &self.far)]
            .into_iter()
            .chain(ports)
            .collect()
    }

    /// Lays the wire. `path_of` says how `ip` can name a namespace.
    pub fn lay(&self, steps: &mut Steps, path_of: impl Fn(Place) -> String) {
        // Without IPv6 the lab is silent, so every frame that a counter sees is the tester's.
        for place in [Place::Near, Place::Datapath, Place::Far] {
            steps.push(
                place,
                Step::Sysctl { name: "ipv6/conf/default/disable_ipv6".into(), value: 1 },
            );
        }

        let mut pair = |place, device: &str, peer_place, peer: &str| {
            const ONE_QUEUE: &str = "numtxqueues 1 numrxqueues 1";
            let add = IP.with(format!(
                "link add {device} {ONE_QUEUE} type veth peer name {peer} {ONE_QUEUE} netns {}",
                path_of(peer_place)
            ));
            steps.push(place, Step::from(add).needs("load the veth module: sudo modprobe veth"));
        };
        match &self.ports {
            Some([port0, port1]) => {
                pair(Place::Near, &self.near, Place::Datapath, port0);
                pair(Place::Far, &self.far, Place::Datapath, port1);
            }
            None => pair(Place::Near, &self.near, Place::Far, &self.far),
        }

        for (place, device, host) in
            [(Place::Near, &self.near, NEAR_END), (Place::Far, &self.far, FAR_END)]
        {
            steps.push(place, IP.with(format!("link set {device} address {}", host.mac)));
            // A stack that had the frames' address would answer them.
            if !(place == Place::Far && self.stack_sees_frames) {
                steps.push(place, IP.with(format!("address add {}/15 dev {device}", host.ip)));
            }
        }
        for (place, device) in self.all() {
            // A veth receives through NAPI, and takes XDP redirects, only with GRO on and with TSO
            // off on its peer. Turning transmit checksumming off turns TSO off too. With VLAN offload
            // a tag would travel beside its frame, where XDP cannot see it.
            steps.push(place, ETHTOOL.with(format!("-K {device} gro on tx off txvlan off")));
            steps.push(place, IP.with(format!("link set {device} mtu {} up", self.mtu)));
        }
    }

    /// Moves the work of receiving from the near end, and all that follows from it in the kernel,
    /// to the datapath's CPU.
    pub fn place_ingress(&self, steps: &mut Steps, placement: &Placement) {
        let (place, device) = match &self.ports {
            Some([port0, _]) => (Place::Datapath, port0),
            None => (Place::Far, &self.far),
        };
        let threaded = Step::attribute(device, "threaded", 1);
        steps.push(place, threaded.needs("boot Linux 5.13 or later, for threaded NAPI on veth"));
        let cpu = placement.datapath.first();
        steps.push(Place::Datapath, Step::PlaceNapi { device: device.clone(), cpu });
    }

    /// On the bare wire the far end is the ingress, and stays where it is.
    pub fn place_far_end(&self, far_end: FarEnd, placement: &Placement) -> Steps {
        let mut steps = Steps::default();
        if self.ports.is_some() {
            let on = u64::from(far_end == FarEnd::Batched);
            for (name, value) in
                [("napi_defer_hard_irqs", 100), ("gro_flush_timeout", 50_000), ("threaded", 1)]
            {
                steps.push(Place::Far, Step::attribute(&self.far, name, value * on));
            }
            if far_end == FarEnd::Batched {
                let cpu = placement.tester.last();
                steps.push(Place::Far, Step::PlaceNapi { device: self.far.clone(), cpu });
            }
        }
        steps
    }

    /// The drop counters in the datapath's namespace.
    ///
    /// veth counts most drops in several places. These are the ones that count each drop once.
    pub fn datapath_drops(&self, room: &mut Room) -> Result<Counters> {
        let Some([port0, port1]) = &self.ports else { return Ok(Counters::new()) };
        let (failed, by_program) = receive_drops(room, port0)?;
        Ok(Counters::from([
            ("port0.redirect_failed".into(), failed),
            ("port0.xdp_drop".into(), by_program),
            // The ring that was full belongs to the peer, which the tester empties.
            ("tester.wire_ring".into(), transmit_drops(room, port1)?),
        ]))
    }

    /// The frames that came in on port0, and that went out on port1.
    pub fn passed(&self, room: &Room) -> Result<Option<[u64; 2]>> {
        let Some([port0, port1]) = &self.ports else { return Ok(None) };
        Ok(Some([
            room.namespace.attribute(port0, "statistics/rx_packets")?,
            room.namespace.attribute(port1, "statistics/tx_packets")?,
        ]))
    }

    /// Adds the counters of the far namespace. The near end's drops are the tester's `refused`.
    pub fn count_far_end(&self, room: &mut Room, counters: &mut DatapathCounters) -> Result<()> {
        let (failed, by_program) = receive_drops(room, &self.far)?;
        counters.drops.insert("tester.socket_ring".into(), failed);
        counters.discarded = by_program;
        Ok(())
    }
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
