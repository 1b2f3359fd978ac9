//! Decides when frames are due, and when a trial is over.

use std::time::Duration;

use crate::Timeline;

/// How the bursts of a rate are spread in time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spacing {
    Even,
    /// Each is delayed by a seeded random time of up to half a period, so that the traffic cannot fall into step with
    /// a timer.
    Jittered,
    /// They are a Poisson process that has just the schedule's number of bursts in its time.
    Poisson,
    /// The frames keep the gaps of their capture. The rate is then only their mean.
    Captured,
}

/// A steady rate, sent in bursts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub pps: f64,
    pub burst: u32,
    pub spacing: Spacing,
}

impl Pace {
    pub fn even(pps: f64, burst: u32) -> Pace {
        Pace { pps, burst, spacing: Spacing::Even }
    }

    /// Evenly spaced, in bursts only as large as the rate needs: one every 100 µs.
    pub fn smooth(pps: u64) -> Pace {
        Pace::even(pps as f64, (pps / 10_000).clamp(1, 64) as u32)
    }
}

/// How fast to send, and how much. Sending ends when `duration` or `count` is reached, whichever is
/// first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    /// `None` sends as fast as the port takes frames.
    pub pace: Option<Pace>,
    pub duration: Option<Duration>,
    pub count: Option<u64>,
}

impl Schedule {
    /// The number of frames to send, if it is known in advance.
    pub fn frames(&self) -> Option<u64> {
        let timed = self.pace.zip(self.duration);
        let timed = timed.map(|(pace, time)| (pace.pps * time.as_secs_f64()).round() as u64);
        timed.into_iter().chain(self.count).min()
    }

    /// Splits the rate and the count among up to `senders` schedules. It returns fewer if some
    /// would have nothing to send.
    pub fn shared(self, senders: usize) -> Vec<Schedule> {
        let frames = self.frames();
        let parts = frames.unwrap_or(u64::MAX).clamp(1, senders as u64);
        let part = |nth| {
            let count = frames.map(|all| all / parts + u64::from(nth < all % parts));
            let share =
                count.zip(frames).map_or(1.0 / parts as f64, |(own, all)| own as f64 / all as f64);
            let pace = self.pace.map(|pace| Pace { pps: share * pace.pps, ..pace });
            Schedule { pace, count, ..self }
        };
        (0..parts).map(part).collect()
    }

    /// The nanoseconds that `frames` take at the paced rate. The last burst leaves before that time
    /// is up.
    pub fn due_to_take(&self, frames: u64) -> u64 {
        self.pace.map_or(0.0, |pace| frames as f64 * 1e9 / pace.pps) as u64
    }

    /// The time that a paced schedule takes when nothing is late.
    pub fn paced_time(&self) -> Option<Duration> {
        Some(Duration::from_secs_f64(self.frames()? as f64 / self.pace?.pps))
    }
}

/// Hands out a schedule's frames.
///
/// A pacer that has fallen behind catches up at no more than twice its rate. Sending the whole
/// backlog at once would overflow a ring, and the datapath would be blamed for the tester's stall.
pub struct Pacer {
    pace: Option<Pace>,
    frames: u64,
    deadline: u64,
    offered: u64,
    due_at: u64,
    not_before: u64,
    worst_lateness: u64,
    /// The most lateness that the pacer catches up on, in nanoseconds. Any excess delays all later
    /// frames, and is added to `slipped`.
    most_made_up: u64,
    slipped: u64,
    random: fastrand::Rng,
    /// The time of a Poisson process's next burst, had nothing slipped.
    drawn_at: f64,
    timeline: Option<Timeline>,
}

impl Pacer {
    /// The frames that are due at once when sending is not paced.
    pub const BATCH: u32 = 64;

    pub fn new(schedule: Schedule) -> Pacer {
        let deadline = match (schedule.duration, schedule.pace) {
            // A little grace lets the last burst leave when it is only slightly late.
            (Some(duration), Some(_)) => duration + duration / 100,
            (Some(duration), None) => duration,
            (None, _) => crate::Span::LONGEST,
        };
        Pacer {
            pace: schedule.pace,
            frames: schedule.frames().unwrap_or(u64::MAX),
            deadline: deadline.as_nanos() as u64,
            offered: 0,
            due_at: 0,
            not_before: 0,
            worst_lateness: 0,
            most_made_up: u64::MAX,
            slipped: 0,
            random: fastrand::Rng::with_seed(2544),
            drawn_at: 0.0,
            timeline: None,
        }
    }

