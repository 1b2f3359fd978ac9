//! The metrics, each declared once. docs/results.md describes them.

use strum::{Display, EnumString, VariantArray};

use crate::units::{BYTES, COUNT, GBPS, PERCENT, PPS, RATIO, Scale, TIME};

/// In the order of their columns. The name is the one in stored results.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum MetricId {
    Pps,
    CapacityPps,
    UpperPps,
    ConditionalPps,
    Gbps,
    LinePercent,
    ContendedPps,
    ContendedLeftPercent,
    Retransmits,
    BurstFrames,
    BurstLeastFrames,
    BurstMostFrames,
    BurstDeviationFrames,
    BurstPps,
    ImpliedBufferNs,
    BufferNs,
    BufferFrames,
    ConnectionsPerSecond,
    CpuNsPerConnection,
    BytesPerConnection,
    TransactionsPerSecond,
    RttMeanNs,
    RttStddevNs,
    RttMinNs,
    RttP50Ns,
    RttP90Ns,
    RttP99Ns,
    RttP999Ns,
    RttP9999Ns,
    RttMaxNs,
    LatencyMinNs,
    LatencyP50Ns,
    LatencyP90Ns,
    LatencyP99Ns,
    LatencyP999Ns,
    LatencyP9999Ns,
    LatencyMaxNs,
    BatchingNs,
    IpdvP99Ns,
    PdvP99Ns,
    CpuNsPerPacket,
    CpuNsPerByte,
    CpuNsPerTransaction,
    ProgramNsPerPacket,
    OwnNsPerPacket,
    FloorNsPerPacket,
    InstructionsPerPacket,
    OwnInstructionsPerPacket,
    FloorInstructionsPerPacket,
    PmuInstructionsPerPacket,
    BusyPercent,
    CpuPercent,
    LeftOverPercent,
    UserPercent,
    SystemPercent,
    SoftirqPercent,
    VhostNsPerPacket,
    VhostPercent,
    VcpuPercent,
    SpinnerNsPerPacket,
    SpinnerLeftPercent,
    MemoryBytes,
    VerifiedFrames,
    LossRatio,
}

/// What a table shows of a metric's repeats.
#[derive(Clone, Copy, PartialEq)]
pub enum Summary {
    Median,
    /// A median would hide what a single repeat lost.
    Worst,
    Total,
}

pub struct MetricKind {
    pub scale: Scale,
    pub more_is_better: bool,
    /// The heading of its column, in the table of any test that gives it. With `None` it is only stored.
    pub heading: Option<&'static str>,
    pub summary: Summary,
    /// In a `cost`, it depends on how fast the guest is.
    pub depends_on_guest: bool,
}

const fn less(scale: Scale) -> MetricKind {
    let summary = Summary::Median;
    MetricKind { scale, more_is_better: false, heading: None, summary, depends_on_guest: false }
}

const fn more(scale: Scale) -> MetricKind {
    MetricKind { more_is_better: true, ..less(scale) }
}

impl MetricKind {
    const fn shown(self, heading: &'static str) -> MetricKind {
        MetricKind { heading: Some(heading), ..self }
    }

    const fn summed_up_by(self, summary: Summary) -> MetricKind {
        MetricKind { summary, ..self }
    }

    const fn of_guest(self) -> MetricKind {
        MetricKind { depends_on_guest: true, ..self }
    }
}

