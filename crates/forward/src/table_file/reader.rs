//! Reads the ports and the entries in one piece of a table.

use std::borrow::Cow;
use std::net::IpAddr;
use std::ops::Range;

use hopbench_model::choice::nearest;
use hopbench_model::error::Result;
use hopbench_model::source::{Source, items, key_name};
use hopbench_port::forward::{Link, Mac, Prefix, Route};
use ipnet::IpNet;
use macaddr::MacAddr6;
use toml::Spanned;
use toml::de::DeValue;

type Value<'t> = Spanned<DeValue<'t>>;
/// A value's text, and its position in the piece.
type Word<'v> = (Cow<'v, str>, Range<usize>);

pub(super) enum Entry {
    /// A VLAN and a MAC, with their link.
    Station((u16, Mac), u16),
    Route(Prefix, Route),
}

/// An entry, with the position of its address in the piece.
pub(super) type Placed = (Entry, Range<u32>);

pub(super) struct Reader<'a> {
    pub source: &'a Source,
    pub links: &'a [Link],
}

pub(super) fn prefix(net: IpNet) -> Prefix {
    Prefix { address: net.network(), len: net.prefix_len() }
}

fn placed(entry: Entry, span: Range<usize>) -> Result<Placed> {
    Ok((entry, span.start as u32..span.end as u32))
}

impl Reader<'_> {
    /// The links, with what the piece says of them.
    pub fn with_ports(&self) -> Result<Vec<Link>> {
        let document = Spanned::new(0..0, DeValue::Table(self.source.parse()?));
        let [ports, ..] = self.fields(&document, ["ports", "mac", "route"])?;
        ports.map_or(Ok(self.links.into()), |ports| self.ports(ports))
    }

    pub fn entries(&self) -> Result<Vec<Placed>> {
        let document = Spanned::new(0..0, DeValue::Table(self.source.parse()?));
        let [_, macs, routes] = self.fields(&document, ["ports", "mac", "route"])?;
        let [macs, routes] = [macs, routes].map(|list| list.map_or(&[][..], items));
        macs.iter()
            .map(|entry| self.station(entry))
            .chain(routes.iter().map(|entry| self.route(entry)))
            .collect()
    }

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
            let place = |name: &str| keys.iter().position(|known| *known == name);
            let nth = place(key.get_ref())
                .or_else(|| place(&key_name(key.get_ref())))
                .ok_or_else(|| self.source.unknown_key(key, keys))?;
            if fields[nth].replace(value).is_some() {
                return Err(self
                    .source
                    .error(key.span(), format!("`{}` is given twice", keys[nth])));
            }
        }
        Ok(fields)
    }

    /// The text of a required key's value, and its position in the file.
    fn needed<'v>(&self, entry: &Value, key: &str, value: Option<&'v Value>) -> Result<Word<'v>> {
        let value = value
            .ok_or_else(|| self.source.error(entry.span(), format!("this entry lacks `{key}`")))?;
        let text = value.get_ref().as_str().map(|text| Ok(text.trim().into()));
        Ok((text.unwrap_or_else(|| self.source.word(value).map(Cow::Owned))?, value.span()))
    }

    fn link(&self, (name, span): Word) -> Result<u16> {
        let found = self.links.iter().position(|link| link.name == name);
        found.map(|nth| nth as u16).ok_or_else(|| {
            let hint = nearest(&name, self.links.iter().map(|link| link.name.as_str()));
            self.source.error(
                span,
                format!("`{name}` is not one of the interfaces on the command line.{hint}"),
            )
        })
    }

    fn mac(&self, (text, span): Word) -> Result<Mac> {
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

    fn ports(&self, ports: &Value) -> Result<Vec<Link>> {
        let mut links = self.links.to_vec();
        let expected =
            || self.source.error(ports.span(), "write [ports], and under it NAME = { vlan = 100 }");
        for (name, port) in ports.get_ref().as_table().ok_or_else(expected)? {
            let link = self.link((name.get_ref().clone(), name.span()))?;
            let [vlan, default] = self.fields(port, ["vlan", "default"])?;
            let fallback =
                default.map(|_| self.link(self.needed(port, "default", default)?)).transpose()?;
            if fallback == Some(link) {
                return Err(self.source.error(name.span(), "a port cannot be its own default"));
            }
            let vlan = self.vlan(vlan, link)?;
            let link = &mut links[usize::from(link)];
            if link.vlan != 0 || link.fallback.is_some() {
                return Err(self
                    .source
                    .error(name.span(), format!("`{}` is given twice", link.name)));
            }
            (link.vlan, link.fallback) = (vlan, fallback);
        }
        Ok(links)
    }

    fn station(&self, entry: &Value) -> Result<Placed> {
        let [address, port, vlan] = self.fields(entry, ["address", "port", "vlan"])?;
        let link = self.link(self.needed(entry, "port", port)?)?;
        let address = self.needed(entry, "address", address)?;
        let key = (self.vlan(vlan, link)?, self.mac(address.clone())?);
        placed(Entry::Station(key, link), address.1)
    }

    fn route(&self, entry: &Value) -> Result<Placed> {
        let [net, port, next_hop, vlan] =
            self.fields(entry, ["prefix", "port", "next-hop", "vlan"])?;
        let link = self.link(self.needed(entry, "port", port)?)?;
        let next_hop = self.mac(self.needed(entry, "next-hop", next_hop)?)?;
        let route = Route { link, vlan: self.vlan(vlan, link)?, next_hop };
        let (text, span) = self.needed(entry, "prefix", net)?;
        let fault = match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Err(_) => "expected a prefix, as in \"198.19.0.0/16\" or \"2001:2::/48\"".into(),
            Ok(net) if net != net.trunc() => {
                format!("it has bits past its length. Did you mean `{}`?", net.trunc())
            }
            Ok(net) => return placed(Entry::Route(prefix(net), route), span),
        };
        Err(self.source.error(span, fault))
    }
}
