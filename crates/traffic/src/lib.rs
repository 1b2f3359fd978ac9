//! Frames, flows, pacing and analysis.
//!
//! Nothing here does I/O or reads a clock, so all of it is tested without privileges. Times are
//! nanoseconds since the start of a trial. The crate is internal to hopbench: its items are not
//! a stable interface.

#![forbid(unsafe_code)]

mod analyser;
mod checksum;
mod filler;
mod flows;
mod latency;
mod layout;
mod pacer;
mod quantity;
mod sequence;
mod signature;
mod size;
mod stream;

pub use analyser::{Analyser, Arrivals};
pub use flows::{FAR_END, Flows, Host, NEAR_END};
pub use latency::{Latency, PollWindow};
pub use pacer::{Pace, Pacer, Schedule};
pub use quantity::{BitRate, Count, ParseError, Rate, Span};
pub use size::FrameSize;
pub use stream::{Stream, Traffic};

/// The same cases on every run, so that a failure in CI can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(2544),
        failure_persistence: None,
        ..Default::default()
    }
}
