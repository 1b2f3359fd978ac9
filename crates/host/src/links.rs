//! What `ip` says of the interfaces in the calling thread's namespace.

use std::collections::BTreeSet;
use std::net::IpAddr;

use hopbench_model::error::{Error, Result};
use hopbench_model::modes::XdpMode;
use serde::Deserialize;

use crate::process::IP;

#[derive(Debug, Deserialize)]
pub struct Link {
    #[serde(rename = "ifname")]
    pub name: String,
    #[serde(rename = "ifindex")]
    pub index: u32,
    #[serde(default)]
    altnames: Vec<String>,
    flags: Vec<String>,
    pub mtu: usize,
    pub txqlen: Option<u32>,
    #[serde(default)]
    pub address: String,
    /// If the lower interface or veth peer is in another namespace: that namespace's id, and the
    /// interface's index there.
    link_netnsid: Option<i32>,
    link_index: Option<u32>,
    /// Only `with_addresses` fills this in.
    #[serde(default)]
    addr_info: Vec<Address>,
    #[serde(default)]
    link_type: String,
    /// The bond or bridge that it is a member of.
    master: Option<String>,
    /// The interface that it is stacked on, or a veth's peer.
    link: Option<String>,
    #[serde(default)]
    linkinfo: LinkInfo,
    xdp: Option<Xdp>,
}

#[derive(Debug, Default, Deserialize)]
struct LinkInfo {
    info_kind: Option<String>,
    #[serde(default)]
    info_data: serde_json::Map<String, serde_json::Value>,
}

#[derive(Debug, Deserialize)]
struct Address {
    local: Option<IpAddr>,
    broadcast: Option<IpAddr>,
}

#[derive(Debug, Deserialize)]
struct Xdp {
    mode: u8,
    prog: Option<XdpProgram>,
}

#[derive(Debug, Deserialize)]
struct XdpProgram {
    id: Option<u32>,
    tag: Option<String>,
}

impl Link {
    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.altnames.iter().any(|other| other == name)
    }

    /// The loopback interface has Ethernet's framing too.
    fn is_ethernet(&self) -> bool {
        ["ether", "loopback"].contains(&self.link_type.as_str())
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|has| has == flag)
    }

    pub fn is_a(&self, kind: &str) -> bool {
        self.linkinfo.info_kind.as_deref() == Some(kind)
    }

    pub fn members<'a>(&self, links: &'a [Link]) -> impl Iterator<Item = &'a Link> {
        links.iter().filter(|link| link.master.as_ref() == Some(&self.name))
    }

    /// A veth's peer, if that is in this namespace.
    pub fn peer(&self) -> Option<&str> {
        self.link.as_deref().filter(|_| self.is_a("veth") && self.link_netnsid.is_none())
    }

    /// For a veth whose peer is in another namespace: that namespace's id, and the peer's index
    /// there.
    pub fn peer_elsewhere(&self) -> Option<(i32, u32)> {
        self.link_netnsid.zip(self.link_index).filter(|_| self.is_a("veth"))
    }

    /// For a device such as a VLAN or tunnel whose lower interface is in another namespace: that
    /// namespace's id, and the lower interface's index there.
    pub fn lower_elsewhere(&self, links: &[Link]) -> Option<(i32, u32)> {
        let id = self.link_netnsid.filter(|_| !self.is_a("veth") && !self.is_a("netkit"))?;
        let Some(name) = self.linkinfo.info_data.get("link").and_then(|name| name.as_str()) else {
            return Some((id, self.link_index?));
        };
        // `ip` looks up a tunnel's lower ifindex in this namespace, and prints the name of the
        // local interface with that index, or `ifN`. Map that back to the index.
        let namesake = links.iter().find(|link| link.name == name).map(|link| link.index);
        Some((id, namesake.or_else(|| name.strip_prefix("if")?.parse().ok())?))
    }

    /// The interface's IP addresses. Empty unless the link came from `with_addresses`.
    pub fn own_addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.addr_info.iter().flat_map(|address| address.local)
    }

    pub fn has_xdp_program(&self) -> bool {
        self.xdp.is_some()
    }

    /// This interface, followed by each bond, bridge or VLAN stacked on it.
    pub fn with_those_above<'a>(&'a self, links: &'a [Link]) -> Vec<&'a Link> {
        let mut stack = vec![self];
        let is_new =
            |stack: &[&Link], upper: &Link| stack.iter().all(|seen| seen.name != upper.name);
        while let Some(upper) = links
            .iter()
            .find(|upper| is_new(&stack, upper) && stack.iter().any(|lower| upper.rests_on(lower)))
        {
            stack.push(upper);
        }
        stack
    }

    /// Whether traffic through `self` also passes through `lower`.
    fn rests_on(&self, lower: &Link) -> bool {
        // VXLAN and HSR devices name their lower interfaces in `info_data`.
        let own = ["link", "slave1", "slave2"].map(|key| self.linkinfo.info_data.get(key));
        lower.master.as_ref() == Some(&self.name)
            || (!self.is_a("veth") && self.link.as_ref() == Some(&lower.name))
            || own.into_iter().flatten().any(|name| *name == lower.name)
    }
}

pub fn all() -> Result<Vec<Link>> {
    IP.with("-json -details link show").run_json()
}

pub fn with_addresses() -> Result<Vec<Link>> {
    IP.with("-json address show").run_json()
}

/// The local and broadcast addresses of this namespace's interfaces.
pub fn addresses() -> Result<Vec<IpAddr>> {
    let all = with_addresses()?.into_iter().flat_map(|link| link.addr_info);
    Ok(all.flat_map(|address| [address.local, address.broadcast]).flatten().collect())
}

/// The Ethernet interface that a user has named.
pub fn named<'a>(name: &str, links: &'a [Link], hint: &str) -> Result<&'a Link> {
    let Some(link) = links.iter().find(|link| link.is_called(name)) else {
        let names: Vec<&str> = links.iter().map(|link| link.name.as_str()).collect();
        return Err(Error::usage(format!("there is no interface named {name:?}"))
            .help(format!("{hint}This namespace has: {}", names.join(", "))));
    };
    if link.is_ethernet() {
        Ok(link)
    } else {
        Err(Error::usage(format!("{name} is not an Ethernet interface")))
    }
}

/// The kernel's digest of the instructions of each XDP program that is attached.
pub fn xdp_tags() -> Result<BTreeSet<String>> {
    Ok(all()?.into_iter().filter_map(|link| link.xdp?.prog?.tag).collect())
}

/// The id of the XDP program on `device`, if it has one.
pub fn xdp_id(device: &str) -> Result<Option<u32>> {
    Ok(all()?.into_iter().find(|link| link.name == device).and_then(|link| link.xdp?.prog?.id))
}

/// The mode of the XDP program on `device`, if it has one.
pub fn xdp_mode(device: &str) -> Result<Option<XdpMode>> {
    let link = all()?.into_iter().find(|link| link.name == device);
    // XDP_ATTACHED_DRV and XDP_ATTACHED_SKB in linux/if_link.h.
    Ok(match link.and_then(|link| link.xdp).map(|xdp| xdp.mode) {
        Some(1) => Some(XdpMode::Native),
        Some(2) => Some(XdpMode::Generic),
        _ => None,
    })
}

/// The ids of the XDP programs on all the interfaces.
pub fn xdp_ids() -> Result<Vec<u32>> {
    Ok(all()?.into_iter().filter_map(|link| link.xdp?.prog?.id).collect())
}
