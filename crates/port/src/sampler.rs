//! Samples the stacks of whatever runs on one CPU, with perf_event_open.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use perf_event_open_sys::bindings::{
    PERF_CONTEXT_MAX, PERF_CONTEXT_USER, PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_SW_CPU_CLOCK,
    PERF_FLAG_FD_CLOEXEC, PERF_RECORD_SAMPLE, PERF_SAMPLE_CALLCHAIN, PERF_SAMPLE_TID,
    PERF_TYPE_HARDWARE, PERF_TYPE_SOFTWARE, perf_event_attr, perf_event_mmap_page,
};
use perf_event_open_sys::{ioctls, perf_event_open};

use crate::mapping::Mapping;

/// Nothing is read until the end, so this holds a whole trial's samples. The kernel drops those that do not fit.
const RING_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Clock {
    Cycles,
    Time,
}

/// Each list of addresses begins with the innermost.
#[derive(PartialEq, Eq, Hash)]
pub struct Stack {
    pub process: u32,
    pub thread: u32,
    pub kernel: Vec<u64>,
    pub user: Vec<u64>,
}

pub struct Sampler {
    file: OwnedFd,
    ring: Mapping,
}

impl Sampler {
    /// `period` is in the unit of the clock.
    pub fn start(cpu: usize, clock: Clock, period: u64) -> io::Result<Sampler> {
        let (type_, event) = match clock {
            Clock::Cycles => (PERF_TYPE_HARDWARE, PERF_COUNT_HW_CPU_CYCLES),
            Clock::Time => (PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CPU_CLOCK),
        };
        let mut attributes = perf_event_attr {
            type_,
            size: size_of::<perf_event_attr>() as u32,
            config: event.into(),
            sample_type: (PERF_SAMPLE_TID | PERF_SAMPLE_CALLCHAIN).into(),
            ..Default::default()
        };
        attributes.__bindgen_anon_1.sample_period = period;
        // SAFETY: `attributes` outlives the call, and nothing else owns the descriptor that it gives.
        let file = unsafe {
            match perf_event_open(&mut attributes, -1, cpu as i32, -1, PERF_FLAG_FD_CLOEXEC.into())
            {
                ..0 => return Err(io::Error::last_os_error()),
                file => OwnedFd::from_raw_fd(file),
            }
        };
        Ok(Sampler {
            ring: Mapping::of(file.as_fd(), 0, rustix::param::page_size() + RING_BYTES)?,
            file,
        })
    }

    pub fn pause(&self) {
        // SAFETY: the call takes no pointer.
        unsafe { ioctls::DISABLE(self.file.as_raw_fd(), 0) };
    }

    pub fn stop(self) -> Vec<Stack> {
        self.pause();
        let head =
            self.ring.place::<AtomicU64>(std::mem::offset_of!(perf_event_mmap_page, data_head), 1);
        // SAFETY: `place` checked both ranges. The kernel has written up to the head, and writes no more.
        let mut words = unsafe {
            let count = head.as_ref().load(Ordering::Acquire) as usize / 8;
            std::slice::from_raw_parts(
                self.ring.place::<u64>(rustix::param::page_size(), count).as_ptr(),
                count,
            )
        };
        let mut stacks = Vec::new();
        // A record's first word has its type in the lowest 32 bits, and its bytes in the highest 16.
        while let Some((record, rest)) = words
            .first()
            .and_then(|header| words.split_at_checked((header >> 48).max(8) as usize / 8))
        {
            if let [header, ids, _, chain @ ..] = record
                && *header as u32 == PERF_RECORD_SAMPLE
            {
                let (kernel, user) = chain.split_at(
                    chain.iter().position(|word| *word == PERF_CONTEXT_USER).unwrap_or(chain.len()),
                );
                let [kernel, user] = [kernel, user].map(|part| {
                    part.iter().copied().filter(|word| *word < PERF_CONTEXT_MAX).collect()
                });
                stacks.push(Stack {
                    process: *ids as u32,
                    thread: (ids >> 32) as u32,
                    kernel,
                    user,
                });
            }
            words = rest;
        }
        stacks
    }
}
