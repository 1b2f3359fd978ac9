//! bpf/forward.bpf.c, loaded with one table. A new table gets a new program, which takes the old
//! one's place on an interface in one step.

use std::net::IpAddr;
use std::os::fd::AsRawFd;

use aya::maps::lpm_trie::Key;
use aya::maps::{Array, DevMap, HashMap, LpmTrie, Map, PerCpuArray, XskMap};
use aya::programs::links::FdLink;
use aya::programs::{TestRun, TestRunOptions, Xdp};
use aya::{Ebpf, EbpfLoader, include_bytes_aligned};

use super::counts::IN_KERNEL;
use super::{Counts, Entries, MOST_MEMBERS, Mac, Relays, Route, Table};
use crate::{OpenError, xdp};

const NO_LINK: u16 = 0xffff;
const NAME: &str = "hopbench_forward";

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// One of the program's structures: some numbers of 16 bits, and then a MAC.
fn record<const BYTES: usize>(numbers: impl IntoIterator<Item = u16>, mac: Mac) -> [u8; BYTES] {
    let mut bytes = numbers.into_iter().flat_map(u16::to_ne_bytes).chain(mac);
    std::array::from_fn(|_| bytes.next().expect("the structure has that length"))
}

fn map<'a, M: TryFrom<&'a mut Map>>(object: &'a mut Ebpf, name: &str) -> Result<M, M::Error> {
    object.map_mut(name).expect("the program has this map").try_into()
}

fn fill_links(object: &mut Ebpf, table: &Table, indices: &[u32]) -> Result<(), Failure> {
    for (slot, ((nth, member), &index)) in (0..).zip(table.members().zip(indices)) {
        let link = &table.links[usize::from(nth)];
        let numbers = [slot, nth, link.vlan, link.fallback.unwrap_or(NO_LINK), member.role as u16];
        map::<HashMap<_, u32, [u8; 16]>>(object, "ingresses")?.insert(
            index,
            record(numbers, link.mac),
            0,
        )?;
    }
    for (nth, link) in (0..).zip(&table.links) {
        let mut slots = table.senders(nth);
        let numbers = [link.vlan, slots.len() as u16];
        slots.resize(MOST_MEMBERS, 0);
        let egress = record(numbers.into_iter().chain(slots), link.mac);
        map::<Array<_, [u8; 26]>>(object, "egresses")?.set(nth.into(), egress, 0)?;
    }
    Ok(())
}

fn fill_entries(object: &mut Ebpf, entries: &Entries) -> Result<(), Failure> {
    let mut stations: HashMap<_, [u8; 8], u16> = map(object, "stations")?;
    for (&(vlan, mac), link) in &entries.stations {
        stations.insert(record([vlan], mac), link, 0)?;
    }
    for (prefix, route) in &entries.routes {
        let Route { link, vlan, next_hop } =
            route.unwrap_or(Route { link: NO_LINK, vlan: 0, next_hop: [0; 6] });
        let (len, route): (_, [u8; 10]) = (prefix.len.into(), record([link, vlan], next_hop));
        match prefix.address {
            IpAddr::V4(address) => map::<LpmTrie<_, _, [u8; 10]>>(object, "routes4")?.insert(
                &Key::new(len, address.octets()),
                route,
                0,
            ),
            IpAddr::V6(address) => map::<LpmTrie<_, _, [u8; 10]>>(object, "routes6")?.insert(
                &Key::new(len, address.octets()),
                route,
                0,
            ),
        }?;
    }
    Ok(())
}

fn fill(
    object: &mut Ebpf,
    table: &Table,
    indices: &[u32],
    relays: Option<&Relays>,
) -> Result<(), Failure> {
    fill_links(object, table, indices)?;
    table.entries.iter().try_for_each(|entries| fill_entries(object, entries))?;
    if let Some(relays) = relays {
        let mut sockets: XskMap<_> = map(object, "sockets")?;
        for (key, socket) in
            relays.sockets().filter(|(key, _)| indices[(key / relays.most_queues) as usize] != 0)
        {
            sockets.set(key, socket.as_raw_fd(), 0)?;
        }
    } else {
        let mut devices: DevMap<_> = map(object, "devices")?;
        for (slot, &index) in (0..).zip(indices).filter(|(_, index)| **index != 0) {
            devices.set(slot, index, None, 0)?;
        }
    }
    Ok(())
}

