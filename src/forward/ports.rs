//! The interfaces that a forwarder is given, and what about them will hurt.

use hopbench_port::XdpFeatures;
use hopbench_port::forward::{Link, MOST_INTERFACES, MOST_MEMBERS, Member, Role, Table};
use macaddr::MacAddr6;

use crate::error::{Error, Result};
use crate::lab::links;
use crate::lab::process::ETHTOOL;

fn role_in_bond(member: &links::Link) -> Role {
    if member.is_active_member() { Role::Member } else { Role::Standby }
}

/// A table with no entries, in which a cross-connect's ports lead to each other, or its one to itself; and the largest MTU.
pub fn find(names: &[String], is_cross_connect: bool, force: bool) -> Result<(Table, usize)> {
    let (all, mut table, mut mtu) = (links::all()?, Table { links: Vec::new(), entries: None }, 0);
    for (nth, name) in (0..).zip(names) {
        let link = links::named(name, &all, "")?;
        if is_cross_connect && !force {
            links::check_not_live(
                link,
                &all,
                "a cross-connect would take all its frames from this host",
            )?;
        }
        let member = |link: &links::Link, role| Member { name: link.name.clone(), role };
        let members: Vec<Member> = match link.is_a("bond") {
            true => link.members(&all).map(|link| member(link, role_in_bond(link))).collect(),
            false => vec![member(link, Role::Alone)],
        };
        if !(1..=MOST_MEMBERS).contains(&members.len()) {
            return Err(Error::usage(format!("{name} must have from 1 to {MOST_MEMBERS} members")));
        }
        if let Some((_, twice)) =
            table.members().find(|(_, old)| members.iter().any(|new| new.name == old.name))
        {
            return Err(Error::usage(format!("{} is given twice", twice.name)));
        }
        mtu = mtu.max(link.mtu);
        let mac = link.address.parse().map(MacAddr6::into_array).unwrap_or_default();
        let fallback = is_cross_connect.then(|| (nth + 1) % names.len() as u16);
        table.links.push(Link { name: name.clone(), mac, vlan: 0, fallback, members });
        if table.members().count() > MOST_INTERFACES {
            return Err(Error::usage(format!("it takes up to {MOST_INTERFACES} interfaces")));
        }
    }
    Ok((table, mtu))
}

/// Notes which members their bonds now send on, and returns whether that has changed.
pub fn follow_bonds(table: &mut Table) -> Result<bool> {
    let members = table.links.iter_mut().flat_map(|link| &mut link.members);
    let members: Vec<&mut Member> = members.filter(|member| member.role != Role::Alone).collect();
    let (all, mut has_changed) =
        (if members.is_empty() { Vec::new() } else { links::all()? }, false);
    for member in members {
        let role =
            all.iter().find(|link| link.name == member.name).map_or(Role::Standby, role_in_bond);
        has_changed |= std::mem::replace(&mut member.role, role) != role;
    }
    Ok(has_changed)
}

fn has_offload(interface: &str, offload: &str) -> bool {
    let shown = ETHTOOL.with("-k").words([interface]).run();
    shown.is_ok_and(|shown| shown.contains(&format!("\n{offload}: on")))
}

/// What will lose frames without a word. The program is attached, and `redirects` them in the driver.
pub fn warnings(table: &Table, redirects: bool) -> Result<Vec<String>> {
    let all = links::all()?;
    // A cross-connect would lose the tag of any frame.
    let needs_tags = table.entries.as_ref().is_none_or(|entries| {
        table.links.iter().any(|link| link.vlan != 0 || link.fallback.is_some())
            || entries.stations.keys().any(|key| key.0 != 0)
    });
    let mut warnings = Vec::new();
    for (nth, Member { name, .. }) in table.members() {
        let Some(link) = all.iter().find(|link| link.name == *name) else { continue };
        let hiding = match link.peer() {
            _ if !needs_tags || table.links[usize::from(nth)].vlan != 0 => None,
            Some(peer) => has_offload(peer, "tx-vlan-offload")
                .then(|| format!("`ethtool -K {peer} txvlan off`")),
            None => has_offload(name, "rx-vlan-offload").then(|| {
                let and =
                    if link.is_a("veth") { ", and the same with txvlan for its peer" } else { "" };
                format!("`ethtool -K {name} rxvlan off`{and}")
            }),
        };
        warnings.extend(hiding.map(|remedy| {
            format!("VLAN offload hides the tags on {name} from XDP\n  help: run {remedy}")
        }));
        if let Some(peer) = link.peer().filter(|peer| has_offload(peer, "tx-checksumming")) {
            warnings.push(format!(
                "{peer} leaves its checksums unfinished, so its TCP and UDP will be forwarded broken\n  \
                 help: run `ethtool -K {peer} tx off`"
            ));
        }
        if redirects && XdpFeatures::of(name).is_some_and(|features| !features.takes_redirects) {
            let remedy = match link.is_a("veth") {
                true => format!(
                    "its peer needs an XDP program, or `ethtool -K {} gro on`",
                    link.peer().unwrap_or("PEER")
                ),
                false => "use `forward af-xdp`, or --xdp-mode generic".into(),
            };
            warnings.push(format!(
                "{name} cannot take redirects, so all frames to it will be lost\n  help: {remedy}"
            ));
        }
    }
    Ok(warnings)
}
