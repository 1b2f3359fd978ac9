//! How the worker spends its time: the evidence for naming the bottleneck.

use std::ops::Range;

use hopbench_model::results::TesterUse;

/// Overload loses frames in nearly every slice of this length, and a stall in only a few.
const SLICE_NS: u64 = 10_000_000;

/// What one turn of the worker's loop did.
#[derive(Clone, Copy)]
pub enum Turn {
    Sent,
    RingFull,
    Idle,
}

impl Turn {
    #[inline]
    pub fn of(due: u32, offered: u32) -> Turn {
        match due {
            0 => Turn::Idle,
            _ if offered < due => Turn::RingFull,
            _ => Turn::Sent,
        }
    }
}

#[derive(Default)]
pub struct TimeUse {
    used: TesterUse,
    began: u64,
    end: u64,
    last_sent: u64,
    missing: u64,
    lossy_slices: u64,
    last_lossy_slice: Option<u64>,
}

impl TimeUse {
    pub fn starting_at(began: u64) -> TimeUse {
        TimeUse { began, end: began, last_sent: began, ..TimeUse::default() }
    }

    /// `missing` is any count that rises when a frame is seen to be lost.
    #[inline]
    pub fn record(&mut self, turn: Turn, time: Range<u64>, missing: u64) {
        let length = time.end - time.start;
        match turn {
            Turn::Sent => self.last_sent = time.end,
            Turn::RingFull => self.used.ring_wait_ns += length,
            Turn::Idle => self.used.idle_ns += length,
        }
        self.used.longest_pause_ns = self.used.longest_pause_ns.max(length);
        self.end = time.end;
        if std::mem::replace(&mut self.missing, missing) < missing {
            let slice = Some((time.end - self.began) / SLICE_NS);
            self.lossy_slices +=
                u64::from(std::mem::replace(&mut self.last_lossy_slice, slice) != slice);
        }
    }

    #[inline]
    pub fn last_sent(&self) -> u64 {
        self.last_sent
    }

    pub fn close(self, worst_lateness_ns: u64) -> TesterUse {
        let lossy_percent =
            100.0 * self.lossy_slices as f64 / ((self.end - self.began) / SLICE_NS + 1) as f64;
        TesterUse { worst_lateness_ns, lossy_percent, ..self.used }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loss_is_placed_in_time() {
        let mut time_use = TimeUse::default();
        for millisecond in 0..99 {
            let turn = if millisecond % 3 == 0 { Turn::Sent } else { Turn::Idle };
            let missing = millisecond.clamp(12, 25) - 12;
            time_use.record(turn, millisecond * 1_000_000..(millisecond + 1) * 1_000_000, missing);
        }
        let used = time_use.close(0);
        assert_eq!((used.lossy_percent, used.idle_ns), (20.0, 66_000_000));
    }
}
