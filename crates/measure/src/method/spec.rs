//! What a method asks the tester for.

use std::time::Duration;

use hopbench_lab::meter::Spinning;
use hopbench_model::plan::Case;
use hopbench_traffic::{Schedule, Traffic};

#[derive(Clone)]
pub enum Load {
    Frames(Box<TrialSpec>),
    /// The one trial of a TCP test.
    Tcp(Box<Case>),
    /// That of an XDP program by itself.
    Program(Box<Case>),
}

impl Load {
    /// The length of its slices, if it may be cut into any.
    pub fn slice(&self) -> Option<Duration> {
        match self {
            Load::Frames(spec) => spec.slice,
            Load::Tcp(case) | Load::Program(case) => case.slice(),
        }
    }
}

/// What the tester does about the frames that are due.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Manner {
    /// After a stall, it catches up.
    Plain,
    /// It holds frames back rather than fill any ring.
    Gentle,
    /// It does not catch up, so that the datapath never sees more than the rate.
    Steady,
    /// It sends as fast as the frames come back, with enough in flight to keep the datapath busy.
    SelfClocked,
    /// It sends each burst whole, and sleeps until the next. That is for a datapath that has the same CPU.
    Asleep,
}

impl Manner {
    /// The most frames in flight.
    pub fn window(self) -> Option<u64> {
        match self {
            // Half of a veth's ring.
            Manner::Gentle => Some(128),
            // A quarter of the usual ring of an AF_XDP socket.
            Manner::SelfClocked => Some(512),
            Manner::Plain | Manner::Steady | Manner::Asleep => None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct TrialSpec {
    pub traffic: Traffic,
    pub schedule: Schedule,
    pub latency: bool,
    pub manner: Manner,
    /// Keep RFC 2544's pauses before and after the frames.
    pub pauses: bool,
    /// Spinners on the datapath's CPUs.
    pub spinner: Option<Spinning>,
    /// Count frames and drop them as they come off the wire, which is the least that can be done.
    pub discard: bool,
    /// If it is too short to send each flow once, it is lengthened.
    pub covers_flows: bool,
    /// The length of its slices, if it may take turns with other labs' trials.
    pub slice: Option<Duration>,
    /// A figure comes from its pollers' busy time.
    pub times_poller: bool,
    /// Keep the datapath's CPUs from sleeping.
    pub keeps_awake: bool,
    /// The far end receives at once, in a test that otherwise polls it.
    pub is_unbatched: bool,
}

impl TrialSpec {
    pub fn gentle(traffic: Traffic, schedule: Schedule) -> TrialSpec {
        let manner = Manner::Gentle;
        TrialSpec {
            traffic,
            schedule,
            latency: false,
            manner,
            pauses: false,
            spinner: None,
            discard: false,
            covers_flows: true,
            slice: None,
            times_poller: false,
            keeps_awake: false,
            is_unbatched: false,
        }
    }
}
