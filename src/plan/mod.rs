//! What was asked for, and the cases that it expands to.

mod case;
mod names;
mod order;
mod possible;
mod setup;
mod sweep;
mod tuning;

pub use case::Case;
use hopbench_traffic::{BitRate, Count, Flows, Rate, Shape, Sizes, Span};
pub use names::*;
pub use order::labs;
use possible::check;
pub use possible::check_schedule;
pub use setup::{Guests, Setup};
pub use tuning::{Affinity, ConfigSweep, Tunable, Tuning};

use crate::datapath::DatapathId;
use crate::error::Result;

/// Lists multiply into cases. An empty list means the default.
#[derive(Debug, Default)]
pub struct Plan {
    pub datapaths: Vec<DatapathId>,
    pub wires: Vec<Wire>,
    pub topologies: Vec<Topology>,
    pub rules: Vec<Rules>,
    pub modes: Vec<Mode>,
    pub xdp_modes: Vec<XdpMode>,
    pub bridge_netfilter: Vec<Switch>,
    pub guests: Vec<Guest>,
    pub guest_counts: Vec<u32>,
    pub guest_ports: Vec<u32>,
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
}

impl Plan {
    /// The cases that can exist, and a note on those that were left out.
    pub fn expand(&self) -> Result<(Vec<Case>, Option<String>)> {
        let (possible, mut impossible): (Vec<Case>, Vec<Case>) =
            self.multiply()?.into_iter().partition(|case| check(case).is_ok());
        // Of the reasons, the most telling is that of a datapath that could otherwise do it.
        impossible.sort_by_key(|case| case.setup.datapath.lacks(&case.setup).is_some());
        // A rate that no case can have is a mistake, and not just a corner of the sweep.
        let is_lost = |case: &&Case| possible.iter().all(|other| other.rate != case.rate);
        if possible.is_empty() || !self.rates.is_empty() {
            impossible.iter().filter(is_lost).try_for_each(check)?;
        }
        possible::check_that_each_flag_applies(self, &possible)?;
        let note = impossible.first().and_then(|case| check(case).err()).map(|error| {
            format!("{} of the cases cannot exist: {}", impossible.len(), error.message)
        });
        Ok((possible, note))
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
        plan.expand().unwrap().0.iter().map(spell).collect()
    }

    #[test]
    fn the_quick_comparison_has_three_tests_of_every_datapath() {
        let cases = spelt(&Plan::default(), &["datapath", "test", "rate", "burst"]);
        assert_eq!(cases.len(), 3 * DatapathId::ALL.len());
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
        assert!(plan.expand().unwrap().1.unwrap().contains("carries 81274 frames of 1518 bytes"));
    }

    #[test]
    fn a_count_replaces_the_default_duration() {
        let plan = Plan { tests: list("verify"), count: Some(Count(5000)), ..Plan::default() };
        assert_eq!(spelt(&plan, &["duration", "count"])[0], "5000");
    }
}
