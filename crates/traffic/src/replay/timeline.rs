//! When each frame of a capture is due, if it is to keep its gaps.

use std::sync::Arc;
use std::time::Duration;

use crate::quantity::{ParseError, Speed, refuse};
use crate::{Pace, Schedule, Spacing};

/// In a loop, the first frame follows the last after the mean gap.
#[derive(Clone, Debug)]
pub struct Timeline {
    /// As captured, in nanoseconds, ascending.
    times: Arc<[u64]>,
    period: f64,
    speed: f64,
}

impl Timeline {
    pub fn new(times: Arc<[u64]>, Speed(speed): Speed) -> Result<Timeline, ParseError> {
        let (count, span) = match *times {
            [first, .., last] if last > first => (times.len() as f64, (last - first) as f64),
            _ => refuse!("its frames all have one time, or none, so there are no gaps to keep"),
        };
        Ok(Timeline { times, period: span * count / (count - 1.0), speed })
    }

    pub fn mean_pps(&self) -> f64 {
        self.times.len() as f64 * 1e9 * self.speed / self.period
    }

    /// The nanoseconds from the first frame to the `nth`.
    #[inline]
    pub fn at(&self, nth: u64) -> u64 {
        let count = self.times.len() as u64;
        let within = self.times[(nth % count) as usize] - self.times[0];
        (((nth / count) as f64 * self.period + within as f64) / self.speed).round() as u64
    }

    /// How many frames from the `nth` on are due at `now`, up to `most`.
    #[inline(never)]
    pub(crate) fn due(&self, nth: u64, now: u64, most: u32) -> u32 {
        (0..most).take_while(|&ahead| self.at(nth + u64::from(ahead)) <= now).count() as u32
    }

    /// The frames that are due before that much time is up.
    pub fn frames_in(&self, time: Duration) -> u64 {
        let ns = time.as_nanos() as f64 * self.speed;
        let within =
            self.times.partition_point(|&at| ((at - self.times[0]) as f64) < ns % self.period);
        ((ns / self.period) as u64)
            .saturating_mul(self.times.len() as u64)
            .saturating_add(within as u64)
    }

    /// The schedule of the first `count` frames.
    pub fn schedule(&self, count: u64) -> Schedule {
        let pps = count as f64 * 1e9 / self.at(count).max(1) as f64;
        Schedule {
            pace: Some(Pace { pps, burst: 1, spacing: Spacing::Captured }),
            duration: None,
            count: Some(count),
        }
    }
}
