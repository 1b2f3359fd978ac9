//! A distribution of times, with the tester's own uncertainty about them.

use hdrhistogram::Histogram;

/// Times in nanoseconds, to three significant digits.
///
/// A tester that is busy or descheduled finds a frame late. So each time has two values: as it was
/// found, and the least that it can have been.
#[derive(Clone)]
pub struct Spread {
    found: Histogram<u64>,
    at_least: Histogram<u64>,
}

impl Spread {
    pub(crate) fn new() -> Spread {
        let histogram = || Histogram::new_with_max(u32::MAX.into(), 3).expect("bounds are valid");
        Spread { found: histogram(), at_least: histogram() }
    }

    /// Notes `frames` times of `ns`, of which `doubt` may be the tester's own.
    #[inline]
    pub(crate) fn record(&mut self, ns: u32, doubt: u32, frames: u64) {
        if frames > 0 {
            self.found.saturating_record_n(ns.into(), frames);
            self.at_least.saturating_record_n(ns.saturating_sub(doubt).into(), frames);
        }
    }

    pub(crate) fn add(&mut self, other: &Spread) {
        self.found += &other.found;
        self.at_least += &other.at_least;
    }

    pub fn samples(&self) -> u64 {
        self.found.len()
    }

    /// The time within which that share of the samples was found.
    pub fn quantile(&self, quantile: f64) -> u64 {
        self.found.value_at_quantile(quantile)
    }

    /// The least that the quantile can be, were the tester never late.
    pub fn quantile_at_least(&self, quantile: f64) -> u64 {
        self.at_least.value_at_quantile(quantile)
    }

    /// How far the quantile lies above the least time, and the least that this can be. Of delays,
    /// that is the PDV of RFC 5481.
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
