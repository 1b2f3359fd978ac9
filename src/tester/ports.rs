//! The tester's ends of a lab: where it sends, where it receives, and the guest that it may play.

use std::io;
use std::path::PathBuf;

use hopbench_port::{
    Device, Intake, Interface, Receive, Receiver, RingLayout, Sender, Share, VirtioSender, Wishes,
};

use super::START_UP;
use crate::error::{Context, Result};
use crate::guest::builtin::MacSwap;
use crate::lab::process::TIME_OUT;
use crate::lab::socket::{self, Listening};
use crate::lab::step::Place;
use crate::lab::veth::Devices;
use crate::lab::{Lab, Port};
use crate::plan::{Guest, Setup, Topology};
use crate::results::{Observed, observed};

/// All that the worker looks at in one turn.
pub struct Inbox {
    pub intake: Intake,
    guest: MacSwap,
}

impl Inbox {
    /// The drops that the wire's counters lack. An AF_XDP socket's are among those.
    pub fn unseen_drops(&mut self) -> Result<u64> {
        match &mut self.intake.queues[..] {
            [socket @ Receiver::Packet(_)] => socket.dropped().cannot("count the tester's drops"),
            _ => Ok(0),
        }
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
        ports.retain(|port| !port.faces_guest || setup.has_guest(Guest::Builtin));
        let mut uplinks = devices(lab, &ports, setup)?;
        let ring = uplinks.first().map(|device| device.layout);
        let mut guests =
            uplinks.split_off(uplinks.len() - ports.iter().filter(|port| port.faces_guest).count());

        let ends = match &lab.blueprint.veth {
            Some(devices) => veth(lab, devices, setup)?,
            None => virtio(uplinks, setup),
        };
        let lane = |(sender, far_end): (Sender, Option<Intake>)| {
            let guests = std::mem::take(&mut guests);
            let inbox = match setup.topology {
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
        Ok(Some(Ports { lanes: ends.into_iter().map(lane).collect(), ring }))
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
