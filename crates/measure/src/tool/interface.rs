//! A user's interface, checked before anything is sent on it or attached to it.

use std::time::Duration;

use hopbench_forward::OffloadSetter;
use hopbench_host::links::Link;
use hopbench_host::namespace::{Namespace, require_root};
use hopbench_host::nics::guard;
use hopbench_host::terminal::tell;
use hopbench_host::{interrupt, links};
use hopbench_model::error::{Error, Result};
use hopbench_model::modes::{Mode, XdpMode};
use hopbench_port::{Intake, Interface, OpenError, PassAll, Sender, Share, XdpFeatures};
use hopbench_traffic::{BitRate, FrameSize};

use super::opened::{Needs, Opened};

const LINK_RESET: Duration = Duration::from_secs(15);

pub struct Checked {
    pub name: String,
    pub mtu: usize,
    force: bool,
}

impl Checked {
    /// `force` allows an interface that carries the host's own traffic.
    pub fn new(name: &str, force: bool) -> Result<Checked> {
        let links = links::all()?;
        let link = links::named(name, &links, "write pcap:FILE for a file. ")?;
        if !force {
            guard::check_not_live(link, &links, "a test would hit a live network")?;
        }
        if !link.has_flag("LOWER_UP") {
            return Err(Error::usage(format!("the link of {name} is down"))
                .help(format!("run `ip link set {name} up`, and check its cable or its peer")));
        }
        Ok(Checked { name: link.name.clone(), mtu: link.mtu, force })
    }

    /// Fails if the interface's MTU is below `mtu`, which is what frames of size `largest` need.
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

    /// Under `auto`, a host that cannot do AF_XDP gets AF_PACKET, unless an XDP mode was asked for.
    pub fn open(&self, needs: Needs) -> Result<Opened> {
        require_root("open a raw socket")?;
        if needs.queues > 1 && needs.mode != Mode::Packet {
            let (name, has) = (&self.name, Namespace::current()?.queues(&self.name, "tx"));
            if needs.queues > has {
                return Err(Error::usage(format!(
                    "{name} has {has} to send on, not {} queues",
                    needs.queues
                ))
                .help(format!("`ethtool -L {name}` sets their number")));
            }
        }
        let here = needs.receives.then(Namespace::current).transpose()?;
        let _offloads = (needs.receives && needs.mode != Mode::Packet).then(|| self.keep_tags());
        let opened = match self.open_in(needs.mode, needs, here.as_ref()) {
            Err(
                lack @ (OpenError::NoAfXdp
                | OpenError::NoMultiBuffer
                | OpenError::NoNativeXdp(..)
                | OpenError::LockedMemory(_)
                | OpenError::Bpf { .. }),
            ) if needs.mode == Mode::Auto && needs.xdp_mode.is_none() => {
                tell(format!("note: using AF_PACKET, which is slower: {}", Error::from(lack)));
                self.open_in(Mode::Packet, needs, here.as_ref())
            }
            outcome => outcome,
        }?;
        let copies = opened.observed().get("mode").is_some_and(|mode| mode == "copy");
        let chose = needs.mode == Mode::Auto && needs.xdp_mode != Some(XdpMode::Generic);
        if copies && chose && XdpFeatures::offers_zero_copy(&self.name) {
            tell(format!(
                "note: {} offers zero-copy, and it could not be had. --mode zerocopy says why",
                self.name
            ));
        }
        // Many drivers reset the link when an XDP program is attached or an AF_XDP socket is bound.
        let is_up = |link: &Link| link.name == self.name && link.has_flag("LOWER_UP");
        interrupt::retry(LINK_RESET, || Ok(links::all()?.iter().any(is_up).then_some(())))?
            .ok_or_else(|| {
                Error::failed(format!("the link of {} did not come back up", self.name))
            })?;
        Ok(Opened { _offloads, ..opened })
    }

    /// XDP does not see a VLAN tag that a device has taken out of its frame, so the frame would count as 4 bytes shorter.
    fn keep_tags(&self) -> OffloadSetter {
        let mut offloads = OffloadSetter::new(false, self.force, false);
        if let Err(error) = offloads.keep_tags(&self.name) {
            tell(format!("note: {}. Only --mode packet then counts a tag's bytes", error.message));
        }
        offloads
    }

    /// Opens the interface in `mode`. To receive as well, pass `here`: the namespace in which to
    /// count its queues.
    fn open_in(
        &self,
        mode: Mode,
        needs: Needs,
        here: Option<&Namespace>,
    ) -> Result<Opened, OpenError> {
        let interface = |longest| Interface { name: &self.name, mode, longest };
        // The longest frame that the MTU allows, with two VLAN tags.
        let for_any = interface(FrameSize::filling(self.mtu).buffer_len() + 8);
        let mut opened = Opened::default();
        if let Some(here) = here {
            let share = Share::TestFrames(needs.xdp_mode);
            let (intake, senders) =
                Intake::open(for_any, share, needs.sends.into(), || here.queues(&self.name, "rx"))?;
            (opened.intake, opened.senders) = (Some(intake), senders);
        } else {
            let open = |queue| Sender::open(interface(needs.largest.buffer_len()), queue);
            opened.senders = (0..needs.queues).map(open).collect::<Result<_, _>>()?;
            let is_zero_copy =
                opened.senders[0].facts().is_some_and(|facts| facts.mode == Mode::ZeroCopy);
            opened._program = is_zero_copy.then(|| PassAll::attach(for_any)).transpose()?;
        }
        Ok(opened)
    }
}
