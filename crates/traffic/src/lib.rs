//! Frames, flows, pacing and analysis.
//!
//! Nothing here does I/O or reads a clock, so all of it is tested without privileges. Times are
//! nanoseconds since the start of a trial. The crate is internal to hopbench: its items are not
//! a stable interface.

#![forbid(unsafe_code)]

mod analyser;
mod backlog;
mod block;
mod checksum;
mod churn;
mod column;
mod field;
mod filler;
mod flows;
#[cfg(test)]
mod fuzz;
mod handshake;
mod head;
mod headers;
mod layout;
mod located;
mod mix;
mod outages;
mod pacer;
mod parsed;
pub mod pktgen;
mod popularity;
mod quantity;
mod reorder;
mod replay;
mod sequence;
mod shape;
mod shuffle;
mod signature;
mod size;
mod spread;
mod stream;
mod timing;
mod traffic;
mod tunnel;

pub use analyser::{Analyser, Arrivals, Destination, Outer};
pub use churn::Churn;
pub use field::{Field, Values};
pub use flows::Flows;
pub use handshake::{Answer, EXACT_ACK, swap_ends};
pub use head::HEAD;
pub use headers::name_headers;
pub use mix::Sizes;
pub use outages::{Outage, Outages};
pub use pacer::{Pace, Pacer, Schedule, Spacing};
pub use parsed::{ParsedFrame, flow_hash};
pub use popularity::Popularity;
pub use quantity::{BitRate, Count, ParseError, Rate, Share, Span, Speed};
pub use replay::{Playback, Recording, Replay, Timeline};
pub use shape::{FAR_END, Host, Marks, NEAR_END, Proto, Shape};
pub use size::{FrameSize, wire_bits_each};
pub use spread::Spread;
pub use stream::{Source, Stream};
pub use timing::{Clock, Delays, PollWindow};
pub use traffic::{Greets, Traffic};
pub use tunnel::Tunnel;

/// Allocates an array directly on the heap, as it is too large for the stack.
fn filled<T: Clone, const N: usize>(value: T) -> Box<[T; N]> {
    vec![value; N].try_into().unwrap_or_else(|_| unreachable!("it has that length"))
}

/// The same cases on every run, so that a failure in CI can be repeated.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(2544),
        failure_persistence: None,
        ..Default::default()
    }
}
