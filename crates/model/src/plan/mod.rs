//! What was asked for, and the cases that it expands to.

mod case;
mod datapaths;
mod guests;
mod lacks;
mod names;
mod order;
mod pinning;
mod relevance;
mod search;
mod setup;
pub mod studies;
mod sweep;
mod test_kinds;
mod tuning;
mod validity;

use std::collections::HashSet;
use std::sync::Arc;

pub use case::Case;
pub use datapaths::{Abilities, DatapathId};
pub use guests::{Guests, Vm};
use hopbench_traffic::{BitRate, Count, Flows, Rate, Shape, Share, Sizes, Span};
use lacks::lacks;
pub use names::*;
pub use order::labs;
pub use relevance::what_it_needs;
pub use search::Search;
pub use setup::{Setup, router_mac};
pub use test_kinds::{Test, TestSettings};
pub use tuning::{Affinity, ConfigSweep, RulesFile, Tunable, Tuning, XdpObject};
use validity::check;
pub use validity::check_schedule;

use crate::error::{Error, Result};
use crate::modes::{Mode, XdpMode};
use crate::testbed::Testbed;

pub const MOST_CASES: usize = 10_000;

/// Lists multiply into cases. An empty list means the default.
#[derive(Debug, Default)]
pub struct Plan {
    /// With one, every case is on the nic wire.
    pub testbed: Option<Arc<Testbed>>,
    pub datapaths: Vec<DatapathId>,
    pub commands: Vec<String>,
    /// `None` for hopbench's own program.
    pub xdp_objects: Vec<Option<XdpObject>>,
    pub wires: Vec<Wire>,
    pub directions: Vec<Direction>,
    pub topologies: Vec<Topology>,
    /// Each with its file, if it is one.
    pub rules: Vec<(Rules, Option<RulesFile>)>,
    pub modes: Vec<Mode>,
    pub xdp_modes: Vec<XdpMode>,
    pub bridge_netfilter: Vec<Switch>,
    pub guests: Vec<Guest>,
    pub guest_counts: Vec<u32>,
    pub guest_ports: Vec<u32>,
    pub guest_apps: Vec<GuestApp>,
    pub guest_rings: Vec<crate::ring::RingLayout>,
    pub guest_kernels: Vec<String>,
    pub ring_sizes: Vec<u32>,
    pub vcpus: Vec<u32>,
    pub accels: Vec<Accel>,
    pub uplinks: Vec<Uplink>,
    pub virtio_paths: Vec<VirtioPath>,
    pub rings: Vec<Ring>,
    pub queues: Vec<u32>,
    pub binaries: Vec<String>,
    pub pmd_cores: Vec<u32>,
    pub forwardings: Vec<Forwarding>,
    pub queue_affinities: Vec<Affinity>,
    pub other_config: Vec<ConfigSweep>,
    /// What all cases' frames have in common.
    pub shape: Shape,
    pub protos: Vec<Proto>,
    pub sizes: Vec<Sizes>,
    pub flows: Vec<Flows>,
    pub tests: Vec<Test>,
    pub rates: Vec<Rate>,
    pub bursts: Vec<u32>,
    pub pacings: Vec<Pacing>,
    pub duration: Option<Span>,
    pub count: Option<Count>,
    pub link_speed: Option<BitRate>,
    pub spinner: bool,
    pub standard: Option<Standard>,
    pub loss_goals: Vec<Share>,
    pub exceed_ratio: Option<Share>,
    pub duration_sum: Option<Span>,
    pub width: Option<Share>,
    pub latency_at: Vec<Share>,
}

/// What one plan comes to.
pub struct Expansion {
    pub cases: Vec<Case>,
    /// How many combinations cannot exist, and why the most telling of them cannot.
    pub left_out: Option<(usize, Error)>,
}

/// `list`, unless it is empty.
fn or<'a, T>(list: &'a [T], default: &'a [T]) -> &'a [T] {
    if list.is_empty() { default } else { list }
}

/// Each case once, in the place where it first stands.
pub fn distinct(cases: impl IntoIterator<Item = Case>) -> Result<Vec<Case>> {
    let mut seen = HashSet::new();
    let cases: Vec<Case> = cases.into_iter().filter(|case| seen.insert(case.settings())).collect();
    validity::check_binaries(&cases).map(|()| cases)
}

