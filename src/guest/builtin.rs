//! The guest that the tester plays, in its own thread. So a lab needs no third core.

use std::io;

use hopbench_port::{Device, VirtioReceiver, VirtioSender};

/// Returns each frame with its MACs swapped, on the queue of the same number.
#[derive(Default)]
pub struct MacSwap {
    queues: Vec<(VirtioReceiver, VirtioSender)>,
    /// Frames were left in a receive ring at the last turn, as a transmit ring was full.
    pub is_backed_up: bool,
}

impl MacSwap {
    /// It receives on the first device, and sends on the last.
    pub fn new(mut devices: Vec<Device>) -> MacSwap {
        let receivers = devices.first_mut().map(|device| std::mem::take(&mut device.receivers));
        let senders = devices.pop().map(|device| device.senders);
        MacSwap {
            queues: receivers.into_iter().flatten().zip(senders.into_iter().flatten()).collect(),
            is_backed_up: false,
        }
    }

    #[inline]
    pub fn turn(&mut self) -> io::Result<()> {
        let swap = |frame: &mut [u8]| {
            if let Some(macs) = frame.first_chunk_mut::<12>() {
                let (destination, source) = macs.split_at_mut(6);
                destination.swap_with_slice(source);
            }
        };
        self.is_backed_up = false;
        for (receiver, sender) in &mut self.queues {
            self.is_backed_up |= receiver.forward(sender, swap)?;
        }
        Ok(())
    }
}
