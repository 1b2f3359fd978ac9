//! The tester's ends of a lab: where it sends, where it receives, and the guest that it may play.

use std::path::PathBuf;
use std::time::Duration;

use hopbench_host::process::TIME_OUT;
use hopbench_host::socket::Listening;
use hopbench_host::{interrupt, socket};
use hopbench_lab::Lab;
use hopbench_lab::blueprint::{DatapathPort, SOCKETS};
use hopbench_lab::devices::Devices;
use hopbench_lab::step::Place;
use hopbench_model::error::{Context, Result};
use hopbench_model::modes::Mode;
use hopbench_model::plan::jobs::NAT_POOL;
use hopbench_model::plan::{
    DatapathId, Direction, Expect, Fate, Floor, Guest, PortId, Rules, Setup, Topology, Tunable,
    Wire,
};
use hopbench_model::results::Observed;
use hopbench_model::ring::RingLayout;
use hopbench_port::{
    Device, Facts, Intake, Interface, PassAll, Receiver, Sender, Share, Tap, VirtioSender, Wishes,
    open_memif,
};
use hopbench_traffic::{Destination, FAR_END, Field, NEAR_END, Outer, Traffic, Tunnel, Values};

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
    pub destination: Destination,
    /// For the second direction: the tunnel that it is sent in.
    tunnel: Option<Tunnel>,
}

impl Way {
    /// The traffic of the second direction, given that of the first.
    pub fn carrying(&self, first: &Traffic) -> Traffic {
        let traffic = first.reversed().with(&self.macs);
        traffic.in_tunnel(self.tunnel).expect("a case that cannot exist was left out of the plan")
    }

    fn receiving(&self) -> Option<Facts> {
        self.inbox.as_ref()?.intake.facts()
    }
}

