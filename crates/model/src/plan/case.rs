//! One combination of every setting.

use std::sync::Arc;
use std::time::Duration;

use hopbench_traffic::{BitRate, Churn, Count, Pace, Rate, Schedule, Spacing, Span};

use super::{CpuIdle, DatapathId, Direction, Floor, Pacing, Rules, Search, Setup, Test};
use crate::modes::{Mode, XdpMode};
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
    pub cpu_idle: CpuIdle,
    /// Keep to RFC 2544's pauses and repetitions.
    pub is_full_standard: bool,
    pub search: Option<Search>,
    /// New flows a second.
    pub churn: Option<Count>,
    pub tcp: TcpLoad,
}

/// What the TCP tests send.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TcpLoad {
    pub streams: u32,
    pub request_bytes: usize,
    pub response_bytes: usize,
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
            cpu_idle: CpuIdle::Awake,
            is_full_standard: false,
            search: None,
            churn: None,
            tcp: TcpLoad { streams: 1, request_bytes: 1, response_bytes: 1 },
        }
    }

    pub(super) fn set_test(&mut self, test: Test) {
        (self.test, self.setup.tcp, self.search) = (test, test.is_tcp, Search::of(test));
        self.setup.has_no_traffic = test.has_no_traffic;
        self.setup.shape.churn = (test == Test::Connections).then_some(Churn::EVERY_FRAME);
        if test == Test::Instructions {
            self.setup.lab_vm.get_or_insert_default().counts_instructions = true;
        }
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

    pub fn pps(&self) -> Option<f64> {
        let links = if matches!(self.rate?, Rate::Share(_)) { self.directions() } else { 1 };
        let pps = links as f64 * self.rate?.pps(self.wire_bits(), self.link_speed)?;
        // A line's rate is in whole frames, as in RFC 2544, appendix B.
        let line = self
            .line_pps()
            .map(|line| line as f64)
            .filter(|line| (*line..line + links as f64).contains(&pps));
        Some(line.unwrap_or(pps))
    }

    /// Whether its frames are sent at their captured times.
    pub fn keeps_gaps(&self) -> bool {
        self.setup.shape.replay.as_ref().is_some_and(|replay| replay.speed.is_some())
    }

    /// At the case's rate; without one, as fast as the link allows.
    pub fn schedule(&self) -> Schedule {
        if let Some(timeline) = self.keeps_gaps().then(|| self.setup.traffic().timeline()).flatten()
        {
            let timed = self
                .duration
                .map(|span| timeline.frames_in(span.0).max(self.frames_for_all_flows()));
            return timeline.schedule(
                timed.into_iter().chain(self.count.map(|count| count.0)).min().unwrap_or(1),
            );
        }
        let spacing = Spacing::from(self.pacing.unwrap_or(self.test.pacing));
        let asked = self.pps().zip(self.burst).map(|(pps, burst)| Pace { pps, burst, spacing });
        Schedule {
            pace: asked.or(self.line_pps().map(Pace::smooth)),
            duration: self.duration.map(|span| span.0),
            count: self.count.map(|count| count.0),
        }
    }

    /// Whether its frames are only counted and dropped, as they come off the bare wire.
    pub fn is_floor(&self) -> bool {
        self.floors().contains(self)
    }

    /// The cases whose cost may be this one's floor: the same traffic on the bare wire, dropped where the datapath
    /// gets it. Only a run shows whether a user's command has an XDP program, so that has both.
    pub fn floors(&self) -> Vec<Case> {
        let Setup { mode, shape, script, wire, direction, datapath, xdp_mode, floor, .. } =
            &self.setup;
        let floors: &[Floor] = match datapath {
            _ if self.test.cost.is_none() || !wire.has_floor => &[],
            DatapathId::None => &[*floor],
            _ if xdp_mode.is_none() && self.setup.tuning.scripts().next().is_some() => {
                &[Floor::Xdp, Floor::Skb]
            }
            _ if *xdp_mode == Some(XdpMode::Native) => &[Floor::Xdp],
            _ => &[Floor::Skb],
        };
        let bare = |&floor| {
            // AF_PACKET cannot drop frames in XDP.
            let mode =
                if (*mode, floor) == (Mode::Packet, Floor::Xdp) { Mode::Auto } else { *mode };
            let (wire, direction) = (*wire, *direction);
            let setup = Setup {
                lab_vm: self.setup.lab_vm.clone(),
                wire,
                mode,
                shape: shape.clone(),
                script: script.clone(),
                direction,
                floor,
                ..Setup::default()
            };
            Case { setup, ..self.clone() }
        };
        floors.iter().map(bare).collect()
    }

    /// The length of the slices in which its trials take turns, if they can.
    pub fn slice(&self) -> Option<Duration> {
        /// Open vSwitch sweeps its flows by the clock, and drops some if a sweep takes long. With more than this many,
        /// the time for which it is frozen would change its work.
        const FEW_FLOWS: u64 = 1000;
        let setup = &self.setup;
        let has_many_flows = setup.datapath.caches_flows
            && setup.rules != Rules::Port
            && self.frames_for_all_flows() > FEW_FLOWS;
        self.test.slice.filter(|_| !setup.needs_the_host() && !has_many_flows && !self.keeps_gaps())
    }
}
