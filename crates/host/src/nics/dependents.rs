//! Refuses a port whose configuration could not be restored after a run.
//!
//! When an interface leaves its namespace, the kernel deletes everything that refers to it or to
//! its addresses. The journal restores the port's own settings, addresses, plain routes and
//! permanent neighbours. This module looks for anything else that the kernel would delete.
//! `--force` does not override these checks.

use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;

use hopbench_model::error::{Error, ErrorKind, Result};
use macaddr::MacAddr6;
use serde::Deserialize;

use super::guard;
use crate::links::Link;
use crate::namespace::enter_at;
use crate::other_namespaces::OtherNamespace;
use crate::process::{BRIDGE, IP, Invocation, Program, TC};
use crate::{links, other_namespaces};

const NFT: Program = Program { name: "nft", package: "nftables" };

/// Something that depends on the port: a description of its kind, and the first instance as its own
/// tool prints it.
type Dependent = Option<(&'static str, String)>;

/// Runs a listing command and returns its output. A missing program or kernel feature gives empty
/// output, as the host then has no such state.
fn listed(listing: Invocation) -> Result<String> {
    const LACKS: [&str; 5] =
        ["not supported", "does not exist", "is unknown", "No such file", "Dump terminated"];
    let is_lack = |error: &Error| {
        error.kind == ErrorKind::Unsupported
            || LACKS.iter().any(|words| error.message.contains(words))
    };
    match listing.run() {
        Err(error) if is_lack(&error) => Ok(String::new()),
        outcome => outcome,
    }
}

fn words(line: &str) -> impl Iterator<Item = &str> {
    line.split(|c: char| c.is_whitespace() || "\\\"(){},".contains(c))
        .filter(|word| !word.is_empty())
}

/// Each word that follows `key`.
fn values<'a>(line: &'a str, key: &str) -> impl Iterator<Item = &'a str> {
    words(line).zip(words(line).skip(1)).filter(move |pair| pair.0 == key).map(|pair| pair.1)
}

fn names(line: &str, port: &str) -> bool {
    values(line, "dev").chain(values(line, "device")).any(|name| name == port)
}

fn is_unicast(mac: &str) -> bool {
    mac.parse::<MacAddr6>().is_ok_and(|mac| mac.is_unicast())
}

/// Given a line of a listing and the port's name, whether the line is about that port.
type Matches = fn(&str, &str) -> bool;

fn in_listings(port: &Link) -> Result<Dependent> {
    let name = &port.name;
    let listings: [(&str, Invocation, Matches); 12] = [
        ("a nexthop object", IP.with("-oneline nexthop show"), names),
        ("a proxy neighbour", IP.with("neighbour show proxy"), names),
        ("a neighbour that a program manages", IP.with("neighbour show nud all"), |line, port| {
            let is_fixed = line.contains(" NOARP") && values(line, "lladdr").any(is_unicast);
            names(line, port)
                && (is_fixed || line.contains(" extern_") || line.contains(" managed"))
        }),
        ("a multicast address", IP.with(format!("maddress show dev {name}")), |line, _| {
            words(line).any(|word| word == "static")
        }),
        ("a second MAC", BRIDGE.with(format!("fdb show dev {name}")), |line, _| {
            words(line).next().is_some_and(is_unicast)
        }),
        ("an IPv6 token", IP.with("token list"), |line, port| {
            names(line, port) && !line.starts_with("token :: ")
        }),
        ("an MPLS route", IP.with("-oneline -family mpls route show"), names),
        ("a multicast route", IP.with("mroute show table all"), |line, port| {
            words(line).any(|word| word == port)
        }),
        ("an offloaded IPsec state", IP.with("xfrm state list nokeys"), names),
        ("a tc action", TC.with("actions list action mirred"), names),
        ("an nftables chain", NFT.with("list chains"), is_hooked),
        ("an nftables flowtable", NFT.with("list flowtables"), is_hooked),
    ];
    for (kind, listing, matches) in listings {
        if let Some(line) = listed(listing)?.lines().find(|line| matches(line, name)) {
            return Ok(Some((kind, line.into())));
        }
    }
    Ok(None)
}

fn is_hooked(line: &str, port: &str) -> bool {
    words(line).skip_while(|word| !word.starts_with("device")).any(|word| word == port)
}

