//! Split virtqueues (2.7): a table of descriptors, a ring of those that are available, and a ring
//! of those that have been used.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicU32, AtomicU64};

use virtio_bindings::virtio_ring::{
    VRING_AVAIL_F_NO_INTERRUPT, VRING_DESC_F_WRITE, VRING_USED_F_NO_NOTIFY,
};

use super::{Areas, Offer, Ring, Used, Words};
use crate::mapping::Mapping;

const FLAGS: usize = 0;
const INDEX: usize = 1;

pub(crate) struct Split {
    /// Two words each: the address; then the length, the flags and the next.
    descriptors: Words<AtomicU64>,
    driver: Words<AtomicU16>,
    available: Words<AtomicU16>,
    device: Words<AtomicU16>,
    /// Two words each: the id and the length.
    used: Words<AtomicU32>,
}

impl Split {
    pub(in crate::virtio) fn new(memory: &Arc<Mapping>, areas: Areas) -> Split {
        let size = usize::from(areas.size);
        let ring = Split {
            descriptors: Words::new(memory, areas.descriptors, 2 * size),
            driver: Words::new(memory, areas.driver, 2),
            available: Words::new(memory, areas.driver + 4, size),
            device: Words::new(memory, areas.device, 2),
            used: Words::new(memory, areas.device + 4, 2 * size),
        };
        ring.driver.at(FLAGS).store((VRING_AVAIL_F_NO_INTERRUPT as u16).to_le(), Relaxed);
        ring
    }
}

impl Ring for Split {
    /// Writes only the words that have changed. Most are the same as on the previous lap, and not
    /// writing them keeps them in the device's cache.
    #[inline(always)]
    fn offer(&mut self, position: u16, Offer { id, address, len, device_writes }: Offer) {
        let flags = u64::from(if device_writes { VRING_DESC_F_WRITE } else { 0 });
        for (half, word) in [address, u64::from(len) | (flags << 32)].into_iter().enumerate() {
            let place = self.descriptors.at(2 * usize::from(id) + half);
            if place.load(Relaxed) != word.to_le() {
                place.store(word.to_le(), Relaxed);
            }
        }
        let place = self.available.at(position.into());
        if place.load(Relaxed) != id.to_le() {
            place.store(id.to_le(), Relaxed);
        }
    }

    #[inline(always)]
    fn publish(&mut self, position: u16) {
        self.driver.at(INDEX).store(position.to_le(), Release);
    }

    #[inline(always)]
    fn wants_notice(&self) -> bool {
        u16::from_le(self.device.at(FLAGS).load(Relaxed)) & VRING_USED_F_NO_NOTIFY as u16 == 0
    }

    #[inline(always)]
    fn look(&self, position: u16) -> Option<u16> {
        Some(u16::from_le(self.device.at(INDEX).load(Acquire)).wrapping_sub(position))
    }

    #[inline(always)]
    fn used(&self, position: u16) -> Option<Used> {
        let word =
            |half| u32::from_le(self.used.at(2 * usize::from(position) + half).load(Relaxed));
        Some(Used { id: word(0), len: word(1) })
    }
}
