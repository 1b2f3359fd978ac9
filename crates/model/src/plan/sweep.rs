//! Multiplies a plan's lists. A setting multiplies only the cases that have it.

use super::or;
use std::time::Duration;

use hopbench_traffic::{FrameSize, Rate, Sizes, Span};

use super::{
    Case, Direction, GuestApp, Guests, Plan, Setup, Standard, Test, Topology, Tunable, Tuning,
    Uplink, Vm, Wire,
};
use crate::error::{Error, Result};
use crate::modes::{Mode, XdpMode};
use crate::plan::DatapathId;

/// RFC 2544, section 9.1.
const STANDARD_SIZES: [u64; 7] = [64, 128, 256, 512, 1024, 1280, 1518];

struct Sweep<T>(Vec<T>);

impl<T: Clone + PartialEq> Sweep<T> {
    /// Each item with each of `values`, less repeats. With no values, the items as they are.
    fn over<V: Clone>(self, values: &[V], set: impl Fn(&mut T, V)) -> Sweep<T> {
        if values.is_empty() {
            return self;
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
            }
        }
        Sweep(swept)
    }
}

impl Sweep<Setup> {
    /// The same for a setting of the guests, in one topology or in any.
    fn over_guests<V: Clone>(
        self,
        values: &[V],
        only: Option<Topology>,
        set: impl Fn(&mut Guests, V),
    ) -> Self {
        self.over(values, |setup, value| {
            let applies = only.is_none_or(|topology| topology == setup.topology);
            if applies && let Some(guests) = setup.guests.as_mut() {
                set(guests, value);
            }
        })
    }

    fn over_vm<V: Clone>(self, values: &[V], set: impl Fn(&mut Vm, V)) -> Self {
        self.over_guests(values, None, |guests, value| {
            if let Some(vm) = &mut guests.vm {
                set(vm, value);
            }
        })
    }

    fn over_tuning<V: Clone>(
        self,
        values: &[V],
        tunable: Tunable,
        set: impl Fn(&mut Tuning, V),
    ) -> Self {
        self.over(values, |setup, value| {
            if setup.datapath.takes(tunable) {
                set(&mut setup.tuning, value);
            }
        })
    }
}

impl Plan {
    fn is_full_standard(&self) -> bool {
        self.standard == Some(Standard::Rfc2544)
    }

    /// By default, the user's own programs if there are any, and else all of hopbench's.
    fn datapaths(&self) -> Vec<DatapathId> {
        let implied =
            [(self.commands.len(), DatapathId::Command), (self.xdp_objects.len(), DatapathId::Xdp)];
        let implied: Vec<_> =
            implied.iter().filter(|given| given.0 > 0).map(|given| given.1).collect();
        let all: Vec<DatapathId> = match &self.testbed {
            None => DatapathId::own().collect(),
            Some(testbed) if !testbed.has_datapath_ports() || !testbed.gateways.is_empty() => {
                vec![DatapathId::External]
            }
            Some(_) => DatapathId::own().filter(|&datapath| datapath != DatapathId::None).collect(),
        };
        or(or(&self.datapaths, &implied), &all).to_vec()
    }

    fn sizes(&self) -> Vec<Sizes> {
        let standard = STANDARD_SIZES.iter().filter(|_| self.is_full_standard());
        let standard: Vec<Sizes> =
            standard.flat_map(|&size| FrameSize::new(size)).map(Sizes::from).collect();
        or(&self.sizes, &standard).to_vec()
    }

    fn tests(&self) -> &[Test] {
        match self.is_full_standard() {
            true => or(&self.tests, &[Test::Ndr, Test::Loss, Test::BackToBack]),
            false if self.testbed.as_ref().is_some_and(|testbed| !testbed.has_datapath_ports()) => {
                or(&self.tests, &[Test::Max, Test::Latency])
            }
            false => or(&self.tests, &[Test::Max, Test::Cost, Test::Latency]),
        }
    }

