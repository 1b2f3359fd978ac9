//! The values that Pktgen puts in a frame. Each is a range: start, minimum, maximum and increment.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::str::FromStr;

use super::ScriptError;
use crate::field::{Field, Kind, Values};
use crate::quantity::{ParseError, refuse};
use crate::shape::ACK;
use crate::{FrameSize, Marks, Proto, Shape, Sizes};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Slot {
    Field(Field),
    Size,
    Ttl,
    Tos,
    Cos,
}

impl Slot {
    /// Parses a slot's name at the start of `words`. Returns the slot and the remaining words.
    pub fn named<'w>(words: &'w [&'w str]) -> Option<(Slot, &'w [&'w str])> {
        let field = |end, name| format!("{end}-{name}").parse().ok().map(Slot::Field);
        Some(match words {
            [end @ ("src" | "dst"), name, rest @ ..] | [name, end @ ("src" | "dst"), rest @ ..] => {
                (field(end, name)?, rest)
            }
            ["sport", rest @ ..] => (Slot::Field(Field::SrcPort), rest),
            ["dport", rest @ ..] => (Slot::Field(Field::DstPort), rest),
            ["mac", rest @ ..] => (Slot::Field(Field::DstMac), rest),
            ["vlan" | "vlanid" | "vlan_id", rest @ ..] => (Slot::Field(Field::Vlan), rest),
            ["size", rest @ ..] => (Slot::Size, rest),
            ["ttl" | "hop_limits", rest @ ..] => (Slot::Ttl, rest),
            ["tos" | "traffic_class", rest @ ..] => (Slot::Tos, rest),
            ["cos", rest @ ..] => (Slot::Cos, rest),
            _ => return None,
        })
    }

    fn read(self, text: &str) -> Result<(u128, Kind), ParseError> {
        let largest = match self {
            Slot::Field(field) => {
                // Pktgen writes a source address with its prefix length, as in 10.0.0.1/24.
                let text = text.split('/').next().unwrap_or_default();
                let values = field.fixed(&mac_in_pairs(text, field))?;
                return Ok((values.first, values.kind));
            }
            Slot::Size => 65_535,
            Slot::Ttl | Slot::Tos => 255,
            Slot::Cos => 7,
        };
        let number =
            text.strip_prefix("0x").map_or(text.parse(), |hex| u128::from_str_radix(hex, 16));
        match number {
            Ok(number) if number <= largest => Ok((number, Kind::Port)),
            _ => refuse!("`{text}` is not a number from 0 to {largest}"),
        }
    }
}

/// Pktgen also takes a MAC as `0011:2233:4455`, and with no leading zeros.
fn mac_in_pairs(text: &str, field: Field) -> String {
    let groups: Vec<&str> = text.split(':').collect();
    let (width, joint) = match (field, groups.len()) {
        (Field::SrcMac | Field::DstMac, 3) => (4, "."),
        (Field::SrcMac | Field::DstMac, 6) => (2, ":"),
        _ => return text.into(),
    };
    groups.iter().map(|group| format!("{group:0>width$}")).collect::<Vec<_>>().join(joint)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    Start,
    Min,
    Max,
    Inc,
}

impl Part {
    /// In the order of the four-value form of the `range` command.
    pub const ALL: [Part; 4] = [Part::Start, Part::Min, Part::Max, Part::Inc];
}

impl FromStr for Part {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Part, ParseError> {
        Ok(match text {
            "start" => Part::Start,
            "min" | "minimum" => Part::Min,
            "max" | "maximum" => Part::Max,
            "inc" | "increment" => Part::Inc,
            _ => refuse!("`{text}` is none of start, min, max and inc"),
        })
    }
}

/// The script line that made a setting. All lines compare equal, so that settings compare by value
/// alone.
#[derive(Clone, Copy, Default)]
struct Line(Option<usize>);

impl PartialEq for Line {
    fn eq(&self, _: &Line) -> bool {
        true
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Range {
    /// Indexed by `Part`.
    parts: [u128; 4],
    kind: Kind,
    line: Line,
}

impl Range {
    /// The values that Pktgen cycles through in the steady state: from the minimum to the maximum,
    /// by the increment.
    fn values(self, slot: Slot, notes: &mut Vec<String>) -> Result<Values, ParseError> {
        let line = self.line.0.unwrap_or_default();
        let mut note = |text: &str| notes.push(format!("line {line}: as in Pktgen, {text}"));
        let [mut start, mut min, mut max, mut step] = self.parts;
        let field = if let Slot::Field(field) = slot { field } else { Field::SrcPort };
        if matches!(slot, Slot::Field(Field::SrcPort | Field::DstPort | Field::Vlan)) && step > 64 {
            note("the increment is cut to 64");
            step = 64;
        }
        let least = match slot {
            Slot::Field(Field::Vlan) => 1,
            Slot::Size => 64,
            _ => 0,
        };
        if if step == 0 { start < least } else { min < least } {
            note(&format!("a value below {least} becomes {least}"));
        }
        [start, min, max] = [start, min, max].map(|value| value.max(least));
        if step == 0 {
            (min, max, step) = (start, start, 1);
        }
        let show = |value| self.kind.show(value);
        let Some(Ok(steps)) = max.checked_sub(min).map(|span| u32::try_from(span / step)) else {
            refuse!("a range from {} to {} has no values, or over 2^32", show(min), show(max));
        };
        // Pktgen increments an IPv4 address in 32 bits before it compares it with the maximum, so
        // the address can wrap.
        let wrapped = (min + u128::from(steps) * step).saturating_add(step).checked_sub(1 << 32);
        if self.kind == Kind::Ipv4 && wrapped.is_some_and(|next| next != min && next <= max) {
            refuse!("hopbench has no range that wraps past 255.255.255.255: try --order random");
        }
        if !(min..=max).contains(&start) {
            note(&format!("the start, {}, is not sent: it is outside the range", show(start)));
            start = min;
        }
        let (count, start) = (u64::from(steps) + 1, ((start - min) / step) as u64);
        Ok(Values { field, kind: self.kind, first: min, step, count, start })
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Template {
    proto: Proto,
    ipv6: bool,
    pub tcp_flags: u8,
    /// The settings that hopbench cannot send, by their names. They are refused only if this template is the one that is sent.
    lacks: BTreeMap<String, (Line, String)>,
    /// A MAC with no entry gets the lab's default, where Pktgen would use its ports' own MACs.
    ranges: BTreeMap<Slot, Range>,
    first_line: Line,
}

fn address(network: u8, host: u8) -> u128 {
    Ipv4Addr::new(192, 168, network, host).to_bits().into()
}

impl Template {
    pub fn range(port: u8) -> Template {
        let hosts = |net, step| [address(net, 1), address(net, 1), address(net, 254), step];
        let ranges = [
            (Slot::Field(Field::SrcIp), Kind::Ipv4, hosts(port, 0)),
            (Slot::Field(Field::DstIp), Kind::Ipv4, hosts(port.wrapping_add(1), 1)),
            (Slot::Field(Field::SrcPort), Kind::Port, [1234, 0, 65535, 1]),
            (Slot::Field(Field::DstPort), Kind::Port, [5678, 0, 65535, 1]),
            (Slot::Field(Field::Vlan), Kind::Vlan, [1, 1, 4095, 0]),
            (Slot::Size, Kind::Port, [64, 64, 1518, 0]),
            (Slot::Ttl, Kind::Port, [64, 0, 255, 0]),
            (Slot::Tos, Kind::Port, [0, 0, 255, 0]),
            (Slot::Cos, Kind::Port, [0, 0, 7, 0]),
        ];
        let ranges =
            ranges.map(|(slot, kind, parts)| (slot, Range { parts, kind, line: Line(None) }));
        Template {
            proto: Proto::Tcp,
            ipv6: false,
            tcp_flags: ACK,
            lacks: BTreeMap::new(),
            ranges: ranges.into(),
            first_line: Line(None),
        }
    }

    pub fn single(port: u8) -> Template {
        let mut template = Template::range(port);
        for (slot, range) in &mut template.ranges {
            range.parts[Part::Inc as usize] = 0;
            if *slot == Slot::Field(Field::DstIp) {
                range.parts[Part::Start as usize] = address(port ^ 1, 1);
            }
        }
        template
    }

    pub fn set_proto(&mut self, proto: Proto) {
        self.proto = proto;
        self.set_lack("proto", None);
    }

    pub fn set_ipv6(&mut self, ipv6: bool) {
        self.ipv6 = ipv6;
        self.set_lack("type", None);
    }

    /// Notes the line and the reason for which a setting cannot be sent, or that it now can.
    pub fn set_lack(&mut self, setting: &str, lack: Option<(usize, String)>) {
        self.lacks.remove(setting);
        self.lacks.extend(lack.map(|(line, reason)| (setting.into(), (Line(Some(line)), reason))));
    }

    pub fn note_line(&mut self, line: usize) {
        self.first_line.0.get_or_insert(line);
    }

    /// The first script line that changed this template.
    pub fn first_line(&self) -> Option<usize> {
        self.first_line.0
    }

    pub fn set(
        &mut self,
        slot: Slot,
        part: Part,
        text: &str,
        line: usize,
    ) -> Result<(), ParseError> {
        let known = self.ranges.get(&slot).copied();
        let (value, kind) = match text {
            "0" if part != Part::Start => (0, known.map_or(Kind::Mac, |range| range.kind)),
            _ => slot.read(text)?,
        };
        let mut range = known.filter(|range| range.kind == kind).unwrap_or_else(|| {
            let lab =
                if let Slot::Field(field) = slot { Shape::default().values(field) } else { None };
            Range { parts: [lab.map_or(0, |values| values.first), 0, 0, 0], kind, line: Line(None) }
        });
        (range.parts[part as usize], range.line) = (value, Line(Some(line)));
        self.ranges.insert(slot, range);
        self.ipv6 |= kind == Kind::Ipv6;
        Ok(())
    }

    pub fn shape(&self, tagged: bool, notes: &mut Vec<String>) -> Result<Shape, ScriptError> {
        let (proto, ipv6) = (self.proto, self.ipv6);
        let is_sent = |setting: &str| proto == Proto::Tcp || !["seq", "ack"].contains(&setting);
        if let Some((_, (line, reason))) = self.lacks.iter().find(|(setting, _)| is_sent(setting)) {
            return Err(ScriptError { line: line.0.unwrap_or_default(), reason: reason.clone() });
        }
        let marks = Marks { tcp_flags: self.tcp_flags, ..Marks::default() };
        let mut shape = Shape { is_scripted: true, proto, ipv6, marks, ..Shape::default() };
        for (&slot, range) in &self.ranges {
            let is_default = range.line.0.is_none();
            if (range.kind == Kind::Vlan && !tagged)
                || (range.kind == Kind::Ipv4 && ipv6 && is_default)
            {
                continue;
            }
            let at_line =
                |ParseError(reason)| ScriptError { line: range.line.0.unwrap_or_default(), reason };
            let values = range.values(slot, notes).map_err(at_line)?;
            let Marks { ttl, tos, priority, .. } = &mut shape.marks;
            match slot {
                Slot::Field(_) => shape.fields.push(values),
                // Pktgen's default size is too small for some headers. Left unset, the size is the
                // smallest that fits.
                Slot::Size if is_default => {}
                Slot::Size => shape.sizes = Some(sizes(values).map_err(at_line)?),
                _ if values.varies() => {
                    return Err(at_line(ParseError("hopbench cannot vary this field".into())));
                }
                Slot::Ttl => *ttl = values.first as u8,
                Slot::Tos => *tos = values.first as u8,
                Slot::Cos => *priority = values.first as u8,
            }
        }
        Ok(shape)
    }
}

fn sizes(values: Values) -> Result<Sizes, ParseError> {
    let size = |index| FrameSize::new(values.nth((values.start + index) % values.count) as u64);
    Ok(Sizes::named(values.text(), (0..values.count).map(size).collect::<Result<_, _>>()?))
}