pub struct Program {
    object: Ebpf,
    /// Each slot's interface. That of one which has gone is 0.
    pub(super) indices: Vec<u32>,
    jumbo: bool,
}

impl Program {
    /// With `relays` it steers frames to their sockets, and else it redirects them.
    pub fn load(table: &Table, relays: Option<&Relays>, jumbo: bool) -> Result<Program, OpenError> {
        let indices: Vec<u32> = table
            .members()
            .map(|(_, member)| xdp::interface_index(&member.name).unwrap_or(0))
            .collect();
        let queues = relays.map_or(0, |relays| relays.most_queues);
        let is_cross_connect = u32::from(table.entries.is_none());
        let (stations, routes) =
            table.entries.as_ref().map_or((0, 0), |all| (all.stations.len(), all.routes.len()));

        let mut loader = EbpfLoader::new();
        for (name, size) in [
            ("ingresses", indices.len()),
            ("egresses", table.links.len()),
            ("stations", stations),
            ("routes4", routes),
            ("routes6", routes),
            ("devices", indices.len()),
            ("sockets", indices.len() * queues as usize),
            ("counts", indices.len()),
        ] {
            loader.map_max_entries(name, size.max(1) as u32);
        }
        let mut object = loader
            .override_global("is_cross_connect", &is_cross_connect, true)
            .override_global("queues_per_slot", &queues, true)
            .load(include_bytes_aligned!(concat!(env!("OUT_DIR"), "/forward.o")))
            .map_err(OpenError::bpf("load the forwarder"))?;
        fill(&mut object, table, &indices, relays)
            .map_err(|source| OpenError::Bpf { action: "fill the forwarder's maps", source })?;
        xdp::load(&mut object, NAME, jumbo)?;
        Ok(Program { object, indices, jumbo })
    }

    pub(super) fn xdp(&mut self) -> &mut Xdp {
        xdp::load(&mut self.object, NAME, self.jumbo).expect("it has been loaded")
    }

    pub(super) fn take_over(&mut self, link: FdLink) -> Result<FdLink, OpenError> {
        let program = self.xdp();
        let take = || -> Result<FdLink, Failure> {
            let id = program.attach_to_link(link.try_into()?)?;
            Ok(program.take_link(id)?.try_into()?)
        };
        take().map_err(|source| OpenError::Bpf { action: "replace the XDP program", source })
    }

    pub fn counts(&self) -> Result<Vec<Counts>, OpenError> {
        let failure = OpenError::bpf("read the forwarder's counts");
        let map = self.object.map("counts").expect("the program has this map");
        let map: PerCpuArray<_, [u64; IN_KERNEL]> = map.try_into().map_err(&failure)?;
        let of_slot = |slot: usize| {
            let mut counts = Counts::default();
            for of_cpu in map.get(&(slot as u32), 0).map_err(&failure)?.iter() {
                counts.0.iter_mut().zip(of_cpu).for_each(|(all, count)| *all += count);
            }
            Ok(counts)
        };
        (0..self.indices.len()).map(of_slot).collect()
    }

    /// Shows the program a frame, as though it had come in at `slot`, and gives its XDP action and
    /// the frame as it left it. Nothing is sent.
    pub fn try_on(&mut self, slot: usize, frame: &[u8]) -> Result<(u32, Vec<u8>), OpenError> {
        // struct xdp_md
        let context = [0, frame.len() as u32, 0, self.indices[slot], 0, 0].map(u32::to_ne_bytes);
        let mut out = vec![0; frame.len() + 64];
        let options = TestRunOptions {
            data_in: Some(frame),
            data_out: Some(&mut out),
            ctx_in: Some(context.as_flattened()),
            ..TestRunOptions::default()
        };
        let outcome = self.xdp().test_run(options).map_err(OpenError::bpf("try the forwarder"))?;
        out.truncate(outcome.data_size_out as usize);
        Ok((outcome.return_value, out))
    }
}
