//! The tester's ends of a lab: where it sends, where it receives, and the guest that it may play.

use std::path::PathBuf;
use std::time::Duration;

use hopbench_host::process::TIME_OUT;
use hopbench_host::socket;
use hopbench_host::socket::Listening;
use hopbench_lab::Lab;
use hopbench_lab::blueprint::{DatapathPort, SOCKETS};
use hopbench_lab::devices::Devices;
use hopbench_lab::step::Place;
use hopbench_model::error::{Context, Result};
use hopbench_model::modes::Mode;
use hopbench_model::plan::{DatapathId, Floor, Guest, PortId, Rules, Setup, Topology, Wire};
use hopbench_model::results::Observed;
use hopbench_model::ring::RingLayout;
use hopbench_port::{
    Device, Facts, Intake, Interface, PassAll, Sender, Share, Tap, VirtioSender, Wishes,
};
use hopbench_traffic::{Destination, FAR_END, Field, Values};

use super::inbox::Inbox;
use super::neighbours::Announcer;
use super::{START_UP, neighbours};
use crate::observed;
use crate::tester::builtin_guest::MacSwap;

/// One direction.
pub struct Way {
    /// One for each worker.
    pub senders: Vec<Sender>,
    /// There is none where a real guest counts the frames.
    pub inbox: Option<Inbox>,
    /// Its MACs, where they are not the case's, or those turned round.
    pub macs: Vec<Values>,
}

impl Way {
    fn receiving(&self) -> Option<Facts> {
        self.inbox.as_ref()?.intake.facts()
    }
}

pub struct Ports {
    pub ways: Vec<Way>,
    pub(super) destination: Destination,
    ring: Option<RingLayout>,
    discards: bool,
    pub(super) announcer: Option<Announcer>,
    /// The start of a frame without a signature that came in the latest rehearsal.
    pub(super) last_foreign: Option<Vec<u8>>,
    _program: Option<PassAll>,
}

/// The datapath's vhost-user ports whose other end is the tester.
fn socket_ports(lab: &Lab, setup: &Setup) -> Vec<DatapathPort> {
    let mut ports = lab.blueprint.ports.clone();
    let is_builtin = setup.has_guest(Guest::Builtin);
    ports.retain(|port| port.socket.is_some() && (!port.id.faces_guest() || is_builtin));
    ports
}

fn socket_paths(lab: &Lab, setup: &Setup) -> Vec<PathBuf> {
    let sockets = socket_ports(lab, setup).into_iter().flat_map(|port| port.socket);
    sockets.map(|path| lab.side.path_to(&path)).collect()
}

fn has_ports(setup: &Setup) -> bool {
    setup.topology != Topology::Loop && !setup.tcp && !setup.has_no_traffic
}

/// The tester's sockets, if the datapath connects to them. They are made before it starts, as it looks for them
/// only once a second.
pub fn listen(lab: &Lab, setup: &Setup) -> Result<Vec<Listening>> {
    if lab.blueprint.datapath.is_vhost_server || !has_ports(setup) {
        return Ok(Vec::new());
    }
    let listen = |path: &PathBuf| {
        std::fs::create_dir_all(lab.side.path_to(SOCKETS)).cannot(format!("create {SOCKETS}"))?;
        Listening::at(path)
    };
    socket_paths(lab, setup).iter().map(listen).collect()
}

/// A device for each of the tester's sockets.
fn devices(lab: &mut Lab, setup: &Setup, servers: Vec<Listening>) -> Result<Vec<Device>> {
    let streams: Result<Vec<_>> = if lab.blueprint.datapath.is_vhost_server {
        let paths = socket_paths(lab, setup);
        let connect =
            |path: &PathBuf| socket::connect_within(START_UP, path, || lab.side.check_alive());
        paths.iter().map(connect).collect()
    } else {
        servers.into_iter().map(|server| server.accept(TIME_OUT)).collect()
    };
    let (layout, queues, longest) = (setup.ring, setup.queues, lab.blueprint.longest_frame);
    let wishes = Wishes { layout, queues, longest_sent: longest, longest_received: longest };
    streams?.into_iter().map(|stream| Ok(Device::open(stream, wishes)?)).collect()
}

