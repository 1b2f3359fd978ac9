//! The offload settings that would make XDP lose or corrupt frames. The forwarder changes them
//! while it runs, and records them in the journal so that they are restored. If it cannot change
//! them, it refuses to run.

use std::collections::BTreeSet;
use std::time::Duration;

use hopbench_host::links::Link;
use hopbench_host::namespace::enter_at;
use hopbench_host::nics::ethtool::Offloads;
use hopbench_host::nics::restorer::Restorer;
use hopbench_host::nics::{guard, journal};
use hopbench_host::process::{ETHTOOL, quoted};
use hopbench_host::terminal::tell;
use hopbench_host::{interrupt, links, other_namespaces};
use hopbench_model::error::{Error, Result};
use hopbench_port::XdpFeatures;
use hopbench_port::forward::Table;

/// An offload by ethtool's name, whether it must be on, and what happens otherwise.
type Need = (&'static str, bool, &'static str);

const PUTTING_BACK: Duration = Duration::from_secs(10);

const HIDDEN_TAGS: &str = "VLAN tags would be lost";
/// Needed on a NIC, so that it does not strip VLAN tags before XDP sees them.
const TAGS_LEFT_IN: [Need; 2] =
    [("rx-vlan-offload", false, HIDDEN_TAGS), ("rx-vlan-stag-hw-parse", false, HIDDEN_TAGS)];
/// This and the needs below apply to a veth's peer.
const TAGS_PUT_IN: [Need; 2] =
    [("tx-vlan-offload", false, HIDDEN_TAGS), ("tx-vlan-stag-hw-insert", false, HIDDEN_TAGS)];
const CHECKSUMS: Need =
    ("tx-checksumming", false, "TCP and UDP would be forwarded with unfinished checksums");
const REDIRECTS: Need = ("generic-receive-offload", true, "all frames to it would be lost");

/// Those of `needs` that an interface does not meet.
fn unmet(interface: &str, needs: &[Need]) -> Result<Vec<Need>> {
    let offloads = Offloads::of(interface)?;
    Ok(needs.iter().copied().filter(|&(name, on, _)| offloads.is_on(name) != on).collect())
}

/// Formats `needs` as arguments for `ethtool -K`.
fn in_words(needs: &[Need]) -> String {
    let each =
        needs.iter().map(|(name, on, _)| format!("{name} {}", if *on { "on" } else { "off" }));
    each.collect::<Vec<_>>().join(" ")
}

/// Whether a bridge or another device is above it. Only those hand it a frame with the tag apart.
fn is_stacked_on(link: &Link, all: &[Link]) -> bool {
    link.with_those_above(all).len() > 1
}

/// Fails if a veth's peer in another namespace, which is not ours to change, `matters` and does not meet `needs`.
fn check_peer_elsewhere(
    port: &Link,
    needs: &[Need],
    matters: fn(&Link, &[Link]) -> bool,
) -> Result<()> {
    let Some((id, index)) = port.peer_elsewhere() else { return Ok(()) };
    let others = other_namespaces::all()?;
    let Some(namespace) = others.iter().find(|other| other.id == Some(id)) else {
        // HOPBENCH_PORT0 means that a lab started this command, and a lab sets its ports' offloads
        // itself.
        if std::env::var_os("HOPBENCH_PORT0").is_some() {
            return Ok(());
        }
        return Err(Error::unsupported(format!(
            "cannot see the peer of {}, whose offloads may break frames",
            port.name
        ))
        .help(format!(
            "run `ethtool -K PEER {}` where it is, and give --keep-offloads",
            in_words(needs)
        )));
    };
    enter_at(&namespace.path, || {
        let is_peer = |link: &Link| {
            link.index == index && link.peer_elsewhere().is_some_and(|back| back.1 == port.index)
        };
        let all = links::all()?;
        let Some(peer) = all.iter().find(|link| is_peer(link) && matters(link, &all)) else {
            return Ok(());
        };
        let mut unmet = unmet(&peer.name, needs)?;
        unmet.retain(|&need| need != REDIRECTS || !peer.has_xdp_program());
        // The 802.1ad offload matters only if a device is stacked on the peer, as nothing else
        // sends such tags.
        unmet.retain(|&need| need != TAGS_PUT_IN[1] || is_stacked_on(peer, &all));
        let Some((_, _, harm)) = unmet.first() else { return Ok(()) };
        let [path, name] = [&namespace.path, &peer.name].map(|word| quoted(word));
        Err(Error::unsupported(format!("with the offloads that {}'s peer has, {harm}", port.name))
            .help(format!("sudo nsenter --net={path} ethtool -K {name} {}", in_words(&unmet))))
    })
}

