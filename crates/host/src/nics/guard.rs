//! Refuses an interface that carries the host's own traffic. `run`, `send`, `recv` and `forward`
//! all use this check. With `--force`, the user accepts that the traffic may be disrupted.

use std::net::{IpAddr, SocketAddr};

use hopbench_model::error::{Context, Error, Result};
use procfs::net::{TcpState, UdpState};
use serde::Deserialize;

use crate::links;
use crate::links::Link;
use crate::process::IP;

/// The most connections whose route is looked up. On a busy server, the rest are matched to an
/// interface only by their local address.
const MOST_ROUTED: usize = 64;

/// A route, or a nexthop object.
#[derive(Deserialize)]
struct Route {
    id: Option<u32>,
    nhid: Option<u32>,
    dev: Option<String>,
    #[serde(default, alias = "group")]
    nexthops: Vec<Route>,
}

impl Route {
    /// The route's egress interfaces. A nexthop group lists its members only by id, so they are
    /// looked up in `objects`.
    fn exits(&self, objects: &[Route]) -> Vec<String> {
        let object = |id: u32| objects.iter().find(|object| object.id == Some(id));
        let hops = self.nexthops.iter().map(|hop| hop.id.and_then(object).unwrap_or(hop));
        let hops = hops.chain(self.nhid.and_then(object));
        hops.flat_map(|hop| hop.exits(objects)).chain(self.dev.clone()).collect()
    }
}

/// The interfaces that default routes leave by.
fn default_exits() -> Result<Vec<String>> {
    let mut routes: Vec<Route> = Vec::new();
    for family in ["-4", "-6"] {
        routes.extend(
            IP.with(format!("-json {family} route show default table all")).run_json::<Vec<_>>()?,
        );
    }
    let objects = match routes.iter().any(|route| route.nhid.is_some()) {
        true => IP.with("-json nexthop show").run_json()?,
        false => Vec::new(),
    };
    Ok(routes.iter().flat_map(|route| route.exits(&objects)).collect())
}

/// The local and remote address of each connection with another host, those on well-known ports
/// first. This finds the user's SSH session even behind sudo or a jump host.
fn connections() -> Result<Vec<[IpAddr; 2]>> {
    let process = procfs::process::Process::myself().cannot("list the connections")?;
    let tcp = [process.tcp(), process.tcp6()].into_iter().flatten().flatten();
    let tcp = tcp.filter(|socket| socket.state == TcpState::Established);
    let udp = [process.udp(), process.udp6()].into_iter().flatten().flatten();
    let udp = udp.filter(|socket| socket.state == UdpState::Established);
    let mut all: Vec<[SocketAddr; 2]> = tcp
        .map(|socket| [socket.local_address, socket.remote_address])
        .chain(udp.map(|socket| [socket.local_address, socket.remote_address]))
        .collect();
    all.sort_by_key(|[own, peer]| own.port().min(peer.port()));
    let addresses = all.into_iter().map(|ends| ends.map(|end| end.ip().to_canonical()));
    Ok(addresses.filter(|[own, peer]| !peer.is_loopback() && own != peer).collect())
}

/// The first interface in `stack` that carries the host's own traffic, and a description of that
/// traffic.
fn use_of<'a>(stack: &[&'a Link]) -> Result<Option<(&'a Link, String)>> {
    let exits = default_exits()?;
    if let Some(link) = stack.iter().find(|link| exits.contains(&link.name)) {
        return Ok(Some((link, "a default route".into())));
    }
    let addressed = links::with_addresses()?;
    for (nth, [own, peer]) in connections()?.into_iter().enumerate() {
        let owner =
            addressed.iter().find(|link| link.own_addresses().any(|address| address == own));
        let mut used: Vec<String> = owner.map(|link| link.name.clone()).into_iter().collect();
        if nth < MOST_ROUTED {
            let routes = IP.with(format!("-json route get {peer}")).run_json::<Vec<Route>>();
            used.extend(routes.into_iter().flatten().flat_map(|route| route.dev));
        }
        if let Some(link) = stack.iter().find(|link| used.contains(&link.name)) {
            return Ok(Some((link, format!("a connection with {peer}, as SSH's would be"))));
        }
    }
    Ok(None)
}

/// Fails if `link`, or a bond, bridge or VLAN above it, carries a default route or a connection.
/// `harm` describes the consequence, for the error message.
pub fn check_not_live(link: &Link, links: &[Link], harm: &str) -> Result<()> {
    let Some((used, what)) = use_of(&link.with_those_above(links))? else { return Ok(()) };
    let through =
        if used.name == link.name { String::new() } else { format!(", through {}", used.name) };
    Err(Error::usage(format!("{} carries {what}{through}: {harm}", link.name))
        .help("use a test interface, or give --force if you mean it"))
}
