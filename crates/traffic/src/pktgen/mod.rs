//! Reads Pktgen-DPDK's command scripts, in the forms of its releases since 2017, with the defaults of those since 2019.

mod port;
mod template;
#[cfg(test)]
mod tests;
mod timeline;

use std::time::Duration;

pub use port::Load;
use port::{Effect, ScriptedPort};
pub use timeline::Period;
use timeline::Timeline;

use crate::Shape;
use crate::quantity::{ParseError, refuse};

/// The traffic that a script sets up for one port.
#[derive(Debug, Default, PartialEq)]
pub struct Script {
    pub shape: Shape,
    /// The times in which it sends. There is at least one.
    pub periods: Vec<Period>,
    /// The commands that do not shape traffic, each named once.
    pub passed_over: Vec<String>,
    /// Notes for the user on lines where Pktgen does not do what the line seems to say.
    pub notes: Vec<String>,
}

impl Script {
    /// Whether it says nothing of a rate, a count or a time.
    pub fn only_sets_frames(&self) -> bool {
        self.periods == [Period { is_open: true, ..Period::default() }]
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {reason}")]
pub struct ScriptError {
    /// From 1.
    pub line: usize,
    pub reason: String,
}

const NOT_SHAPING: &str = "page port ports theme geometry geom redisplay cls on off clear clr save \
    help dbg debug bonding echo env version history ls cd pwd screen screen.clear blink ppp \
    mac_from_arp";
const LUA: [&str; 8] =
    ["--", "package.", "require", "pktgen.", "local", "function", "printf(", "print("];

/// Whether a list such as `all` or `0,2-3` has `port`.
fn is_listed(port: u8, list: &str) -> Result<bool, ParseError> {
    let mut listed = list == "all";
    if list != "all" {
        for part in list.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match (first.parse::<u8>(), last.parse::<u8>()) {
                (Ok(first), Ok(last)) if first <= last => listed |= (first..=last).contains(&port),
                _ => refuse!("`{list}` is not a list of ports, such as 0, 0,1, 0-3 or all"),
            }
        }
    }
    Ok(listed)
}

struct Reader {
    number: u8,
    port: ScriptedPort,
    timeline: Timeline,
    /// Whether any line applied to this port. `first_for_others` is the first line that applied
    /// only to other ports.
    addressed: bool,
    first_for_others: Option<usize>,
    passed_over: Vec<String>,
}

impl Reader {
    fn run_control(&mut self, words: &[&str]) -> Result<(), ParseError> {
        let Reader { number, port, timeline, .. } = self;
        let time = |word: &str, unit_ms: u64| match word.parse::<u32>() {
            Ok(count) => Ok(Duration::from_millis(unit_ms * u64::from(count))),
            Err(_) => refuse!("`{word}` is not a whole number"),
        };
        match *words {
            ["start", list, ..] if !is_listed(*number, list)? => timeline.starts_others = true,
            ["stop" | "restart", list, ..] if !is_listed(*number, list)? => {}
            ["start", _] | ["str"] => timeline.start(port)?,
            ["stop" | "restart", _] | ["stp" | "quit"] => timeline.stop(port)?,
            ["delay", count] => timeline.wait(port, time(count, 1)?)?,
            ["sleep", count] => timeline.wait(port, time(count, 1000)?)?,
            ["start", _, what, ..] => refuse!("hopbench cannot send `{what}` frames"),
            _ => refuse!("hopbench does not know this form of `{}`", words[0]),
        }
        Ok(())
    }

    fn command(&mut self, words: &[&str], line: usize) -> Result<Effect, ParseError> {
        match *words {
            ["start" | "stop" | "str" | "stp" | "restart" | "sleep" | "delay" | "quit", ..] => {
                return self.run_control(words).map(|()| Effect::Shapes);
            }
            // `save` writes this heading of Lua's into a command script too.
            ["--", "rnd", _] => {}
            // They set up the mode of `enable PORT rate`, which is refused.
            ["rate", _, _, ..] => {}
            ["rst"] => return self.command(&["reset", "all"], line),
            ["set", "ports_per_page", _] | ["pcap", "show" | "filter", ..] => {}
            ["enable" | "disable", "screen" | "mac_from_arp" | "clock_gettime"] => {}
            [verb @ ("set" | "range" | "enable" | "disable" | "reset"), list, ref rest @ ..] => {
                if !is_listed(self.number, list)? {
                    self.first_for_others.get_or_insert(line);
                    return Ok(Effect::Elsewhere);
                }
                self.addressed = true;
                return self.port.apply(verb, rest, line);
            }
            ["seq" | "sequence", _, list, ..] if !is_listed(self.number, list)? => {}
            ["seq" | "sequence", ..] => refuse!("hopbench has no sequences: use ranges, or --pcap"),
            ["load" | "script", ..] => refuse!("other files are not read: paste the commands in"),
            [first, ..] if first == "lua" || LUA.iter().any(|lua| first.starts_with(lua)) => {
                refuse!("this is Lua, and hopbench reads only Pktgen's command scripts")
            }
            [first, ..] if NOT_SHAPING.split_whitespace().any(|known| known == first) => {}
            _ => refuse!("hopbench does not know this command"),
        }
        Ok(Effect::None)
    }
}

/// Reads the script `text`, and returns the traffic that it sets up for Pktgen's port `number`.
pub fn read(text: &str, number: u8) -> Result<Script, ScriptError> {
    let mut reader = Reader {
        number,
        port: ScriptedPort::new(number),
        timeline: Timeline::default(),
        addressed: false,
        first_for_others: None,
        passed_over: Vec::new(),
    };
    let at = |line| move |ParseError(reason)| ScriptError { line, reason };
    let text = text.replace("\r\n", "\n").to_lowercase();
    let mut last = 0;
    for (line, text) in (1..).zip(text.split(['\n', '\r'])) {
        let command = text.split('#').next().unwrap_or_default();
        let words: Vec<&str> = command.split_whitespace().collect();
        let name = match words[..] {
            [] => continue,
            [verb @ ("set" | "range" | "enable" | "disable"), _, what, ..] => {
                format!("{verb} {what}")
            }
            [verb, ..] => verb.to_owned(),
        };
        last = line;
        let effect = reader.command(&words, line).map_err(at(line))?;
        if effect == Effect::None && !reader.passed_over.contains(&name) {
            reader.passed_over.push(name);
        }
        if words == ["quit"] {
            break;
        }
    }
    if last == 0 {
        return Err(ScriptError { line: 1, reason: "the script has no commands".into() });
    }
    if let Some(line) = reader.first_for_others
        && !reader.addressed
    {
        let reason = format!("no line is for port {number}: choose another with --pktgen-port");
        return Err(ScriptError { line, reason });
    }
    let (port, periods, note) = reader.timeline.close(reader.port).map_err(at(last))?;
    let (shape, mut notes) = port.shape()?;
    notes.extend(note.map(|note| format!("line {last}: {note}")));
    Ok(Script { shape, periods, passed_over: reader.passed_over, notes })
}
