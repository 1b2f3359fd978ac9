//! Conditions that spoil a figure.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum WarningKind {
    SharedCore,
    GuestSharesCore,
    EmulatedGuest,
    OtherRun,
    ForeignLoad,
    StolenTime,
    RateNotOffered,
    Overload,
    OpenLedger,
    DamagedFrames,
    PollerNotCounted,
    PollerPreempted,
    // Only in stored results whose bridges were set as the host's.
    BridgeNetfilter,
    Throttled,
    FewBursts,
    FewSamples,
    IdleQueues,
    ShortTrial,
    UnsettledSearch,
    StepsLeftOut,
    NoBuffer,
    PauseFrames,
    FailedRepeat,
    ZeroCopyLost,
    SlowPath,
}

impl WarningKind {
    pub fn remedy(self) -> &'static str {
        match self {
            Self::SharedCore => "give each side a core of its own: --tester-cpus, --datapath-cpus",
            Self::GuestSharesCore => "give it cores of its own, with --guest-cpus",
            Self::EmulatedGuest => "use a host where KVM works; --accel kvm probes this one again",
            Self::OtherRun => "run one at a time",
            Self::ForeignLoad => {
                "stop the other work, or move the lab: --tester-cpus, --datapath-cpus"
            }
            Self::StolenTime => "use a machine with dedicated cores",
            Self::RateNotOffered => {
                "ask for a lower --rate or a larger --burst, or quieten the host"
            }
            Self::Overload => "ask for a lower --rate; --test max finds the top one",
            Self::OpenLedger => "look at the case's raw counters and logs",
            Self::DamagedFrames => "run --test verify",
            Self::PollerNotCounted => "compare its cpu_percent, not its cost",
            Self::PollerPreempted => "give the datapath two CPUs, as in --datapath-cpus 2+3",
            Self::BridgeNetfilter => "measure it both ways: --bridge-netfilter on,off",
            Self::Throttled => "lift the limit: sudo sysctl kernel.sched_rt_runtime_us=-1",
            Self::FewBursts | Self::FewSamples => "give a longer --duration or a larger --count",
            Self::UnsettledSearch => "see the trials; a wider --width or a quieter host may help",
            Self::StepsLeftOut => "give a --link-speed that the tester can fill",
            Self::NoBuffer => "use smaller frames, a higher --link-speed or a faster tester",
            Self::PauseFrames => "take none out of --tune, or add pause-off",
            Self::FailedRepeat => "a datapath that fails now and then is not shown by its figures",
            Self::ZeroCopyLost => "`hopbench doctor PORT` and the case's logs may say why",
            Self::SlowPath => {
                "give fewer --flows, or raise mac-table-size or flow-limit with --other-config"
            }
            Self::IdleQueues => "give many more --flows than --queues",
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
