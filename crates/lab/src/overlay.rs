//! One end of a VXLAN or Geneve tunnel in the kernel.

use hopbench_host::process::IP;
use hopbench_traffic::Tunnel;

use crate::blueprint::TUNNEL;
use crate::step::Step;

pub struct TunnelEnd<'a> {
    pub tunnel: Tunnel,
    /// It has the near one of the tunnel's two addresses.
    pub is_near: bool,
    /// The device that carries it, and the MAC that the other end has there.
    pub underlay: &'a str,
    pub peer_mac: &'a str,
}

impl TunnelEnd<'_> {
    /// Its own address, and the other end's.
    pub fn addresses(&self) -> [std::net::Ipv4Addr; 2] {
        [!self.is_near, self.is_near].map(|is_far| Tunnel::ENDS[usize::from(is_far)])
    }

    pub fn address_underlay(&self) -> Vec<Step> {
        let ([own, other], TunnelEnd { underlay, peer_mac, .. }) = (self.addresses(), self);
        vec![
            IP.with(format!("address add {own} peer {other} dev {underlay}")).into(),
            IP.with(format!("neighbour add {other} lladdr {peer_mac} dev {underlay}")).into(),
        ]
    }

    /// Also makes its device, with that MAC. `mtu` is the underlay's. Like Open vSwitch, it sends no outer checksum.
    pub fn steps(&self, mac: &str, mtu: usize) -> Vec<Step> {
        let (tunnel, [_, other]) = (self.tunnel, self.addresses());
        let port = tunnel.udp_port().expect("rules have only tunnels over UDP");
        let add = IP.with(format!(
            "link add {TUNNEL} address {mac} mtu {} up type {tunnel} id {} remote {other} dstport {port} noudpcsum",
            mtu - tunnel.overhead(),
            Tunnel::ID,
        ));
        let add = Step::from(add.words((tunnel == Tunnel::Vxlan).then_some("nolearning")));
        [self.address_underlay(), vec![add.needs_module(&tunnel.to_string())]].concat()
    }
}