    /// The product of the lengths of its lists: the most cases that it can have.
    pub fn combinations(&self) -> usize {
        macro_rules! lengths {
            ($($list:ident)+) => { [$(self.$list.len()),+] };
        }
        let lists = lengths!(
            commands xdp_objects wires directions topologies rules modes xdp_modes bridge_netfilter
            guests guest_counts guest_ports virtio_paths rings queues binaries pmd_cores forwardings
            queue_affinities protos flows rates bursts pacings guest_apps guest_rings guest_kernels
            ring_sizes vcpus accels uplinks
        );
        let configs = self.other_config.iter().map(|config| config.values.len());
        let defaulted = [self.datapaths().len(), self.sizes().len(), self.tests().len()];
        lists
            .into_iter()
            .chain(configs)
            .chain(defaulted)
            .fold(1, |all, list| all.saturating_mul(list.max(1)))
    }

    fn setups(&self) -> Result<Vec<Setup>> {
        let wires = or(&self.wires, if self.testbed.is_some() { &[Wire::Nic] } else { &[] });
        let first =
            Setup { shape: self.shape.clone(), testbed: self.testbed.clone(), ..Setup::default() };
        let mut setups = Sweep(vec![first])
            .over(wires, |setup, wire| setup.wire = wire)
            .over(&self.topologies, |setup, topology| {
                *setup = setup.clone().with_topology(topology)
            })
            .over(&self.rules, |setup, rules| (setup.rules, setup.rules_file) = rules)
            .over(
                or(
                    &self.directions,
                    if self.is_full_standard() { &[Direction::Both] } else { &[] },
                ),
                |setup, direction| {
                    setup.direction = if setup.topology == Topology::P2p
                        && (setup.uplinks() == 2 || !self.directions.is_empty())
                    {
                        direction
                    } else {
                        Direction::One
                    }
                },
            )
            .over(&self.sizes(), |setup, sizes| setup.shape.sizes = Some(sizes))
            .over(&self.flows, |setup, flows| setup.shape.flows = flows)
            .over(&self.protos, |setup, proto| setup.shape.proto = proto.into())
            .over(&self.datapaths(), |setup, datapath| {
                let wire = (!wires.is_empty()).then_some(setup.wire);
                let rules = (!self.rules.is_empty()).then_some(setup.rules);
                *setup = setup.clone().with_datapath(datapath, wire, rules);
            })
            .over(&self.uplinks, |setup, uplink| {
                setup.uplink = uplink;
                // The tester's own bond chooses the member, and AF_XDP would go round it.
                setup.mode = if uplink == Uplink::Lacp { Mode::Packet } else { Mode::Auto };
            })
            .over(&self.modes, |setup, mode| {
                if setup.wire != Wire::Virtio && mode != Mode::Auto {
                    setup.mode = mode;
                }
            })
            .over(&self.xdp_modes, |setup, mode| setup.xdp_mode = setup.xdp_mode.and(Some(mode)))
            .over(&self.bridge_netfilter, |setup, switch| {
                setup.bridge_netfilter = (setup.datapath == DatapathId::Bridge).then_some(switch);
            })
            .over(&self.guests, |setup, kind| {
                setup.guests = setup.guests.map(|guests| guests.of_kind(kind, setup.topology))
            })
            .over_guests(&self.guest_apps, None, Guests::set_app)
            .over_guests(&self.guest_counts, Some(Topology::Pv), |guests, count| {
                guests.count = count
            })
            .over_guests(&self.guest_ports, Some(Topology::Pvp), |guests, ports| {
                guests.ports = ports
            })
            .over_guests(&self.virtio_paths, None, Guests::set_path)
            .over(&self.rings, |setup, ring| {
                setup.ring = ring.0.filter(|_| setup.tester_has_virtio())
            })
            .over(&self.queues, |setup, queues| {
                setup.queues =
                    if setup.wire != Wire::Veth || setup.vm().is_some() { queues } else { 1 };
                setup
                    .guests
                    .iter_mut()
                    .flat_map(|guests| &mut guests.vm)
                    .for_each(|vm| vm.vcpus = queues);
            })
            .over_vm(&self.vcpus, |vm, vcpus| vm.vcpus = vcpus)
            .over_vm(&self.ring_sizes, |vm, size| vm.ring_size = size)
            .over_vm(&self.accels, |vm, accel| vm.accel = accel)
            .over_vm(&self.guest_rings, |vm, ring| {
                vm.ring = if vm.app == GuestApp::Testpmd { vm.ring } else { ring }
            })
            .over(&self.guest_kernels, |setup, path| {
                setup.tuning.guest_kernel = setup.vm().and(Some(path))
            })
            .over_tuning(&self.commands, Tunable::Command, |tuning, command| {
                tuning.command = Some(command)
            })
            .over_tuning(&self.xdp_objects, Tunable::XdpObject, |tuning, object| {
                tuning.xdp_object = object
            })
            .over_tuning(&self.binaries, Tunable::Program, |tuning, path| {
                tuning.binary = Some(path)
            })
            .over_tuning(&self.pmd_cores, Tunable::Program, |tuning, cores| {
                tuning.pmd_cores = cores
            })
            .over_tuning(&self.forwardings, Tunable::Forwarding, |tuning, mode| {
                tuning.forwarding = Some(mode)
            })
            .over_tuning(&self.queue_affinities, Tunable::Ovs, |tuning, pairs| {
                tuning.queue_affinity = Some(pairs)
            });
        for (index, config) in self.other_config.iter().enumerate() {
            if self.other_config[..index].iter().any(|earlier| earlier.key == config.key) {
                return Err(Error::usage(format!("{} is given twice", config.key))
                    .help("to sweep it, write KEY=VALUE,VALUE"));
            }
            setups = setups.over_tuning(&config.values, Tunable::Ovs, |tuning, value| {
                tuning.other_config.insert(config.key.clone(), value);
            });
        }
        Ok(setups.0)
    }

