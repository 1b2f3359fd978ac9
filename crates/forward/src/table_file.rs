//! Reads a forwarder's table. docs/forward.md has the format.

use std::net::IpAddr;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use hopbench_host::links;
use hopbench_model::choice::nearest;
use hopbench_model::error::{Error, Result};
use hopbench_model::source::{Source, items, key_name};
use hopbench_port::forward::{Entries, Link, MOST_INTERFACES, Mac, Prefix, Route, Table};
use ipnet::IpNet;
use macaddr::MacAddr6;
use toml::Spanned;
use toml::de::DeValue;
use toml_parser::lexer::TokenKind;

const MOST_ENTRIES: usize = 1_000_000;
/// The limit on TOML tokens: words, punctuation, spaces and line ends. A route with every key and a
/// comment has 35.
const MOST_TOKENS: usize = 45 * MOST_ENTRIES;
const MOST_BYTES: u64 = 150_000_000;

/// No router forwards to these, whatever its routes.
const NEVER_ROUTED: [&str; 9] = [
    "0.0.0.0/8",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "224.0.0.0/4",
    "255.255.255.255/32",
    "::/127",
    "fe80::/10",
    "ff00::/8",
    "::ffff:0:0/96",
];

type Value<'t> = Spanned<DeValue<'t>>;

struct Reader<'a> {
    source: &'a Source,
    links: Vec<Link>,
    entries: Entries,
}

fn prefix(net: IpNet) -> Prefix {
    Prefix { address: net.network(), len: net.prefix_len() }
}

/// Reads a table file. `bare` is a table with no entries, which has the ports that the file may
/// name.
pub fn read(path: &Path, bare: &Table) -> Result<Table> {
    let (links, mut entries) = parse(&Source::read(path, MOST_BYTES)?, bare.links.clone())?;
    let never = NEVER_ROUTED.iter().flat_map(|text| text.parse());
    // Send the host's own addresses and `NEVER_ROUTED` to the stack, so that a default route does
    // not capture them.
    entries.routes.extend(
        links::addresses()?
            .into_iter()
            .map(IpNet::from)
            .chain(never)
            .map(|net| (prefix(net), None)),
    );
    Ok(Table { links, entries: Some(Arc::new(entries)) })
}

/// Rejects a file with too many entries before it is parsed, as parsing takes over a kilobyte for
/// each entry. It counts in one pass, and stores nothing.
fn check_size(source: &Source) -> Result<()> {
    let (mut tables, mut last) = (0, TokenKind::Newline);
    for (nth, token) in toml_parser::Source::new(&source.text).lex().enumerate() {
        let opens_header =
            (last, token.kind()) == (TokenKind::LeftSquareBracket, TokenKind::LeftSquareBracket);
        tables += usize::from(opens_header || token.kind() == TokenKind::LeftCurlyBracket);
        last = token.kind();
        // Each port may have a TOML table too, which does not count as an entry.
        if tables > MOST_ENTRIES + MOST_INTERFACES || nth > MOST_TOKENS {
            return Err(Error::usage(format!("{} is too long: {}", source.name, limit())));
        }
    }
    Ok(())
}

fn limit() -> String {
    format!("a table has up to {MOST_ENTRIES} entries")
}

fn parse(source: &Source, links: Vec<Link>) -> Result<(Vec<Link>, Entries)> {
    check_size(source)?;
    let document = Spanned::new(0..0, DeValue::Table(source.parse()?));
    let mut reader = Reader { source, links, entries: Entries::default() };
    let [ports, macs, routes] = reader.fields(&document, ["ports", "mac", "route"])?;
    let [macs, routes] = [macs, routes].map(|list| list.map_or(&[][..], items));
    if let Some(past) = macs.iter().chain(routes).nth(MOST_ENTRIES) {
        return Err(source.error(past.span(), limit()));
    }
    reader.entries.written = macs.len() + routes.len();
    ports.iter().try_for_each(|ports| reader.ports(ports))?;
    macs.iter().try_for_each(|entry| reader.station(entry))?;
    routes.iter().try_for_each(|entry| reader.route(entry))?;
    Ok((reader.links, reader.entries))
}

