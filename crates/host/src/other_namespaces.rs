//! The host's other network namespaces, such as those of containers. They are only ever read.

use hopbench_model::error::{Error, ErrorKind, Result};
use serde::Deserialize;

use crate::process::{IP, Program};

const LSNS: Program = Program { name: "lsns", package: "util-linux" };

pub struct OtherNamespace {
    pub path: String,
    /// The number by which links in the calling thread's namespace refer to it.
    pub id: Option<i32>,
}

#[derive(Deserialize)]
struct Listing {
    namespaces: Vec<WithProcess>,
}

#[derive(Deserialize)]
struct WithProcess {
    pid: Option<u32>,
    netnsid: Option<String>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
    id: Option<i32>,
}

/// The namespaces that have a name or a process. The calling thread's own may be among them.
pub fn all() -> Result<Vec<OtherNamespace>> {
    // If no namespace has a name, `ip` may print nothing instead of an empty list.
    let named = IP.with("-json netns list").run()?;
    let named = serde_json::from_str::<Vec<Named>>(&named).unwrap_or_default().into_iter();
    let named =
        named.map(|Named { name, id }| OtherNamespace { path: format!("/run/netns/{name}"), id });
    // lsns fails with no message if a process exits while it reads /proc, so retry.
    let mut listings =
        (0..10).map(|_| LSNS.with("--type net --list --json --output NETNSID,PID").run_json());
    let listing = listings.find(|listing: &Result<Listing>| {
        !listing.as_ref().is_err_and(|error| error.kind == ErrorKind::Failed)
    });
    let listing =
        listing.ok_or_else(|| Error::failed("lsns cannot list the network namespaces"))??;
    let running = listing.namespaces.into_iter();
    let running = running.filter_map(|WithProcess { pid, netnsid }| {
        let id = netnsid.and_then(|id| id.parse().ok());
        Some(OtherNamespace { path: format!("/proc/{}/ns/net", pid?), id })
    });
    Ok(named.chain(running).collect())
}
