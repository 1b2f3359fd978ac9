//! The tester's ends of a lab: where it sends, where it receives, and the guest that it may play.

use std::io;
use std::path::PathBuf;

use hopbench_port::{
    Device, Intake, Interface, Receive, Receiver, RingLayout, Sender, Share, Tap, VirtioSender,
    Wishes,
};
use hopbench_traffic::{FAR_END, Field, Values};

use super::START_UP;
use crate::error::{Context, Result};
use crate::guest::builtin::MacSwap;
use crate::lab::process::TIME_OUT;
use crate::lab::socket::{self, Listening};
use crate::lab::step::Place;
use crate::lab::veth::Devices;
use crate::lab::{Lab, Port};
use crate::meter::DatapathCounters;
use crate::plan::{Guest, Rules, Setup, Topology, router_mac};
use crate::results::{Observed, observed};

/// All that the worker looks at in one turn.
pub struct Inbox {
    pub intake: Intake,
    guest: MacSwap,
}

impl Inbox {
    /// Adds what the wire's counters lack. An AF_XDP socket's drops are among those.
    pub fn count(&mut self, counters: &mut DatapathCounters) -> Result<()> {
        if let [socket @ Receiver::Packet(_)] = &mut self.intake.queues[..] {
            counters.add_drops(
                "tester.socket_ring",
                socket.dropped().cannot("count the tester's drops")?,
            );
        }
        counters.tap_writing_ns += self.guest.writing_ns;
        Ok(())
    }
}

impl Receive for Inbox {
    #[inline]
    fn poll(&mut self) -> io::Result<u32> {
        self.guest.turn()?;
        self.intake.queues.poll()
    }

    #[inline]
    fn receive(&mut self, observe: impl FnMut(&[u8])) {
        self.intake.queues.receive(observe);
    }

    /// Otherwise the guest's receive ring would overflow, and the tester would be blamed for a
    /// datapath that is slow to empty the guest's transmit ring.
    #[inline]
    fn is_backed_up(&self) -> bool {
        self.guest.is_backed_up
    }
}

pub struct Ports {
    /// One for each direction. There is no inbox where a real guest counts the frames.
    pub lanes: Vec<(Sender, Option<Inbox>)>,
    ring: Option<RingLayout>,
    /// The MACs of the way back, where they are not those of the way there turned round.
    pub(super) macs_back: Vec<Values>,
}

/// A device for each of `ports` that has a socket.
fn devices(lab: &mut Lab, ports: &[Port], setup: &Setup) -> Result<Vec<Device>> {
    let paths: Vec<PathBuf> =
        ports.iter().flat_map(|port| &port.socket).map(|path| lab.side.path_to(path)).collect();
    let streams: Result<Vec<_>> = if lab.blueprint.datapath.is_vhost_server() {
        let connect = |path: &PathBuf| {
            socket::connect_within(START_UP, path, || lab.side.cpu_times().map(drop))
        };
        paths.iter().map(connect).collect()
    } else {
        // All are made first, as a client looks for its servers only once a second.
        let servers: Vec<Listening> =
            paths.iter().map(|path| Listening::at(path)).collect::<Result<_>>()?;
        servers.into_iter().map(|server| server.accept(TIME_OUT)).collect()
    };
    let (layout, queues, longest) = (setup.ring, setup.queues, lab.blueprint.longest_frame);
    let wishes = Wishes { layout, queues, longest_sent: longest, longest_received: longest };
    streams?.into_iter().map(|stream| Ok(Device::open(stream, wishes)?)).collect()
}

/// For each direction the sender, and the far end if the wire has one.
type Ends = Vec<(Sender, Option<Intake>)>;

