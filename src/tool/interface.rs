//! A user's interface, checked before anything is sent on it or attached to it.

use hopbench_port::{Intake, Interface, OpenError, Sender, Share};
use hopbench_traffic::{BitRate, FrameSize};

use crate::cli::tell;
use crate::error::{Error, Result};
use crate::lab::links;
use crate::lab::namespace::{Namespace, require_root};
use crate::plan::{Mode, XdpMode};

pub struct Checked {
    pub name: String,
    pub mtu: usize,
}

impl Checked {
    /// `force` lets it carry a default route.
    pub fn new(name: &str, force: bool) -> Result<Checked> {
        let links = links::all()?;
        let Some(link) = links.iter().find(|link| link.is_called(name)) else {
            let names: Vec<&str> = links.iter().map(|link| link.name.as_str()).collect();
            return Err(Error::usage(format!("there is no interface named {name:?}")).help(
                format!("write pcap:FILE for a file. This namespace has: {}", names.join(", ")),
            ));
        };
        if let Some(routed) = links::default_route_over(link, &links)?.filter(|_| !force) {
            let through = if routed.name == link.name {
                String::new()
            } else {
                format!(", through {}", routed.name)
            };
            return Err(Error::usage(format!(
                "{name} carries a default route{through}: a test would hit a live network"
            ))
            .help("use a test interface, or give --force if you mean it"));
        }
        if !link.is_ethernet() {
            return Err(Error::usage(format!("{name} is not an Ethernet interface")));
        }
        if !link.has_flag("LOWER_UP") {
            return Err(Error::usage(format!("the link of {name} is down"))
                .help(format!("run `ip link set {name} up`, and check its cable or its peer")));
        }
        Ok(Checked { name: link.name.clone(), mtu: link.mtu })
    }

    /// `mtu` is what frames of up to `largest` need.
    pub fn check_mtu(&self, largest: FrameSize, mtu: usize) -> Result<()> {
        let name = &self.name;
        if mtu <= self.mtu {
            return Ok(());
        }
        Err(Error::usage(format!("{largest}-byte frames do not fit {name}'s MTU of {}", self.mtu))
            .help(format!("run `ip link set {name} mtu {mtu}`, or send smaller frames")))
    }

    pub fn speed(&self) -> Option<BitRate> {
        let megabits = Namespace::current().and_then(|here| here.attribute(&self.name, "speed"));
        megabits.ok().map(|megabits| BitRate(megabits * 1_000_000))
    }

    /// Opens a port in `mode`. Under `auto`, a host that cannot do AF_XDP gets AF_PACKET.
    fn open<T>(
        &self,
        mode: Mode,
        longest: usize,
        open: impl Fn(Interface) -> Result<T, OpenError>,
    ) -> Result<T> {
        require_root("open a raw socket")?;
        let interface = |mode: Mode| Interface { name: &self.name, mode: mode.into(), longest };
        match open(interface(mode)) {
            Err(
                lack @ (OpenError::NoAfXdp
                | OpenError::NoMultiBuffer
                | OpenError::LockedMemory(_)
                | OpenError::Bpf { .. }),
            ) if mode == Mode::Auto => {
                tell(format!("note: using AF_PACKET, which is slower: {}", Error::from(lack)));
                Ok(open(interface(Mode::Packet))?)
            }
            outcome => Ok(outcome?),
        }
    }

    /// One for each of the first `queues` queues.
    pub fn senders(&self, mode: Mode, largest: FrameSize, queues: u32) -> Result<Vec<Sender>> {
        if queues > 1 && mode != Mode::Packet {
            let has = Namespace::current()?.queues(&self.name, "tx");
            if queues > has {
                return Err(Error::usage(format!(
                    "{} has {has} to send on, not {queues} queues",
                    self.name
                ))
                .help(format!("`ethtool -L {}` sets their number", self.name)));
            }
        }
        let open = |interface: Interface| {
            (0..queues).map(|queue| Sender::open(interface, queue)).collect()
        };
        self.open(mode, largest.buffer_len(), open)
    }

    pub fn intake(&self, mode: Mode, xdp_mode: Option<XdpMode>) -> Result<Intake> {
        require_root("open a raw socket")?;
        let here = Namespace::current()?;
        // With two tags.
        let longest = FrameSize::filling(self.mtu).buffer_len() + 8;
        let share = Share::TestFrames(xdp_mode.map(Into::into));
        // An XDP mode that was asked for is never swapped for AF_PACKET.
        let open =
            |interface: Interface| Intake::open(interface, share, || here.queues(&self.name, "rx"));
        if xdp_mode.is_some() {
            return Ok(open(Interface { name: &self.name, mode: mode.into(), longest })?);
        }
        self.open(mode, longest, open)
    }
}