impl Plan {
    pub fn expand(&self) -> Result<Expansion> {
        let (cases, mut impossible): (Vec<Case>, Vec<Case>) =
            self.multiply()?.into_iter().partition(|case| check(case).is_ok());
        // Of the reasons, the most telling is that of a datapath that could otherwise do it.
        impossible.sort_by_key(|case| lacks(&case.setup).is_some());
        // A rate that no case can have is a mistake, and not just a corner of the sweep.
        if !cases.is_empty() && !self.rates.is_empty() {
            let is_lost = |case: &&Case| cases.iter().all(|other| other.rate != case.rate);
            impossible.iter().filter(is_lost).try_for_each(check)?;
        }
        let reason = impossible.first().and_then(|case| check(case).err());
        Ok(Expansion { cases, left_out: reason.map(|reason| (impossible.len(), reason)) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn list<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> Vec<T> {
        text.split(',').map(|item| item.parse().unwrap()).collect()
    }

    fn spelt(plan: &Plan, names: &[&str]) -> Vec<String> {
        let spell = |case: &Case| {
            let settings = case.settings();
            names
                .iter()
                .filter_map(|&name| settings.get(name).cloned())
                .collect::<Vec<_>>()
                .join(" ")
        };
        distinct(plan.expand().unwrap().cases).unwrap().iter().map(spell).collect()
    }

    #[test]
    fn the_quick_comparison_has_three_tests_of_every_datapath() {
        let cases = spelt(&Plan::default(), &["datapath", "test", "rate", "burst"]);
        assert_eq!(cases.len(), 3 * DatapathId::own().count());
        assert_eq!(cases[..3], ["none max", "none cost 100kpps 32", "none latency 10kpps 1"]);
    }

    #[test]
    fn a_setting_multiplies_only_the_cases_that_have_it() {
        let plan = Plan {
            datapaths: list("bridge,xdp,bridge"),
            xdp_modes: list("native,generic"),
            tests: list("max,cost"),
            rates: list("1k,2kpps,1000pps"),
            ..Plan::default()
        };
        let expected = "bridge max|bridge cost 1kpps|bridge cost 2kpps|\
            xdp native max|xdp native cost 1kpps|xdp native cost 2kpps|\
            xdp generic max|xdp generic cost 1kpps|xdp generic cost 2kpps";
        assert_eq!(spelt(&plan, &["datapath", "xdp_mode", "test", "rate"]).join("|"), expected);
    }

    #[test]
    fn impossible_cases_are_left_out_with_one_note() {
        let plan = Plan {
            datapaths: list("xdp"),
            tests: list("cost"),
            sizes: list("64,1518"),
            link_speed: "1Gbps".parse().ok(),
            ..Plan::default()
        };
        assert_eq!(spelt(&plan, &["size"]), ["64"]);
        let (count, reason) = plan.expand().unwrap().left_out.unwrap();
        assert!(count == 1 && reason.message.contains("carries 81274 frames of 1518 bytes"));
    }

    #[test]
    fn frames_do_not_multiply_tcp_and_it_takes_the_wire_that_it_needs() {
        let plan = Plan {
            datapaths: list("testpmd"),
            tests: list("tcp-stream,max"),
            sizes: list("64,128"),
            duration: "1.5s".parse().ok(),
            ..Plan::default()
        };
        assert_eq!(
            spelt(&plan, &["test", "wire", "size", "duration"]),
            ["tcp-stream veth 2s", "max virtio 64 1.5s", "max virtio 128 1.5s"]
        );
    }

    #[test]
    fn the_full_standard_has_its_own_sizes_and_lengths() {
        let standard = Some(Standard::Rfc2544);
        let plan = Plan { datapaths: list("xdp"), standard, ..Plan::default() };
        let cases = spelt(&plan, &["test", "size", "direction", "duration", "exceed_ratio"]);
        assert_eq!((cases.len(), cases[18].as_str()), (21, "ndr 1518 both 60s 0%"));
    }

    #[test]
    fn a_count_replaces_the_default_duration() {
        let plan = Plan { tests: list("verify"), count: Some(Count(5000)), ..Plan::default() };
        assert_eq!(spelt(&plan, &["duration", "count"])[0], "5000");
    }
}