/// Changes offloads for a forwarder or a receiver, and restores them when dropped.
pub struct OffloadSetter {
    restorer: Option<Restorer>,
    /// The interfaces that it has changed.
    changed: BTreeSet<String>,
    /// Frames are redirected in native XDP mode.
    redirects: bool,
    /// Offloads may be changed even on an interface that carries the host's own traffic.
    force: bool,
    /// `--keep-offloads`: offloads are neither changed nor checked.
    keeps: bool,
}

impl OffloadSetter {
    pub fn new(redirects: bool, force: bool, keeps: bool) -> OffloadSetter {
        OffloadSetter { restorer: None, changed: BTreeSet::new(), redirects, force, keeps }
    }

    /// Sets what `table` needs, before the program is attached.
    pub fn prepare(&mut self, table: &Table) -> Result<()> {
        if self.keeps {
            return Ok(());
        }
        let (all, is_egress) = (links::all()?, table.egresses());
        // VLAN offloads matter if the table uses VLANs or default ports. They always matter in a
        // cross-connect, where any frame may have a tag.
        let needs_tags = table.entries.as_ref().is_none_or(|entries| {
            table.links.iter().any(|link| link.vlan != 0 || link.fallback.is_some())
                || entries.stations.keys().any(|key| key.0 != 0)
        });
        for (nth, member) in table.members() {
            let Some(port) = all.iter().find(|link| link.name == member.name) else { continue };
            if !port.is_a("veth") {
                if needs_tags {
                    self.set(&port.name, &TAGS_LEFT_IN)?;
                }
                continue;
            }
            let peer = all.iter().find(|link| Some(link.name.as_str()) == port.peer());
            let mut needs = vec![CHECKSUMS];
            if needs_tags {
                needs.extend(TAGS_PUT_IN);
            }
            if self.redirects
                && is_egress[usize::from(nth)]
                && !peer.is_some_and(Link::has_xdp_program)
            {
                needs.push(REDIRECTS);
            }
            match peer {
                Some(peer) => self.set(&peer.name, &needs)?,
                None => check_peer_elsewhere(port, &needs, |_, _| true)?,
            }
        }
        Ok(())
    }

    /// Has the frames that arrive on an interface keep their VLAN tags, for a receiver that uses XDP.
    pub fn keep_tags(&mut self, interface: &str) -> Result<()> {
        let all = links::all()?;
        let port = links::named(interface, &all, "")?;
        match all.iter().find(|link| Some(link.name.as_str()) == port.peer()) {
            _ if !port.is_a("veth") => self.set(interface, &TAGS_LEFT_IN),
            Some(peer) if is_stacked_on(peer, &all) => self.set(&peer.name, &TAGS_PUT_IN),
            Some(_) => Ok(()),
            None => check_peer_elsewhere(port, &TAGS_PUT_IN, is_stacked_on),
        }
    }

    fn set(&mut self, interface: &str, needs: &[Need]) -> Result<()> {
        // If a forwarder was killed a moment ago, its restorer may still be restoring the offloads.
        let is_free = || {
            Ok((self.changed.contains(interface) || !journal::is_lent(interface)?).then_some(()))
        };
        interrupt::retry(PUTTING_BACK, is_free)?;
        let changes = unmet(interface, needs)?;
        if changes.is_empty() {
            return Ok(());
        }
        if !self.force {
            let all = links::all()?;
            guard::check_not_live(
                links::named(interface, &all, "")?,
                &all,
                "changing its offloads may reset it",
            )?;
        }
        let restorer = match &mut self.restorer {
            Some(restorer) => restorer,
            none => none.insert(Restorer::start()?),
        };
        restorer.note_offloads(interface)?;
        self.changed.insert(interface.into());
        // ethtool's status is ignored, as the offloads are read back below.
        let _ = ETHTOOL.with(format!("-K {interface} {}", in_words(&changes))).run();
        let Some(&(name, _, harm)) = unmet(interface, needs)?.first() else {
            tell(format!("note: until it ends, {interface} has {}", in_words(&changes)));
            return Ok(());
        };
        Err(Error::unsupported(format!("{name} of {interface} cannot be changed, so {harm}"))
            .help("give --keep-offloads if no frame has a tag"))
    }

    /// Fails if an egress port cannot take XDP redirects. Many drivers can only once a program is
    /// attached.
    pub fn check_redirects(&self, table: &Table) -> Result<()> {
        let is_egress = table.egresses();
        let egresses =
            table.members().filter(|(nth, _)| self.redirects && is_egress[usize::from(*nth)]);
        for (_, member) in egresses {
            if XdpFeatures::of(&member.name).is_some_and(|features| !features.takes_redirects) {
                let name = &member.name;
                return Err(Error::unsupported(format!("{name} cannot take redirects, so all frames to it would be lost"))
                    .help("use `forward af-xdp`, or --xdp-mode generic. A veth's peer needs `ethtool -K PEER gro on`"));
            }
        }
        Ok(())
    }
}
