//! A distribution of times, with the tester's own uncertainty about them.

use hdrhistogram::Histogram;

/// Times in nanoseconds, to three significant digits.
///
/// A tester that is busy or descheduled sees a frame some time after it arrived. So each sample is
/// recorded twice: as measured, and as a lower bound that leaves out the tester's own lateness.
#[derive(Clone)]
pub struct Spread {
    found: Histogram<u64>,
    at_least: Histogram<u64>,
    /// The least and the greatest, exactly. No quantile is rounded past them.
    range: [u64; 2],
}

impl Spread {
    pub(crate) fn new() -> Spread {
        let histogram = || Histogram::new_with_max(u32::MAX.into(), 3).expect("bounds are valid");
        Spread { found: histogram(), at_least: histogram(), range: [u64::MAX, 0] }
    }

    /// Records `frames` samples of `ns`. Up to `doubt` nanoseconds of each may be the tester's own
    /// lateness.
    #[inline]
    pub(crate) fn record(&mut self, ns: u32, doubt: u32, frames: u64) {
        if frames > 0 {
            self.range = [self.range[0].min(ns.into()), self.range[1].max(ns.into())];
            self.found.saturating_record_n(ns.into(), frames);
            self.at_least.saturating_record_n(ns.saturating_sub(doubt).into(), frames);
        }
    }

    pub(crate) fn add(&mut self, other: &Spread) {
        self.range = [self.range[0].min(other.range[0]), self.range[1].max(other.range[1])];
        self.found += &other.found;
        self.at_least += &other.at_least;
    }

    pub fn samples(&self) -> u64 {
        self.found.len()
    }

    /// A quantile of the times as measured.
    pub fn quantile(&self, quantile: f64) -> u64 {
        self.found.value_at_quantile(quantile).max(self.range[0]).min(self.range[1])
    }

    /// A lower bound on the quantile, which leaves out the tester's own lateness.
    pub fn quantile_at_least(&self, quantile: f64) -> u64 {
        self.at_least.value_at_quantile(quantile).min(self.quantile(quantile))
    }

    /// The quantile minus the minimum time, and a lower bound on that difference. For delays, this
    /// is the PDV of RFC 5481.
    pub fn above_least(&self, quantile: f64) -> (u64, u64) {
        let least = self.quantile(0.0);
        (self.quantile(quantile) - least, self.quantile_at_least(quantile).saturating_sub(least))
    }

    /// Each time that occurred, ascending, with its number of frames.
    pub fn histogram(&self) -> Vec<(u64, u64)> {
        buckets(&self.found)
    }
}

pub(crate) fn buckets(histogram: &Histogram<u64>) -> Vec<(u64, u64)> {
    let buckets = histogram.iter_recorded();
    buckets.map(|bucket| (bucket.value_iterated_to(), bucket.count_at_value())).collect()
}
