//! The checks that a trial passes before its figures count, and the faults that they find. `measure`'s `check` makes
//! them, and docs/method.md has their table.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
    strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Check {
    Frames,
    Time,
    Load,
    Settled,
    InPlay,
    Job,
    Machine,
}

/// What a fault does, the gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// The case fails.
    Fails,
    /// The trial is run again. If the fault keeps coming, the case fails.
    RunsAgain,
    /// The figures are true of what happened, but that is not what was asked for. They are shown, and do not rank.
    Unranked,
    /// The figures count. The fault matters only to a comparison of its setting.
    Noted,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum FaultKind {
    DamagedFrames,
    Misdelivered,
    JobNotDone,
    WrongFate,
    OpenLedger,
    TimeLeftOver,
    WorkElsewhere,
    FewFlows,
    RateNotOffered,
    Overload,
    OwnDrops,
    FewBursts,
    IdleQueues,
    ProcessesChanged,
    ColdCaches,
    NotInPlay,
    IdlePoller,
    TableFull,
    Paused,
    StolenTime,
    ForeignLoad,
    OtherRun,
    SharedCore,
    Throttled,
    PauseFrames,
}

impl FaultKind {
    const fn declaration(self) -> (Check, Effect, &'static str) {
        use Check::*;
        use Effect::*;
        match self {
            Self::DamagedFrames => (
                Frames,
                Fails,
                "a datapath must keep the payload as it is, and the checksums valid; --test verify checks every frame",
            ),
            Self::Misdelivered => (
                Frames,
                Fails,
                "send each guest the frames for its own MAC or address, and take off only a guest's tag",
            ),
            Self::JobNotDone => (
                Job,
                Fails,
                "--capture 10 saves the frames, and the case's commands.txt has the rules",
            ),
            Self::WrongFate => (
                Job,
                Fails,
                "say with --expect what the datapath does with these frames, or send others",
            ),
            Self::TableFull => (
                Job,
                Unranked,
                "give fewer --flows, or raise the host's limit: sudo sysctl net.netfilter.nf_conntrack_max=N",
            ),
            Self::OpenLedger => (Frames, Unranked, "look at the case's raw counters and logs"),
            Self::TimeLeftOver => (
                Time,
                Unranked,
                "take out timers, such as a shaping qdisc's; --spinner gives the cost with that time",
            ),
            Self::WorkElsewhere => (
                Time,
                Unranked,
                "keep the datapath to the CPUs in $HOPBENCH_CPUS; --datapath-cpus gives it more",
            ),
            Self::FewFlows => {
                (Load, Fails, "give fewer --flows, a higher --rate or a longer --duration")
            }
            Self::RateNotOffered => {
                (Load, Unranked, "ask for a lower --rate or a larger --burst, or quieten the host")
            }
            Self::Overload => {
                (Load, Unranked, "ask for a lower --rate; --test max finds the top one")
            }
            Self::OwnDrops => (
                Load,
                Unranked,
                "send only frames that it forwards, or give its shares with --expect",
            ),
            Self::FewBursts => (Load, Unranked, "give a longer --duration or a larger --count"),
            Self::IdleQueues => {
                (Load, Unranked, "give many more --flows than --queues, as in l3:256")
            }
            Self::ProcessesChanged => (
                Settled,
                RunsAgain,
                "once it is set up, a command must start no more programs; it may end with `wait` or `sleep infinity`",
            ),
            Self::ColdCaches => {
                (Settled, Unranked, "give fewer --flows, or a lower emc-insert-inv-prob")
            }
            Self::NotInPlay => (InPlay, Noted, "give other --rules or more --flows"),
            Self::IdlePoller => {
                (InPlay, Unranked, "give more --queues, or pin them with --queue-affinity")
            }
            Self::Paused => (
                Machine,
                RunsAgain,
                "run it where nothing stops or rations it, as a container's CPU limit does",
            ),
            Self::StolenTime => (Machine, RunsAgain, "use a machine with dedicated cores"),
            Self::ForeignLoad => (
                Machine,
                RunsAgain,
                "stop the other work, or move the lab: --tester-cpus, --datapath-cpus",
            ),
            Self::OtherRun => (Machine, Unranked, "run one at a time"),
            Self::SharedCore => (
                Machine,
                Unranked,
                "give each side a core of its own: --tester-cpus, --datapath-cpus",
            ),
            Self::Throttled => {
                (Machine, Unranked, "lift the limit: sudo sysctl kernel.sched_rt_runtime_us=-1")
            }
            Self::PauseFrames => (Machine, Unranked, "take none out of --tune, or add pause-off"),
        }
    }

    pub const fn check(self) -> Check {
        self.declaration().0
    }

    pub const fn effect(self) -> Effect {
        self.declaration().1
    }

    pub const fn remedy(self) -> &'static str {
        self.declaration().2
    }

    pub fn with(self, message: impl Into<String>) -> Fault {
        let (message, remedy) = (message.into(), self.remedy().into());
        Fault { check: self.check(), kind: self, message, remedy, setting: None, repeat: None }
    }
}

/// Why a check did not hold.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Fault {
    pub check: Check,
    pub kind: FaultKind,
    pub message: String,
    pub remedy: String,
    /// The key of `other_config` that had no part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub setting: Option<String>,
    /// In a case's list: the repeat that had it, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repeat: Option<usize>,
}

/// What the checks need to know of a trial's lab and host, beyond its meters.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Surroundings {
    /// The CPUs that the datapath was given.
    pub datapath_cpus: Vec<usize>,
    /// The CPUs to which its interfaces pass their frames by RPS.
    pub rps_cpus: Vec<usize>,
    /// Two parties of the lab that share a core, in words.
    pub shared_core: Option<String>,
    /// One of them is a virtual machine that sleeps while it has no frames.
    pub only_sleeping_guest_shares: bool,
    /// The process of another hopbench run.
    pub other_run: Option<u32>,
    /// A port of the tester's that obeys pause frames.
    pub pausing_port: Option<String>,
    /// One of the datapath's processes began or ended.
    pub processes_changed: bool,
    /// One of its daemons was stopped by a signal, and then went on.
    pub was_stopped: bool,
    /// The hits in its caches were still rising when the warm-up had to end.
    pub has_cold_caches: bool,
}
