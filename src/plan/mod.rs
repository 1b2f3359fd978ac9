//! What was asked for, and the cases that it expands to.

mod case;
mod names;
mod order;

use std::time::Duration;

pub use case::{Case, Setup};
use hopbench_traffic::{BitRate, Count, Flows, Rate, Shape, Sizes, Span};
pub use names::{Mode, Order, Pacing, Proto, Rules, Switch, Test, Topology, Wire, XdpMode, choose};
pub use order::labs;

use crate::datapath::DatapathId;
use crate::error::{Error, Result};

const MOST_CASES: usize = 10_000;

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

/// A test's settings where the plan is silent.
struct Defaults {
    rate: Option<Rate>,
    burst: u32,
    duration: Duration,
}

impl Test {
    fn pacing(self) -> Pacing {
        if self == Test::Cost { Pacing::Jittered } else { Pacing::Smooth }
    }

    fn defaults(self) -> Defaults {
        let (pps, burst, millis) = match self {
            Test::Max | Test::Verify => (None, 32, 500),
            Test::Cost => (Some(100_000), 32, 500),
            // The 10,000 frames that p99.99 needs.
            Test::Latency => (Some(10_000), 1, 1000),
        };
        Defaults { rate: pps.map(Rate::Frames), burst, duration: Duration::from_millis(millis) }
    }
}

/// Each of `items` with each of `values`, less repeats. With no values, `items` as they are.
fn sweep<T: Clone + PartialEq, V: Clone>(
    items: Vec<T>,
    values: &[V],
    with: impl Fn(T, V) -> T,
) -> Result<Vec<T>> {
    if values.is_empty() {
        return Ok(items);
    }
    let mut swept = Vec::new();
    for item in items {
        let first = swept.len();
        for value in values {
            let item = with(item.clone(), value.clone());
            if !swept[first..].contains(&item) {
                swept.push(item);
            }
            if swept.len() > MOST_CASES {
                return Err(Error::usage(format!("the sweep has over {MOST_CASES} cases"))
                    .help("shorten the lists, or split the sweep into several runs"));
            }
        }
    }
    Ok(swept)
}

impl Plan {
    /// The cases that can exist, and a note on those that were left out.
    pub fn expand(&self) -> Result<(Vec<Case>, Option<String>)> {
        let cases = self.multiply()?;
        self.check_that_each_flag_applies(&cases)?;

        let (possible, impossible): (Vec<Case>, Vec<Case>) =
            cases.into_iter().partition(|case| check(case).is_ok());
        // A rate that no case can have is a mistake, and not just a corner of the sweep.
        let is_lost = |case: &&Case| possible.iter().all(|other| other.rate != case.rate);
        if possible.is_empty() || !self.rates.is_empty() {
            impossible.iter().filter(is_lost).try_for_each(check)?;
        }
        let note = impossible.first().and_then(|case| check(case).err()).map(|error| {
            format!("{} of the cases cannot exist: {}", impossible.len(), error.message)
        });
        Ok((possible, note))
    }

    fn multiply(&self) -> Result<Vec<Case>> {
        fn or<'a, T>(list: &'a [T], default: &'a [T]) -> &'a [T] {
            if list.is_empty() { default } else { list }
        }
        let setups = vec![Setup { shape: self.shape.clone(), ..Setup::default() }];
        let setups = sweep(setups, &self.wires, |setup, wire| Setup { wire, ..setup })?;
        let setups = sweep(setups, &self.topologies, |s, topology| Setup { topology, ..s })?;
        let setups = sweep(setups, &self.rules, |setup, rules| Setup { rules, ..setup })?;
        let setups = sweep(setups, &self.modes, |setup, mode| Setup { mode, ..setup })?;
        let setups = sweep(setups, &self.sizes, |s, sizes| Setup {
            shape: Shape { sizes: Some(sizes), ..s.shape },
            ..s
        })?;
        let setups = sweep(setups, &self.flows, |s, flows| Setup {
            shape: Shape { flows, ..s.shape },
            ..s
        })?;
        let setups = sweep(setups, &self.protos, |s, proto| Setup {
            shape: Shape { proto: proto.into(), ..s.shape },
            ..s
        })?;
        let setups = sweep(setups, or(&self.datapaths, DatapathId::ALL), |setup, datapath| {
            setup.with_datapath(datapath, XdpMode::Native)
        })?;
        let setups = sweep(setups, &self.xdp_modes, |s, mode| Setup {
            xdp_mode: s.xdp_mode.and(Some(mode)),
            ..s
        })?;
        let setups = sweep(setups, &self.bridge_netfilter, |setup, switch| Setup {
            bridge_netfilter: (setup.datapath == DatapathId::BRIDGE).then_some(switch),
            ..setup
        })?;

        let cases = setups.into_iter().map(|setup| self.case(setup, Test::Max)).collect();
        let tests = or(&self.tests, &[Test::Max, Test::Cost, Test::Latency]);
        let cases = sweep(cases, tests, |case, test| self.case(case.setup, test))?;
        let cases = sweep(cases, &self.rates, |case, rate| match case.test {
            Test::Max => case,
            test => Case { rate: Some(rate), burst: Some(test.defaults().burst), ..case },
        })?;
        let cases = sweep(cases, &self.pacings, |case, pacing| {
            let pacing = case.rate.and(Some(pacing)).filter(|&pacing| pacing != case.test.pacing());
            Case { pacing, ..case }
        })?;
        sweep(cases, &self.bursts, |case, burst| Case { burst: case.rate.and(Some(burst)), ..case })
    }

