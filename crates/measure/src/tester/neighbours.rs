//! Prepares an external datapath for a test: resolves a router's MAC, and sends learning frames to a switch.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, SocketAddrV6, UdpSocket};
use std::time::Duration;

use hopbench_host::interrupt;
use hopbench_host::process::IP;
use hopbench_lab::Lab;
use hopbench_lab::node::Node;
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::modes::Mode;
use hopbench_port::{Interface, Sender, Transmit};
use hopbench_traffic::{Source, Stream, Traffic};
use serde::Deserialize;

/// RFC 863.
const DISCARD_PORT: u16 = 9;

#[derive(Deserialize)]
struct Neighbour {
    lladdr: Option<String>,
}

/// Resolves the gateway's MAC, using the kernel's ARP or neighbour discovery in the namespace.
pub fn resolve(node: &Node, device: &str, gateway: IpAddr, patience: Duration) -> Result<String> {
    let scope = node.namespace.attribute(device, "ifindex")? as u32;
    let (any, address): (IpAddr, SocketAddr) = match gateway {
        IpAddr::V4(_) => ([0; 4].into(), (gateway, DISCARD_PORT).into()),
        IpAddr::V6(gateway) => (
            Ipv6Addr::UNSPECIFIED.into(),
            SocketAddrV6::new(gateway, DISCARD_PORT, 0, scope).into(),
        ),
    };
    node.namespace.enter(|| {
        let socket = UdpSocket::bind((any, 0)).cannot("open a socket")?;
        let known = || {
            // Sending a datagram to the gateway makes the kernel resolve its MAC.
            let _ = socket.send_to(&[], address);
            interrupt::sleep(Duration::from_millis(20))?;
            let all: Vec<Neighbour> = IP.with(format!("-json neighbour show to {gateway} dev {device}")).run_json()?;
            Ok(all.into_iter().find_map(|neighbour| neighbour.lladdr))
        };
        interrupt::retry(patience, known)?.ok_or_else(|| {
            Error::failed(format!("the gateway {gateway} did not answer in {patience:?}"))
                .help("give the router's addresses in the order of --tester-ports. Its two links must be in the subnets of the frames' source and destination")
        })
    })
}

/// Sends RFC 2544's learning frame from the far end, without which a switch would flood the test.
pub struct Announcer(Sender);

impl Announcer {
    pub fn open(lab: &Lab, device: &str) -> Result<Announcer> {
        let interface =
            Interface { name: device, mode: Mode::Packet, longest: lab.blueprint.longest_frame };
        lab.far.namespace.enter(|| Ok(Announcer(Sender::open(interface, 0)?)))
    }

    pub fn announce(&mut self, traffic: &Traffic) -> Result<()> {
        let mut stream = Stream::new(&traffic.reversed(), 1);
        self.0.clear();
        let sent = self.0.send(1, |frame| stream.write_next(frame, 0)).and_then(|_| self.0.flush());
        sent.map(drop).cannot("send a learning frame")
    }
}
