//! Reads a forwarder's table. docs/forward.md has the format.

mod pieces;
mod reader;

use std::path::Path;
use std::sync::Arc;

use hopbench_host::links;
use hopbench_model::error::{Error, Result};
use hopbench_model::source::Source;
use hopbench_port::forward::{Entries, Link, MOST_INTERFACES, Table};
use ipnet::IpNet;
use pieces::Piece;
use reader::{Entry, Placed, Reader, prefix};

const MOST_ENTRIES: usize = 1_000_000;
/// The limit on TOML tokens: words, punctuation, spaces and line ends. A route with every key and a
/// comment has 35.
const MOST_TOKENS: usize = 45 * MOST_ENTRIES;
const MOST_BYTES: u64 = 150_000_000;

const MOST_THREADS: usize = 4;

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

/// Reads a piece with `read`. If that fails, it is read again at its own line, for the message.
fn in_piece<T>(
    file: &Source,
    piece: &Piece,
    links: &[Link],
    read: fn(&Reader) -> Result<T>,
) -> Result<T> {
    let behind = |lines| read(&Reader { source: &piece.source(file, lines), links });
    behind(0).or_else(|_| behind(piece.lines_before(file)))
}

/// The entries of each piece.
fn read_entries(file: &Source, pieces: &[Piece], links: &[Link]) -> Result<Vec<Vec<Placed>>> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    let read = |pieces: &[Piece]| -> Result<Vec<_>> {
        pieces.iter().map(|piece| in_piece(file, piece, links, |reader| reader.entries())).collect()
    };
    std::thread::scope(|scope| {
        let mut shares = pieces.chunks(pieces.len().div_ceil(threads));
        let own = shares.next().unwrap_or_default();
        let others: Vec<_> = shares.map(|share| scope.spawn(move || read(share))).collect();
        let mut all = read(own)?;
        for thread in others {
            all.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(all)
    })
}

/// An entry's piece, and its position in that.
type Position = (u32, u32, u32);

/// Puts the entries together, or says which contradicts an earlier one.
fn gather(pieces: Vec<Vec<Placed>>, links: &[Link]) -> Result<Entries, (Position, String)> {
    let (mut entries, mut routes) = (Entries::default(), Vec::new());
    let all = (0..).zip(pieces).flat_map(|(nth, own)| {
        own.into_iter().map(move |(entry, span)| (entry, (nth, span.start, span.end)))
    });
    for (entry, position) in all {
        entries.written += 1;
        match entry {
            _ if entries.written > MOST_ENTRIES => return Err((position, limit())),
            Entry::Route(prefix, route) => routes.push((prefix, position, route)),
            Entry::Station(key, link) => {
                if let Some(other) =
                    entries.stations.insert(key, link).filter(|&other| other != link)
                {
                    let other = &links[usize::from(other)].name;
                    return Err((
                        position,
                        format!("in that VLAN, an earlier entry has it on {other}"),
                    ));
                }
            }
        }
    }
    // To sort them first is several times quicker than to insert each.
    routes.sort_unstable_by_key(|&(prefix, position, _)| (prefix, position));
    if let Some(pair) =
        routes.windows(2).find(|pair| pair[0].0 == pair[1].0 && pair[0].2 != pair[1].2)
    {
        return Err((pair[1].1, "an earlier entry routes it elsewhere".into()));
    }
    Ok(Entries {
        routes: routes.into_iter().map(|(prefix, _, route)| (prefix, Some(route))).collect(),
        ..entries
    })
}

fn limit() -> String {
    format!("a table has up to {MOST_ENTRIES} entries")
}

/// The links with what the file says of them, and its entries.
pub fn parse(file: &Source, mut links: Vec<Link>) -> Result<(Vec<Link>, Entries)> {
    // `ports` and each port may have a TOML table too, which does not count as an entry.
    let pieces = pieces::cut(&file.text, MOST_ENTRIES + 1 + MOST_INTERFACES, MOST_TOKENS)
        .ok_or_else(|| Error::usage(format!("{} is too long: {}", file.name, limit())))?;
    for piece in pieces.iter().filter(|piece| piece.names_ports || pieces.len() == 1) {
        links = in_piece(file, piece, &links, |reader| reader.with_ports())?;
    }
    let entries = gather(read_entries(file, &pieces, &links)?, &links).map_err(
        |((nth, start, end), fault)| {
            let piece = &pieces[nth as usize];
            let lines = piece.lines_before(file);
            piece.source(file, lines).error(lines + start as usize..lines + end as usize, fault)
        },
    )?;
    Ok((links, entries))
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
        let (links, entries) = parsed(include_str!("../../../../examples/table.toml")).unwrap();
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
    fn a_long_table_reads_as_a_short_one_does() {
        let keys = |nth: u32| {
            [
                format!("address = '02:00:00:00:{:02x}:{:02x}'", nth / 256, nth % 256),
                "port = 'tap0'".into(),
            ]
        };
        let headed: String =
            (0..1000).map(|nth| format!("[[mac]] # [[\n{}\n", keys(nth).join("\n"))).collect();
        let inline: String =
            (0..1000).map(|nth| format!("{{ {} }}, # {{\n", keys(nth).join(", "))).collect();
        for (entries, line) in [(headed, 2999), (format!("'mac' = [\n{inline}]\n"), 1001)] {
            let text = entries + "[ports]\ntap0.vlan = 7\n";
            let stations = parsed(&text).unwrap().1.stations;
            assert!(stations.len() == 1000 && stations.keys().all(|key| key.0 == 7));
            let message = parsed(&text.replace("03:e7", "03:eg")).unwrap_err().message;
            assert!(message.contains(&format!("table:{line}:")), "{message}");
        }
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
