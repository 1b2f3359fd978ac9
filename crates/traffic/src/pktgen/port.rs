//! What Pktgen keeps for one port, and the commands that change it.

use super::ScriptError;
use super::template::{Part, Slot, Template};
use crate::quantity::{ParseError, refuse};
use crate::shape::TCP_FLAGS;
use crate::{Count, Proto, Rate, Shape};

#[derive(PartialEq)]
pub(super) enum Effect {
    Shapes,
    /// The command is for other ports.
    Elsewhere,
    None,
}

/// How much a port sends once it is started.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Load {
    /// `None` if the rate is 100%.
    pub rate: Option<Rate>,
    pub count: Option<u64>,
    pub burst: Option<u32>,
}

#[derive(Clone, PartialEq)]
pub(super) struct ScriptedPort {
    number: u8,
    /// `set` fills `single`, and `range` fills `range`. Only the template of the current mode is
    /// sent.
    single: Template,
    range: Template,
    in_range_mode: bool,
    tagged: bool,
    pub load: Load,
}

impl ScriptedPort {
    pub fn new(number: u8) -> ScriptedPort {
        ScriptedPort {
            number,
            single: Template::single(number),
            range: Template::range(number),
            in_range_mode: false,
            tagged: false,
            load: Load::default(),
        }
    }

    pub fn has_frames_of(&self, other: &ScriptedPort) -> bool {
        let frames = |port: &ScriptedPort| {
            (port.tagged, if port.in_range_mode { &port.range } else { &port.single }.clone())
        };
        frames(self) == frames(other)
    }

    /// Applies one command. `words` are the words after its list of ports.
    pub fn apply(&mut self, verb: &str, words: &[&str], line: usize) -> Result<Effect, ParseError> {
        let is_on = verb == "enable";
        match (verb, words) {
            ("reset", []) => {
                *self = ScriptedPort { tagged: self.tagged, ..ScriptedPort::new(self.number) }
            }
            ("enable" | "disable", ["range"]) => self.in_range_mode = is_on,
            ("enable" | "disable", ["vlan"]) => self.tagged = is_on,
            ("disable", [_]) => return Ok(Effect::None),
            (
                "enable",
                ["process" | "icmp" | "garp" | "capture" | "blink" | "rx_tap" | "tx_tap"],
            )
            | ("enable", ["latency" | "lat"])
            | ("set", ["dump" | "jitter" | "rxburst" | "prime" | "latsampler", ..]) => {
                return Ok(Effect::None);
            }
            ("enable", [feature]) => refuse!("hopbench cannot send with `{feature}`"),
            ("set", ["count", "0"]) => self.load.count = None,
            ("set", ["count", count]) => self.load.count = Some(count.parse::<Count>()?.0),
            ("set", ["burst" | "txburst", burst]) => {
                self.load.burst = Some(burst.parse::<Count>()?.0.min(128) as u32)
            }
            ("set", ["rate", rate]) => self.load.rate = share(rate)?,
            ("set", [unit @ ("pps" | "bps"), rate]) => {
                self.load.rate = Some(format!("{rate}{unit}").parse()?)
            }
            ("set", _) => return shape(&mut self.single, words, false, line),
            ("range", _) => return shape(&mut self.range, words, true, line),
            _ => refuse!("hopbench does not know this form of `{verb}`"),
        }
        Ok(Effect::Shapes)
    }

    /// The frames that it sends, and notes for the user.
    pub fn shape(self) -> Result<(Shape, Vec<String>), ScriptError> {
        let mut notes = Vec::new();
        let (used, unused) = if self.in_range_mode {
            (&self.range, &self.single)
        } else {
            (&self.single, &self.range)
        };
        if let Some(line) = unused.first_line() {
            notes.push(format!(
                "line {line}: as in Pktgen, {}",
                if self.in_range_mode {
                    "`set` does not change the frames of a port that sends ranges"
                } else {
                    "`range` does nothing without `enable PORT range`"
                }
            ));
        }
        let shape = used.shape(self.tagged, &mut notes)?;
        if self.in_range_mode && self.load.rate.is_some() && shape.sizes.is_some() {
            notes.push(
                "the rate is that of the range's sizes, where Pktgen takes `set size`".into(),
            );
        }
        Ok((shape, notes))
    }
}

