//! Sorts the lines of a user's file into flows, groups and meters, each as `ovs-ofctl` takes it.
//!
//! The file may be one for `add-flows` or `bundle`, the output of the `dump-` commands, or a script of `add-` commands.

use std::collections::HashSet;

use hopbench_model::plan::PortId;

/// Puts numbers in place of the words `port0`, `guest0` and so on.
pub(super) fn numbered(flows: &str, number: impl Fn(PortId) -> Option<usize>) -> String {
    let is_break = |c: char| !c.is_alphanumeric() && c != '_';
    let piece = |piece: &str| {
        let (word, rest) = piece.split_at(piece.find(is_break).unwrap_or(piece.len()));
        let nth = |prefix| word.strip_prefix(prefix)?.parse().ok();
        let port =
            nth("port").map(PortId::Uplink).or(nth("guest").map(PortId::Guest)).and_then(&number);
        port.map_or(piece.into(), |port| format!("{port}{rest}"))
    };
    // OVS prints names in quotes, and takes no number in them.
    flows.replace('"', "").split_inclusive(is_break).map(piece).collect()
}

/// Each has its line number.
pub type Lines = Vec<(usize, String)>;

#[derive(Default)]
pub struct FlowFile {
    /// One that does not add a flow begins with its keyword, such as `delete`.
    pub flows: Lines,
    pub groups: Lines,
    pub meters: Lines,
}

/// What a line of a script gives to `ovs-ofctl add-flow BRIDGE` and its kin.
fn argument(line: &str) -> Option<String> {
    let mut words = line.split_whitespace().skip_while(|word| !word.ends_with("ovs-ofctl")).skip(1);
    let mut plain = Vec::new();
    while let Some(word) = words.next() {
        match word {
            "-O" | "--protocols" => drop(words.next()),
            _ => plain.extend((!word.starts_with('-')).then_some(word)),
        }
    }
    let ["add-flow" | "add-group" | "add-meter", _bridge, rest @ ..] = &plain[..] else {
        return None;
    };
    Some(rest.join(" ").trim_matches('\'').into())
}

fn without<'l>(line: &'l str, keyword: &str) -> &'l str {
    line.strip_prefix(keyword)
        .filter(|rest| rest.starts_with(char::is_whitespace))
        .map_or(line, str::trim_start)
}

impl FlowFile {
    pub fn of(text: &str) -> FlowFile {
        let mut file = FlowFile::default();
        for (number, line) in (1..).zip(text.lines()) {
            let line = line.split('#').next().unwrap_or_default().trim();
            let argument = argument(line);
            let line = ["flow", "group", "add"]
                .into_iter()
                .fold(argument.as_deref().unwrap_or(line), without);
            let begins = |start: &str| line.starts_with(start);
            match file.meters.last_mut() {
                _ if line.is_empty() || begins("NXST_") || begins("OFPST_") => {}
                _ if line.contains("group_id=") => file.groups.push((number, line.into())),
                // `dump-meters` gives each band a line.
                Some((_, meter)) if begins("type=") => *meter += &format!(" {line}"),
                _ if begins("meter=") => file.meters.push((number, line.into())),
                _ => file.flows.push((number, line.into())),
            }
        }
        file
    }

    /// The first use of a group or a meter that the file does not define: its line, and the action.
    pub fn undefined(&self) -> Option<(usize, String)> {
        let id = |text: &str| text.split(|c: char| !c.is_ascii_digit()).next()?.parse::<u64>().ok();
        [("group", "group_id=", &self.groups), ("meter", "meter=", &self.meters)]
            .into_iter()
            .find_map(|(kind, key, lines)| {
                let defined: HashSet<u64> =
                    lines.iter().filter_map(|(_, line)| id(line.split_once(key)?.1)).collect();
                self.flows.iter().chain(&self.groups).find_map(|(number, line)| {
                    let actions = line
                        .split(kind)
                        .skip(1)
                        .filter_map(|rest| id(rest.strip_prefix([':', '='])?));
                    let missing = actions
                        .into_iter()
                        .find(|used| !defined.contains(used) && !line.starts_with("delete"))?;
                    Some((*number, format!("{kind}:{missing}")))
                })
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_of_ports_that_exist_are_replaced() {
        let number = |port| match port {
            PortId::Uplink(nth @ 0..2) => Some(nth as usize + 1),
            PortId::Guest(nth @ 0..2) => Some(nth as usize + 5),
            _ => None,
        };
        assert_eq!(
            numbered("in_port=\"port0\",actions=guest1,output:port2 # support1\nport1", number),
            "in_port=1,actions=6,output:port2 # support1\n2"
        );
    }

    #[test]
    fn each_form_that_people_have_is_sorted() {
        let file = FlowFile::of(
            "OFPST_METER_CONFIG reply (OF1.3) (xid=0x2):\nmeter=1 pktps bands=\ntype=drop rate=5\n\n\
             group add type=all,group_id=2,bucket=group=3\nadd ip,actions=meter:1,group:2 # group:9\n\
             sudo ovs-ofctl add-flow -O OpenFlow13 br-int 'arp,actions=drop'\nflow delete ip",
        );
        let texts = |lines: &Lines| {
            lines.iter().map(|(number, text)| format!("{number} {text}")).collect::<Vec<_>>()
        };
        assert_eq!(texts(&file.meters), ["2 meter=1 pktps bands= type=drop rate=5"]);
        assert_eq!(
            texts(&file.flows),
            ["6 ip,actions=meter:1,group:2", "7 arp,actions=drop", "8 delete ip"]
        );
        assert_eq!(file.undefined(), Some((5, "group:3".into())));
    }
}
