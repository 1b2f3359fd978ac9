//! The receiving half of any kind of port, with all of its queues.

use std::io;
use std::os::fd::OwnedFd;

use hopbench_model::modes::{Mode, XdpMode};

use crate::packet::PacketReceiver;
use crate::xdp::{Steering, Takes, Unsteered};
use crate::xsk::XskReceiver;
use crate::{
    Facts, Interface, MemifReceiver, OpenError, Receive, Sender, Tap, VirtioReceiver, packet, xsk,
};

/// One queue. AF_PACKET has one for the whole interface.
pub enum Receiver {
    Xsk(XskReceiver),
    Packet(PacketReceiver),
    Virtio(VirtioReceiver),
    Memif(MemifReceiver),
    Tap(Tap),
}

macro_rules! each {
    ($receiver:expr, $port:ident => $work:expr) => {
        match $receiver {
            Receiver::Xsk($port) => $work,
            Receiver::Packet($port) => $work,
            Receiver::Virtio($port) => $work,
            Receiver::Memif($port) => $work,
            Receiver::Tap($port) => $work,
        }
    };
}

impl Receive for Receiver {
    #[inline]
    fn poll(&mut self) -> io::Result<u32> {
        each!(self, port => port.poll())
    }

    #[inline]
    fn receive(&mut self, observe: impl FnMut(&[u8])) {
        each!(self, port => port.receive(observe))
    }

    fn dropped(&mut self) -> io::Result<u64> {
        each!(self, port => port.dropped())
    }
}

/// Which of an interface's frames the tester takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    /// Every frame, in native XDP mode: for an interface that the lab owns.
    Everything,
    /// Test frames, to any MAC. The rest go on to the stack. With no XDP mode, it tries native and
    /// then generic.
    TestFrames(Option<XdpMode>),
}

/// The receive queues of a port. On an interface, frames are steered to them until this is dropped.
pub struct Intake {
    steering: Option<Steering>,
    pub queues: Vec<Receiver>,
    _promiscuous: Option<OwnedFd>,
}

impl Intake {
    /// For queues that need no steering.
    pub fn of(queues: impl IntoIterator<Item = Receiver>) -> Intake {
        Intake { steering: None, queues: queues.into_iter().collect(), _promiscuous: None }
    }

    pub fn of_virtio(queues: impl IntoIterator<Item = VirtioReceiver>) -> Intake {
        Intake::of(queues.into_iter().map(Receiver::Virtio))
    }

    /// Opens every receive queue. `count_queues` is called after the XDP program is attached, as
    /// that may change the number of queues.
    ///
    /// It also returns senders for the first `senders` queues. A queue can have only one AF_XDP
    /// socket, so its sender and receiver must share it.
    pub fn open(
        interface: Interface,
        share: Share,
        senders: u32,
        count_queues: impl FnOnce() -> u32,
    ) -> Result<(Intake, Vec<Sender>), OpenError> {
        let is_own = share == Share::Everything;
        // Nothing else runs on a lab's CPU, so the receiver stalls less there, and needs fewer
        // buffers.
        let buffers: u32 = if is_own { 4096 } else { 16_384 };
        let _promiscuous = (!is_own).then(|| packet::promiscuous(interface)).transpose()?;
        if interface.mode == Mode::Packet {
            let queues = vec![Receiver::Packet(PacketReceiver::open(interface, buffers)?)];
            let halves = (0..senders)
                .map(|queue| Sender::open(interface, queue))
                .collect::<Result<_, _>>()?;
            return Ok((Intake { steering: None, queues, _promiscuous }, halves));
        }

        let xdp_mode = match share {
            Share::TestFrames(None) if interface.mode != Mode::ZeroCopy => None,
            Share::TestFrames(Some(mode)) => Some(mode),
            _ => Some(XdpMode::Native),
        };
        let steering = Steering::attach(
            interface,
            xdp_mode,
            if is_own { Takes::All } else { Takes::TestFrames },
        )?;
        // Generic XDP never sees the frames of a queue that is in zero-copy mode.
        let mode = if steering.mode == XdpMode::Generic { Mode::Copy } else { interface.mode };
        let (count, mut queues, mut halves) = (count_queues(), Vec::new(), Vec::new());
        for queue in 0..count {
            let chunks = (buffers / count).max(1024);
            let (mut receiver, half) =
                xsk::receiver(Interface { mode, ..interface }, queue, chunks, queue < senders)?;
            if !is_own {
                receiver.try_busy_polling();
            }
            queues.push(Receiver::Xsk(receiver));
            halves.extend(half.map(Sender::Xsk));
        }
        let mut intake = Intake { steering: Some(steering), queues, _promiscuous };
        intake.set_discard(false)?;
        intake.steering.iter_mut().try_for_each(Steering::begin_counting).map(|()| (intake, halves))
    }

    /// While `discard` is on, frames are dropped in XDP, where the driver counts them. It does
    /// nothing to a port that has no XDP program.
    pub fn set_discard(&mut self, discard: bool) -> Result<(), OpenError> {
        for (queue, port) in (0..).zip(&self.queues) {
            if let (Some(steering), Receiver::Xsk(port)) = (&mut self.steering, port) {
                steering.set_socket(queue, (!discard).then(|| port.fd()))?;
            }
        }
        Ok(())
    }

    /// Whether a virtio receive ring has ever been full. The resulting drops cannot be counted
    /// here.
    pub fn has_overflowed(&self) -> bool {
        self.queues
            .iter()
            .any(|queue| matches!(queue, Receiver::Virtio(port) if port.has_overflowed))
    }

    /// The queues, and a way to count what never came to them while they are in use.
    pub fn split(&mut self) -> (&mut [Receiver], impl Fn() -> io::Result<Unsteered>) {
        let steering = self.steering.as_ref();
        (&mut self.queues, move || steering.map_or(Ok(Unsteered::default()), Steering::counts))
    }

    /// `None` for a port that is not on an interface.
    pub fn facts(&self) -> Option<Facts> {
        let sockets = || {
            self.queues.iter().filter_map(|queue| match queue {
                Receiver::Xsk(port) => Some(port),
                _ => None,
            })
        };
        let Some(steering) = &self.steering else {
            return matches!(self.queues[..], [Receiver::Packet(_)]).then_some(Facts::PACKET);
        };
        Some(Facts {
            xdp_mode: Some(steering.mode),
            busy_poll: Some(sockets().any(|port| port.busy_poll == Some(true))),
            ..Facts::of_xsk(
                sockets().all(|port| port.zero_copy),
                sockets().all(XskReceiver::hugepages),
            )
        })
    }
}
