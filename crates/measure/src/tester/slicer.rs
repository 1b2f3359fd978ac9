//! Cuts a trial's schedule into slices, and counts those that are kept and those that are run again.

use std::time::Duration;

use hopbench_model::results::Slices;
use hopbench_traffic::Schedule;

/// A long trial has no more slices than this, and a paced slice no fewer bursts.
const MOST_SLICES: u32 = 500;
const FEWEST_BURSTS: u64 = 8;
/// The traffic that warms the caches before a slice.
const LEAD_IN: Duration = Duration::from_millis(1);
/// A turn ends after this many tries, to let the other labs keep up.
pub const TRIES_IN_A_TURN: usize = 3;

pub struct Slicer {
    whole: Schedule,
    /// `None` once the rest must go in one piece.
    length: Option<Duration>,
    /// Of the slices that were kept.
    time: Duration,
    frames: u64,
    is_over: bool,
    slices: Slices,
}

impl Slicer {
    pub fn new(whole: Schedule, length: Option<Duration>) -> Slicer {
        let time = whole.paced_time().or(whole.duration).unwrap_or_default();
        let length = length.map(|length| length.max(time / MOST_SLICES));
        Slicer {
            whole,
            length,
            time: Duration::ZERO,
            frames: 0,
            is_over: false,
            slices: Slices::default(),
        }
    }

    pub fn is_sliced(&self) -> bool {
        self.length.is_some()
    }

    /// What a trial keeps of its slices, if it had any.
    pub fn record(&self) -> Option<Slices> {
        (self.is_sliced() || self.slices.ended_unbroken).then_some(self.slices)
    }

    pub fn stop_slicing(&mut self) {
        (self.length, self.slices.ended_unbroken) = (None, true);
    }

    pub fn note_stall(&mut self) {
        self.slices.stalled = true;
    }

    /// Whether traffic may be sent that the trial does not count. A trial with a count sends just that many frames.
    pub fn may_set_aside(&self) -> bool {
        self.is_sliced() && self.whole.count.is_none()
    }

    /// That much traffic, in whole bursts if it is paced.
    fn piece(&self, length: Duration, fewest_bursts: u64, most_frames: Option<u64>) -> Schedule {
        let Some(pace) = self.whole.pace else {
            return Schedule { pace: None, duration: Some(length), count: most_frames };
        };
        let burst = u64::from(pace.burst);
        let bursts = ((pace.pps * length.as_secs_f64()) as u64 / burst).max(fewest_bursts);
        let frames = (bursts * burst).min(most_frames.unwrap_or(u64::MAX));
        // The time only bounds a tester that cannot keep up.
        let duration = Duration::from_nanos(2 * self.whole.due_to_take(frames)).max(length);
        Schedule { pace: Some(pace), duration: Some(duration), count: Some(frames) }
    }

    pub fn lead_in(&self) -> Option<Schedule> {
        self.may_set_aside().then(|| self.piece(LEAD_IN, 1, None))
    }

    /// `None` once the trial is over.
    pub fn next(&self) -> Option<Schedule> {
        let count = self.whole.frames().map(|frames| frames.saturating_sub(self.frames));
        // As in an unbroken trial, a paced tester gets a little grace.
        let grace = if self.whole.pace.is_some() && self.is_sliced() { 1.01 } else { 1.0 };
        let duration =
            self.whole.duration.map(|duration| duration.mul_f64(grace).saturating_sub(self.time));
        if self.is_over
            || (self.slices.kept > 0 && (count == Some(0) || duration == Some(Duration::ZERO)))
        {
            return None;
        }
        Some(match (self.length, duration) {
            (None, _) => Schedule { duration, count, ..self.whole },
            // A flood's last slice must not be a sliver.
            (Some(length), Some(left)) if self.whole.pace.is_none() && left < length * 3 / 2 => {
                self.piece(left, 1, count)
            }
            (Some(length), _) => self.piece(length, FEWEST_BURSTS, count),
        })
    }

    /// Takes in a slice, and returns whether it is kept. Once as many have been run again as the trial has slices,
    /// the rest are kept, and the trial's checks judge them.
    pub fn take_in(&mut self, was_disturbed: bool, time: Duration, frames: u64) -> bool {
        let most = self
            .whole
            .duration
            .zip(self.length)
            .map_or(0.0, |(whole, each)| whole.div_duration_f64(each.max(time / 4)));
        if was_disturbed && self.may_set_aside() && f64::from(self.slices.run_again) < most + 2.0 {
            self.slices.run_again += 1;
            return false;
        }
        (self.time, self.frames) = (self.time + time, self.frames + frames);
        (self.slices.kept, self.is_over) = (self.slices.kept + 1, !self.is_sliced());
        true
    }
}

#[cfg(test)]
mod tests {
    use hopbench_traffic::Pace;

    use super::*;

    const MS: Duration = Duration::from_millis(1);

    /// The frames and the time that are kept, and the slices, if the machine disturbs those that `is_disturbed`.
    fn run(whole: Schedule, is_disturbed: fn(u32) -> bool) -> (u64, Duration, Slices) {
        let mut slicer = Slicer::new(whole, Some(10 * MS));
        for nth in 0..10_000 {
            let Some(slice) = slicer.next() else { break };
            let time = slice.paced_time().or(slice.duration).unwrap();
            slicer.take_in(
                is_disturbed(nth),
                time,
                slice.frames().map_or(1000, |frames| frames.min(1000)),
            );
        }
        (slicer.frames, slicer.time, slicer.slices)
    }

    #[test]
    fn the_kept_slices_add_up_to_the_trial() {
        let pace = Some(Pace::even(1e5, 32));
        let (frames, time, slices) =
            run(Schedule { pace, duration: Some(500 * MS), count: None }, |nth| nth % 10 == 0);
        assert_eq!((frames, time, slices.kept, slices.run_again), (50_000, 500 * MS, 51, 6));
        let (_, time, slices) =
            run(Schedule { pace: None, duration: Some(104 * MS), count: None }, |_| false);
        assert_eq!((time, slices.kept), (104 * MS, 10));
    }

    #[test]
    fn a_count_is_never_exceeded_and_a_busy_machine_only_doubles_a_trial() {
        let (frames, _, slices) =
            run(Schedule { pace: None, duration: None, count: Some(2500) }, |_| true);
        assert_eq!((frames, slices.kept, slices.run_again), (2500, 3, 0));
        let (_, _, slices) =
            run(Schedule { pace: None, duration: Some(100 * MS), count: None }, |_| true);
        assert_eq!((slices.kept, slices.run_again), (10, 12));
    }
}
