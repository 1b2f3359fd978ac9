//! DPDK's testpmd as a guest, on net_virtio_user: a virtio driver without a virtual machine. A
//! testpmd inside a virtual machine is queried with the same code.

use hopbench_model::error::{Error, Result};
use hopbench_model::plan::{Forwarding, Topology, VirtioPath};
use hopbench_model::results::Observed;

use crate::blueprint::Blueprint;
use crate::dpdk::{Forwarded, RING, Testpmd};
use crate::meter::DatapathCounters;
use crate::node::Node;
use crate::step::Step;

/// The number of 32-frame bursts that circulate in each queue of the `loop` topology. They all fit
/// in any one ring.
const CIRCLING: u32 = 8;

/// The virtio-user devargs that select `path`. `vectorized=1` alone would give the in-order path.
fn arguments(path: VirtioPath) -> &'static str {
    match path {
        VirtioPath::Mergeable => "mrg_rxbuf=1,in_order=0",
        VirtioPath::NonMergeable => "mrg_rxbuf=0,in_order=0",
        VirtioPath::Vectorised => "mrg_rxbuf=0,in_order=0,vectorized=1",
        VirtioPath::InOrder => "mrg_rxbuf=1,in_order=1",
        VirtioPath::Packed => "packed_vq=1",
    }
}

/// The start of the name that DPDK logs for this receive path.
fn logged_as(path: VirtioPath) -> &'static str {
    match path {
        VirtioPath::Mergeable => "mergeable buffer",
        VirtioPath::NonMergeable => "standard",
        VirtioPath::Vectorised => "vectorized",
        VirtioPath::InOrder => "inorder",
        VirtioPath::Packed => "packed ring",
    }
}

pub(super) fn forwarding(lab: &Blueprint) -> String {
    match lab.topology {
        Topology::Pv => "rxonly".into(),
        Topology::Loop => lab.tuning.forwarding.unwrap_or(Forwarding::Io).to_string(),
        _ => Forwarding::MacSwap.to_string(),
    }
}

/// The steps that start the guests. A guest that is the vhost-user server blocks until the datapath connects.
pub fn start(lab: &Blueprint) -> Vec<Step> {
    let Some((guests, path)) = lab.guests.and_then(|guests| Some((guests, guests.path?))) else {
        return Vec::new();
    };
    let forwarding = forwarding(lab);
    let is_server = !lab.datapath.is_vhost_server;
    let device = |(nth, socket): (usize, &&String)| {
        let (server, queues, path) = (u8::from(is_server), lab.queues, arguments(path));
        format!(
            "net_virtio_user{nth},path={socket},server={server},queues={queues},queue_size={RING},{path}"
        )
    };
    let sockets: Vec<&String> = lab
        .ports
        .iter()
        .filter(|port| port.id.faces_guest())
        .flat_map(|port| &port.socket)
        .collect();
    let guest = |((name, cpu), sockets): ((String, &[_]), &[&String])| {
        let testpmd = Testpmd {
            name,
            is_chosen: lab.datapath == hopbench_model::plan::DatapathId::Testpmd,
            devices: sockets.iter().enumerate().map(device).collect(),
            ports: &[],
            cpus: cpu,
            options: format!("--forward-mode={forwarding} --txpkts={}", lab.longest_frame),
            ready: is_server.then(|| sockets[0].clone()),
        };
        testpmd.daemon(lab)
    };
    super::each(lab).zip(sockets.chunks(guests.ports as usize)).map(guest).collect()
}

pub fn begin(lab: &Blueprint) -> impl Iterator<Item = Step> {
    let command = if lab.topology == Topology::Loop {
        format!("start tx_first {CIRCLING}")
    } else {
        "start".into()
    };
    let guests = super::each(lab).filter(|_| super::runs_testpmd(lab));
    guests.map(move |(daemon, _)| Step::Tell { daemon, command: command.clone() })
}

pub fn count(
    lab: &Blueprint,
    node: &mut Node,
    name: &str,
    counters: &mut DatapathCounters,
) -> Result<()> {
    let forwarded = Forwarded::by(name, node)?;
    // testpmd reports CPU cycles only after it has received a frame. Only `loop` needs them.
    if lab.topology == Topology::Loop && forwarded.received(0)? > 0 {
        counters.guest_busy_ns += forwarded
            .busy_ns()
            .ok_or_else(|| Error::failed(format!("{name} gave no count of its time")))?;
    }
    let out = lab.guests.map_or(0, |guests| guests.ports as usize - 1);
    super::add_counts(counters, lab, forwarded.received(0)?, forwarded.dropped(out)?);
    Ok(())
}

/// Extracts NAME from the log's last line of the form "virtio: using NAME Rx path on port".
/// `direction` is "Rx" or "Tx".
fn logged_path<'a>(log: &'a str, direction: &str) -> Option<&'a str> {
    let ending = format!(" {direction} path on port");
    log.lines()
        .rev()
        .find_map(|line| Some(line.split_once("virtio: using ")?.1.split_once(&ending)?.0))
}

/// The path that the guest really took. DPDK falls back to another without an error.
pub fn observe(lab: &Blueprint, node: &mut Node, name: &str) -> Result<Observed> {
    let asked = lab.guests.and_then(|guests| guests.path).expect("testpmd is given a path");
    let log = node.log_of(name)?;
    let [receive, transmit] =
        ["Rx", "Tx"].map(|direction| logged_path(&log, direction).unwrap_or("unknown"));
    if !receive.starts_with(logged_as(asked)) {
        return Err(Error::unsupported(format!(
            "testpmd took its {receive} path, not the {asked} one"
        ))
        .help("its log may say why; another --virtio-path may work"));
    }
    Ok([("virtio_rx_path".into(), receive.into()), ("virtio_tx_path".into(), transmit.into())]
        .into())
}
