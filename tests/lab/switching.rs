//! The forwarders' two implementations, frame by frame: the BPF program through
//! BPF_PROG_TEST_RUN, and the switch in user space.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use fastrand::Rng;
use hopbench_port::forward::Count::*;
use hopbench_port::forward::*;

use crate::pair::with_pair;
use crate::support::output_of;

crate::tests![
    each_kind_of_frame_meets_its_fate,
    both_forwarders_treat_any_frame_and_table_alike,
    each_entry_of_a_large_table_is_found_and_no_other,
];

const SLOTS: usize = 6;
const XDP_DROP: u32 = 1;
const XDP_PASS: u32 = 2;
const XDP_REDIRECT: u32 = 4;

/// The slot that a frame leaves from and its bytes, or why it does not.
type Outcome = Result<(usize, Vec<u8>), Count>;

fn make_interfaces() {
    for slot in (0..SLOTS).step_by(2) {
        output_of(&format!("ip link add p{slot} type veth peer name p{}", slot + 1));
    }
}

const fn mac(last: u8) -> Mac {
    [2, 0, 0, 0, 0, last]
}

/// Its own MAC ends in 0xa0 and its first slot.
fn link(slots: &[(usize, Role)], vlan: u16, fallback: Option<u16>) -> Link {
    let members =
        slots.iter().map(|&(slot, role)| Member { name: format!("p{slot}"), role }).collect();
    Link { name: String::new(), mac: mac(0xa0 + slots[0].0 as u8), vlan, fallback, members }
}

struct Both(Program, Switch);

impl Both {
    fn of(table: &Table) -> Both {
        Both(Program::load(table, None, false).unwrap(), Switch::new(table))
    }

    fn in_user_space(&self, slot: usize, frame: &[u8]) -> Outcome {
        let mut buffer = [&[0; ROOM], frame].concat();
        self.1.forward(slot, &mut buffer).map(|(out, start)| (out, buffer.split_off(start)))
    }

    /// What both do, which must be the same.
    #[track_caller]
    fn fate(&mut self, slot: usize, frame: &[u8]) -> Outcome {
        let before = self.0.counts().unwrap();
        let (action, left) = self.0.try_on(slot, frame).unwrap();
        let after = self.0.counts().unwrap();
        let rose = |slot: usize, count| after[slot][count] - before[slot][count] == 1;
        let fates = [Forwarded, Passed, Malformed, SamePort, LinkDown];
        let fates: Vec<Count> = fates.into_iter().filter(|&count| rose(slot, count)).collect();
        let outcome = match (action, &fates[..]) {
            (XDP_REDIRECT, [Forwarded]) => {
                Ok(((0..SLOTS).find(|&out| rose(out, Directed)).unwrap(), left))
            }
            (XDP_PASS, [Passed]) if left == frame => Err(Passed),
            (XDP_DROP, [reason @ (Malformed | SamePort | LinkDown)]) => Err(*reason),
            other => panic!("{other:?} for {frame:02x?}"),
        };
        assert_eq!(outcome, self.in_user_space(slot, frame), "slot {slot}: {frame:02x?}");
        outcome
    }
}

fn frame(to: Mac, from: Mac, tag: Option<u16>, (kind, payload): &(u16, Vec<u8>)) -> Vec<u8> {
    let words = tag.into_iter().flat_map(|tag| [0x8100, tag]).chain([*kind]);
    [to, from]
        .into_iter()
        .flatten()
        .chain(words.flat_map(u16::to_be_bytes))
        .chain(payload.clone())
        .collect()
}