    pub(super) fn multiply(&self) -> Result<Vec<Case>> {
        let cases = self.setups()?.into_iter().map(|setup| self.case(setup, Test::Max)).collect();
        let cases = Sweep(cases)
            .over(self.tests(), |case: &mut Case, test| {
                // A loop has only one of the usual tests.
                if !(self.tests.is_empty() && case.setup.topology == Topology::Loop) {
                    *case = self.case(case.setup.clone(), test);
                }
            })
            // A case that TCP has moved to veth has an XDP program only now.
            .over(&self.xdp_modes, |case, mode| {
                if self.wires.is_empty()
                    && self.testbed.is_none()
                    && case.setup.datapath.default_wire != case.setup.wire
                {
                    case.setup.xdp_mode = Some(mode);
                }
            })
            .over(&self.rates, |case, rate| {
                if case.test.takes_rate {
                    (case.rate, case.burst) = (Some(rate), Some(case.test.burst));
                }
            })
            .over(&self.pacings, |case, pacing| {
                case.pacing =
                    case.rate.and(Some(pacing)).filter(|&pacing| pacing != case.test.pacing);
            })
            .over(&self.bursts, |case, burst| case.burst = case.rate.and(Some(burst)));
        Ok(cases.0)
    }

    fn case(&self, mut setup: Setup, test: Test) -> Case {
        let rate = if setup.vm().is_some() { test.pps_to_vm } else { test.pps }.map(Rate::Frames);
        let (burst, mut duration) = (test.burst, test.duration);
        let is_full_standard = self.is_full_standard() && test.is_of_rfc2544;
        if is_full_standard {
            duration = Duration::from_secs(60);
        }
        duration = self.duration.map_or(duration, |span| span.0);
        if test == Test::TcpStream {
            // iperf3 takes whole seconds.
            duration = Duration::from_secs(duration.as_secs_f64().ceil() as u64);
        }
        if test.is_tcp {
            setup = setup.for_tcp();
            if self.wires.is_empty() && setup.wire == Wire::Virtio {
                let xdp_mode = Some(XdpMode::Native);
                setup = Setup { wire: Wire::Veth, xdp_mode, queues: 1, ..setup };
            }
        }
        let count = self.count.filter(|_| test.takes_count);
        Case {
            setup,
            test,
            rate,
            burst: rate.and(Some(burst)),
            pacing: None,
            duration: (self.duration.is_some() || count.is_none()).then_some(Span(duration)),
            count,
            // On NICs it always runs.
            spinner: self.spinner && test == Test::Cost && self.testbed.is_none(),
            is_full_standard,
            search: self.search(test, duration),
            link_speed: self
                .link_speed
                .or(self.testbed.as_ref().and_then(|testbed| testbed.speed())),
        }
    }
}
