//! Passes buffers to a device on another thread, and back. The buffers are plain memory, so Miri finds a race on them if
//! an ordering is too weak.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::thread;
use std::time::{Duration, Instant};

use super::*;

const SIZE: u16 = 4;
const BUFFERS: u16 = 5 * SIZE;
const AREAS: Areas = Areas { size: SIZE, descriptors: 0, driver: 256, device: 512 };

fn wait<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(20);
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < deadline, "the other side has stopped");
        thread::yield_now();
    }
}

/// Adds one to the number in a buffer, which the caller has been handed.
fn count_in(memory: &Mapping, address: u64) -> u64 {
    // SAFETY: only the side that holds a buffer touches it.
    let number = unsafe { memory.place::<u64>(address as usize, 1).as_mut() };
    *number += 1;
    *number
}

fn split_device(memory: &Arc<Mapping>, position: u16) {
    let (driver, device) = (
        Words::<AtomicU16>::new(memory, AREAS.driver, 8),
        Words::<AtomicU16>::new(memory, AREAS.device, 2),
    );
    wait(|| (driver.at(1).load(Acquire) != position).then_some(()));
    let slot = usize::from(position % SIZE);
    let id = driver.at(2 + slot).load(Relaxed);
    count_in(memory, Words::<AtomicU64>::new(memory, 0, 8).at(2 * usize::from(id)).load(Relaxed));
    Words::<AtomicU32>::new(memory, AREAS.device + 4, 8).at(2 * slot).store(id.into(), Relaxed);
    device.at(1).store(position + 1, Release);
}

fn packed_device(memory: &Arc<Mapping>, position: u16) {
    let (words, first) = (Words::<AtomicU64>::new(memory, 0, 8), 2 * usize::from(position));
    let (available, used) = if position & SIZE == 0 { (0x0080, 0x8080) } else { (0x8000, 0) };
    let word = wait(|| {
        Some(words.at(first + 1).load(Acquire)).filter(|word| word >> 48 & 0x8080 == available)
    });
    count_in(memory, words.at(first).load(Relaxed));
    words.at(first + 1).store(word << 16 >> 16 | used << 48, Release);
}

fn check<R: Ring>(new: fn(&Arc<Mapping>, Areas) -> R, device: fn(&Arc<Mapping>, u16)) {
    let memory = Arc::new(Mapping::plain(4096));
    let (mut ring, address) = (new(&memory, AREAS), |id: u16| 1024 + 8 * u64::from(id));
    thread::scope(|scope| {
        scope.spawn(|| (0..BUFFERS).for_each(|position| device(&memory, position)));
        for first in (0..BUFFERS).step_by(2) {
            for position in [first, first + 1] {
                let id = position % SIZE;
                assert_eq!(count_in(&memory, address(id)), 2 * u64::from(position / SIZE) + 1);
                ring.offer(
                    position,
                    Offer { id, address: address(id), len: 8, device_writes: true },
                );
            }
            ring.publish(first + 2);
            for position in [first, first + 1] {
                let used =
                    wait(|| (ring.look(position) != Some(0)).then(|| ring.used(position))?);
                assert_eq!(used.id, u32::from(position % SIZE));
            }
        }
    });
}

#[test]
fn split_buffers_pass_across_threads() {
    check(Split::new, split_device);
}

#[test]
fn packed_buffers_pass_across_threads() {
    check(Packed::new, packed_device);
}