/// With eight bytes of payload.
fn packet(to: IpAddr, hops: u8) -> (u16, Vec<u8>) {
    match to {
        IpAddr::V4(to) => {
            let mut header =
                [&[0x45, 0, 0, 28, 0, 0, 0, 0, hops, 17, 0, 0, 198, 18, 0, 1][..], &to.octets()]
                    .concat();
            let sum: u32 =
                header.chunks(2).map(|word| u32::from(word[0]) << 8 | u32::from(word[1])).sum();
            header[10..12].copy_from_slice(&(!((sum % 0xffff) as u16)).to_be_bytes());
            (0x0800, [header, vec![7; 8]].concat())
        }
        IpAddr::V6(to) => (
            0x86dd,
            [&[0x60, 0, 0, 0, 0, 8, 17, hops][..], &[1; 16], &to.octets(), &[7; 8]].concat(),
        ),
    }
}

fn each_kind_of_frame_meets_its_fate() {
    with_pair("", || {
        make_interfaces();
        let links = vec![
            link(&[(0, Role::Alone)], 0, None),
            link(&[(1, Role::Alone)], 100, Some(0)),
            link(&[(2, Role::Member), (3, Role::Member), (4, Role::Standby)], 0, None),
            link(&[(5, Role::Standby)], 0, None),
        ];
        let (guest, remote, hop, host) = (mac(1), mac(2), mac(3), mac(4));
        let route =
            |text: &str, len, route| (Prefix { address: text.parse().unwrap(), len }, route);
        let via = |link, vlan| Some(Route { link, vlan, next_hop: hop });
        let entries = Entries {
            stations: [((100, guest), 1), ((200, remote), 2), ((0, remote), 3), ((0, mac(6)), 2)]
                .into_iter()
                .collect(),
            routes: [
                route("198.18.0.0", 15, via(0, 0)),
                route("198.19.0.0", 16, via(1, 100)),
                route("198.19.0.9", 32, None),
                route("2001:2::", 48, via(0, 7)),
            ]
            .into(),
            written: 0,
        };
        let mut both = Both::of(&Table { links: links.clone(), entries: Some(Arc::new(entries)) });
        let data = &(0x88b5, vec![9; 46]);

        // The tag comes off on the way to a guest and goes on again, and a trunk keeps it as it is.
        assert_eq!(
            both.fate(0, &frame(guest, host, Some(0xa000 | 100), data)),
            Ok((1, frame(guest, host, None, data)))
        );
        assert_eq!(
            both.fate(1, &frame(host, guest, None, data)),
            Ok((0, frame(host, guest, Some(100), data)))
        );
        let only_priority = frame(mac(6), host, Some(0xa000), data);
        assert_eq!(both.fate(0, &only_priority), Ok((2, only_priority.clone())));
        for (source, member) in [(mac(4), 2), (mac(5), 3)] {
            let tagged = frame(remote, source, Some(0xa000 | 200), data);
            assert_eq!(both.fate(0, &tagged), Ok((member, tagged.clone())));
        }
        assert_eq!(both.fate(3, &frame(guest, host, Some(100), data)).unwrap().0, 1);

        let (router, ip) = (mac(0xa0), |text: &str, hops| packet(text.parse().unwrap(), hops));
        for (to, slot, tag) in
            [("198.18.5.5", 0, None), ("198.19.0.1", 1, None), ("2001:2::5", 0, Some(7))]
        {
            let routed = frame(hop, mac(0xa0 + slot as u8), tag, &ip(to, 63));
            assert_eq!(both.fate(0, &frame(router, host, None, &ip(to, 64))), Ok((slot, routed)));
        }

        let mut bad_sum = frame(router, host, None, &ip("198.18.5.5", 64));
        bad_sum[24] ^= 1;
        let whole = frame(router, host, None, &ip("2001:2::5", 64));
        for (slot, frame, fate) in [
            (0, frame([0xff; 6], host, Some(100), &(0x0806, vec![0; 28])), Passed),
            (1, frame([0xff; 6], guest, None, data), Passed),
            (2, frame([1, 0x80, 0xc2, 0, 0, 2], host, None, &(0x8809, vec![1; 110])), Passed),
            (0, frame(guest, host, Some(101), data), Passed),
            (0, frame(guest, host, None, data), Passed),
            (1, frame(remote, guest, Some(200), data), Passed),
            (4, frame(guest, host, Some(100), data), Passed),
            (0, frame(router, host, None, data), Passed),
            (0, frame(router, host, None, &ip("198.19.0.9", 64)), Passed),
            (0, frame(router, host, None, &ip("198.20.0.1", 64)), Passed),
            (0, frame(router, host, None, &ip("198.18.5.5", 1)), Passed),
            (1, frame(guest, guest, None, data), SamePort),
            (0, frame(remote, host, None, data), LinkDown),
            (0, frame(guest, host, Some(100), data)[..17].into(), Malformed),
            (0, bad_sum, Malformed),
            (0, whole[..whole.len() - 1].into(), Malformed),
            (0, whole[..30].into(), Malformed),
        ] {
            assert_eq!(both.fate(slot, &frame), Err(fate), "{frame:02x?}");
        }
        // The kernel runs no program on less than a header.
        (0..14).for_each(|len| assert_eq!(both.in_user_space(0, &whole[..len]), Err(Malformed)));

        let joined =
            vec![link(&[(0, Role::Alone)], 0, Some(1)), link(&[(1, Role::Alone)], 0, Some(0))];
        let mut both = Both::of(&Table { links: joined, entries: None });
        let broadcast = frame([0xff; 6], host, Some(5), data);
        assert_eq!(
            [0, 1].map(|slot| both.fate(slot, &broadcast)),
            [1, 0].map(|slot| Ok((slot, broadcast.clone())))
        );
    });
}

