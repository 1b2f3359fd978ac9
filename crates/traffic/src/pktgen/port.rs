//! What Pktgen keeps for one port, and the commands that change it.

use super::template::{Part, Slot, Template};
use super::{Script, ScriptError};
use crate::quantity::{ParseError, refuse};
use crate::{Count, Proto, Rate};

#[derive(PartialEq)]
pub(super) enum Effect {
    Shapes,
    /// The command is for other ports.
    Elsewhere,
    None,
}

/// The default values that Pktgen's `save` writes for settings that hopbench lacks. A line that
/// sets one of them to such a value is ignored.
const UNCHANGED: [&str; 9] =
    ["0", "0x0", "off", "74616", "74640", "305419896", "305419920", "4294967295", "-1"];

#[derive(Clone, PartialEq)]
pub(super) struct ScriptedPort {
    number: u8,
    /// `set` fills `single`, and `range` fills `range`. Only the template of the current mode is
    /// sent.
    single: Template,
    range: Template,
    in_range_mode: bool,
    tagged: bool,
    rate: Option<Rate>,
    count: Option<u64>,
    burst: Option<u32>,
}

impl ScriptedPort {
    pub fn new(number: u8) -> ScriptedPort {
        ScriptedPort {
            number,
            single: Template::single(number),
            range: Template::range(number),
            in_range_mode: false,
            tagged: false,
            rate: None,
            count: None,
            burst: None,
        }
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
            ("set", ["count", "0"]) => self.count = None,
            ("set", ["count", count]) => self.count = Some(count.parse::<Count>()?.0),
            ("set", ["burst" | "txburst", burst]) => {
                self.burst = Some(burst.parse::<Count>()?.0.min(128) as u32)
            }
            ("set", ["rate", rate]) => self.rate = share(rate)?,
            ("set", _) => return shape(&mut self.single, words, false, line),
            ("range", _) => return shape(&mut self.range, words, true, line),
            _ => refuse!("hopbench does not know this form of `{verb}`"),
        }
        Ok(Effect::Shapes)
    }

    pub fn script(self) -> Result<Script, ScriptError> {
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
        if self.in_range_mode && self.rate.is_some() && shape.sizes.is_some() {
            notes.push(
                "the rate is that of the range's sizes, where Pktgen takes `set size`".into(),
            );
        }
        let ScriptedPort { rate, count, burst, .. } = self;
        Ok(Script { shape, rate, count, burst, passed_over: Vec::new(), notes })
    }
}

fn share(text: &str) -> Result<Option<Rate>, ParseError> {
    match text.trim_end_matches('%').parse::<f64>() {
        Ok(100.0..) => Ok(None),
        Ok(percent @ 0.0..) => format!("{}%", percent.max(0.01)).parse().map(Some),
        _ => refuse!("`{text}` is not a percentage of the link"),
    }
}

/// The commands that `set` and `range` have in common.
fn shape(
    template: &mut Template,
    words: &[&str],
    is_range: bool,
    line: usize,
) -> Result<Effect, ParseError> {
    let are_unchanged = |values: &[&str]| values.iter().all(|value| UNCHANGED.contains(value));
    match words {
        ["proto", "udp"] => template.proto = Proto::Udp,
        ["proto", "tcp"] => template.proto = Proto::Tcp,
        ["type", "ipv4" | "ip4" | "vlan"] => template.ipv6 = false,
        ["type", "ipv6" | "ip6"] => template.ipv6 = true,
        ["proto" | "type", other] => refuse!("hopbench sends UDP or TCP over IP, not {other}"),
        // hopbench always sends the signature and zeros as the payload, and ACK and PSH as TCP's
        // flags. So these commands are accepted and ignored.
        ["pattern", "abc" | "none" | "zero"]
        | ["tcp", "flag", "clr", _]
        | ["tcp", "flag", "set", "ack" | "psh"]
        | ["tcp", "flags", "ack"] => return Ok(Effect::None),
        ["tcp", "seq" | "ack", .., last] if are_unchanged(&[last]) => return Ok(Effect::None),
        ["mpls", "entry", values @ ..]
        | ["gre", "key", values @ ..]
        | ["qinq", "index", values @ ..]
        | ["gre_key" | "qinqids" | "vxlan" | "seq_cnt" | "seqcnt", values @ ..]
            if are_unchanged(values) =>
        {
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
