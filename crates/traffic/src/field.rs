//! The header fields that tell flows apart, and the values that one of them takes.

use std::fmt;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use macaddr::MacAddr6;

use crate::quantity::{ParseError, refuse};

pub(crate) const MOST_FLOWS: u64 = 1 << 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Field {
    SrcMac,
    DstMac,
    Vlan,
    SrcIp,
    DstIp,
    SrcPort,
    DstPort,
}

const NAMES: [&str; 7] = ["src-mac", "dst-mac", "vlan", "src-ip", "dst-ip", "src-port", "dst-port"];

impl Field {
    pub const ALL: [Field; 7] = {
        use Field::*;
        [SrcMac, DstMac, Vlan, SrcIp, DstIp, SrcPort, DstPort]
    };

    /// The matching field in the reverse direction: `DstIp` for `SrcIp`, for example.
    pub(crate) fn opposite(self) -> Field {
        use Field::*;
        [DstMac, SrcMac, Vlan, DstIp, SrcIp, DstPort, SrcPort][self as usize]
    }

    /// Reads one value of the field.
    pub fn fixed(self, text: &str) -> Result<Values, ParseError> {
        let (text, kind) = (text.trim(), self.kind(text));
        let value = match kind {
            Kind::Mac => text.parse::<MacAddr6>().ok().map(|mac| number(mac.as_bytes())),
            Kind::Ipv4 => text.parse::<Ipv4Addr>().ok().map(|ip| ip.to_bits().into()),
            Kind::Ipv6 => text.parse::<Ipv6Addr>().ok().map(Ipv6Addr::to_bits),
            Kind::Vlan | Kind::Port => text.parse().ok(),
        };
        let Some(first) = value.filter(|&value| value <= kind.largest()) else {
            refuse!("`{text}` is not {}", kind.example());
        };
        Ok(Values { field: self, kind, first, step: 1, count: 1, start: 0 })
    }

    fn kind(self, text: &str) -> Kind {
        match self {
            Field::SrcMac | Field::DstMac => Kind::Mac,
            Field::SrcIp | Field::DstIp if text.contains(':') => Kind::Ipv6,
            Field::SrcIp | Field::DstIp => Kind::Ipv4,
            Field::SrcPort | Field::DstPort => Kind::Port,
            Field::Vlan => Kind::Vlan,
        }
    }
}

impl FromStr for Field {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let name = text.trim().to_lowercase().replace(['_', '.'], "-");
        match NAMES.iter().position(|known| *known == name) {
            Some(index) => Ok(Field::ALL[index]),
            None => refuse!("the fields are: {}", NAMES.join(", ")),
        }
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(NAMES[*self as usize])
    }
}

/// Big-endian bytes as a number.
pub(crate) fn number(bytes: &[u8]) -> u128 {
    bytes.iter().fold(0, |number, &byte| (number << 8) | u128::from(byte))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Mac,
    Vlan,
    Ipv4,
    Ipv6,
    Port,
}

impl Kind {
    pub fn largest(self) -> u128 {
        let bits = match self {
            Kind::Mac => 48,
            Kind::Vlan => 12,
            Kind::Ipv4 => 32,
            Kind::Ipv6 => 128,
            Kind::Port => 16,
        };
        u128::MAX >> (128 - bits)
    }

    fn example(self) -> &'static str {
        match self {
            Kind::Mac => "a MAC address, such as 02:00:00:00:00:01",
            Kind::Vlan => "a VLAN id from 0 to 4095",
            Kind::Ipv4 | Kind::Ipv6 => "an IP address, such as 198.18.0.1 or 2001:2::1",
            Kind::Port => "a port from 0 to 65535",
        }
    }

    pub fn show(self, value: u128) -> String {
        match self {
            Kind::Mac => {
                let bytes = value.to_be_bytes().map(|byte| format!("{byte:02x}"));
                bytes[10..].join(":")
            }
            Kind::Ipv4 => Ipv4Addr::from_bits(value as u32).to_string(),
            Kind::Ipv6 => Ipv6Addr::from_bits(value).to_string(),
            Kind::Vlan | Kind::Port => value.to_string(),
        }
    }
}

/// `count` values of a field, `step` apart. The first frame has the one at index `start`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Values {
    pub field: Field,
    pub(crate) kind: Kind,
    pub(crate) first: u128,
    pub(crate) step: u128,
    pub(crate) count: u64,
    pub(crate) start: u64,
}

impl Values {
    /// A range of `count` values that begins at the same first value.
    pub fn counting(self, count: u64) -> Result<Values, ParseError> {
        if u128::from(count - 1) > self.kind.largest() - self.first {
            refuse!("there are not {count} values of {} from {}", self.field, self.text());
        }
        Ok(Values { count, ..self })
    }

    pub fn varies(&self) -> bool {
        self.count > 1
    }

