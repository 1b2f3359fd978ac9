//! The tests, and what each takes. How one measures is in `measure`'s `method`.

use std::time::Duration;

use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, VariantArray};

use super::names::Pacing;
use crate::choice::chosen_by_name;
use crate::metrics::MetricId::{self, *};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Display, VariantArray, SerializeDisplay, DeserializeFromStr,
)]
#[strum(serialize_all = "kebab-case")]
pub enum Test {
    Max,
    Cost,
    Latency,
    Verify,
    Ndr,
    Loss,
    BackToBack,
    TcpStream,
    TcpRr,
    TcpCrr,
    Connections,
    Program,
    Instructions,
}

chosen_by_name!(Test: "test");

/// A metric, with what people call it in a test.
pub type Headline = (MetricId, &'static str);

/// The metrics of a cost that stands on a floor.
#[derive(Clone, Copy)]
pub struct CostMetrics {
    pub whole: MetricId,
    pub floor: MetricId,
    pub own: MetricId,
}

/// A test's metrics and settings, and the settings' values where the plan is silent.
pub struct TestSettings {
    /// What the help says of it, if its name is not enough.
    pub note: Option<&'static str>,
    /// That of its table.
    pub title: &'static str,
    /// The metrics that its cases are compared by, the main one first.
    pub headlines: &'static [Headline],
    pub cost: Option<CostMetrics>,
    /// Its figures are counts, which the machine's speed does not change.
    pub only_counts: bool,
    /// It looks for the most that the datapath can do, so its table says what the limit was.
    pub finds_limit: bool,
    /// It looks for the rates at which no more than a given share is lost.
    pub searches: bool,
    /// It sends at a rate that the user may set. The others find their own.
    pub takes_rate: bool,
    /// Its trials can end at a count.
    pub takes_count: bool,
    pub is_of_rfc2544: bool,
    /// The ends' own network stacks make its traffic.
    pub is_tcp: bool,
    /// It runs an XDP program by itself, and sends nothing.
    pub has_no_traffic: bool,
    /// Its figures are delays, which an idle CPU's sleep would lengthen.
    pub times_delays: bool,
    /// The length of the slices in which its trials take turns. `None` if they must run unbroken.
    pub slice: Option<Duration>,
    pub pps: Option<u64>,
    /// The same with a virtual machine. Even an emulated one keeps up with it.
    pub pps_to_vm: Option<u64>,
    pub burst: u32,
    pub pacing: Pacing,
    pub duration: Duration,
    /// Its place among the tests of a report, from the top.
    pub report_order: u8,
}

/// The machine's speed drifts within a round of slices, so the shortest that outweighs the readings round it is best.
pub const SHORT_SLICE: Option<Duration> = Some(Duration::from_millis(8));
/// A flood must outlast the datapath's buffers.
const LONG_SLICE: Option<Duration> = Some(Duration::from_millis(40));

const FLOOD: TestSettings = TestSettings {
    note: None,
    title: "",
    headlines: &[],
    cost: None,
    only_counts: false,
    finds_limit: true,
    searches: false,
    takes_rate: false,
    takes_count: true,
    is_of_rfc2544: false,
    is_tcp: false,
    has_no_traffic: false,
    times_delays: false,
    slice: None,
    pps: None,
    pps_to_vm: None,
    burst: 32,
    pacing: Pacing::Smooth,
    duration: Duration::from_millis(500),
    report_order: 0,
};
const RFC2544: TestSettings =
    TestSettings { is_of_rfc2544: true, takes_count: false, report_order: 1, ..FLOOD };
const PACED: TestSettings =
    TestSettings { takes_rate: true, finds_limit: false, report_order: 2, ..FLOOD };
const TCP: TestSettings = TestSettings {
    is_tcp: true,
    finds_limit: false,
    duration: Duration::from_secs(2),
    report_order: 3,
    ..FLOOD
};

impl std::ops::Deref for Test {
    type Target = TestSettings;

    fn deref(&self) -> &TestSettings {
        match self {
            Test::Max => &TestSettings {
                note: Some("top rate"),
                title: "Top rate",
                headlines: &[(Pps, "top rate"), (CapacityPps, "capacity")],
                slice: LONG_SLICE,
                ..FLOOD
            },
            Test::Cost => &TestSettings {
                note: Some("CPU a packet"),
                title: "Cost",
                headlines: &[(CpuNsPerPacket, "CPU a packet")],
                cost: Some(CostMetrics {
                    whole: CpuNsPerPacket,
                    floor: FloorNsPerPacket,
                    own: OwnNsPerPacket,
                }),
                slice: SHORT_SLICE,
                pps: Some(100_000),
                pps_to_vm: Some(10_000),
                pacing: Pacing::Jittered,
                ..PACED
            },
            // The 10,000 frames that p99.99 needs.
            Test::Latency => {
                &const {
                    TestSettings {
                        title: "One-way latency",
                        headlines: &[
                            (LatencyP50Ns, "median latency"),
                            (LatencyP99Ns, "p99 latency"),
                        ],
                        times_delays: true,
                        slice: SHORT_SLICE,
                        pps: Some(10_000),
                        pps_to_vm: Some(2000),
                        burst: 1,
                        duration: Duration::from_secs(1),
                        ..PACED
                    }
                }
            }
            Test::Verify => &TestSettings {
                note: Some("order and content"),
                title: "Order and content",
                only_counts: true,
                ..PACED
            },
            // It has the rate once for each goal.
            Test::Ndr => &TestSettings {
                note: Some("rates with little or no loss"),
                title: "Throughput",
                headlines: &[(Pps, "throughput")],
                searches: true,
                ..RFC2544
            },
            Test::Loss => &TestSettings {
                title: "Loss",
                headlines: &[(Pps, "highest delivered rate")],
                ..RFC2544
            },
            Test::BackToBack => &TestSettings {
                title: "Back-to-back frames",
                headlines: &[(BurstFrames, "longest burst")],
                searches: true,
                ..RFC2544
            },
            Test::Connections => {
                &const {
                    TestSettings {
                        note: Some("new ones a second, through a tracker"),
                        title: "New connections",
                        headlines: &[
                            (ConnectionsPerSecond, "connection rate"),
                            (CpuNsPerConnection, "CPU a connection"),
                        ],
                        searches: true,
                        takes_count: false,
                        duration: Duration::from_millis(250),
                        report_order: 3,
                        ..FLOOD
                    }
                }
            }
            Test::TcpStream => &TestSettings {
                title: "TCP stream",
                headlines: &[(Gbps, "TCP goodput"), (CpuNsPerByte, "CPU a byte")],
                finds_limit: true,
                takes_count: false,
                ..TCP
            },
            Test::TcpRr => &TestSettings {
                title: "TCP request and response",
                headlines: &[(RttP50Ns, "median round trip"), (RttP99Ns, "p99 round trip")],
                times_delays: true,
                slice: SHORT_SLICE,
                ..TCP
            },
            Test::TcpCrr => &TestSettings {
                title: "TCP connect, request and response",
                headlines: &[
                    (RttP50Ns, "median connection time"),
                    (RttP99Ns, "p99 connection time"),
                ],
                times_delays: true,
                slice: SHORT_SLICE,
                ..TCP
            },
            Test::Instructions => {
                &const {
                    TestSettings {
                        note: Some("a packet, counted in a virtual machine"),
                        title: "Instructions",
                        headlines: &[(InstructionsPerPacket, "instruction count")],
                        cost: Some(CostMetrics {
                            whole: InstructionsPerPacket,
                            floor: FloorInstructionsPerPacket,
                            own: OwnInstructionsPerPacket,
                        }),
                        only_counts: true,
                        // That leaves 100,000 instructions for each frame. The time between bursts is skipped.
                        pps: Some(10_000),
                        duration: Duration::from_secs(2),
                        // Even bursts would meet the timer's tick always or never, as the lab's phase has it.
                        pacing: Pacing::Jittered,
                        ..PACED
                    }
                }
            }
            Test::Program => {
                &const {
                    TestSettings {
                        note: Some("an XDP program's own time, with no wire"),
                        title: "The XDP program alone",
                        headlines: &[(ProgramNsPerPacket, "run time")],
                        has_no_traffic: true,
                        finds_limit: false,
                        slice: Some(Duration::from_micros(100)),
                        duration: Duration::from_millis(80),
                        report_order: 2,
                        ..FLOOD
                    }
                }
            }
        }
    }
}