fn veth(lab: &Lab, devices: &Devices, setup: &Setup) -> Result<Ends> {
    let interface =
        |name| Interface { name, mode: setup.mode.into(), longest: lab.blueprint.longest_frame };
    let (mut senders, mut intakes) = (Vec::new(), Vec::new());
    for (place, name) in devices.far_ends() {
        let sends = place == Place::Near || setup.is_two_way();
        let open = || Ok(Intake::open(interface(name), Share::Everything, sends, || 1)?);
        let (intake, sender) = lab.room(place).namespace.enter(open)?;
        intakes.push(intake);
        senders.splice(..0, sender);
    }
    if senders.is_empty() {
        senders.push(lab.near.namespace.enter(|| Ok(Sender::open(interface(&devices.near), 0)?))?);
    }
    let mut intakes = intakes.into_iter();
    Ok(senders.into_iter().map(|sender| (sender, intakes.next())).collect())
}

fn virtio(mut uplinks: Vec<Device>, setup: &Setup) -> Ends {
    let last = uplinks.len() - 1;
    let ends = |(from, to): (usize, usize)| {
        let sender = VirtioSender::spreading(std::mem::take(&mut uplinks[from].senders));
        (
            Sender::Virtio(sender),
            Some(Intake::of_virtio(std::mem::take(&mut uplinks[to].receivers))),
        )
    };
    [(0, last)].into_iter().chain(setup.is_two_way().then_some((last, 0))).map(ends).collect()
}

impl Ports {
    /// `None` in a loop, and for TCP.
    pub fn open(lab: &mut Lab, setup: &Setup) -> Result<Option<Ports>> {
        if setup.topology == Topology::Loop || setup.tcp {
            return Ok(None);
        }
        let mut ports = lab.blueprint.ports.clone();
        let is_builtin = setup.has_guest(Guest::Builtin);
        ports.retain(|port| port.socket.is_some() && (!port.faces_guest || is_builtin));
        let taps = lab.blueprint.taps().filter(|_| is_builtin);
        let taps = taps.map(|name| Ok(Tap::open(name, lab.blueprint.longest_frame)?));
        let mut taps: Vec<Tap> = lab.enter_datapath(|| taps.collect())?;
        let mut uplinks = devices(lab, &ports, setup)?;
        let ring = uplinks.first().map(|device| device.layout);
        let mut guests =
            uplinks.split_off(uplinks.len() - ports.iter().filter(|port| port.faces_guest).count());

        let ends = match &lab.blueprint.veth {
            Some(devices) => veth(lab, devices, setup)?,
            None => virtio(uplinks, setup),
        };
        let lane = |(sender, far_end): (Sender, Option<Intake>)| {
            let (guests, taps) = (std::mem::take(&mut guests), std::mem::take(&mut taps));
            let inbox = match setup.topology {
                Topology::Pv if !taps.is_empty() => {
                    Some(Inbox { intake: Intake::of_taps(taps), guest: MacSwap::default() })
                }
                Topology::Pvp if !taps.is_empty() => {
                    far_end.map(|intake| Inbox { intake, guest: MacSwap::on_taps(taps) })
                }
                Topology::Pv if guests.is_empty() => None,
                Topology::Pv => {
                    let intake =
                        Intake::of_virtio(guests.into_iter().flat_map(|guest| guest.receivers));
                    Some(Inbox { intake, guest: MacSwap::default() })
                }
                _ => far_end.map(|intake| Inbox { intake, guest: MacSwap::new(guests) }),
            };
            (sender, inbox)
        };
        let routed = [Field::SrcMac.fixed(FAR_END.mac)?, Field::DstMac.fixed(&router_mac(1))?];
        let macs_back = routed.into_iter().filter(|_| setup.rules == Rules::L3).collect();
        Ok(Some(Ports { lanes: ends.into_iter().map(lane).collect(), ring, macs_back }))
    }

    pub fn inboxes(&mut self) -> impl Iterator<Item = &mut Inbox> {
        self.lanes.iter_mut().flat_map(|(_, inbox)| inbox)
    }

    pub fn observe(&self) -> Observed {
        observed::of_port(self.lanes[0].0.facts(), self.ring)
    }

    pub fn set_discard(&mut self, discard: bool) -> Result<()> {
        self.inboxes().try_for_each(|inbox| Ok(inbox.intake.set_discard(discard)?))
    }
}
