//! What a reader should know of a figure that counts all the same.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::check::FaultKind;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum WarningKind {
    GuestSharesCore,
    EmulatedGuest,
    EmulatedLab,
    PollerNotCounted,
    PollerPreempted,
    // Only in stored results whose bridges were set as the host's.
    BridgeNetfilter,
    // Only in stored results that have a percentile from too few samples.
    FewSamples,
    ShortTrial,
    UnsettledSearch,
    StepsLeftOut,
    NoBuffer,
    FailedRepeat,
    ZeroCopyLost,
    SlowPath,
    NoisyHost,
    AdaptedFrames,
    NotExplained,
    UnnamedFunctions,
    PassedToStack,
    NotEstablished,
    Rewritten,
    // Only in stored results from before there were checks. It becomes a fault as they are opened.
    #[serde(untagged)]
    Fault(FaultKind),
}

impl WarningKind {
    pub fn remedy(self) -> &'static str {
        match self {
            Self::GuestSharesCore => "give it cores of its own, with --guest-cpus",
            Self::EmulatedGuest => "use a host where KVM works; --accel kvm probes this one again",
            Self::EmulatedLab => {
                "count instructions with --test instructions, or use a host where KVM works"
            }
            Self::PollerNotCounted => "compare its cpu_percent, not its cost",
            Self::PollerPreempted => "give the datapath two CPUs, as in --datapath-cpus 2+3",
            Self::BridgeNetfilter => "measure it both ways: --bridge-netfilter on,off",
            Self::FewSamples => "give a longer --duration or a larger --count",
            Self::UnsettledSearch => "see the trials; a wider --width or a quieter host may help",
            Self::StepsLeftOut => "give a --link-speed that the tester can fill",
            Self::NoBuffer => "use smaller frames, a higher --link-speed or a faster tester",
            Self::FailedRepeat => "a datapath that fails now and then is not shown by its figures",
            Self::ZeroCopyLost => "`hopbench doctor PORT` and the case's logs may say why",
            Self::SlowPath => {
                "give fewer --flows, or raise mac-table-size or flow-limit with --other-config"
            }
            Self::NoisyHost => "give a higher --rate, or quieten the host",
            Self::AdaptedFrames => "docs/frames.md says what a test frame needs",
            Self::NotExplained => {
                "a container may forbid perf_event_open and tracing; --kernel runs the lab in a machine that allows them"
            }
            Self::UnnamedFunctions => {
                "install the program's debug package (PACKAGE-dbgsym from Debian's or Ubuntu's debug archive, or `dnf debuginfo-install PACKAGE`), or do not strip it. The kernel's need kernel.kptr_restrict below 2"
            }
            Self::PassedToStack => "if it is meant to redirect them, fill its maps with --setup",
            Self::Rewritten => {
                "if it is not meant to translate them, --capture 10 shows what it does"
            }
            Self::NotEstablished => {
                "let replies pass from port1 to port0, to measure established connections"
            }
            Self::Fault(kind) => kind.remedy(),
            Self::ShortTrial => "give a longer --duration for figures that you will publish",
        }
    }

    pub fn with(self, message: impl Into<String>) -> Warning {
        Warning { kind: self, message: message.into(), remedy: self.remedy().into() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    pub kind: WarningKind,
    pub message: String,
    pub remedy: String,
}
