//! What `ip` says of the interfaces in the calling thread's namespace.

use serde::Deserialize;

use super::process::IP;
use crate::error::Result;
use crate::plan::XdpMode;

#[derive(Debug, Deserialize)]
pub struct Link {
    #[serde(rename = "ifname")]
    pub name: String,
    #[serde(default)]
    altnames: Vec<String>,
    flags: Vec<String>,
    pub mtu: usize,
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
    pub fn is_ethernet(&self) -> bool {
        ["ether", "loopback"].contains(&self.link_type.as_str())
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.iter().any(|has| has == flag)
    }

    /// Whether traffic through `self` also passes through `lower`.
    fn rests_on(&self, lower: &Link) -> bool {
        let is_veth = self.linkinfo.info_kind.as_deref() == Some("veth");
        lower.master.as_ref() == Some(&self.name)
            || (!is_veth && self.link.as_ref() == Some(&lower.name))
    }
}

pub fn all() -> Result<Vec<Link>> {
    IP.with("-json -details link show").run_json()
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
pub fn default_route_over<'a>(link: &'a Link, links: &'a [Link]) -> Result<Option<&'a Link>> {
    let mut routed = Vec::new();
    for family in ["-4", "-6"] {
        let routes: Vec<Route> =
            IP.with(format!("-json {family} route show default table all")).run_json()?;
        for route in routes {
            routed
                .extend(route.nexthops.into_iter().map(|hop| hop.dev).chain([route.dev]).flatten());
        }
    }

    let mut stack = vec![link];
    let is_new = |stack: &[&Link], upper: &Link| stack.iter().all(|seen| seen.name != upper.name);
    while let Some(upper) = links
        .iter()
        .find(|upper| is_new(&stack, upper) && stack.iter().any(|lower| upper.rests_on(lower)))
    {
        stack.push(upper);
    }
    Ok(stack.into_iter().find(|link| routed.contains(&link.name)))
}