pub struct Ports {
    /// Those that are measured.
    pub ways: Vec<Way>,
    /// The way to the near end, where that only gets answers and returned frames.
    pub(super) back: Option<Way>,
    pub(super) expect: Expect,
    /// The datapath tracks connections, so each new flow begins with a handshake.
    pub(super) greets_new_flows: bool,
    /// The tracker has no room for some flows, so none of a long series of frames may arrive.
    pub(super) is_table_full: bool,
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
    ports.retain(|port| !lab.blueprint.is_memif(port));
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

/// A user's program may add headers, as far as the MTU goes.
fn longest_received(lab: &Lab, setup: &Setup) -> usize {
    const MOST_ADDED: usize = 128;
    let (longest, mtu) = (lab.blueprint.longest_frame, lab.blueprint.mtu);
    if setup.is_users() { longest.max((longest + MOST_ADDED).min(mtu + 14)) } else { longest }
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
    let wishes = Wishes {
        layout,
        queues,
        backlog: 0,
        longest_sent: longest,
        longest_received: longest_received(lab, setup),
    };
    streams?.into_iter().map(|stream| Ok(Device::open(stream, wishes)?)).collect()
}

/// For each direction the senders, and the far end if the wire has one.
type Ends = Vec<(Vec<Sender>, Option<Intake>)>;

/// It also gives the program that a NIC needs to send in zero-copy mode, where that has no other.
fn interfaces(lab: &Lab, devices: &Devices, setup: &Setup) -> Result<(Ends, Option<PassAll>)> {
    let interface =
        |name| Interface { name, mode: setup.mode, longest: longest_received(lab, setup) };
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
            (&lab.node(place).namespace, place == Place::Near || devices.is_two_way);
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

/// The MACs of each direction, where frames go to the datapath's own. A router of the user's is asked for its own.
fn routed_macs(lab: &Lab, setup: &Setup, patience: Duration) -> Result<[Vec<Values>; 2]> {
    let mut macs = [Vec::new(), Vec::new()];
    let is_to_router = setup.is_routed() || setup.underlay() == Some(PortId::Uplink(1));
    if (is_to_router || setup.rules.is_job()) && setup.uplinks() == 2 {
        let router = lab.blueprint.graph.router_mac(PortId::Uplink(1));
        macs[1] = vec![
            Field::SrcMac.fixed(FAR_END.mac)?,
            Field::DstMac.fixed(if is_to_router { &router } else { NEAR_END.mac })?,
        ];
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

/// Both directions between the first and the last of the ports, or the one direction of a single port.
fn crossed(ports: Vec<(Sender, Intake)>) -> Ends {
    let (senders, intakes): (Vec<_>, Vec<_>) = ports.into_iter().unzip();
    senders
        .into_iter()
        .zip(intakes.into_iter().rev())
        .map(|(sender, intake)| (vec![sender], Some(intake)))
        .collect()
}

fn virtio(uplinks: Vec<Device>) -> Ends {
    let halves = |device: Device| {
        (
            Sender::Virtio(VirtioSender::spreading(device.senders)),
            Intake::of_virtio(device.receivers),
        )
    };
    crossed(uplinks.into_iter().map(halves).collect())
}

fn memif(lab: &mut Lab, setup: &Setup) -> Result<Ends> {
    // Open vSwitch has a transmit queue for each PMD, and one for its other threads.
    let queues =
        if setup.datapath.takes(Tunable::Ovs) { 1 + setup.tuning.pmd_cores as u16 } else { 1 };
    let longest = [lab.blueprint.longest_frame, longest_received(lab, setup)];
    let sockets = lab
        .blueprint
        .ports
        .iter()
        .filter(|port| lab.blueprint.is_memif(port))
        .flat_map(|port| &port.socket);
    let paths: Vec<PathBuf> = sockets.map(|path| lab.side.path_to(path)).collect();
    let halves = |path: &PathBuf| {
        // A server refuses its clients until it has started the interface.
        let mut open = || lab.side.check_alive().map(|()| open_memif(path, longest, queues));
        let opened = interrupt::retry(START_UP, || Ok(open()?.ok()))?;
        let (sender, receivers) =
            opened.map_or_else(|| open()?.cannot("connect to the datapath's memif socket"), Ok)?;
        Ok((Sender::Memif(sender), Intake::of(receivers.into_iter().map(Receiver::Memif))))
    };
    paths.iter().map(halves).collect::<Result<_>>().map(crossed)
}

/// How the frames of each direction should arrive.
fn destinations(lab: &Lab, setup: &Setup) -> [Destination; 2] {
    let (sent, job) = (setup.shape.tunnel, setup.rules.tunnel());
    let outer = |tunnel| match job {
        Some(_) => Outer::Changed(tunnel),
        None if setup.is_users() => Outer::Any,
        None => Outer::AsSent,
    };
    let mut first = Destination {
        outer: outer(job.filter(|_| sent.is_none())),
        source_pool: (setup.rules == Rules::Nat).then_some(NAT_POOL),
        ..Destination::PORT
    };
    if let (Topology::Pv, Some(guests)) = (setup.topology, setup.guests) {
        first.guests = guests.count.into();
        first.queues_each = if setup.has_taps() { 1 } else { setup.queues.into() };
        first.strips_tag = lab.blueprint.access_vlan().is_some();
    }
    [first, Destination { outer: outer(sent), ..Destination::PORT }]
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

        let (mut ends, _program) = match setup.wire {
            Wire::Veth | Wire::Nic => interfaces(
                lab,
                lab.blueprint.devices.as_ref().expect("the wire has interfaces"),
                setup,
            )?,
            Wire::Virtio => (virtio(uplinks), None),
            Wire::Memif => (memif(lab, setup)?, None),
        };
        if setup.topology == Topology::Pv && setup.expect.has(Fate::Return) {
            let near = ends[0].1.take();
            ends.push((Vec::new(), near));
        }
        let devices = lab.blueprint.devices.as_ref();
        let far_end = devices.and_then(Devices::far_end);
        let is_on_hardware =
            devices.zip(far_end).is_some_and(|(devices, end)| devices.is_hardware(end.1));
        let (sent, job) = (setup.shape.tunnel, setup.rules.tunnel());
        let tunnel = if job.is_some() && sent.is_some() { None } else { job.or(sent) };
        let mut ways = Vec::new();
        for (((senders, far_end), macs), destination) in
            ends.into_iter().zip(macs).zip(destinations(lab, setup))
        {
            let (guests, taps) = (std::mem::take(&mut guests), std::mem::take(&mut taps));
            let (intake, guest) = match setup.topology {
                _ if !ways.is_empty() => (far_end, MacSwap::default()),
                Topology::Pv if !taps.is_empty() => {
                    (Some(Intake::of(taps.into_iter().map(Receiver::Tap))), MacSwap::default())
                }
                Topology::Pvp if !taps.is_empty() => (far_end, MacSwap::on_taps(taps)),
                Topology::Pv if guests.is_empty() => (None, MacSwap::default()),
                Topology::Pv => (
                    Some(Intake::of_virtio(guests.into_iter().flat_map(|guest| guest.receivers))),
                    MacSwap::default(),
                ),
                _ => (far_end, MacSwap::new(guests)),
            };
            let inbox = intake.map(|intake| Inbox { intake, guest, is_on_hardware });
            ways.push(Way { senders, inbox, macs, destination, tunnel });
        }
        let back =
            if ways.len() == 2 && setup.direction == Direction::One { ways.pop() } else { None };
        let is_switch = setup.datapath == DatapathId::External && setup.rules != Rules::L3;
        let announced = far_end.filter(|end| is_switch && end.0 == Place::Far);
        let announcer = announced.map(|(_, device)| Announcer::open(lab, device)).transpose()?;
        Ok(Some(Ports {
            ways,
            back,
            expect: setup.expect,
            greets_new_flows: false,
            is_table_full: false,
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

    /// The way from the far end to the near one, whether it is measured or not.
    pub fn way_back(&mut self) -> Option<&mut Way> {
        self.ways.get_mut(1).or(self.back.as_mut()).filter(|way| !way.senders.is_empty())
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