/// For each direction the senders, and the far end if the wire has one.
type Ends = Vec<(Vec<Sender>, Option<Intake>)>;

/// It also gives the program that a NIC needs to send in zero-copy mode, where that has no other.
fn interfaces(lab: &Lab, devices: &Devices, setup: &Setup) -> Result<(Ends, Option<PassAll>)> {
    let interface =
        |name| Interface { name, mode: setup.mode, longest: lab.blueprint.longest_frame };
    let workers = devices.nics.as_ref().map_or(1, |nics| nics.workers as u32);
    // On a cable there may be ARP to answer, and a switch's own frames.
    let share = if devices.nics.is_some() { Share::TestFrames(None) } else { Share::Everything };
    let (mut senders, mut intakes, mut program) = (Vec::new(), Vec::new(), None);
    if setup.floor == Floor::Skb {
        let open = |(place, name)| {
            lab.node(place).namespace.enter(|| Ok((vec![Sender::open(interface(name), 0)?], None)))
        };
        let ends = devices.ends().take(1 + usize::from(setup.is_two_way()));
        return Ok((ends.map(open).collect::<Result<_>>()?, None));
    }
    for (place, name) in devices.far_ends() {
        let (namespace, sends) =
            (&lab.node(place).namespace, place == Place::Near || setup.is_two_way());
        let open = || {
            Ok(Intake::open(interface(name), share, workers * u32::from(sends), || {
                namespace.queues(name, "rx")
            })?)
        };
        let (intake, own) = namespace.enter(open)?;
        intakes.push(intake);
        senders.splice(..0, sends.then_some(own));
    }
    if senders.is_empty() {
        let near = interface(&devices.near);
        senders.push(lab.near.namespace.enter(|| {
            let own: Vec<Sender> =
                (0..workers).map(|queue| Sender::open(near, queue)).collect::<Result<_, _>>()?;
            let is_zero_copy = own[0].facts().is_some_and(|facts| facts.mode == Mode::ZeroCopy);
            program = is_zero_copy.then(|| PassAll::attach(near)).transpose()?;
            Ok(own)
        })?);
    }
    let mut intakes = intakes.into_iter();
    Ok((senders.into_iter().map(|own| (own, intakes.next())).collect(), program))
}

/// The MACs of each direction under `l3` rules. A router of the user's is asked for its own.
fn routed_macs(lab: &Lab, setup: &Setup, patience: Duration) -> Result<[Vec<Values>; 2]> {
    let mut macs = [Vec::new(), Vec::new()];
    if setup.rules == Rules::L3 && setup.uplinks() == 2 {
        let router = lab.blueprint.graph.router_mac(PortId::Uplink(1));
        macs[1] = vec![Field::SrcMac.fixed(FAR_END.mac)?, Field::DstMac.fixed(&router)?];
    }
    let gateways = match &setup.testbed {
        Some(testbed) if setup.datapath == DatapathId::External => &testbed.gateways[..],
        _ => &[],
    };
    for ((macs, (place, device)), &gateway) in
        macs.iter_mut().zip(lab.blueprint.devices.iter().flat_map(Devices::ends)).zip(gateways)
    {
        macs.truncate(1);
        macs.push(Field::DstMac.fixed(&neighbours::resolve(
            lab.node(place),
            device,
            gateway,
            patience,
        )?)?);
    }
    Ok(macs)
}

fn virtio(mut uplinks: Vec<Device>, setup: &Setup) -> Ends {
    let last = uplinks.len() - 1;
    let ends = |(from, to): (usize, usize)| {
        let sender = VirtioSender::spreading(std::mem::take(&mut uplinks[from].senders));
        (
            vec![Sender::Virtio(sender)],
            Some(Intake::of_virtio(std::mem::take(&mut uplinks[to].receivers))),
        )
    };
    [(0, last)].into_iter().chain(setup.is_two_way().then_some((last, 0))).map(ends).collect()
}

