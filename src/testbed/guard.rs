//! Refuses an interface that the host needs, or that could not be given back as it was.

use serde::Deserialize;

use crate::error::{Error, Result};
use crate::lab::links;
use crate::lab::process::TC;

#[derive(Deserialize)]
struct Qdisc {
    kind: String,
    handle: String,
}

/// The kind of a queueing discipline that the kernel did not give the interface by itself.
pub(super) fn own_qdisc(name: &str) -> Result<Option<String>> {
    let all: Vec<Qdisc> = TC.with(format!("-json qdisc show dev {name}")).run_json()?;
    Ok(all.into_iter().find(|qdisc| qdisc.handle != "0:").map(|qdisc| qdisc.kind))
}

/// One that `moves` to another namespace leaves all that is stacked on it. `force` lets it carry the
/// host's own traffic.
pub fn check(name: &str, moves: bool, force: bool) -> Result<()> {
    let all = links::all()?;
    let link = links::named(name, &all, "")?;
    if !force {
        let harm =
            if moves { "a test would take it from this host" } else { "tuning may reset it" };
        links::check_not_live(link, &all, harm)?;
        links::check_no_connection(link, &all, harm)?;
    }
    let taken = |what: String, help: String| {
        Err(Error::usage(format!("{name} {what}, which hopbench would be unable to put back"))
            .help(help))
    };
    if let Some(kind) = own_qdisc(name)? {
        let place = if ["ingress", "clsact"].contains(&&*kind) { &kind } else { "root" };
        let help = format!("remove it: sudo tc qdisc del dev {name} {place}");
        return taken(format!("has a {kind} qdisc"), help);
    }
    const AS_IT_IS: &str =
        "or, if it is the datapath's port, measure what is there with --datapath external";
    match link.with_those_above(&all).get(1).filter(|_| moves) {
        Some(upper) => taken(
            format!("has {} on top of it", upper.name),
            format!("take it out of that, or delete that; {AS_IT_IS}"),
        ),
        None if moves && link.has_xdp_program() => {
            taken("has an XDP program".into(), format!("stop its owner, {AS_IT_IS}"))
        }
        None => Ok(()),
    }
}