    fn case(&self, setup: Setup, test: Test) -> Case {
        let Defaults { rate, burst, duration } = test.defaults();
        Case {
            setup,
            test,
            rate,
            burst: rate.and(Some(burst)),
            pacing: None,
            duration: self.duration.or(self.count.is_none().then_some(Span(duration))),
            count: self.count,
            link_speed: self.link_speed,
        }
    }

    /// A flag that changes no case must not pass as though it had been obeyed.
    fn check_that_each_flag_applies(&self, cases: &[Case]) -> Result<()> {
        let check = |flag: &str, given: bool, applies: fn(&Case) -> bool, needs: &str| {
            if !given || cases.iter().any(applies) {
                return Ok(());
            }
            Err(Error::usage(format!("--{flag} applies to none of the cases: it needs {needs}"))
                .help("add such a case, or leave the flag out"))
        };
        const XDP: &str = "a datapath that has an XDP program, such as xdp";
        const PACED: &str = "a test that sends at a set rate, such as cost; max finds its own";
        check("xdp-mode", !self.xdp_modes.is_empty(), |case| case.setup.xdp_mode.is_some(), XDP)?;
        check("rate", !self.rates.is_empty(), |case| case.rate.is_some(), PACED)?;
        check("burst", !self.bursts.is_empty(), |case| case.rate.is_some(), PACED)?;
        check("pacing", !self.pacings.is_empty(), |case| case.rate.is_some(), PACED)?;
        check(
            "bridge-netfilter",
            !self.bridge_netfilter.is_empty(),
            |case| case.setup.bridge_netfilter.is_some(),
            "the datapath bridge",
        )
    }
}

/// Says why a case cannot exist, if it cannot.
fn check(case: &Case) -> Result<()> {
    let (size, datapath) = (case.setup.shape.traffic()?.sizes, case.setup.datapath);
    if size.largest() > datapath.largest_frame() {
        let largest = datapath.largest_frame();
        return Err(Error::usage(format!("{datapath} carries frames of up to {largest} bytes")));
    }
    if let Some(rate) = case.rate {
        let Some(pps) = case.pps() else {
            return Err(Error::usage(format!("{rate} of what? A veth wire has no line rate"))
                .help("give it one, as in --link-speed 10Gbps"));
        };
        if let Some((speed, line)) = case.link_speed.zip(case.line_pps()).filter(|l| pps > l.1) {
            return Err(Error::usage(format!(
                "{rate} does not fit in {speed}, which carries {line} frames of {size} bytes a second"
            )));
        }
    }
    check_schedule(&case.schedule())
}

/// Refuses a schedule that would send nothing, or would never end.
pub fn check_schedule(schedule: &hopbench_traffic::Schedule) -> Result<()> {
    if schedule.pace.is_some_and(|pace| pace.pps == 0) {
        return Err(Error::usage("the rate is less than one frame a second"));
    }
    if schedule.frames() == Some(0) {
        return Err(Error::usage("at that rate, the duration is too short for a single frame"));
    }
    if schedule.paced_time().is_some_and(|time| time > Span::LONGEST) {
        return Err(Error::usage("at that rate, the count would take over 24 hours"));
    }
    Ok(())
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