impl Reader<'_> {
    /// The value of each of `keys` in a TOML table. Any other key is an error.
    fn fields<'v, 't, const N: usize>(
        &self,
        table: &'v Value<'t>,
        keys: [&str; N],
    ) -> Result<[Option<&'v Value<'t>>; N]> {
        let expected = || {
            self.source
                .error(table.span(), format!("expected a table with the keys {}", keys.join(", ")))
        };
        let mut fields = [None; N];
        for (key, value) in table.get_ref().as_table().ok_or_else(expected)? {
            let name = key_name(key.get_ref());
            let nth = keys
                .iter()
                .position(|known| *known == name)
                .ok_or_else(|| self.source.unknown_key(key, keys))?;
            if fields[nth].replace(value).is_some() {
                return Err(self.source.error(key.span(), format!("`{name}` is given twice")));
            }
        }
        Ok(fields)
    }

    /// The text of a required key's value, and its position in the file.
    fn needed(
        &self,
        entry: &Value,
        key: &str,
        value: Option<&Value>,
    ) -> Result<(String, Range<usize>)> {
        let value = value
            .ok_or_else(|| self.source.error(entry.span(), format!("this entry lacks `{key}`")))?;
        Ok((self.source.word(value)?.trim().into(), value.span()))
    }

    fn link(&self, (name, span): (String, Range<usize>)) -> Result<u16> {
        let found = self.links.iter().position(|link| link.name == name);
        found.map(|nth| nth as u16).ok_or_else(|| {
            let hint = nearest(&name, self.links.iter().map(|link| link.name.as_str()));
            self.source.error(
                span,
                format!("`{name}` is not one of the interfaces on the command line.{hint}"),
            )
        })
    }

    fn mac(&self, (text, span): (String, Range<usize>)) -> Result<Mac> {
        match text.parse::<MacAddr6>() {
            Ok(mac) if mac.is_unicast() => Ok(mac.into_array()),
            Ok(_) => Err(self.source.error(span, "broadcast and multicast always go to the stack")),
            Err(_) => Err(self.source.error(span, "expected a MAC, as in \"02:00:00:00:00:01\"")),
        }
    }

    /// An entry's VLAN, by default that of its link. If the link has a VLAN, any other is an error.
    fn vlan(&self, value: Option<&Value>, link: u16) -> Result<u16> {
        let Link { name, vlan: own, .. } = &self.links[usize::from(link)];
        let Some(value) = value else { return Ok(*own) };
        match self.source.word(value)?.trim().parse() {
            Ok(vlan @ 1..=4094) if *own == 0 || *own == vlan => Ok(vlan),
            Ok(1..=4094) => {
                Err(self.source.error(value.span(), format!("{name} carries only VLAN {own}")))
            }
            _ => Err(self
                .source
                .error(value.span(), "a VLAN is from 1 to 4094; leave it out for none")),
        }
    }

    fn ports(&mut self, ports: &Value) -> Result<()> {
        let expected =
            || self.source.error(ports.span(), "write [ports], and under it NAME = { vlan = 100 }");
        for (name, port) in ports.get_ref().as_table().ok_or_else(expected)? {
            let link = self.link((name.get_ref().to_string(), name.span()))?;
            let [vlan, default] = self.fields(port, ["vlan", "default"])?;
            let fallback =
                default.map(|_| self.link(self.needed(port, "default", default)?)).transpose()?;
            if fallback == Some(link) {
                return Err(self.source.error(name.span(), "a port cannot be its own default"));
            }
            let vlan = self.vlan(vlan, link)?;
            let link = &mut self.links[usize::from(link)];
            (link.vlan, link.fallback) = (vlan, fallback);
        }
        Ok(())
    }

    fn station(&mut self, entry: &Value) -> Result<()> {
        let [address, port, vlan] = self.fields(entry, ["address", "port", "vlan"])?;
        let link = self.link(self.needed(entry, "port", port)?)?;
        let address = self.needed(entry, "address", address)?;
        let key = (self.vlan(vlan, link)?, self.mac(address.clone())?);
        match self.entries.stations.insert(key, link) {
            Some(other) if other != link => {
                let other = &self.links[usize::from(other)].name;
                Err(self
                    .source
                    .error(address.1, format!("in that VLAN, an earlier entry has it on {other}")))
            }
            _ => Ok(()),
        }
    }

    fn route(&mut self, entry: &Value) -> Result<()> {
        let [net, port, next_hop, vlan] =
            self.fields(entry, ["prefix", "port", "next-hop", "vlan"])?;
        let link = self.link(self.needed(entry, "port", port)?)?;
        let next_hop = self.mac(self.needed(entry, "next-hop", next_hop)?)?;
        let route = Some(Route { link, vlan: self.vlan(vlan, link)?, next_hop });
        let (text, span) = self.needed(entry, "prefix", net)?;
        let fault = match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Err(_) => "expected a prefix, as in \"198.19.0.0/16\" or \"2001:2::/48\"".into(),
            Ok(net) if net != net.trunc() => {
                format!("it has bits past its length. Did you mean `{}`?", net.trunc())
            }
            Ok(net) => match self.entries.routes.insert(prefix(net), route) {
                Some(other) if other != route => "an earlier entry routes it elsewhere".into(),
                _ => return Ok(()),
            },
        };
        Err(self.source.error(span, fault))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> Result<(Vec<Link>, Entries)> {
        let link = |name: &str| Link {
            name: name.into(),
            mac: [2; 6],
            vlan: 0,
            fallback: None,
            members: Vec::new(),
        };
        parse(
            &Source { name: "table".into(), text: text.into() },
            ["eth0", "eth1", "tap0"].map(link).into(),
        )
    }

    #[test]
    fn the_example_is_read_as_its_comments_say() {
        let (links, entries) = parsed(include_str!("../../../examples/table.toml")).unwrap();
        assert_eq!((links[2].vlan, links[2].fallback), (100, Some(0)));
        assert_eq!(entries.stations[&(100, [2, 1, 0, 0, 0, 0])], 2);
        let routes: Vec<_> = entries
            .routes
            .iter()
            .map(|(prefix, route)| (prefix.len, route.unwrap().vlan))
            .collect();
        assert_eq!((routes, entries.written), (vec![(16, 0), (64, 200)], 4));
    }

    #[test]
    fn spellings_that_people_use_are_alike() {
        let text = "MAC = { Address = '02-AB-00-00-00-01', port = ' eth1', vlan = '7' }\r\n\
                    route = [{ prefix = '198.19.0.1', port = 'eth0', next_hop = '02ab.0000.0002' }]";
        let (_, entries) = parsed(text).unwrap();
        assert_eq!(entries.stations[&(7, [2, 0xab, 0, 0, 0, 1])], 1);
        assert_eq!(entries.routes.keys().next().unwrap().len, 32);
    }

    #[test]
    fn a_fault_is_shown_at_its_line() {
        const MAC: &str = "[[mac]]\naddress = '02:00:00:00:00:01'";
        const ROUTE: &str = "[[route]]\nport = 'eth0'\nnext-hop = '02:00:00:00:00:01'";
        for (text, line, reason) in [
            (format!("{MAC}\nport = 'tap1'"), 3, "Did you mean `tap0`?"),
            (format!("{MAC}\nprot = 'tap0'"), 3, "Did you mean `port`?"),
            (format!("\n{MAC}"), 2, "lacks `port`"),
            (format!("{MAC}\nport = 'eth0'\nvlan = 4095"), 4, "from 1 to 4094"),
            (
                format!("{MAC}\nport = 'tap0'\nvlan = 8\n[ports]\ntap0.vlan = 7"),
                4,
                "carries only VLAN 7",
            ),
            (format!("{MAC}\nport = 'eth0'\n{MAC}\nport = 'eth1'"), 5, "has it on eth0"),
            (
                "mac = { address = 'ff:ff:ff:ff:ff:ff', port = 'eth0' }".into(),
                1,
                "always go to the stack",
            ),
            (format!("{ROUTE}\nprefix = '198.19.0.1/16'"), 4, "Did you mean `198.19.0.0/16`?"),
            (format!("{ROUTE}\nprefix = '198.19.0.0/33'"), 4, "expected a prefix"),
            ("[[routes]]".into(), 1, "Did you mean `route`?"),
            ("[ports]\neth0 = { default = 'eth0' }".into(), 2, "its own default"),
        ] {
            let message = parsed(&text).unwrap_err().message;
            assert!(
                message.contains(&format!("table:{line}:")) && message.contains(reason),
                "{message}"
            );
        }
    }
}
