//! The tester's ends of a lab: where it sends, where it receives, and the guest that it may play.

use std::io;
use std::path::PathBuf;

use hopbench_port::{
    Device, Intake, Interface, Receive, Receiver, RingLayout, Sender, Share, VirtioSender, Wishes,
};

use crate::error::{Context, Result};
use crate::guest::builtin::MacSwap;
use crate::lab::process::TIME_OUT;
use crate::lab::socket::{self, Listening};
use crate::lab::step::Place;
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
    pub sender: Sender,
    /// `None` where a real guest counts the frames.
    pub inbox: Option<Inbox>,
    ring: Option<RingLayout>,
}

/// A device for each of `ports` that has a socket.
fn devices(lab: &mut Lab, ports: &[Port], setup: &Setup) -> Result<Vec<Device>> {
    let paths: Vec<PathBuf> =
        ports.iter().flat_map(|port| &port.socket).map(|path| lab.side.path_to(path)).collect();
    let streams: Result<Vec<_>> = if lab.blueprint.datapath.is_vhost_server() {
        paths.iter().map(|path| socket::connect(path)).collect()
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

/// The sender, and the far end if the wire has one.
fn veth(lab: &Lab, setup: &Setup) -> Result<Option<(Sender, Option<Intake>)>> {
    let Some(devices) = &lab.blueprint.veth else { return Ok(None) };
    let interface =
        |name| Interface { name, mode: setup.mode.into(), longest: lab.blueprint.longest_frame };
    let far = devices.far_end().map(|(place, name)| {
        let open =
            || Ok(Intake::open(interface(name), Share::Everything, place == Place::Near, || 1)?);
        lab.room(place).namespace.enter(open)
    });
    Ok(Some(match far.transpose()? {
        Some((intake, Some(sender))) => (sender, Some(intake)),
        far => {
            let sender =
                lab.near.namespace.enter(|| Ok(Sender::open(interface(&devices.near), 0)?))?;
            (sender, far.map(|(intake, _)| intake))
        }
    }))
}

impl Ports {
    /// `None` in a loop.
    pub fn open(lab: &mut Lab, setup: &Setup) -> Result<Option<Ports>> {
        if setup.topology == Topology::Loop {
            return Ok(None);
        }
        let mut ports = lab.blueprint.ports.clone();
        ports.retain(|port| !port.faces_guest || setup.has_guest(Guest::Builtin));
        let mut uplinks = devices(lab, &ports, setup)?;
        let ring = uplinks.first().map(|device| device.layout);
        let guests =
            uplinks.split_off(uplinks.len() - ports.iter().filter(|port| port.faces_guest).count());

        let (sender, far_end) = match veth(lab, setup)? {
            Some(ends) => ends,
            None => {
                let sender = VirtioSender::spreading(std::mem::take(&mut uplinks[0].senders));
                (
                    Sender::Virtio(sender),
                    uplinks.pop().map(|last| Intake::of_virtio(last.receivers)),
                )
            }
        };
        let inbox = match setup.topology {
            Topology::Pv if guests.is_empty() => None,
            Topology::Pv => {
                let intake =
                    Intake::of_virtio(guests.into_iter().flat_map(|guest| guest.receivers));
                Some(Inbox { intake, guest: MacSwap::default() })
            }
            _ => far_end.map(|intake| Inbox { intake, guest: MacSwap::new(guests) }),
        };
        Ok(Some(Ports { sender, inbox, ring }))
    }

    pub fn observe(&self) -> Observed {
        observed::of_port(self.sender.facts(), self.ring)
    }

    pub fn set_discard(&mut self, discard: bool) -> Result<()> {
        self.inbox.iter_mut().try_for_each(|inbox| Ok(inbox.intake.set_discard(discard)?))
    }
}
