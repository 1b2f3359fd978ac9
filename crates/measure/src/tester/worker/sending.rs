//! What workers sent, and how that adds up.

use hopbench_model::results::TesterUse;
use hopbench_traffic::wire_bits_each;

/// The tester's side of the ledger, and how it spent its time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sending {
    pub offered: u64,
    pub refused: u64,
    /// Those of `refused` that are still in the port's ring.
    pub stranded: u64,
    /// The frames that were written, and their bytes.
    pub queued: u64,
    pub bytes: u64,
    /// The time taken, and for a paced schedule no less than those frames are due to take.
    pub duration_ns: u64,
    /// The same, or the time until the last frame arrived if that is longer. Only a pool sets it.
    pub delivery_ns: u64,
    pub tester: TesterUse,
}

impl Sending {
    pub fn sent(&self) -> u64 {
        self.offered - self.refused
    }

    /// The mean bit times for which a frame occupied the link.
    pub fn wire_bits_each(&self) -> f64 {
        wire_bits_each(self.queued, self.bytes)
    }

    /// What was done in two slices, one after the other.
    pub fn then(self, later: Sending) -> Sending {
        let (one, other, both) = (self.tester, later.tester, self.beside(later));
        let duration_ns = self.duration_ns + later.duration_ns;
        let lossy = one.lossy_percent * self.duration_ns as f64
            + other.lossy_percent * later.duration_ns as f64;
        let tester = TesterUse {
            idle_ns: one.idle_ns + other.idle_ns,
            ring_wait_ns: one.ring_wait_ns + other.ring_wait_ns,
            paused_ns: one.paused_ns + other.paused_ns,
            off_cpu_ns: one.off_cpu_ns + other.off_cpu_ns,
            lossy_percent: lossy / duration_ns as f64,
            ..both.tester
        };
        Sending { duration_ns, delivery_ns: self.delivery_ns + later.delivery_ns, tester, ..both }
    }

    /// What two workers did at the same time.
    pub fn beside(self, other: Sending) -> Sending {
        Sending {
            offered: self.offered + other.offered,
            refused: self.refused + other.refused,
            stranded: self.stranded + other.stranded,
            queued: self.queued + other.queued,
            bytes: self.bytes + other.bytes,
            duration_ns: self.duration_ns.max(other.duration_ns),
            delivery_ns: self.delivery_ns.max(other.delivery_ns),
            // The busier is the one that may have been the limit.
            tester: TesterUse {
                gave_up: self.tester.gave_up || other.tester.gave_up,
                worst_lateness_ns: self
                    .tester
                    .worst_lateness_ns
                    .max(other.tester.worst_lateness_ns),
                longest_pause_ns: self.tester.longest_pause_ns.max(other.tester.longest_pause_ns),
                ..if self.offered > 0 && self.tester.idle_ns < other.tester.idle_ns {
                    self.tester
                } else {
                    other.tester
                }
            },
        }
    }
}
