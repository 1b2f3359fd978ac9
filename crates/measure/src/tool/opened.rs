//! What a command asks of a port, and what it gets.

use hopbench_forward::OffloadSetter;
use hopbench_model::modes::{Mode, XdpMode};
use hopbench_model::results::Observed;
use hopbench_model::ring::RingLayout;
use hopbench_port::{Intake, PassAll, Sender};
use hopbench_traffic::FrameSize;

use crate::observed;

/// What a command asks of a port.
#[derive(Clone, Copy)]
pub struct Needs {
    /// The size of the largest test frame.
    pub largest: FrameSize,
    pub sends: bool,
    pub receives: bool,
    /// The number of queues to open. An interface always receives on all of its queues.
    pub queues: u32,
    pub mode: Mode,
    pub xdp_mode: Option<XdpMode>,
    pub ring: Option<RingLayout>,
    pub is_server: bool,
    /// The frames that a virtio port's transmit rings should hold, if that is more than usual.
    pub backlog: u32,
}

impl Needs {
    /// The longest frame to send, and to receive.
    pub(super) fn longest(self) -> [usize; 2] {
        // Make room for at least a standard frame: if a foreign frame did not fit, the test
        // frames behind it would be lost too.
        let received = self.largest.max(FrameSize::STANDARD).buffer_len();
        [if self.sends { self.largest.buffer_len() } else { 0 }, received]
    }
}

#[derive(Default)]
pub struct Opened {
    /// One for each queue.
    pub senders: Vec<Sender>,
    pub intake: Option<Intake>,
    pub(super) ring: Option<RingLayout>,
    pub(super) _program: Option<PassAll>,
    /// Dropped last, so that the offloads are put back once the XDP program is off.
    pub(super) _offloads: Option<OffloadSetter>,
}

impl Opened {
    pub fn observed(&self) -> Observed {
        let (facts, queues) = match &self.intake {
            Some(intake) => (intake.facts(), intake.queues.len()),
            None => (self.senders[0].facts(), self.senders.len()),
        };
        let mut observed = observed::of_port(facts, self.ring);
        observed.insert("queues".into(), queues.into());
        observed
    }
}