    /// Has it keep those times, if its pace asks for captured ones.
    pub fn following(self, timeline: Option<Timeline>) -> Pacer {
        let is_asked = self.pace.is_some_and(|pace| pace.spacing == Spacing::Captured);
        Pacer { timeline: timeline.filter(|_| is_asked), ..self }
    }

    /// Gives a Poisson process other gaps. The pieces of a trial must not all have the same.
    pub fn seeded(self, seed: u64) -> Pacer {
        let is_random = self.pace.is_some_and(|pace| pace.spacing == Spacing::Poisson);
        Pacer {
            random: if is_random { fastrand::Rng::with_seed(seed) } else { self.random },
            ..self
        }
    }

    /// A pacer that catches up on at most one batch of frames or 100 µs, whichever is longer, which
    /// fits in any ring. A stall then shows as too few frames offered, and never as a load above
    /// the rate.
    pub fn steady(schedule: Schedule) -> Pacer {
        let most_made_up = schedule.due_to_take(Self::BATCH.into()).max(100_000);
        Pacer { most_made_up, ..Pacer::new(schedule) }
    }

    /// The frames to offer now, which may be none; `None` once the schedule is over.
    #[inline]
    pub fn frames_due(&self, now: u64) -> Option<u32> {
        let left = self.frames - self.offered;
        if left == 0 || now >= self.deadline {
            return None;
        }
        let due = match self.pace {
            None => Self::BATCH,
            Some(pace) if now >= self.due_at() => self
                .timeline
                .as_ref()
                .map_or(pace.burst, |timeline| timeline.due(self.offered, now, Self::BATCH)),
            Some(_) => 0,
        };
        Some(left.min(due.into()) as u32)
    }

    /// Notes that `frames` of those due at `now` were offered.
    #[inline]
    pub fn offered(&mut self, frames: u32, now: u64) {
        self.offered += u64::from(frames);
        let Some(pace) = self.pace else { return };
        let lateness = now.saturating_sub(self.due_at);
        self.worst_lateness = self.worst_lateness.max(lateness);
        if let Some(timeline) = &self.timeline {
            return self.due_at = timeline.at(self.offered);
        }
        let gap = 1e9 / pace.pps;
        let half_the_time_of = |frames: u64| gap * frames as f64 / 2.0;
        let next_burst = (self.frames - self.offered).min(pace.burst.into());
        self.slipped += lateness.saturating_sub(self.most_made_up);
        if pace.spacing == Spacing::Poisson {
            // The bursts that are left fall uniformly in the time that is left, and this is the first of them.
            let bursts = (self.frames - self.offered).div_ceil(pace.burst.into()).max(1) as f64;
            let wait = (self.frames as f64 * gap - self.drawn_at)
                * -(self.random.f64().ln() / bursts).exp_m1();
            self.drawn_at += wait;
            (self.due_at, self.not_before) =
                (self.drawn_at as u64 + self.slipped, now + (wait / 2.0) as u64);
            return;
        }
        let jitter = if pace.spacing == Spacing::Jittered {
            self.random.f64() * half_the_time_of(next_burst)
        } else {
            0.0
        };
        self.due_at = (self.offered as f64 * gap + jitter) as u64 + self.slipped;
        self.not_before = now + half_the_time_of(next_burst) as u64;
    }

    /// When the next burst is due.
    pub fn due_at(&self) -> u64 {
        self.due_at.max(self.not_before)
    }

