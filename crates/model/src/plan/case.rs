//! One combination of every setting.

use hopbench_traffic::{BitRate, Count, Field, Pace, Proto, Rate, Schedule, Span};

use super::{Accel, Direction, Pacing, Search, Setup, Test, Uplink, Wire};
use crate::modes::Mode;
use crate::results::Settings;

#[derive(Clone, Debug, PartialEq)]
pub struct Case {
    pub setup: Setup,
    pub test: Test,
    /// `None` for a test that finds its own rate.
    pub rate: Option<Rate>,
    /// The frames that leave together when there is a rate.
    pub burst: Option<u32>,
    /// `None` for the test's own.
    pub pacing: Option<Pacing>,
    pub duration: Option<Span>,
    pub count: Option<Count>,
    pub link_speed: Option<BitRate>,
    /// Check the cost by what a spinning process loses.
    pub spinner: bool,
    /// Keep to RFC 2544's pauses and repetitions.
    pub is_full_standard: bool,
    pub search: Option<Search>,
}

impl Case {
    pub fn wire_bits(&self) -> f64 {
        self.setup.traffic().sizes.wire_bits()
    }

    /// All rates are totals over these.
    fn directions(&self) -> u64 {
        if self.setup.direction == Direction::Both { 2 } else { 1 }
    }

    pub fn line_pps(&self) -> Option<u64> {
        self.link_speed.map(|speed| self.directions() * speed.pps(self.wire_bits()))
    }

    pub fn pps(&self) -> Option<u64> {
        let links = if matches!(self.rate?, Rate::Share(_)) { self.directions() } else { 1 };
        Some(links * self.rate?.pps(self.wire_bits(), self.link_speed)?)
    }

    /// At the case's rate; without one, as fast as the link allows.
    pub fn schedule(&self) -> Schedule {
        let jitter = self.pacing.unwrap_or(self.test.pacing) == Pacing::Jittered;
        let asked = self.pps().zip(self.burst).map(|(pps, burst)| Pace { pps, burst, jitter });
        Schedule {
            pace: asked.or(self.line_pps().map(Pace::smooth)),
            duration: self.duration.map(|span| span.0),
            count: self.count.map(|count| count.0),
        }
    }

    /// The case whose cost is this one's floor: the same traffic on the bare wire. The virtio wire
    /// has none, as all of its cost is the datapath's own vhost code.
    pub fn floor(&self) -> Option<Case> {
        let Setup { mode, shape, wire, direction, .. } = &self.setup;
        // AF_PACKET cannot drop frames as they come off the wire.
        let mode = if *mode == Mode::Packet { Mode::Auto } else { *mode };
        let setup = Setup { mode, shape: shape.clone(), direction: *direction, ..Setup::default() };
        (self.test == Test::Cost && *wire == Wire::Veth).then(|| Case { setup, ..self.clone() })
    }

    /// Every setting that applies, in its canonical spelling. One that stored results may lack is
    /// left out at its default, so that they still match.
    pub fn settings(&self) -> Settings {
        fn text(value: Option<impl ToString>) -> Option<String> {
            value.map(|value| value.to_string())
        }
        let several = |count: Option<u32>| text(count.filter(|&count| count > 1));
        let spaced = |items: Vec<String>| Some(items.join(" ")).filter(|text| !text.is_empty());
        let (setup, Setup { shape, guests, tuning, .. }) = (&self.setup, &self.setup);
        let vm = setup.vm();
        let config = tuning.other_config.iter().map(|(key, value)| format!("{key}={value}"));
        let ranges = shape.fields.iter().filter(|values| values.varies()).map(ToString::to_string);
        let settings = [
            ("datapath", text(Some(setup.datapath))),
            ("wire", text(Some(setup.wire))),
            ("topology", text(Some(setup.topology))),
            (
                "rules",
                setup.rules_file.as_ref().map(|file| file.path.clone()).or(text(Some(setup.rules))),
            ),
            ("direction", text((setup.direction == Direction::Both).then_some(setup.direction))),
            ("mode", text((!setup.tcp).then_some(setup.mode))),
            ("xdp_mode", text(setup.xdp_mode)),
            ("bridge_netfilter", text(setup.bridge_netfilter)),
            ("guest", text(guests.map(|guests| guests.kind))),
            ("guests", several(guests.map(|guests| guests.count))),
            ("guest_ports", several(guests.map(|guests| guests.ports))),
            ("guest_app", text(vm.map(|vm| vm.app))),
            ("vcpus", text(vm.map(|vm| vm.vcpus))),
            ("guest_ring", text(vm.map(|vm| vm.ring))),
            ("ring_size", text(vm.map(|vm| vm.ring_size))),
            ("accel", text(vm.map(|vm| vm.accel).filter(|&accel| accel != Accel::Auto))),
            ("guest_kernel", tuning.guest_kernel.clone()),
            ("uplink", text((setup.uplink == Uplink::Lacp).then_some(setup.uplink))),
            ("virtio_path", text(guests.and_then(|guests| guests.path))),
            ("ring", text(setup.ring)),
            ("queues", several(Some(setup.queues))),
            ("binary", tuning.binary.clone()),
            ("pmd_cores", several(Some(tuning.pmd_cores))),
            ("forwarding", text(tuning.forwarding)),
            ("queue_affinity", text(tuning.queue_affinity.as_ref())),
            ("other_config", spaced(config.collect())),
            ("command", tuning.command.clone()),
            ("xdp_object", text(tuning.xdp_object.as_ref())),
            ("size", text((!setup.tcp).then(|| setup.traffic().sizes))),
            ("flows", text((!setup.tcp).then_some(shape.flows))),
            ("proto", text((shape.proto == Proto::Tcp).then_some("tcp"))),
            ("ip", text(shape.is_ipv6().then_some("ipv6"))),
            ("vary", spaced(ranges.collect())),
            ("seed", text(shape.seed)),
            ("test", text(Some(self.test))),
            ("rate", text(self.rate)),
            ("burst", text(self.burst)),
            ("pacing", text(self.pacing)),
            ("duration", text(self.duration)),
            ("count", text(self.count.map(|count| count.0))),
            ("link_speed", text(self.link_speed)),
            ("spinner", text(self.spinner.then_some("on"))),
            ("standard", text(self.is_full_standard.then_some("rfc2544"))),
        ];
        let fixed = Field::ALL.into_iter().filter_map(|field| {
            Some((field.to_string().replace('-', "_"), shape.unusual(field)?.text()))
        });
        settings
            .into_iter()
            .chain(self.search.iter().flat_map(Search::settings))
            .filter_map(|(name, value)| Some((name.into(), value?)))
            .chain(fixed)
            .collect()
    }
}
