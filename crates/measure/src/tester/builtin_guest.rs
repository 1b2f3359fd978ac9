//! The guest that the tester plays, in its own thread. So a lab needs no third core.

use std::io;

use hopbench_lab::meter::clock_ns;
use hopbench_port::{Device, Receive, Tap, VirtioReceiver, VirtioSender};
use hopbench_traffic::swap_ends;
use rustix::time::ClockId;

/// Returns each frame with its MACs swapped, on the queue of the same number.
#[derive(Default)]
pub struct MacSwap {
    queues: Vec<(VirtioReceiver, VirtioSender)>,
    /// Frames were left in a receive ring at the last turn, as a transmit ring was full.
    pub is_backed_up: bool,
    taps: Vec<Tap>,
    /// The CPU time of its writes to a tap. The datapath's work on the way back is done in them.
    pub writing_ns: u64,
    /// The frames that came with a VLAN tag.
    pub tagged: u64,
    /// It swaps the addresses and ports too, so that a tracker takes its frames for replies.
    pub replies: bool,
}

impl MacSwap {
    /// It receives on the first device, and sends on the last.
    pub fn new(mut devices: Vec<Device>) -> MacSwap {
        let receivers = devices.first_mut().map(|device| std::mem::take(&mut device.receivers));
        let senders = devices.pop().map(|device| device.senders);
        MacSwap {
            queues: receivers.into_iter().flatten().zip(senders.into_iter().flatten()).collect(),
            ..MacSwap::default()
        }
    }

    pub fn on_taps(taps: Vec<Tap>) -> MacSwap {
        MacSwap { taps, ..MacSwap::default() }
    }

    #[inline]
    pub fn turn(&mut self) -> io::Result<()> {
        let mut swap = |frame: &mut [u8]| {
            if let Some(header) = frame.first_chunk_mut::<14>() {
                self.tagged += u64::from(header[12..] == [0x81, 0]);
                let (destination, source) = header[..12].split_at_mut(6);
                destination.swap_with_slice(source);
            }
            if self.replies {
                swap_ends(frame);
            }
        };
        if let Some((first, rest)) = self.taps.split_first_mut()
            && first.poll()? > 0
        {
            let began = clock_ns(ClockId::ThreadCPUTime);
            first.forward(rest.last(), &mut swap)?;
            self.writing_ns += clock_ns(ClockId::ThreadCPUTime) - began;
        }
        self.is_backed_up = false;
        for (receiver, sender) in &mut self.queues {
            self.is_backed_up |= receiver.forward(sender, &mut swap)?;
        }
        Ok(())
    }
}