impl Ports {
    /// `None` where the tester sends no frames. `servers` are from [`listen`]. A gateway is given `patience` to answer.
    pub fn open(
        lab: &mut Lab,
        setup: &Setup,
        servers: Vec<Listening>,
        patience: Duration,
    ) -> Result<Option<Ports>> {
        if !has_ports(setup) {
            return Ok(None);
        }
        let (ports, is_builtin) = (socket_ports(lab, setup), setup.has_guest(Guest::Builtin));
        let open = |name| Ok(Tap::open(name, lab.blueprint.longest_frame)?);
        let mut taps: Vec<Tap> = match is_builtin {
            true => lab.enter_datapath(|| lab.blueprint.taps().map(open).collect())?,
            false => Vec::new(),
        };
        let macs = routed_macs(lab, setup, patience)?;
        let mut uplinks = devices(lab, setup, servers)?;
        let ring = uplinks.first().map(|device| device.layout);
        let mut guests = uplinks
            .split_off(uplinks.len() - ports.iter().filter(|port| port.id.faces_guest()).count());

        let devices = lab.blueprint.devices.as_ref();
        let (ends, _program) = match setup.wire {
            Wire::Veth | Wire::Nic => {
                interfaces(lab, devices.expect("the wire has interfaces"), setup)?
            }
            Wire::Virtio => (virtio(uplinks, setup), None),
        };
        let far_end = devices.and_then(Devices::far_end);
        let is_on_hardware =
            devices.zip(far_end).is_some_and(|(devices, end)| devices.is_hardware(end.1));
        let way = |((senders, far_end), macs): ((Vec<Sender>, Option<Intake>), Vec<Values>)| {
            let (guests, taps) = (std::mem::take(&mut guests), std::mem::take(&mut taps));
            let (intake, guest) = match setup.topology {
                Topology::Pv if !taps.is_empty() => {
                    (Some(Intake::of_taps(taps)), MacSwap::default())
                }
                Topology::Pvp if !taps.is_empty() => (far_end, MacSwap::on_taps(taps)),
                Topology::Pv if guests.is_empty() => (None, MacSwap::default()),
                Topology::Pv => (
                    Some(Intake::of_virtio(guests.into_iter().flat_map(|guest| guest.receivers))),
                    MacSwap::default(),
                ),
                _ => (far_end, MacSwap::new(guests)),
            };
            Way {
                senders,
                inbox: intake.map(|intake| Inbox { intake, guest, is_on_hardware }),
                macs,
            }
        };
        let ways = ends.into_iter().zip(macs).map(way).collect();
        let is_switch = setup.datapath == DatapathId::External && setup.rules != Rules::L3;
        let announced = far_end.filter(|end| is_switch && end.0 == Place::Far);
        let announcer = announced.map(|(_, device)| Announcer::open(lab, device)).transpose()?;
        let destination = match (setup.topology, setup.guests) {
            (Topology::Pv, Some(guests)) => Destination {
                guests: guests.count.into(),
                queues_each: if setup.has_taps() { 1 } else { setup.queues.into() },
                strips_tag: lab.blueprint.access_vlan().is_some(),
            },
            _ => Destination::PORT,
        };
        Ok(Some(Ports {
            ways,
            destination,
            ring,
            discards: false,
            announcer,
            last_foreign: None,
            _program,
        }))
    }

    pub fn inboxes(&mut self) -> impl Iterator<Item = &mut Inbox> {
        self.ways.iter_mut().flat_map(|way| &mut way.inbox)
    }

    /// That of each of its ports that is an interface.
    pub fn modes(&self) -> impl Iterator<Item = Mode> {
        let facts = self.ways.iter().flat_map(|way| [way.senders[0].facts(), way.receiving()]);
        facts.flatten().map(|facts| facts.mode)
    }

    pub fn observe(&self) -> Observed {
        let way = &self.ways[0];
        let mut observed = observed::of_port(way.senders[0].facts(), self.ring);
        observed.extend(way.receiving().map(observed::receive_mode));
        observed
    }

    pub fn set_discard(&mut self, discard: bool) -> Result<()> {
        if std::mem::replace(&mut self.discards, discard) == discard {
            return Ok(());
        }
        self.inboxes().try_for_each(|inbox| Ok(inbox.intake.set_discard(discard)?))
    }
}