/// Finds a route that moving the port would delete or change, and that the journal could not
/// restore. It does restore plain routes that leave only by this port.
fn in_routes(port: &Link) -> Result<Dependent> {
    let links = links::with_addresses()?;
    let own = links.iter().filter(|link| link.name == port.name).flat_map(Link::own_addresses);
    let own: Vec<String> = own.map(|address| address.to_string()).collect();
    for family in ["-4", "-6"] {
        let routes = IP.with(format!("-oneline {family} route show table all")).run()?;
        let mut last_of_port = None;
        for route in routes.lines() {
            let by_port = names(route, &port.name);
            // Among routes with the same prefix, table and metric, the kernel uses the first. A
            // restored route is appended, so it would lose that precedence.
            let [table, metric] = ["table", "metric"].map(|key| values(route, key).next());
            let rank = (words(route).next(), table, metric);
            let is_for_each_link =
                ["fe80::/64", "multicast", "broadcast"].map(Some).contains(&rank.0);
            let kind = if by_port && values(route, "dev").any(|name| name != port.name) {
                "a route with several next hops"
            } else if !by_port
                && values(route, "src").any(|source| own.iter().any(|own| own == source))
            {
                "a route that takes its source address from it"
            } else if !by_port
                && last_of_port == Some(rank)
                && !is_for_each_link
                && rank.0 != Some("local")
            {
                "precedence over a route"
            } else {
                last_of_port = by_port.then_some(rank);
                continue;
            };
            return Ok(Some((kind, route.into())));
        }
    }
    Ok(None)
}

/// Finds a multicast group that a program has joined on the port. Link-local groups are ignored, as
/// they are joined again when the port comes back.
fn in_groups(port: &Link) -> Result<Dependent> {
    let is_beyond_link = |group: &&str| match group.parse() {
        Ok(IpAddr::V4(group)) => group.octets()[..3] != [224, 0, 0],
        // A router joins ff05::2 by itself.
        Ok(IpAddr::V6(group)) => group.segments()[0] & 0xf > 2 && group.to_string() != "ff05::2",
        Err(_) => false,
    };
    let groups = listed(IP.with(format!("maddress show dev {}", port.name)))?;
    Ok(words(&groups)
        .find(is_beyond_link)
        .map(|group| ("a member of a multicast group", group.into())))
}

fn in_other_namespaces(port: &Link) -> Result<Dependent> {
    let identity = |path: &str| std::fs::metadata(path).ok().map(|file| file.ino());
    let ours = identity("/proc/thread-self/ns/net");
    let upper = || {
        let links = links::all()?;
        for link in &links {
            let Some((id, _)) = link.lower_elsewhere(&links).filter(|lower| lower.1 == port.index)
            else {
                continue;
            };
            // The index may refer to an interface of a third namespace, so check that the id refers
            // to ours.
            let others = other_namespaces::all()?;
            if others
                .iter()
                .find(|other| other.id == Some(id))
                .is_none_or(|other| identity(&other.path) == ours)
            {
                return Ok(Some(link.name.clone()));
            }
        }
        Ok(None)
    };
    for OtherNamespace { path, .. } in other_namespaces::all()? {
        // Errors are ignored: the namespace may have gone, and only root may enter it.
        if let Some(upper) = enter_at(&path, upper).unwrap_or_default() {
            return Ok(Some((
                "an interface of another namespace on top of it",
                format!("{upper} in {path}"),
            )));
        }
    }
    Ok(None)
}

#[derive(Deserialize)]
struct Qdisc {
    kind: String,
    handle: String,
}

/// The kind of a qdisc that was configured on the interface, as opposed to the kernel's default.
pub(super) fn own_qdisc(name: &str) -> Result<Option<String>> {
    let all: Vec<Qdisc> = TC.with(format!("-json qdisc show dev {name}")).run_json()?;
    Ok(all.into_iter().find(|qdisc| qdisc.handle != "0:").map(|qdisc| qdisc.kind))
}

/// Fails unless a lab may borrow the port. If `moves` is set, the port goes into the lab's
/// namespace; otherwise it is tuned where it is. `force` allows a port that carries the host's own
/// traffic.
pub fn check_lendable(name: &str, moves: bool, force: bool) -> Result<()> {
    const AS_IT_IS: &str =
        "or, if it is the datapath's port, measure what is there with --datapath external";
    let all = links::all()?;
    let port = links::named(name, &all, "")?;
    if !force {
        let harm =
            if moves { "a test would take it from this host" } else { "tuning may reset it" };
        guard::check_not_live(port, &all, harm)?;
    }
    let refusal = |what: String, help: String| {
        Err(Error::usage(format!("{name} {what}, which hopbench would be unable to put back"))
            .help(help))
    };
    if let Some(kind) = own_qdisc(name)? {
        let place = if ["ingress", "clsact"].contains(&&*kind) { &kind } else { "root" };
        let help = format!("remove it: sudo tc qdisc del dev {name} {place}");
        return refusal(format!("has a {kind} qdisc"), help);
    }
    if !moves {
        return Ok(());
    }
    if let Some(upper) = port.with_those_above(&all).get(1) {
        let help = format!("take it out of that, or delete that; {AS_IT_IS}");
        return refusal(format!("has {} on top of it", upper.name), help);
    }
    if port.has_xdp_program() {
        return refusal("has an XDP program".into(), format!("stop its owner, {AS_IT_IS}"));
    }
    for find in [in_other_namespaces, in_listings, in_routes, in_groups] {
        if let Some((kind, line)) = find(port)? {
            let line = words(&line).collect::<Vec<_>>().join(" ");
            return refusal(format!("has {kind} ({line})"), format!("remove that, {AS_IT_IS}"));
        }
    }
    Ok(())
}
