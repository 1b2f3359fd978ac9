//! The single-producer, single-consumer rings that a socket shares with the kernel.
//!
//! Both indices run freely and wrap at 2^32. Each side publishes its own with a release store,
//! and reads the other's with an acquire load.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use zerocopy::{FromBytes, IntoBytes};

use crate::abi::RingOffsets;
use crate::mapping::Mapping;

/// A type that a ring can hold. Any bytes must be valid for it, as the kernel writes them, and it
/// must have no padding, as the kernel reads every byte.
pub(crate) trait Entry: FromBytes + IntoBytes + Copy {}

impl<T: FromBytes + IntoBytes + Copy> Entry for T {}

/// The memory of a ring.
pub(crate) struct Ring<T> {
    producer: NonNull<AtomicU32>,
    consumer: NonNull<AtomicU32>,
    flags: NonNull<AtomicU32>,
    entries: NonNull<T>,
    size: u32,
    _mapping: Arc<Mapping>,
}

// SAFETY: the pointers lead into the mapping, which moves with them.
unsafe impl<T: Send> Send for Ring<T> {}

impl<T: Entry> Ring<T> {
    pub fn new(mapping: Arc<Mapping>, offsets: &RingOffsets, size: u32) -> Ring<T> {
        assert!(size.is_power_of_two());
        Ring {
            producer: mapping.place(offsets.producer as usize, 1),
            consumer: mapping.place(offsets.consumer as usize, 1),
            flags: mapping.place(offsets.flags as usize, 1),
            entries: mapping.place(offsets.desc as usize, size as usize),
            size,
            _mapping: mapping,
        }
    }

    #[inline]
    fn word(&self, word: NonNull<AtomicU32>) -> &AtomicU32 {
        // SAFETY: `new` placed the word inside the mapping, and both sides access it atomically.
        unsafe { word.as_ref() }
    }

    #[inline]
    fn entry(&self, index: u32) -> NonNull<T> {
        // SAFETY: the masked index is below `size`, and `new` placed that many entries.
        unsafe { self.entries.add((index & (self.size - 1)) as usize) }
    }
}

/// Our end of a ring that the kernel reads: transmit or fill.
pub(crate) struct Producer<T> {
    ring: Ring<T>,
    next: u32,
}

impl<T: Entry> Producer<T> {
    pub fn new(ring: Ring<T>) -> Producer<T> {
        Producer { next: ring.word(ring.producer).load(Ordering::Relaxed), ring }
    }

    /// The entries that the other side has not taken yet.
    #[inline]
    pub fn pending(&self) -> u32 {
        self.next.wrapping_sub(self.ring.word(self.ring.consumer).load(Ordering::Acquire))
    }

    #[inline]
    pub fn room(&self) -> u32 {
        self.ring.size.saturating_sub(self.pending())
    }

    /// Publishes `entries` in one step. Panics if there is no room for them.
    #[inline]
    pub fn produce(&mut self, entries: impl Iterator<Item = T>) {
        let full_at = self.next.wrapping_add(self.room());
        for entry in entries {
            assert!(self.next != full_at, "the ring is full");
            // SAFETY: the other side leaves an entry alone until the producer index passes it.
            unsafe { self.ring.entry(self.next).write(entry) };
            self.next = self.next.wrapping_add(1);
        }
        self.ring.word(self.ring.producer).store(self.next, Ordering::Release);
    }

    /// Whether the kernel will only look at the ring after a system call.
    #[inline]
    pub fn needs_wakeup(&self) -> bool {
        self.ring.word(self.ring.flags).load(Ordering::Relaxed) & libc::XDP_RING_NEED_WAKEUP != 0
    }
}

/// Our end of a ring that the kernel writes: receive or completion.
pub(crate) struct Consumer<T> {
    ring: Ring<T>,
    next: u32,
    found: u32,
}

