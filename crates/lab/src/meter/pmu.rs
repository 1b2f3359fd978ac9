//! Counts the instructions of a side's threads with the CPU's own counters.
//!
//! Each switch to such a thread then costs more, so no time is measured meanwhile.

use std::fs::File;
use std::io::Read;
use std::os::fd::FromRawFd;

use perf_event_open_sys::bindings::{
    PERF_COUNT_HW_INSTRUCTIONS, PERF_FLAG_FD_CLOEXEC, PERF_FORMAT_TOTAL_TIME_ENABLED,
    PERF_FORMAT_TOTAL_TIME_RUNNING, PERF_TYPE_HARDWARE, perf_event_attr,
};
use perf_event_open_sys::perf_event_open;

/// One counter for each thread, in the kernel and in user space.
pub struct Counting(Vec<File>);

impl Counting {
    /// `None` if the host has no PMU, or does not let this process use it.
    pub fn instructions(threads: impl Iterator<Item = i32>) -> Option<Counting> {
        Counting::of(PERF_TYPE_HARDWARE, PERF_COUNT_HW_INSTRUCTIONS, threads)
    }

    fn of(type_: u32, event: u32, threads: impl Iterator<Item = i32>) -> Option<Counting> {
        let open = |thread| {
            let mut attributes = perf_event_attr {
                type_,
                size: size_of::<perf_event_attr>() as u32,
                config: event.into(),
                read_format: (PERF_FORMAT_TOTAL_TIME_ENABLED | PERF_FORMAT_TOTAL_TIME_RUNNING)
                    .into(),
                ..Default::default()
            };
            // SAFETY: `attributes` outlives the call, and nothing else owns the descriptor that it gives.
            unsafe {
                let file =
                    perf_event_open(&mut attributes, thread, -1, -1, PERF_FLAG_FD_CLOEXEC.into());
                (file >= 0).then(|| File::from_raw_fd(file))
            }
        };
        threads.map(open).collect::<Option<_>>().map(Counting)
    }

    /// `None` if a counter was off for some of its thread's time. That happens if others use the PMU too, or the thread
    /// ran on another kind of core.
    pub fn total(self) -> Option<u64> {
        let read = |mut file: File| {
            let mut words = [[0; 8]; 3];
            file.read_exact(words.as_flattened_mut()).ok()?;
            let [count, enabled_ns, running_ns] = words.map(u64::from_ne_bytes);
            (running_ns == enabled_ns).then_some(count)
        };
        self.0.into_iter().map(read).sum::<Option<u64>>().filter(|&total| total > 0)
    }
}

#[cfg(test)]
mod tests {
    use perf_event_open_sys::bindings::{PERF_COUNT_SW_CONTEXT_SWITCHES, PERF_TYPE_SOFTWARE};

    use super::*;

    /// An event of the kernel's stands in for the PMU's, which a virtual machine may lack.
    #[test]
    fn the_counts_of_the_threads_add_up() {
        let counting =
            Counting::of(PERF_TYPE_SOFTWARE, PERF_COUNT_SW_CONTEXT_SWITCHES, [0, 0].into_iter());
        (0..10).for_each(|_| std::thread::sleep(std::time::Duration::from_millis(1)));
        match counting {
            Some(counting) => assert!((20..100).contains(&counting.total().unwrap())),
            None => assert!(!rustix::process::geteuid().is_root()),
        }
    }
}
