//! Multiplies a plan's lists into cases.

use std::collections::HashSet;

use hopbench_traffic::Shape;

use super::case::Case;
use super::lacks::lacks;
use super::setting::{Plan, Setting, Value};
use super::settings::SETTINGS;
use super::validity::{check, check_binaries};
use crate::error::{Error, Result};

pub const MOST_CASES: usize = 10_000;

/// What one plan comes to.
pub struct Expansion {
    pub cases: Vec<Case>,
    /// How many combinations cannot exist, and why the most telling of them cannot.
    pub left_out: Option<(usize, Error)>,
}

/// The values of which each case has one. With none, the setting has its default.
struct Axis {
    setting: &'static Setting,
    values: Vec<Value>,
}

fn without_repeats(cases: impl IntoIterator<Item = Case>) -> Vec<Case> {
    let mut seen = HashSet::new();
    cases.into_iter().filter(|case| seen.insert(case.settings())).collect()
}

/// The cases of several plans, each in the place where it first stands.
pub fn distinct(cases: impl IntoIterator<Item = Case>) -> Result<Vec<Case>> {
    let cases = without_repeats(cases);
    check_binaries(&cases).map(|()| cases)
}

impl Plan {
    fn axes(&self) -> Vec<Axis> {
        let of_setting = |setting: &'static Setting| {
            let lists = match self.given.get(setting.flag) {
                None => vec![(setting.default_values)(self)],
                Some(all) if setting.is_swept() => {
                    vec![all.iter().flat_map(|given| given.values.clone()).collect()]
                }
                Some(all) => all.iter().map(|given| given.values.clone()).collect(),
            };
            lists.into_iter().map(move |values| Axis { setting, values })
        };
        SETTINGS.iter().flat_map(of_setting).collect()
    }

    /// The product of the lengths of its lists: the most cases that it can have.
    pub fn combinations(&self) -> usize {
        self.axes().iter().fold(1, |all, axis| all.saturating_mul(axis.values.len().max(1)))
    }

    /// The case that has the `nth` combination of values. A setting changes only a case to which it applies.
    fn case(&self, axes: &[Axis], mut nth: usize) -> Result<Case> {
        let mut chosen = Vec::new();
        for Axis { setting, values } in axes.iter().rev() {
            let count = values.len().max(1);
            chosen.push((*setting, values.get(nth % count)));
            nth /= count;
        }
        chosen.reverse();
        chosen.sort_by_key(|(setting, _)| !setting.is_basic);

        let mut case = Case::blank(self.testbed.clone());
        for (setting, value) in chosen {
            match value {
                _ if !(setting.applies)(&case) => {}
                Some(value) => value.set(&mut case)?,
                None => (setting.default)(&mut case, self),
            }
        }
        Ok(case)
    }

    /// Its first case, which may be one that cannot exist.
    pub fn first_case(&self) -> Result<Case> {
        self.case(&self.axes(), 0)
    }

    /// The frames of its first case.
    pub fn shape(&self) -> Result<Shape> {
        self.first_case().map(|case| case.setup.shape)
    }

    pub fn expand(&self) -> Result<Expansion> {
        let axes = self.axes();
        let all = (0..self.combinations()).map(|nth| self.case(&axes, nth));
        let (cases, mut impossible): (Vec<Case>, Vec<Case>) =
            without_repeats(all.collect::<Result<Vec<_>>>()?)
                .into_iter()
                .partition(|case| check(case).is_ok());
        // Of the reasons, the most telling is that of a datapath that could otherwise do it.
        impossible.sort_by_key(|case| lacks(&case.setup).is_some());
        // A rate that no case can have is a mistake, and not just a corner of the sweep.
        if !cases.is_empty() && self.has("rate") {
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
    use crate::plan::DatapathId;

    fn spelt(plan: &str, names: &[&str]) -> Vec<String> {
        let spell = |case: &Case| {
            let settings = case.settings();
            names
                .iter()
                .filter_map(|&name| settings.get(name).cloned())
                .collect::<Vec<_>>()
                .join(" ")
        };
        Plan::of(plan).expand().unwrap().cases.iter().map(spell).collect()
    }

    #[test]
    fn the_quick_comparison_has_three_tests_of_every_datapath() {
        let cases = spelt("", &["datapath", "test", "rate", "burst"]);
        assert_eq!(cases.len(), 3 * DatapathId::usual().count());
        assert_eq!(cases[..3], ["none max", "none cost 100kpps 32", "none latency 10kpps 1"]);
    }

    #[test]
    fn a_setting_multiplies_only_the_cases_that_have_it() {
        let plan = "datapath=bridge,xdp,bridge xdp-mode=native,generic test=max,cost rate=1k,2kpps,1000pps";
        let expected = "bridge max|bridge cost 1kpps|bridge cost 2kpps|\
            xdp native max|xdp native cost 1kpps|xdp native cost 2kpps|\
            xdp generic max|xdp generic cost 1kpps|xdp generic cost 2kpps";
        assert_eq!(spelt(plan, &["datapath", "xdp_mode", "test", "rate"]).join("|"), expected);
    }

    #[test]
    fn impossible_cases_are_left_out_with_one_note() {
        let plan = "datapath=xdp test=cost size=64,1518 link-speed=1Gbps";
        assert_eq!(spelt(plan, &["size"]), ["64"]);
        let (count, reason) = Plan::of(plan).expand().unwrap().left_out.unwrap();
        assert!(count == 1 && reason.message.contains("carries 81274 frames of 1518 bytes"));
    }

    #[test]
    fn frames_do_not_multiply_tcp_and_it_takes_the_wire_that_it_needs() {
        let plan = "datapath=testpmd test=tcp-stream,max size=64,128 duration=1.5s";
        assert_eq!(
            spelt(plan, &["test", "wire", "size", "duration"]),
            ["tcp-stream veth 2s", "max virtio 64 1.5s", "max virtio 128 1.5s"]
        );
    }

    #[test]
    fn the_full_standard_has_its_own_sizes_and_lengths() {
        let names = ["test", "size", "direction", "duration", "exceed_ratio"];
        let cases = spelt("datapath=xdp standard=rfc2544", &names);
        assert_eq!((cases.len(), cases[18].as_str()), (21, "ndr 1518 both 60s 0%"));
    }

    #[test]
    fn a_count_replaces_the_default_duration() {
        assert_eq!(spelt("test=verify count=5000", &["duration", "count"])[0], "5000");
    }
}
