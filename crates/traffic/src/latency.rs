//! One-way delay, with the tester's own uncertainty about it.

use hdrhistogram::Histogram;

/// When a frame reached the tester: after one look at the ring, and before the end of the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct PollWindow {
    pub after: u64,
    pub by: u64,
}

/// Delays in nanoseconds, to three significant digits.
///
/// A tester that is busy or descheduled finds a frame late. So each frame has two delays: until
/// it was found, and until the last look that missed it. The truth lies between.
pub struct Latency {
    found: Histogram<u64>,
    at_least: Histogram<u64>,
}

impl Latency {
    pub(crate) fn new() -> Latency {
        let histogram = || Histogram::new_with_max(u32::MAX.into(), 3).expect("bounds are valid");
        Latency { found: histogram(), at_least: histogram() }
    }

    /// `sent_at` holds 32 bits of the clock, so delays wrap at 4.29 s.
    #[inline]
    pub(crate) fn record(&mut self, sent_at: u32, window: PollWindow) {
        let delay = u64::from((window.by as u32).wrapping_sub(sent_at));
        self.found.saturating_record(delay);
        self.at_least.saturating_record(delay.saturating_sub(window.by - window.after));
    }

    pub fn samples(&self) -> u64 {
        self.found.len()
    }

    /// The delay within which that share of the frames was found.
    pub fn quantile(&self, quantile: f64) -> u64 {
        self.found.value_at_quantile(quantile)
    }

    /// The least that the quantile can be, were the tester never late.
    pub fn quantile_at_least(&self, quantile: f64) -> u64 {
        self.at_least.value_at_quantile(quantile)
    }

    /// Each delay that occurred, ascending, with its number of frames.
    pub fn histogram(&self) -> Vec<(u64, u64)> {
        let buckets = self.found.iter_recorded();
        buckets.map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_survive_the_wrap_of_the_timestamp() {
        let mut latency = Latency::new();
        let start = (1u64 << 32) - 500;
        for delay in 1..=1000 {
            latency
                .record(start as u32, PollWindow { after: start + delay - 1, by: start + delay });
        }
        assert_eq!(
            (latency.samples(), latency.quantile(0.5), latency.quantile(0.99)),
            (1000, 500, 990)
        );
    }

    #[test]
    fn a_pause_of_the_tester_is_not_in_the_lower_bound() {
        let mut latency = Latency::new();
        latency.record(1000, PollWindow { after: 1200, by: 3000 });
        assert_eq!((latency.quantile_at_least(1.0), latency.quantile(1.0)), (200, 2000));
    }
}
