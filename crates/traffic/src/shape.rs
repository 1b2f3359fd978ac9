//! Traffic as a user describes it.

use std::net::Ipv4Addr;

use crate::Sizes;
use crate::field::{Field, Kind, Values};
use crate::flows::Flows;

/// One end of the lab: a locally administered MAC, and addresses in the benchmarking ranges
/// 198.18.0.0/15 and 2001:2::/48.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub mac: &'static str,
    pub ip: Ipv4Addr,
    pub ipv6: &'static str,
}

/// The source of the first flow.
pub const NEAR_END: Host =
    Host { mac: "02:00:00:00:00:00", ip: Ipv4Addr::new(198, 18, 0, 1), ipv6: "2001:2::1" };
/// The default destination of every flow. Its MAC lies outside the range of 2^32 source MACs.
pub const FAR_END: Host =
    Host { mac: "02:01:00:00:00:00", ip: Ipv4Addr::new(198, 19, 0, 1), ipv6: "2001:2:0:1::1" };

/// The first dynamic port (RFC 6335), so that no flow looks like a known protocol.
const FIRST_PORT: &str = "49152";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Proto {
    #[default]
    Udp,
    Tcp,
}

/// Header fields that are the same in every flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marks {
    pub ttl: u8,
    /// IPv4's type of service, or IPv6's traffic class.
    pub tos: u8,
    /// The priority in a VLAN tag.
    pub priority: u8,
}

impl Default for Marks {
    fn default() -> Marks {
        Marks { ttl: 64, tos: 0, priority: 0 }
    }
}

/// The user's description of the frames. Anything left out gets the lab's default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    /// By default, the smallest size that holds the signature.
    pub sizes: Option<Sizes>,
    pub flows: Flows,
    pub fields: Vec<Values>,
    /// If set, all ranges in `fields` advance with every frame, as in Pktgen. Otherwise every
    /// combination of their values is a flow.
    pub together: bool,
    /// Take the flows in a random order, from this seed.
    pub seed: Option<u64>,
    pub proto: Proto,
    /// Send IPv6. An IPv6 address in `fields` implies this.
    pub ipv6: bool,
    pub marks: Marks,
}

impl Shape {
    fn given(&self, field: Field) -> Option<Values> {
        self.fields.iter().copied().find(|values| values.field == field)
    }

    pub fn is_ipv6(&self) -> bool {
        self.ipv6 || self.fields.iter().any(|values| values.kind == Kind::Ipv6)
    }

    fn default_of(&self, field: Field) -> Option<Values> {
        let ip = |host: Host| if self.is_ipv6() { host.ipv6.into() } else { host.ip.to_string() };
        let text = match field {
            Field::SrcMac => NEAR_END.mac.into(),
            Field::DstMac => FAR_END.mac.into(),
            Field::SrcIp => ip(NEAR_END),
            Field::DstIp => ip(FAR_END),
            Field::SrcPort | Field::DstPort => FIRST_PORT.into(),
            Field::Vlan => return None,
        };
        field.fixed(&text).ok()
    }

    /// `None` only for the VLAN of untagged frames.
    pub(crate) fn values(&self, field: Field) -> Option<Values> {
        self.given(field).or_else(|| self.default_of(field))
    }

    /// The field's value, if the user fixed it to one that is not the default.
    pub fn unusual(&self, field: Field) -> Option<Values> {
        self.given(field)
            .filter(|&values| !values.varies() && Some(values) != self.default_of(field))
    }

    pub fn is_tagged(&self) -> bool {
        self.given(Field::Vlan).is_some()
    }

    pub(crate) fn protocols(&self) -> String {
        let proto = if self.proto == Proto::Tcp { "TCP" } else { "UDP" };
        let tag = if self.is_tagged() { " in a VLAN" } else { "" };
        format!("{proto} over IPv{}{tag}", if self.is_ipv6() { 6 } else { 4 })
    }
}