/// Few of its bits are free, so that prefixes nest and addresses fall in them.
fn any_prefix(random: &mut Rng, is_whole: bool) -> Prefix {
    let is_ipv6 = random.bool();
    let width = if is_ipv6 { 128 } else { 32 };
    let len =
        if is_whole { width } else { random.choice([0, 1, 2, 9, 16, width - 1, width]).unwrap() };
    let free = 0xc0c1_0003 << 96 | 3;
    let bits = (random.u128(..) & free | if random.u8(..4) == 0 { !free } else { 0 })
        & !u128::MAX.checked_shr(len).unwrap_or(0);
    let address = if is_ipv6 {
        IpAddr::from(bits.to_be_bytes())
    } else {
        IpAddr::from(((bits >> 96) as u32).to_be_bytes())
    };
    Prefix { address, len: len as u8 }
}

fn any_table(random: &mut Rng) -> Table {
    let groups: [&[usize]; 4] = [&[0], &[1], &[2], &[3, 4, 5]];
    let link = |slots: &[usize]| {
        let role = |random: &mut Rng| match slots.len() {
            1 => Role::Alone,
            _ if random.bool() => Role::Member,
            _ => Role::Standby,
        };
        let slots: Vec<_> = slots.iter().map(|&slot| (slot, role(random))).collect();
        link(&slots, random.choice([0, 0, 1, 2]).unwrap(), random.bool().then(|| random.u16(..4)))
    };
    let links = groups.map(link).into();
    let mut entries = Entries::default();
    for _ in 0..random.u8(..24) {
        entries.stations.insert((random.u16(..3), mac(random.u8(..6))), random.u16(..4));
        let route =
            Route { link: random.u16(..4), vlan: random.u16(..3), next_hop: mac(random.u8(..)) };
        entries.routes.insert(any_prefix(random, false), (random.u8(..5) > 0).then_some(route));
    }
    Table { links, entries: (random.u8(..8) > 0).then(|| Arc::new(entries)) }
}