    /// The longest that a burst was overdue.
    pub fn worst_lateness(&self) -> u64 {
        self.worst_lateness
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SECOND: Option<Duration> = Some(Duration::from_secs(1));

    /// Polls every microsecond, except during `stall`. Returns each burst's time and size.
    fn play(schedule: Schedule, stall: std::ops::Range<u64>) -> (Vec<(u64, u32)>, Pacer) {
        play_on(Pacer::new(schedule), stall)
    }

    fn play_on(mut pacer: Pacer, stall: std::ops::Range<u64>) -> (Vec<(u64, u32)>, Pacer) {
        let (mut bursts, mut now) = (Vec::new(), 0);
        while let Some(due) = pacer.frames_due(now) {
            if due > 0 {
                pacer.offered(due, now);
                bursts.push((now, due));
            }
            now = if stall.contains(&(now + 1000)) { stall.end } else { now + 1000 };
        }
        (bursts, pacer)
    }

    fn total(bursts: &[(u64, u32)]) -> u64 {
        bursts.iter().map(|&(_, frames)| u64::from(frames)).sum()
    }

    #[test]
    fn a_stall_is_recorded_and_made_up_gently() {
        let pace = Some(Pace::even(1e5, 32));
        let (bursts, pacer) =
            play(Schedule { pace, duration: SECOND, count: None }, 100_000_000..132_000_000);
        assert_eq!(total(&bursts), 100_000);
        assert!((31_000_000..=32_000_000).contains(&pacer.worst_lateness()));
        assert_eq!(bursts.windows(2).map(|pair| pair[1].0 - pair[0].0).min(), Some(160_000));
    }

    #[test]
    fn a_steady_pacer_never_runs_more_than_a_batch_ahead_of_its_rate() {
        let schedule =
            Schedule { pace: Some(Pace::smooth(100_000)), duration: SECOND, count: None };
        let (bursts, _) = play_on(Pacer::steady(schedule), 100_000_000..132_000_000);
        let after = bursts.iter().filter(|burst| (132_000_000..142_000_000).contains(&burst.0));
        assert!((1000..=1074).contains(&total(&after.copied().collect::<Vec<_>>())));
        assert!((97_800..97_900).contains(&total(&bursts)));
    }

    #[test]
    fn a_stall_at_the_end_leaves_the_trial_short() {
        let schedule = Schedule { pace: Some(Pace::smooth(10_000)), duration: SECOND, count: None };
        assert_eq!(total(&play(schedule, 900_000_000..1_100_000_000).0), 9000);
    }

    #[test]
    fn jitter_varies_the_gaps() {
        let pace = Some(Pace { pps: 1e5, burst: 32, spacing: Spacing::Jittered });
        let (bursts, _) = play(Schedule { pace, duration: SECOND, count: None }, 0..0);
        let gaps: Vec<u64> = bursts.windows(2).map(|pair| pair[1].0 - pair[0].0).collect();
        assert!(gaps.iter().all(|gap| (160_000..=481_000).contains(gap)));
        assert!(gaps.iter().any(|&gap| gap < 200_000) && gaps.iter().any(|&gap| gap > 440_000));
    }

    #[test]
    fn poisson_s_gaps_are_exponential_and_its_count_is_exact() {
        let pace = Some(Pace { pps: 1e4, burst: 1, spacing: Spacing::Poisson });
        let (bursts, _) = play(Schedule { pace, duration: SECOND, count: None }, 0..0);
        assert_eq!(total(&bursts), 10_000);
        for means in [0.25, 1.0, 3.0] {
            let longer = bursts
                .windows(2)
                .filter(|pair| (pair[1].0 - pair[0].0) as f64 > means * 1e5)
                .count();
            assert!(
                (longer as f64 / 1e4 - f64::exp(-means)).abs() < 0.015,
                "{longer} over {means}"
            );
        }
    }

    #[test]
    fn senders_share_a_schedule_to_the_frame() {
        let whole = Schedule { pace: Some(Pace::even(10.3, 1)), duration: SECOND, count: None };
        let each =
            |senders| whole.shared(senders).iter().flat_map(Schedule::frames).collect::<Vec<_>>();
        assert_eq!((each(3), each(64).len()), (vec![4, 3, 3], 10));
    }

    #[test]
    fn unpaced_sending_ends_at_the_first_bound() {
        let schedule = Schedule { pace: None, duration: SECOND, count: Some(65) };
        assert_eq!(play(schedule, 0..0).0, [(0, 64), (1000, 1)]);
        assert_eq!(Pacer::new(schedule).frames_due(1_000_000_000), None);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_count_is_exact_and_no_frame_is_early_or_overdue(
            pps in 10_000..400_000u64, burst in 1..=64u32, jitter: bool, count in 1..500u64,
        ) {
            let pace = Some(Pace { pps: pps as f64, burst, spacing: if jitter { Spacing::Jittered } else { Spacing::Even } });
            let (bursts, _) = play(Schedule { pace, duration: None, count: Some(count) }, 0..0);
            prop_assert_eq!(total(&bursts), count);
            prop_assert!(bursts.last().unwrap().0 <= count * 1_000_000_000 / pps + 2000);
            for (index, (at, _)) in bursts.iter().enumerate() {
                prop_assert!(at + 1 >= index as u64 * u64::from(burst) * 1_000_000_000 / pps);
            }
        }
    }
}
