//! Multiplies a plan's lists. A setting multiplies only the cases that have it.

use std::time::Duration;

use hopbench_traffic::{Rate, Span};

use super::{Case, Guests, Mode, Plan, Setup, Test, Topology, Tunable, Tuning, Wire};
use crate::datapath::DatapathId;
use crate::error::{Error, Result};

const MOST_CASES: usize = 10_000;

/// A test's settings where the plan is silent.
struct Defaults {
    rate: Option<Rate>,
    burst: u32,
    duration: Duration,
}

impl Test {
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

struct Sweep<T>(Vec<T>);

impl<T: Clone + PartialEq> Sweep<T> {
    /// Each item with each of `values`, less repeats. With no values, the items as they are.
    fn over<V: Clone>(self, values: &[V], set: impl Fn(&mut T, V)) -> Result<Sweep<T>> {
        if values.is_empty() {
            return Ok(self);
        }
        let mut swept = Vec::new();
        for item in self.0 {
            let first = swept.len();
            for value in values {
                let mut item = item.clone();
                set(&mut item, value.clone());
                if !swept[first..].contains(&item) {
                    swept.push(item);
                }
                if swept.len() > MOST_CASES {
                    return Err(Error::usage(format!("the sweep has over {MOST_CASES} cases"))
                        .help("shorten the lists, or split the sweep into several runs"));
                }
            }
        }
        Ok(Sweep(swept))
    }
}

impl Sweep<Setup> {
    /// The same for a setting of the guests, in one topology or in any.
    fn over_guests<V: Clone>(
        self,
        values: &[V],
        only: Option<Topology>,
        set: impl Fn(&mut Guests, V),
    ) -> Result<Self> {
        self.over(values, |setup, value| {
            let applies = only.is_none_or(|topology| topology == setup.topology);
            if let Some(guests) = setup.guests.as_mut().filter(|_| applies) {
                set(guests, value);
            }
        })
    }

    fn over_tuning<V: Clone>(
        self,
        values: &[V],
        tunable: Tunable,
        set: impl Fn(&mut Tuning, V),
    ) -> Result<Self> {
        self.over(values, |setup, value| {
            if setup.datapath.takes(tunable) {
                set(&mut setup.tuning, value);
            }
        })
    }
}

fn or<'a, T>(list: &'a [T], default: &'a [T]) -> &'a [T] {
    if list.is_empty() { default } else { list }
}

impl Plan {
    fn setups(&self) -> Result<Vec<Setup>> {
        let mut setups = Sweep(vec![Setup { shape: self.shape.clone(), ..Setup::default() }])
            .over(&self.wires, |setup, wire| setup.wire = wire)?
            .over(&self.topologies, |setup, topology| {
                *setup = setup.clone().with_topology(topology)
            })?
            .over(&self.rules, |setup, rules| setup.rules = rules)?
            .over(&self.sizes, |setup, sizes| setup.shape.sizes = Some(sizes))?
            .over(&self.flows, |setup, flows| setup.shape.flows = flows)?
            .over(&self.protos, |setup, proto| setup.shape.proto = proto.into())?
            .over(or(&self.datapaths, DatapathId::ALL), |setup, datapath| {
                let wire = (!self.wires.is_empty()).then_some(setup.wire);
                *setup = setup.clone().with_datapath(datapath, wire);
            })?
            .over(&self.modes, |setup, mode| {
                setup.mode = if setup.wire == Wire::Veth { mode } else { Mode::Auto }
            })?
            .over(&self.xdp_modes, |setup, mode| setup.xdp_mode = setup.xdp_mode.and(Some(mode)))?
            .over(&self.bridge_netfilter, |setup, switch| {
                setup.bridge_netfilter = (setup.datapath == DatapathId::BRIDGE).then_some(switch);
            })?
            .over_guests(&self.guests, None, |guests, kind| *guests = guests.of_kind(kind))?
            .over_guests(&self.guest_counts, Some(Topology::Pv), |guests, count| {
                guests.count = count
            })?
            .over_guests(&self.guest_ports, Some(Topology::Pvp), |guests, ports| {
                guests.ports = ports
            })?
            .over_guests(&self.virtio_paths, None, |guests, path| {
                guests.path = guests.path.and(Some(path))
            })?
            .over(&self.rings, |setup, ring| {
                setup.ring = ring.0.filter(|_| setup.tester_has_virtio())
            })?
            .over(&self.queues, |setup, queues| {
                setup.queues = if setup.wire == Wire::Virtio { queues } else { 1 }
            })?
            .over_tuning(&self.binaries, Tunable::Program, |tuning, path| {
                tuning.binary = Some(path)
            })?
            .over_tuning(&self.pmd_cores, Tunable::Program, |tuning, cores| {
                tuning.pmd_cores = cores
            })?
            .over_tuning(&self.forwardings, Tunable::Forwarding, |tuning, mode| {
                tuning.forwarding = Some(mode)
            })?
            .over_tuning(&self.queue_affinities, Tunable::Ovs, |tuning, pairs| {
                tuning.queue_affinity = Some(pairs)
            })?;
        for (index, config) in self.other_config.iter().enumerate() {
            if self.other_config[..index].iter().any(|earlier| earlier.key == config.key) {
                return Err(Error::usage(format!("{} is given twice", config.key))
                    .help("to sweep it, write KEY=VALUE,VALUE"));
            }
            setups = setups.over_tuning(&config.values, Tunable::Ovs, |tuning, value| {
                tuning.other_config.insert(config.key.clone(), value);
            })?;
        }
        Ok(setups.0)
    }

    pub(super) fn multiply(&self) -> Result<Vec<Case>> {
        let cases = self.setups()?.into_iter().map(|setup| self.case(setup, Test::Max)).collect();
        let cases = Sweep(cases)
            .over(
                or(&self.tests, &[Test::Max, Test::Cost, Test::Latency]),
                |case: &mut Case, test| {
                    // A loop has only one of the usual tests.
                    if !(self.tests.is_empty() && case.setup.topology == Topology::Loop) {
                        *case = self.case(case.setup.clone(), test);
                    }
                },
            )?
            .over(&self.rates, |case, rate| {
                if case.test != Test::Max {
                    (case.rate, case.burst) = (Some(rate), Some(case.test.defaults().burst));
                }
            })?
            .over(&self.pacings, |case, pacing| {
                case.pacing =
                    case.rate.and(Some(pacing)).filter(|&pacing| pacing != case.test.pacing());
            })?
            .over(&self.bursts, |case, burst| case.burst = case.rate.and(Some(burst)))?;
        Ok(cases.0)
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
}