impl MetricId {
    pub const fn kind(self) -> MetricKind {
        use MetricId::*;
        match self {
            Pps => more(PPS).shown("delivered"),
            CapacityPps => more(PPS).shown("capacity"),
            UpperPps => more(PPS).shown("upper bound"),
            ConditionalPps => more(PPS).shown("conditional"),
            Gbps => more(GBPS).shown("on the wire"),
            LinePercent => more(PERCENT).shown("of line rate"),
            ContendedPps => more(PPS).shown("beside a process"),
            ContendedLeftPercent => more(PERCENT),
            Retransmits => less(COUNT).shown("retransmits"),
            BurstFrames => more(COUNT).shown("longest burst"),
            BurstLeastFrames => more(COUNT).shown("least"),
            BurstMostFrames => more(COUNT).shown("most"),
            BurstDeviationFrames => less(COUNT).shown("deviation"),
            BurstPps => more(PPS).shown("at"),
            ImpliedBufferNs => more(TIME),
            BufferNs => more(TIME).shown("buffer time"),
            BufferFrames => more(COUNT).shown("frames"),
            ConnectionsPerSecond => more(COUNT).shown("a second"),
            CpuNsPerConnection => less(TIME).shown("CPU each"),
            BytesPerConnection => less(BYTES).shown("memory each"),
            TransactionsPerSecond => more(COUNT).shown("a second"),
            RttMeanNs => less(TIME).shown("mean"),
            RttStddevNs => less(TIME).shown("deviation"),
            RttP50Ns | LatencyP50Ns => less(TIME).shown("p50"),
            RttP90Ns => less(TIME).shown("p90"),
            RttP99Ns | LatencyP99Ns => less(TIME).shown("p99"),
            RttP999Ns | LatencyP999Ns => less(TIME).shown("p99.9"),
            RttP9999Ns | LatencyP9999Ns => less(TIME).shown("p99.99"),
            RttMaxNs | LatencyMaxNs => less(TIME).shown("max"),
            RttMinNs | LatencyMinNs | LatencyP90Ns | IpdvP99Ns | PdvP99Ns => less(TIME),
            BatchingNs => less(TIME).shown("tester's batching"),
            CpuNsPerPacket => less(TIME).shown("CPU a packet"),
            CpuNsPerByte => less(TIME).shown("CPU a byte"),
            CpuNsPerTransaction => less(TIME).shown("CPU each"),
            ProgramNsPerPacket => less(TIME).shown("a packet"),
            OwnNsPerPacket => less(TIME).shown("its own"),
            FloorNsPerPacket => less(TIME).shown("floor"),
            InstructionsPerPacket => less(COUNT).shown("instructions a packet"),
            OwnInstructionsPerPacket => less(COUNT).shown("its own"),
            PmuInstructionsPerPacket => less(COUNT).shown("instructions").of_guest(),
            FloorInstructionsPerPacket => less(COUNT).shown("floor"),
            BusyPercent => less(PERCENT).shown("busy"),
            CpuPercent => less(PERCENT).shown("CPU"),
            LeftOverPercent => less(PERCENT).shown("left over"),
            UserPercent => less(PERCENT).shown("user").of_guest(),
            SystemPercent => less(PERCENT).shown("system").of_guest(),
            SoftirqPercent => less(PERCENT).shown("softirq"),
            VhostNsPerPacket => less(TIME).shown("vhost a packet").of_guest(),
            VhostPercent => less(PERCENT).of_guest(),
            VcpuPercent => less(PERCENT).shown("vCPUs").of_guest(),
            SpinnerNsPerPacket => less(TIME).shown("by spinner").of_guest(),
            SpinnerLeftPercent => more(PERCENT).shown("core left").of_guest(),
            MemoryBytes => less(BYTES).shown("memory"),
            VerifiedFrames => more(COUNT).shown("frames verified").summed_up_by(Summary::Total),
            LossRatio => less(RATIO).shown("worst loss").summed_up_by(Summary::Worst).of_guest(),
        }
    }

    /// Its name for one part of a case: a search's goal (`ndr_`), a step of `loss` (`step_50_`), or a load at
    /// which latency is measured (`latency_at_50_`).
    pub fn name_in(self, part: &str) -> String {
        format!("{part}{}", self.to_string().trim_start_matches("latency_"))
    }
}

/// How the names of a search's goals begin, from the strictest goal on.
pub fn goal_parts(first_is_lossless: bool) -> impl Iterator<Item = String> {
    let first = ["ndr_", "pdr_"].into_iter().skip(usize::from(!first_is_lossless));
    first.map(String::from).chain((2..).map(|nth| format!("pdr{nth}_")))
}

pub fn step_part(percent: u32) -> String {
    format!("step_{percent}_")
}

/// `share` is written as in `50%`.
pub fn load_part(share: &str) -> String {
    format!("latency_at_{}_", share.trim_end_matches('%'))
}
