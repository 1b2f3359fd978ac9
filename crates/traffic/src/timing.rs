//! One-way delay and its variation (RFC 5481).

use crate::spread::Spread;

/// The interval in which a frame reached the tester: after one poll of the ring, and by the end of
/// the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct PollWindow {
    pub after: u64,
    pub by: u64,
}

/// Whether the sender's timestamps come from the same clock as the receiver's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    Same,
    /// The sender's clock has an unknown offset, and drifts. Only the difference in delay between
    /// consecutive frames (IPDV) can be measured.
    Other,
}

/// How many recent frames' delays are kept, so that consecutive frames can be paired for IPDV even
/// if they arrive out of order.
const NEIGHBOURS: u64 = 1 << 16;

/// A frame's delay, plus the offset between the clocks. It holds 32 bits, and so wraps at 4.29 s.
#[derive(Clone, Copy, Default)]
pub(crate) struct Delay {
    ns: u32,
    /// How much of it may be the tester's lateness.
    doubt: u32,
}

impl Delay {
    #[inline]
    pub fn of(sent_at: u32, window: PollWindow) -> Delay {
        let doubt = (window.by - window.after).try_into().unwrap_or(u32::MAX);
        Delay { ns: (window.by as u32).wrapping_sub(sent_at), doubt }
    }
}

#[derive(Clone, Copy, Default)]
struct Timed {
    /// The frame's sequence number plus one, so that zero marks an empty slot.
    next: u64,
    stream: u16,
    delay: Delay,
}

/// The measured latency and delay variation.
#[derive(Clone)]
pub struct Delays {
    /// `None` unless the sender and the receiver share a clock.
    pub latency: Option<Spread>,
    /// The absolute difference between a frame's delay and that of the frame sent before it.
    pub ipdv: Spread,
    /// The least and the greatest of those differences, with their signs.
    pub ipdv_range: Option<(i32, i32)>,
}

impl Delays {
    /// Merges the delays of two streams.
    pub fn beside(mut self, other: Delays) -> Delays {
        if let Some((own, other)) = self.latency.as_mut().zip(other.latency) {
            own.add(&other);
        }
        self.ipdv.add(&other.ipdv);
        let ranges = self.ipdv_range.into_iter().chain(other.ipdv_range);
        Delays { ipdv_range: ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))), ..self }
    }
    #[inline]
    fn pair(&mut self, before: Delay, after: Delay, times: u64) {
        let change = after.ns.wrapping_sub(before.ns) as i32;
        self.ipdv.record(change.unsigned_abs(), before.doubt.max(after.doubt), times);
        let (least, most) = self.ipdv_range.unwrap_or((change, change));
        self.ipdv_range = Some((least.min(change), most.max(change)));
    }

    #[inline]
    fn add(&mut self, delay: Delay, frames: u64) {
        if let Some(latency) = &mut self.latency {
            latency.record(delay.ns, delay.doubt, frames);
        }
    }

    /// Records `frames` frames that each had the same delay as the frame before.
    fn repeat(&mut self, delay: Delay, frames: u64) {
        if frames > 0 {
            self.add(delay, frames);
            self.pair(delay, delay, frames);
        }
    }
}

pub(crate) struct Timing {
    delays: Delays,
    frames: Box<[Timed; NEIGHBOURS as usize]>,
    last: Timed,
    /// The frames that have followed `last` with the same delay, and are not yet in `delays`.
    repeats: u64,
}

impl Timing {
    pub fn new(clock: Clock) -> Timing {
        let latency = (clock == Clock::Same).then(Spread::new);
        Timing {
            delays: Delays { latency, ipdv: Spread::new(), ipdv_range: None },
            frames: crate::filled(Timed::default()),
            last: Timed::default(),
            repeats: 0,
        }
    }

    /// Whether that frame directly follows the last one recorded.
    #[inline]
    pub fn is_next(&self, stream: u16, number: u64) -> bool {
        number > 0 && (stream, number) == (self.last.stream, self.last.next + self.repeats)
    }

    /// The fast path: records the frame that directly follows the last one recorded, which must
    /// have had its stream's highest sequence number. Frames of one burst that one poll finds have
    /// the same delay, so they are only counted here, and are added to the histograms together.
    #[inline]
    pub fn record_next(&mut self, delay: Delay) {
        if delay.ns == self.last.delay.ns {
            self.repeats += 1;
        } else {
            self.record(self.last.stream, self.last.next + self.repeats, delay);
        }
    }

    /// The same for frames that are known to have the last one's delay.
    #[inline(always)]
    pub fn repeat(&mut self, frames: u64) {
        self.repeats += frames;
    }

    fn slot(&mut self, stream: u16, next: u64) -> &mut Timed {
        let apart = u64::from(stream) * 40_503;
        &mut self.frames[((next + apart) % NEIGHBOURS) as usize]
    }

    /// Records any frame that is not a duplicate.
    #[inline(never)]
    pub fn record(&mut self, stream: u16, number: u64, delay: Delay) {
        let repeats = std::mem::take(&mut self.repeats);
        self.delays.repeat(self.last.delay, repeats);
        let last = Timed { next: self.last.next + repeats, ..self.last };
        *self.slot(last.stream, last.next) = last;

        self.last = Timed { next: number + 1, stream, delay };
        *self.slot(stream, number + 1) = self.last;
        self.delays.add(delay, 1);
        let mut neighbour = |next| {
            let frame = *self.slot(stream, next);
            (next > 0 && (frame.stream, frame.next) == (stream, next)).then_some(frame.delay)
        };
        let pairs = [neighbour(number).zip(Some(delay)), Some(delay).zip(neighbour(number + 2))];
        for (before, after) in pairs.into_iter().flatten() {
            self.delays.pair(before, after, 1);
        }
    }

    /// Gives the delays so far, and begins anew.
    pub fn take_delays(&mut self) -> Delays {
        let repeats = std::mem::take(&mut self.repeats);
        self.delays.repeat(self.last.delay, repeats);
        self.last.next += repeats;
        let latency = self.delays.latency.as_ref().map(|_| Spread::new());
        std::mem::replace(
            &mut self.delays,
            Delays { latency, ipdv: Spread::new(), ipdv_range: None },
        )
    }

    pub fn delays(&self) -> Delays {
        let mut delays = self.delays.clone();
        delays.repeat(self.last.delay, self.repeats);
        delays
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_survive_the_wrap_of_the_timestamp() {
        let mut timing = Timing::new(Clock::Same);
        let start = (1u64 << 32) - 500;
        for delay in 1..=1000 {
            let window = PollWindow { after: start + delay - 1, by: start + delay };
            timing.record(1, delay, Delay::of(start as u32, window));
        }
        let Delays { latency, ipdv_range, .. } = timing.delays();
        let latency = latency.unwrap();
        assert_eq!((latency.samples(), latency.quantile(0.99)), (1000, 990));
        assert_eq!(ipdv_range, Some((1, 1)));
    }

    #[test]
    fn a_pause_of_the_tester_is_not_in_the_lower_bound() {
        let mut timing = Timing::new(Clock::Same);
        timing.record(1, 0, Delay::of(1000, PollWindow { after: 1200, by: 3000 }));
        let latency = timing.delays().latency.unwrap();
        assert_eq!((latency.quantile_at_least(1.0), latency.quantile(1.0)), (200, 2000));
    }
}
