//! bpf/forward.bpf.c, loaded with one table. A new table gets a new program, which replaces the old
//! one atomically on each interface.

use std::os::fd::{AsFd, AsRawFd};

use aya::maps::{Array, DevMap, IterableMap, Map, PerCpuArray, XskMap};
use aya::programs::links::FdLink;
use aya::programs::{TestRun, TestRunOptions, Xdp};
use aya::{Ebpf, EbpfLoader, include_bytes_aligned};

use super::arrays::Arrays;
use super::counts::IN_KERNEL;
use super::{Counts, Relays, Table};
use crate::{OpenError, xdp};

const NAME: &str = "hopbench_forward";

type Failure = Box<dyn std::error::Error + Send + Sync>;

fn map<'a, M: TryFrom<&'a mut Map>>(object: &'a mut Ebpf, name: &str) -> Result<M, M::Error> {
    object.map_mut(name).expect("the program has this map").try_into()
}

/// The start of the kernel's `bpf_attr`, as `BPF_MAP_UPDATE_BATCH` reads it.
#[repr(C)]
struct Batch {
    cursors: [u64; 2],
    keys: u64,
    values: u64,
    count: u32,
    map_fd: u32,
    flags: [u64; 2],
}

/// It takes one system call, as one for each of a million routes would take a second.
fn fill_array<V: aya::Pod>(object: &mut Ebpf, name: &str, values: &[V]) -> Result<(), Failure> {
    const UPDATE_BATCH: libc::c_int = 26;
    let array: Array<_, V> = map(object, name)?;
    let keys: Vec<u32> = (0..values.len() as u32).collect();
    let mut batch = Batch {
        cursors: [0; 2],
        keys: keys.as_ptr() as u64,
        values: values.as_ptr() as u64,
        count: keys.len() as u32,
        map_fd: array.map().fd().as_fd().as_raw_fd() as u32,
        flags: [0; 2],
    };
    // SAFETY: the kernel reads `count` keys and values, and `Array` has checked that the map's have those sizes.
    match unsafe { libc::syscall(libc::SYS_bpf, UPDATE_BATCH, &raw mut batch, size_of::<Batch>()) }
    {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error().into()),
    }
}

fn fill(
    object: &mut Ebpf,
    arrays: &Arrays,
    indices: &[u32],
    relays: Option<&Relays>,
) -> Result<(), Failure> {
    fill_array(object, "ingresses", &arrays.ingresses)?;
    fill_array(object, "egresses", &arrays.egresses)?;
    fill_array(object, "stations", &arrays.stations.all)?;
    fill_array(object, "ranges4", &arrays.ranges4)?;
    fill_array(object, "cells4", &arrays.directory4.cells)?;
    fill_array(object, "ranges6", &arrays.ranges6)?;
    fill_array(object, "routes", &arrays.routes)?;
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
    /// The ifindex of each slot, or 0 if its interface has gone.
    pub(super) indices: Vec<u32>,
    jumbo: bool,
}

impl Program {
    /// With `relays` it steers frames to their sockets, and else it redirects them.
    pub fn load(table: &Table, relays: Option<&Relays>, jumbo: bool) -> Result<Program, OpenError> {
        let indices: Vec<u32> = table
            .members()
            .map(|(_, member)| crate::interface::interface_index(&member.name).unwrap_or(0))
            .collect();
        let queues = relays.map_or(0, |relays| relays.most_queues);
        let arrays = Arrays::of(table, &indices);
        let constants = [
            ("is_cross_connect", u32::from(table.entries.is_none())),
            ("queues_per_slot", queues),
            ("ingress_modulus", arrays.ingresses.len() as u32),
            ("homes", arrays.stations.homes),
            ("reach", arrays.stations.reach),
            ("first_address4", arrays.directory4.first),
            ("cell_shift4", arrays.directory4.shift),
            ("last_cell4", arrays.directory4.cells.len() as u32 - 1),
            ("steps4", arrays.directory4.steps),
            ("range_count6", arrays.ranges6.len() as u32),
        ];

        let mut loader = EbpfLoader::new();
        for (name, value) in &constants {
            loader.override_global(name, value, true);
        }
        for (name, size) in [
            ("ingresses", arrays.ingresses.len()),
            ("egresses", arrays.egresses.len()),
            ("stations", arrays.stations.all.len()),
            ("ranges4", arrays.ranges4.len()),
            ("cells4", arrays.directory4.cells.len()),
            ("ranges6", arrays.ranges6.len()),
            ("routes", arrays.routes.len()),
            ("devices", indices.len()),
            ("sockets", indices.len() * queues as usize),
            ("counts", indices.len()),
        ] {
            loader.map_max_entries(name, size.max(1) as u32);
        }
        let mut object = loader
            .load(include_bytes_aligned!(concat!(env!("OUT_DIR"), "/forward.o")))
            .map_err(OpenError::bpf("load the forwarder"))?;
        fill(&mut object, &arrays, &indices, relays)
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

    /// Runs the program on `frame` with `BPF_PROG_TEST_RUN`, as if it had arrived at `slot`.
    /// Returns the XDP action and the resulting frame. Nothing is sent.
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