fn any_frame(random: &mut Rng, own: Mac) -> Vec<u8> {
    let to = [own, own, mac(random.u8(..6)), mac(random.u8(..)), [0xff; 6]][random.usize(..5)];
    let tag = random.bool().then(|| random.u16(..3) | random.u16(..) << 12);
    let mut payload =
        packet(any_prefix(random, true).address, random.choice([0, 1, 2, 64, 255]).unwrap());
    if random.u8(..8) == 0 {
        payload.0 = random.choice([0x0800, 0x0806, 0x8100, 0x86dd, 0x8809, 0x88a8]).unwrap();
    }
    let mut frame = frame(to, mac(random.u8(..)), tag, &payload);
    match random.u8(..8) {
        0 => frame.truncate(random.usize(14..frame.len())),
        1 => frame[random.usize(..42)] = random.u8(..),
        2 => frame.resize(random.usize(60..1500), 5),
        _ => {}
    }
    frame
}

fn both_forwarders_treat_any_frame_and_table_alike() {
    with_pair("", || {
        make_interfaces();
        let (mut random, mut seen) = (Rng::with_seed(2544), BTreeMap::<String, u32>::new());
        for _ in 0..60 {
            let table = any_table(&mut random);
            let mut both = Both::of(&table);
            for _ in 0..500 {
                let slot = random.usize(..SLOTS);
                let frame = any_frame(&mut random, table.links[slot.min(3)].mac);
                let kind = match both.fate(slot, &frame) {
                    Ok((_, left)) => format!(
                        "{:?}, routed: {}",
                        left.len().cmp(&frame.len()),
                        left[..12] != frame[..12]
                    ),
                    Err(fate) => format!("{fate:?}"),
                };
                *seen.entry(kind).or_default() += 1;
            }
        }
        // Four ways not to be forwarded; and a tag put on, left or taken off, routed or not.
        assert!(seen.len() == 10 && seen.values().all(|&frames| frames > 10), "{seen:?}");
    });
}

fn each_entry_of_a_large_table_is_found_and_no_other() {
    with_pair("", || {
        make_interfaces();
        let (mut random, mut entries) = (Rng::with_seed(2544), Entries::default());
        for nth in 0..100_000u32 {
            let [_, a, b, c] = nth.to_be_bytes();
            // Half count up, as a hypervisor's do.
            let station = [2, if nth % 2 == 0 { 1 } else { random.u8(1..) }, 0, a, b, c];
            entries.stations.insert((0, station), random.u16(1..4));
            let (address, len) = match random.bool() {
                true => (IpAddr::from((random.u32(..) << 1).to_be_bytes()), 32),
                false => (IpAddr::from((random.u128(..) << 1).to_be_bytes()), 128),
            };
            let route = Route { link: random.u16(1..4), vlan: 0, next_hop: mac(random.u8(..)) };
            entries.routes.insert(Prefix { address, len }, Some(route));
        }
        let entries = Arc::new(entries);
        let links = (0..4).map(|slot| link(&[(slot, Role::Alone)], 0, None)).collect();
        let links =
            [links, vec![link(&[(4, Role::Standby), (5, Role::Standby)], 0, None)]].concat();
        let mut both = Both::of(&Table { links, entries: Some(entries.clone()) });
        let mut exit =
            |to, payload| both.fate(0, &frame(to, mac(0), None, &payload)).map(|way| way.0);

        for (&(_, mut station), &link) in entries.stations.iter().step_by(10) {
            assert_eq!(exit(station, (0x88b5, vec![0; 46])), Ok(link.into()));
            station[2] = 1;
            assert_eq!(exit(station, (0x88b5, vec![0; 46])), Err(Passed));
        }
        for (&Prefix { address, .. }, route) in entries.routes.iter().step_by(10) {
            assert_eq!(exit(mac(0xa0), packet(address, 64)), Ok(route.unwrap().link.into()));
            let next = match address {
                IpAddr::V4(address) => IpAddr::from((address.to_bits() + 1).to_be_bytes()),
                IpAddr::V6(address) => IpAddr::from((address.to_bits() + 1).to_be_bytes()),
            };
            assert_eq!(exit(mac(0xa0), packet(next, 64)), Err(Passed));
        }
    });
}