fn share(text: &str) -> Result<Option<Rate>, ParseError> {
    match text.trim_end_matches('%').parse::<f64>() {
        Ok(100.0..) => Ok(None),
        Ok(percent @ 0.0..) => format!("{}%", percent.max(0.01)).parse().map(Some),
        _ => refuse!("`{text}` is not a percentage of the link"),
    }
}

/// The bits of TCP flags such as `syn,ack` or `all`.
fn tcp_flags(names: &[&str]) -> Result<u8, ParseError> {
    let add =
        |flags: u8, name: &str| match (name, TCP_FLAGS.iter().position(|known| *known == name)) {
            (_, Some(bit)) => Ok(flags | 1 << bit),
            ("all", _) => Ok(0x3f),
            ("clr" | "clear", _) => Ok(0),
            ("", _) => Ok(flags),
            _ => refuse!("`{name}` is none of TCP's flags: {}", TCP_FLAGS.join(", ")),
        };
    names.iter().flat_map(|names| names.split(',')).try_fold(0, add)
}

/// The commands that `set` and `range` have in common.
fn shape(
    template: &mut Template,
    words: &[&str],
    is_range: bool,
    line: usize,
) -> Result<Effect, ParseError> {
    let is_zero = |word: &str| word.trim_start_matches("0x").parse() == Ok(0);
    match words {
        ["proto", "udp"] => template.set_proto(Proto::Udp),
        ["proto", "tcp"] => template.set_proto(Proto::Tcp),
        ["type", "ipv4" | "ip4" | "vlan"] => template.set_ipv6(false),
        ["type", "ipv6" | "ip6"] => template.set_ipv6(true),
        [what @ ("proto" | "type"), other] => template.set_lack(
            what,
            Some((line, format!("hopbench sends UDP or TCP over IP, not {other}"))),
        ),
        ["proto" | "type", ..] => refuse!("expected one value"),
        ["tcp", "flags", names @ ..] => template.tcp_flags = tcp_flags(names)?,
        ["tcp", "flag", "set", names @ ..] => template.tcp_flags |= tcp_flags(names)?,
        ["tcp", "flag", "clr" | "clear", "all"] => template.tcp_flags = 0,
        ["tcp", "flag", "clr" | "clear", names @ ..] => template.tcp_flags &= !tcp_flags(names)?,
        ["tcp", what @ ("seq" | "ack"), "inc" | "increment", step]
        | ["tcp", what @ ("seq" | "ack"), _, _, _, step] => {
            let reason =
                format!("hopbench cannot vary `tcp {what}`, which holds the test signature");
            template.set_lack(what, (!is_zero(step)).then_some((line, reason)));
            return Ok(Effect::None);
        }
        ["pattern", "user"] => refuse!(
            "hopbench cannot send `pattern user`: the payload is the test signature and zeros"
        ),
        ["seq_cnt" | "seqcnt", count] if !is_zero(count) => {
            refuse!("hopbench has no sequences: use ranges, or --pcap")
        }
        // The signature takes the place of the payload and of TCP's numbers. The others have no effect without an
        // `enable`, which is refused.
        ["pattern", "abc" | "none" | "zero"]
        | ["user", "pattern", ..]
        | ["tcp", "seq" | "ack", _, ..]
        | ["mpls", "entry", _]
        | ["gre", "key", _]
        | ["qinq", "index", ..]
        | ["mpls_entry" | "gre_key" | "qinqids" | "vxlan" | "seq_cnt" | "seqcnt", ..] => {
            return Ok(Effect::None);
        }
        _ => {
            let Some((slot, values)) = Slot::named(words) else {
                refuse!("hopbench cannot set `{}`", words.first().unwrap_or(&""));
            };
            let parts = match (values, is_range) {
                ([value], false) => vec![(Part::Start, value)],
                ([part, value], true) => vec![(part.parse()?, value)],
                ([_, _, _, _], true) => Part::ALL.into_iter().zip(values).collect(),
                (_, false) => refuse!("expected one value"),
                (_, true) => refuse!("expected `start|min|max|inc VALUE`, or those four values"),
            };
            for (part, value) in parts {
                template.set(slot, part, value, line)?;
            }
        }
    }
    template.note_line(line);
    Ok(Effect::Shapes)
}
