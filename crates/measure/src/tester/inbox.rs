//! Where the tester receives: a port's queues, and the guest that it may play on their way.

use std::io;

use hopbench_lab::meter::DatapathCounters;
use hopbench_model::error::{Context, Result};
use hopbench_model::results::SOCKET_RING;
use hopbench_port::{Intake, Receive, Receiver};

use crate::tester::builtin_guest::MacSwap;

pub struct Inbox {
    pub intake: Intake,
    pub guest: MacSwap,
    /// A veth counts the drops of an AF_XDP socket itself, and a NIC does not.
    pub is_on_hardware: bool,
}

impl Inbox {
    /// Deals the queues out among that many workers.
    pub fn rx_queues(&mut self, workers: usize) -> Vec<RxQueues<'_>> {
        let (mut guest, is_on_hardware) = (Some(&mut self.guest), self.is_on_hardware);
        let mut rx_queues: Vec<RxQueues> = (0..workers)
            .map(|_| RxQueues {
                queues: Vec::new(),
                guest: guest.take(),
                is_on_hardware,
                yields: false,
            })
            .collect();
        self.intake
            .queues
            .iter_mut()
            .enumerate()
            .for_each(|(nth, queue)| rx_queues[nth % workers].queues.push(queue));
        rx_queues
    }
}

/// All that one worker looks at in a turn.
pub struct RxQueues<'a> {
    queues: Vec<&'a mut Receiver>,
    guest: Option<&'a mut MacSwap>,
    is_on_hardware: bool,
    /// Before each look, the worker lets other threads of its priority run.
    pub yields: bool,
}

impl RxQueues<'_> {
    /// Adds what the wire's counters lack.
    pub fn count(&mut self, counters: &mut DatapathCounters) -> Result<()> {
        for queue in &mut self.queues {
            if matches!(queue, Receiver::Packet(_))
                || (self.is_on_hardware && matches!(queue, Receiver::Xsk(_)))
            {
                counters
                    .add_drops(SOCKET_RING, queue.dropped().cannot("count the tester's drops")?);
            }
        }
        counters.tap_writing_ns += self.tap_writing_ns();
        counters.mistagged += self.guest.as_ref().map_or(0, |guest| guest.tagged);
        Ok(())
    }

    pub fn tap_writing_ns(&self) -> u64 {
        self.guest.as_ref().map_or(0, |guest| guest.writing_ns)
    }
}

impl Receive for RxQueues<'_> {
    #[inline]
    fn poll(&mut self) -> io::Result<u32> {
        if self.yields {
            std::thread::yield_now();
        }
        self.guest.iter_mut().try_for_each(|guest| guest.turn())?;
        self.queues.poll()
    }

    #[inline]
    fn receive(&mut self, observe: impl FnMut(&[u8])) {
        self.queues.receive(observe);
    }

    fn receive_by_queue(&mut self, observe: impl FnMut(usize, &[u8])) {
        self.queues.receive_by_queue(observe);
    }

    /// Otherwise the guest's receive ring would overflow, and the tester would be blamed for a
    /// datapath that is slow to empty the guest's transmit ring.
    #[inline]
    fn is_backed_up(&self) -> bool {
        self.guest.as_ref().is_some_and(|guest| guest.is_backed_up)
    }
}