impl<T: Entry> Consumer<T> {
    pub fn new(ring: Ring<T>) -> Consumer<T> {
        Consumer { next: ring.word(ring.consumer).load(Ordering::Relaxed), found: 0, ring }
    }

    /// Looks for entries, and returns how many the next `consume` will give.
    #[inline]
    pub fn poll(&mut self) -> u32 {
        self.poll_up_to(self.ring.size)
    }

    #[inline]
    pub fn poll_up_to(&mut self, most: u32) -> u32 {
        let produced = self.ring.word(self.ring.producer).load(Ordering::Acquire);
        self.found = produced.wrapping_sub(self.next).min(most);
        self.found
    }

    /// Gives `take` the entries that `poll` found, then frees their places in one step.
    #[inline]
    pub fn consume(&mut self, mut take: impl FnMut(T)) {
        if self.found == 0 {
            return;
        }
        for _ in 0..std::mem::take(&mut self.found) {
            // SAFETY: the other side leaves a published entry alone until our index passes it.
            take(unsafe { self.ring.entry(self.next).read() });
            self.next = self.next.wrapping_add(1);
        }
        self.ring.word(self.ring.consumer).store(self.next, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::prelude::*;

    use super::*;

    const SIZE: u32 = 8;

    /// Both ends of one ring in plain shared memory, with their indices at `start`.
    fn pair(start: u32) -> (Producer<u64>, Consumer<u64>) {
        let memory = Arc::new(Mapping::plain(4096));
        let offsets = RingOffsets { producer: 0, consumer: 64, flags: 128, desc: 192 };
        let end = || Ring::new(memory.clone(), &offsets, SIZE);
        let ring = end();
        ring.word(ring.producer).store(start, Ordering::Relaxed);
        ring.word(ring.consumer).store(start, Ordering::Relaxed);
        (Producer::new(ring), Consumer::new(end()))
    }

    #[test]
    #[should_panic(expected = "the ring is full")]
    fn an_unread_entry_is_never_overwritten() {
        pair(0).0.produce(0..=u64::from(SIZE));
    }

    /// Miri finds a race on the entries if an ordering is too weak.
    #[test]
    fn entries_pass_across_threads() {
        const ENTRIES: u64 = 5 * SIZE as u64;
        let (mut producer, mut consumer) = pair(u32::MAX - 20);
        let producing = std::thread::spawn(move || {
            let mut values = 0..ENTRIES;
            while !values.is_empty() {
                producer.produce(values.by_ref().take(producer.room().min(3) as usize));
                std::thread::yield_now();
            }
        });
        let mut taken = Vec::new();
        let mut take = || {
            consumer.poll();
            consumer.consume(|value| taken.push(value));
        };
        while !producing.is_finished() {
            take();
            std::thread::yield_now();
        }
        // Only the join orders the last entries before this look.
        producing.join().unwrap();
        take();
        assert_eq!(taken, Vec::from_iter(0..ENTRIES));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_ring_is_a_queue_through_the_wrap_of_its_indices(
            turns in prop::collection::vec((0..=SIZE, 0..=SIZE, any::<bool>()), 1..60),
        ) {
            let (mut producer, mut consumer) = pair(u32::MAX - 20);
            let (mut model, mut values) = (VecDeque::new(), 0u64..);
            for (before_poll, after_poll, consume) in turns {
                let mut produce = |model: &mut VecDeque<u64>, wanted: u32| {
                    assert_eq!(producer.room(), SIZE - model.len() as u32);
                    let batch = values.by_ref().take(wanted.min(producer.room()) as usize);
                    producer.produce(batch.inspect(|&value| model.push_back(value)));
                };
                produce(&mut model, before_poll);
                let found = consumer.poll() as usize;
                prop_assert_eq!(found, model.len());
                produce(&mut model, after_poll);
                if consume {
                    let mut taken = Vec::new();
                    consumer.consume(|value| taken.push(value));
                    prop_assert_eq!(taken, model.drain(..found).collect::<Vec<_>>());
                }
            }
        }
    }
}
