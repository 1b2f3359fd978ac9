//! Traffic as a user describes it.

use std::net::Ipv4Addr;

use crate::field::{Field, Kind, Values};
use crate::flows::Flows;
use crate::{Churn, Popularity, Replay, Sizes, Tunnel};

/// One end of the lab: a locally administered MAC, and addresses in the benchmarking ranges
/// 198.18.0.0/15 and 2001:2::/48.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub mac: &'static str,
    pub ip: Ipv4Addr,
    pub ipv6: &'static str,
}

impl Host {
    pub fn mac_bytes(self) -> [u8; 6] {
        self.mac.parse::<macaddr::MacAddr6>().expect("it is a MAC").into_array()
    }
}

/// The source of the first flow.
pub const NEAR_END: Host =
    Host { mac: "02:00:00:00:00:00", ip: Ipv4Addr::new(198, 18, 0, 1), ipv6: "2001:2::1" };
/// The default destination of every flow. Its MAC lies outside the range of 2^32 source MACs.
pub const FAR_END: Host =
    Host { mac: "02:01:00:00:00:00", ip: Ipv4Addr::new(198, 19, 0, 1), ipv6: "2001:2:0:1::1" };

/// Neither tcpdump nor Wireshark takes this port, or the next 1,023, for a protocol's. Linux gives none to a socket.
const FIRST_PORT: &str = "61000";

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
    pub tcp_flags: u8,
}

/// TCP's flags by their names, from the lowest bit.
pub(crate) const TCP_FLAGS: [&str; 8] = ["fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr"];
pub(crate) const ACK: u8 = 0x10;
/// With this flag, receive offload never merges one frame with the next.
const PSH: u8 = 0x08;

impl Default for Marks {
    fn default() -> Marks {
        Marks { ttl: 64, tos: 0, priority: 0, tcp_flags: ACK | PSH }
    }
}

/// The user's description of the frames. Anything left out gets the lab's default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    /// By default, the smallest size that holds the signature.
    pub sizes: Option<Sizes>,
    pub flows: Flows,
    pub fields: Vec<Values>,
    /// It comes from a Pktgen script. All ranges in `fields` then advance with every frame, and a size that is too small
    /// is raised. Otherwise every combination of the ranges' values is a flow.
    pub is_scripted: bool,
    /// `l2` flows differ in their source addresses too, so that a NIC's hash spreads them over its queues.
    pub spreads: bool,
    /// The frames are those of a capture. Of the rest, only MACs that are given have an effect.
    pub replay: Option<Replay>,
    /// Take the flows in a random order, from this seed.
    pub seed: Option<u64>,
    pub popularity: Popularity,
    pub churn: Option<Churn>,
    /// The MACs and the VLAN are then the outer header's, and the size is that of the whole frame.
    pub tunnel: Option<Tunnel>,
    /// The frames go from the far end to the near one.
    pub is_reversed: bool,
    pub proto: Proto,
    /// Send IPv6. An IPv6 address in `fields` implies this.
    pub ipv6: bool,
    pub marks: Marks,
}

impl Shape {
    /// Adds a field's values. They take the place of what a script says.
    pub fn set(&mut self, values: Values) {
        self.fields.retain(|old| !self.is_scripted || old.field != values.field);
        self.fields.push(values);
    }

    pub(crate) fn given(&self, field: Field) -> Option<Values> {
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
        let is_set = |(bit, name): (usize, &&str)| {
            (self.marks.tcp_flags >> bit & 1 == 1).then(|| name.to_uppercase())
        };
        let flags: Vec<String> = TCP_FLAGS.iter().enumerate().filter_map(is_set).collect();
        let proto = match flags.join(", ") {
            _ if self.proto == Proto::Udp || self.marks.tcp_flags & !PSH == ACK => proto.into(),
            none if none.is_empty() => format!("{proto} with no flag"),
            flags => format!("{proto} with {flags}"),
        };
        let tag = if self.is_tagged() { " in a VLAN" } else { "" };
        let tunnel = self.tunnel.map(|tunnel| format!(" in {tunnel}")).unwrap_or_default();
        format!("{proto} over IPv{}{tunnel}{tag}", if self.is_ipv6() { 6 } else { 4 })
    }
}
