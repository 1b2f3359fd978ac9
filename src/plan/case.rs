//! One combination of every setting.

use hopbench_traffic::{BitRate, Count, Field, Pace, Proto, Rate, Schedule, Shape, Span, Traffic};

use super::names::{Mode, Pacing, Rules, Switch, Test, Topology, Wire, XdpMode};
use crate::datapath::DatapathId;
use crate::results::Settings;

/// The settings that tests must have in common to share a lab.
#[derive(Clone, Debug, PartialEq)]
pub struct Setup {
    pub datapath: DatapathId,
    pub wire: Wire,
    pub topology: Topology,
    pub rules: Rules,
    pub mode: Mode,
    /// `None` for a datapath that has no XDP program.
    pub xdp_mode: Option<XdpMode>,
    /// `None` for other datapaths than the bridge, and for one that is set as the host's are.
    pub bridge_netfilter: Option<Switch>,
    pub shape: Shape,
}

impl Default for Setup {
    fn default() -> Setup {
        Setup {
            datapath: DatapathId::NONE,
            wire: Wire::Veth,
            topology: Topology::P2p,
            rules: Rules::Port,
            mode: Mode::Auto,
            xdp_mode: None,
            bridge_netfilter: None,
            shape: Shape::default(),
        }
    }
}

impl Setup {
    /// The same with another datapath, in `xdp_mode` if it has such a thing.
    pub fn with_datapath(self, datapath: DatapathId, xdp_mode: XdpMode) -> Setup {
        Setup { datapath, xdp_mode: datapath.uses_xdp().then_some(xdp_mode), ..self }
    }

    /// Frames that are not verified.
    pub fn traffic(&self) -> Traffic {
        self.shape.traffic().expect("a case that cannot exist was left out of the plan")
    }
}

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
}

impl Case {
    fn wire_bits(&self) -> f64 {
        self.setup.traffic().sizes.wire_bits()
    }

    pub fn line_pps(&self) -> Option<u64> {
        self.link_speed.map(|speed| speed.pps(self.wire_bits()))
    }

    pub fn pps(&self) -> Option<u64> {
        self.rate?.pps(self.wire_bits(), self.link_speed)
    }

    /// At the case's rate; without one, as fast as the link allows.
    pub fn schedule(&self) -> Schedule {
        let jitter = self.pacing.unwrap_or(self.test.pacing()) == Pacing::Jittered;
        let asked = self.pps().zip(self.burst).map(|(pps, burst)| Pace { pps, burst, jitter });
        Schedule {
            pace: asked.or(self.line_pps().map(Pace::smooth)),
            duration: self.duration.map(|span| span.0),
            count: self.count.map(|count| count.0),
        }
    }

    /// The case whose cost is this one's floor: the same traffic on the bare wire.
    pub fn floor(&self) -> Option<Case> {
        let setup = Setup {
            datapath: DatapathId::NONE,
            xdp_mode: None,
            bridge_netfilter: None,
            // AF_PACKET cannot drop frames as they come off the wire.
            mode: if self.setup.mode == Mode::Packet { Mode::Auto } else { self.setup.mode },
            ..self.setup.clone()
        };
        (self.test == Test::Cost).then_some(Case { setup, ..self.clone() })
    }

    /// Every setting that applies, in its canonical spelling. One that stored results may lack is
    /// left out at its default, so that they still match.
    pub fn settings(&self) -> Settings {
        fn text(value: Option<impl ToString>) -> Option<String> {
            value.map(|value| value.to_string())
        }
        let (setup, shape) = (&self.setup, &self.setup.shape);
        let ranges = shape.fields.iter().filter(|values| values.varies()).map(ToString::to_string);
        let ranges = Some(ranges.collect::<Vec<_>>().join(" ")).filter(|text| !text.is_empty());
        let settings = [
            ("datapath", text(Some(setup.datapath))),
            ("wire", text(Some(setup.wire))),
            ("topology", text(Some(setup.topology))),
            ("rules", text(Some(setup.rules))),
            ("mode", text(Some(setup.mode))),
            ("xdp_mode", text(setup.xdp_mode)),
            ("bridge_netfilter", text(setup.bridge_netfilter)),
            ("size", text(Some(setup.traffic().sizes))),
            ("flows", text(Some(shape.flows))),
            ("proto", text((shape.proto == Proto::Tcp).then_some("tcp"))),
            ("ip", text(shape.is_ipv6().then_some("ipv6"))),
            ("vary", ranges),
            ("seed", text(shape.seed)),
            ("test", text(Some(self.test))),
            ("rate", text(self.rate)),
            ("burst", text(self.burst)),
            ("pacing", text(self.pacing)),
            ("duration", text(self.duration)),
            ("count", text(self.count.map(|count| count.0))),
            ("link_speed", text(self.link_speed)),
        ];
        let fixed = Field::ALL.into_iter().filter_map(|field| {
            Some((field.to_string().replace('-', "_"), shape.unusual(field)?.text()))
        });
        settings
            .into_iter()
            .filter_map(|(name, value)| Some((name.into(), value?)))
            .chain(fixed)
            .collect()
    }
}
