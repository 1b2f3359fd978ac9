//! The addresses of the jobs `firewall` and `nat`, which every datapath is given alike.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// `nat` translates sources into this network of 256 addresses.
pub const NAT_POOL: Ipv4Addr = Ipv4Addr::new(198, 19, 128, 0);
pub const USUAL_ACL_RULES: u32 = 100;
pub const MOST_ACL_RULES: u32 = 30_000;

/// The source address and the destination port that the `nth` rule of the access list denies. No default flow has them.
pub fn denied(nth: u32, is_ipv6: bool) -> (IpAddr, u16) {
    let source = match is_ipv6 {
        true => Ipv6Addr::new(0x2001, 2, 0, 0xff, 0, 0, 0, nth as u16).into(),
        false => Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 128, 0).to_bits() + nth).into(),
    };
    (source, 1 + (nth % 1000) as u16)
}
