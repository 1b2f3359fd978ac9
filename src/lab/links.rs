//! What `ip` says of the interfaces in the calling thread's namespace.

use std::net::IpAddr;

use procfs::net::{TcpNetEntry, TcpState};
use serde::Deserialize;

use super::process::IP;
use crate::error::{Context, Error, Result};
use crate::plan::XdpMode;

#[derive(Debug, Deserialize)]
pub struct Link {
    #[serde(rename = "ifname")]
    pub name: String,
    #[serde(default)]
    altnames: Vec<String>,
    flags: Vec<String>,
    pub mtu: usize,
    pub txqlen: Option<u32>,
    #[serde(default)]
    pub address: String,
    /// Its `link` is in another namespace.
    link_netnsid: Option<i32>,
    /// Only `addresses` fills this in.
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
    info_slave_data: MemberInfo,
}

#[derive(Debug, Default, Deserialize)]
struct MemberInfo {
    state: Option<String>,
    mii_status: Option<String>,
}

#[derive(Debug, Deserialize)]
struct Address {
    local: Option<IpAddr>,
    broadcast: Option<IpAddr>,
}

#[derive(Debug, Deserialize)]
struct Xdp {
    mode: u8,
}

#[derive(Debug, Deserialize)]
struct Route {
    dev: Option<String>,
    #[serde(default)]
    nexthops: Vec<Route>,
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

    /// Whether its bond sends on it.
    pub fn is_active_member(&self) -> bool {
        let MemberInfo { state, mii_status } = &self.linkinfo.info_slave_data;
        state.as_deref() == Some("ACTIVE") && mii_status.as_deref() == Some("UP")
    }

    /// A veth's peer, if that is in this namespace.
    pub fn peer(&self) -> Option<&str> {
        self.link.as_deref().filter(|_| self.is_a("veth") && self.link_netnsid.is_none())
    }

    pub fn has_xdp_program(&self) -> bool {
        self.xdp.is_some()
    }

    /// Itself, and then each bond, bridge or VLAN above it.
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
        let is_veth = self.is_a("veth");
        lower.master.as_ref() == Some(&self.name)
            || (!is_veth && self.link.as_ref() == Some(&lower.name))
    }
}

pub fn all() -> Result<Vec<Link>> {
    IP.with("-json -details link show").run_json()
}

/// The addresses that this namespace's stack takes for its own.
pub fn addresses() -> Result<Vec<IpAddr>> {
    let links: Vec<Link> = IP.with("-json address show").run_json()?;
    let all = links.into_iter().flat_map(|link| link.addr_info);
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

/// Refuses an interface that carries a default route, with what would then happen.
pub fn check_not_live(link: &Link, links: &[Link], harm: &str) -> Result<()> {
    let Some(routed) = default_route_over(link, links)? else { return Ok(()) };
    Err(live(link, routed, "a default route", harm))
}

/// The same for one that carries a TCP connection, as that of SSH is. Neither sudo nor a jump host hides
/// those.
pub fn check_no_connection(link: &Link, links: &[Link], harm: &str) -> Result<()> {
    /// A busy server's other connections are judged only by their own addresses.
    const MOST_ROUTED: usize = 64;
    let stack = link.with_those_above(links);
    let addressed: Vec<Link> = IP.with("-json address show").run_json()?;
    let process = procfs::process::Process::myself().cannot("list the TCP connections")?;
    let mut connections: Vec<_> =
        [process.tcp(), process.tcp6()].into_iter().flatten().flatten().collect();
    connections.retain(|one| {
        one.state == TcpState::Established && !one.remote_address.ip().to_canonical().is_loopback()
    });
    connections.sort_by_key(|one| one.local_address.port().min(one.remote_address.port()));

    for (nth, TcpNetEntry { local_address, remote_address, .. }) in connections.iter().enumerate() {
        let [own, peer] = [local_address, remote_address].map(|end| end.ip().to_canonical());
        let owner = addressed
            .iter()
            .find(|link| link.addr_info.iter().any(|address| address.local == Some(own)));
        let routes = (nth < MOST_ROUTED)
            .then(|| IP.with(format!("-json route get {peer}")).run_json::<Vec<Route>>());
        let exit = routes.and_then(|routes| routes.ok()?.pop()?.dev);
        let is_used = |link: &&&Link| {
            owner.is_some_and(|owner| owner.name == link.name) || exit.as_ref() == Some(&link.name)
        };
        if let Some(used) = stack.iter().find(is_used) {
            return Err(live(
                link,
                used,
                &format!("a connection with {peer}, as SSH's would be"),
                harm,
            ));
        }
    }
    Ok(())
}

fn live(link: &Link, used: &Link, what: &str, harm: &str) -> Error {
    let through =
        if used.name == link.name { String::new() } else { format!(", through {}", used.name) };
    Error::usage(format!("{} carries {what}{through}: {harm}", link.name))
        .help("use a test interface, or give --force if you mean it")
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

/// The interface with a default route that is `link` itself, or a bond, bridge or VLAN above it.
fn default_route_over<'a>(link: &'a Link, links: &'a [Link]) -> Result<Option<&'a Link>> {
    let mut routed = Vec::new();
    for family in ["-4", "-6"] {
        let routes: Vec<Route> =
            IP.with(format!("-json {family} route show default table all")).run_json()?;
        for route in routes {
            routed
                .extend(route.nexthops.into_iter().map(|hop| hop.dev).chain([route.dev]).flatten());
        }
    }

    Ok(link.with_those_above(links).into_iter().find(|link| routed.contains(&link.name)))
}
