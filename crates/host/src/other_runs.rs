//! Lets runs on one host see each other.
//!
//! Each holds an abstract Unix socket whose name says which CPUs it uses. Nothing connects to it,
//! and the kernel removes it when the process ends, so a killed run leaves no stale lock.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use hopbench_model::cpus::{CpuId, Cpus};
use hopbench_model::error::{Context, Result};
use hopbench_model::placement::Placement;

const PREFIX: &str = "hopbench/";

pub struct RunMarker {
    _socket: UnixDatagram,
}

impl RunMarker {
    pub fn announce(placement: &Placement) -> Result<RunMarker> {
        let Placement { tester, datapath, .. } = placement;
        let name = format!("{PREFIX}{}/{tester}/{datapath}", std::process::id());
        let socket =
            SocketAddr::from_abstract_name(name).and_then(|name| UnixDatagram::bind_addr(&name));
        Ok(RunMarker { _socket: socket.cannot("announce this run to others")? })
    }
}

pub struct OtherRun {
    pub pid: u32,
    pub cpus: Vec<CpuId>,
}

pub fn all() -> Vec<OtherRun> {
    let sockets = procfs::net::unix().unwrap_or_default();
    let runs = sockets.iter().filter_map(|socket| {
        let name = socket.path.as_ref()?.to_str()?.strip_prefix('@')?.strip_prefix(PREFIX)?;
        let mut fields = name.split('/');
        let pid = fields.next()?.parse().ok()?;
        let sides = fields.filter_map(|side| side.parse::<Cpus>().ok());
        Some(OtherRun { pid, cpus: sides.flat_map(|side| side.all().to_vec()).collect() })
    });
    runs.filter(|run| run.pid != std::process::id()).collect()
}
