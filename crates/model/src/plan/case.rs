//! One combination of every setting.

use std::sync::Arc;
use std::time::Duration;

use hopbench_traffic::{BitRate, Count, Pace, Rate, Schedule, Span};

use super::{Direction, Pacing, Search, Setup, Test};
use crate::modes::Mode;
use crate::testbed::Testbed;

#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub setup: Setup,
    pub test: Test,
    /// `None` for a test that finds its own rate.
    pub rate: Option<Rate>,
    /// The frames that leave together when there is a rate.
    pub burst: Option<u32>,
    /// `None` for the test's own.
    pub pacing: Option<Pacing>,
    pub duration: Option<Span>,
    pub count: Option<Count>,
    pub link_speed: Option<BitRate>,
    /// Check the cost by what a spinning process loses.
    pub spinner: bool,
    /// Keep to RFC 2544's pauses and repetitions.
    pub is_full_standard: bool,
    pub search: Option<Search>,
}

impl Case {
    /// One whose settings are still to be given.
    pub(super) fn blank(testbed: Option<Arc<Testbed>>) -> Case {
        Case {
            setup: Setup { testbed, ..Setup::default() },
            test: Test::Max,
            rate: None,
            burst: None,
            pacing: None,
            duration: None,
            count: None,
            link_speed: None,
            spinner: false,
            is_full_standard: false,
            search: None,
        }
    }

    pub(super) fn set_test(&mut self, test: Test) {
        (self.test, self.setup.tcp, self.search) = (test, test.is_tcp, Search::of(test));
    }

    pub fn wire_bits(&self) -> f64 {
        self.setup.traffic().sizes.wire_bits()
    }

    /// All rates are totals over these.
    fn directions(&self) -> u64 {
        if self.setup.direction == Direction::Both { 2 } else { 1 }
    }

    /// The frames that it takes to send each flow once, in each direction.
    pub fn frames_for_all_flows(&self) -> u64 {
        self.directions().saturating_mul(self.setup.traffic().flow_count())
    }

    /// A trial that is too short for all the flows is lengthened, up to this.
    pub fn longest_trial(&self) -> Duration {
        self.duration.map_or(Duration::ZERO, |span| span.0).max(Duration::from_secs(60))
    }

    pub fn line_pps(&self) -> Option<u64> {
        self.link_speed.map(|speed| self.directions() * speed.pps(self.wire_bits()))
    }

    pub fn pps(&self) -> Option<u64> {
        let links = if matches!(self.rate?, Rate::Share(_)) { self.directions() } else { 1 };
        Some(links * self.rate?.pps(self.wire_bits(), self.link_speed)?)
    }

    /// At the case's rate; without one, as fast as the link allows.
    pub fn schedule(&self) -> Schedule {
        let jitter = self.pacing.unwrap_or(self.test.pacing) == Pacing::Jittered;
        let asked = self.pps().zip(self.burst).map(|(pps, burst)| Pace { pps, burst, jitter });
        Schedule {
            pace: asked.or(self.line_pps().map(Pace::smooth)),
            duration: self.duration.map(|span| span.0),
            count: self.count.map(|count| count.0),
        }
    }

    /// The case whose cost is this one's floor: the same traffic on the bare wire.
    pub fn floor(&self) -> Option<Case> {
        let Setup { mode, shape, wire, direction, .. } = &self.setup;
        // AF_PACKET cannot drop frames as they come off the wire.
        let mode = if *mode == Mode::Packet { Mode::Auto } else { *mode };
        let (wire, direction) = (*wire, *direction);
        let setup = Setup { wire, mode, shape: shape.clone(), direction, ..Setup::default() };
        (self.test == Test::Cost && wire.has_floor).then(|| Case { setup, ..self.clone() })
    }
}