    #[inline]
    pub(crate) fn nth(&self, index: u64) -> u128 {
        self.first + self.step * u128::from(index)
    }

    /// The lowest and the highest value, as text.
    pub fn ends(&self) -> [String; 2] {
        [0, self.count - 1].map(|index| self.kind.show(self.nth(index)))
    }

    /// Each value, as text.
    pub fn each(self) -> impl Iterator<Item = String> {
        (0..self.count).map(move |index| self.kind.show(self.nth(index)))
    }

    /// The values, without the field's name.
    pub fn text(&self) -> String {
        let show = |index| self.kind.show(self.nth(index));
        let mut text = show(0);
        if self.varies() {
            text += &format!("..{}", show(self.count - 1));
            if self.step != 1 {
                text += &format!(" in steps of {}", self.step);
            }
            if self.start != 0 {
                text += &format!(" from {}", show(self.start));
            }
        }
        text
    }
}

/// Every address of a prefix.
fn prefix(field: Field, address: &str, len: &str) -> Result<Values, ParseError> {
    let first = field.fixed(address)?;
    let bits = first.kind.largest().count_ones();
    let free = len.trim().parse().ok().and_then(|len| bits.checked_sub(len));
    let Some(free) = free.filter(|_| matches!(first.kind, Kind::Ipv4 | Kind::Ipv6)) else {
        refuse!("write a prefix of src-ip or dst-ip, as in dst-ip=198.19.0.0/24");
    };
    if free > MOST_FLOWS.ilog2() {
        refuse!("the limit is 2^32 flows");
    }
    let network = first.first >> free << free;
    if network != first.first {
        refuse!(
            "it has bits past its length. Did you mean `{}/{}`?",
            first.kind.show(network),
            len.trim()
        );
    }
    first.counting(1 << free)
}

/// `FIELD=FIRST..LAST`, with both ends included; or `FIELD=PREFIX/LENGTH`.
impl FromStr for Values {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text.contains(',') {
            refuse!("give the flag once for each field");
        }
        if let Some((field, (address, len))) =
            text.split_once('=').and_then(|(f, net)| Some((f, net.split_once('/')?)))
        {
            return prefix(field.parse()?, address, len);
        }
        let parts = text.split_once('=').and_then(|(f, range)| Some((f, range.split_once("..")?)));
        let Some((field, (first, last))) = parts else {
            refuse!(
                "write FIELD=FIRST..LAST, as in src-port=1000..1999, or a prefix, as in dst-ip=198.19.0.0/24"
            );
        };
        let field: Field = field.parse()?;
        let (first, last) = (field.fixed(first)?, field.fixed(last)?);
        if first.kind != last.kind {
            refuse!("one end is IPv4 and the other IPv6");
        }
        match last.first.checked_sub(first.first) {
            None => refuse!("the last value is below the first"),
            Some(steps) if steps >= MOST_FLOWS.into() => refuse!("the limit is 2^32 flows"),
            Some(steps) => first.counting(steps as u64 + 1),
        }
    }
}

impl fmt::Display for Values {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}={}", self.field, self.text())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_includes_both_ends_and_has_one_spelling() {
        for (text, canonical, count) in [
            (
                "SRC_MAC=02-00-00-00-00-FE..0200.0000.0101",
                "src-mac=02:00:00:00:00:fe..02:00:00:00:01:01",
                4,
            ),
            ("dst-ip = 2001:2::0 .. 2001:2::FF", "dst-ip=2001:2::..2001:2::ff", 256),
            ("src-ip=0.0.0.0..255.255.255.255", "src-ip=0.0.0.0..255.255.255.255", 1 << 32),
            ("vlan=7..7", "vlan=7", 1),
            ("dst-ip=198.19.1.0/24", "dst-ip=198.19.1.0..198.19.1.255", 256),
            ("src-ip=2001:2::/126", "src-ip=2001:2::..2001:2::3", 4),
        ] {
            let values: Values = text.parse().unwrap();
            assert_eq!((values.to_string().as_str(), values.count), (canonical, count));
        }
    }

    #[test]
    fn a_bad_range_says_why() {
        for (text, reason) in [
            ("ttl=1..2", "the fields are"),
            ("dst-ip=198.19.0.1/24", "Did you mean `198.19.0.0/24`?"),
            ("dst-ip=2001:2::/48", "2^32"),
            ("vlan=0/8", "a prefix of src-ip"),
            ("vlan=1-5", "FIELD=FIRST..LAST"),
            ("vlan=1..4096", "from 0 to 4095"),
            ("src-port=9..8", "below the first"),
            ("src-ip=198.18.0.1..2001:2::1", "IPv4 and the other IPv6"),
            ("src-ip=2001:2::..2001:2::1:0:0", "2^32"),
            ("vlan=1..2,src-port=1..2", "once for each"),
        ] {
            assert!(text.parse::<Values>().unwrap_err().0.contains(reason), "{text}");
        }
    }
}
