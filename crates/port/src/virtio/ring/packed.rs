//! Packed virtqueues (2.8): one ring of descriptors, which the device overwrites as it uses them.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU16, AtomicU64};

use virtio_bindings::virtio_ring::{
    VRING_DESC_F_WRITE, VRING_PACKED_DESC_F_AVAIL, VRING_PACKED_DESC_F_USED,
    VRING_PACKED_EVENT_FLAG_DISABLE,
};

use super::{Areas, Offer, Ring, Used, Words};
use crate::mapping::Mapping;

const AVAILABLE: u64 = 1 << (48 + VRING_PACKED_DESC_F_AVAIL);
const USED: u64 = 1 << (48 + VRING_PACKED_DESC_F_USED);
const WRITE: u64 = (VRING_DESC_F_WRITE as u64) << 48;
const NO_EVENTS: u16 = (VRING_PACKED_EVENT_FLAG_DISABLE as u16).to_le();

pub(crate) struct Packed {
    /// Two words each: the address; then the length, the id and the flags.
    descriptors: Words<AtomicU64>,
    device_events: Words<AtomicU16>,
    size: u16,
    /// The position and second word of the first offer since the last `publish`, which writes that
    /// word. The device reads descriptors in order, so until then it sees none of the batch.
    held: Option<(u16, u64)>,
}

impl Packed {
    pub(in crate::virtio) fn new(memory: &Arc<Mapping>, areas: Areas) -> Packed {
        Words::<AtomicU16>::new(memory, areas.driver + 2, 1).at(0).store(NO_EVENTS, Relaxed);
        Packed {
            descriptors: Words::new(memory, areas.descriptors, 2 * usize::from(areas.size)),
            device_events: Words::new(memory, areas.device + 2, 1),
            size: areas.size,
            held: None,
        }
    }

    /// The wrap counter starts at 1, and flips with each lap.
    #[inline(always)]
    fn wrap_counter(&self, position: u16) -> bool {
        position & self.size == 0
    }

    #[inline(always)]
    fn second_word(&self, position: u16) -> &AtomicU64 {
        self.descriptors.at(2 * usize::from(position) + 1)
    }
}

impl Ring for Packed {
    #[inline(always)]
    fn offer(&mut self, position: u16, Offer { id, address, len, device_writes }: Offer) {
        let lap = if self.wrap_counter(position) { AVAILABLE } else { USED };
        let word =
            u64::from(len) | (u64::from(id) << 32) | lap | if device_writes { WRITE } else { 0 };
        self.descriptors.at(2 * usize::from(position)).store(address.to_le(), Relaxed);
        match self.held {
            None => self.held = Some((position, word)),
            Some(_) => self.second_word(position).store(word.to_le(), Relaxed),
        }
    }

    #[inline(always)]
    fn publish(&mut self, _position: u16) {
        if let Some((first, word)) = self.held.take() {
            self.second_word(first).store(word.to_le(), Release);
        }
    }

    #[inline(always)]
    fn wants_notice(&self) -> bool {
        self.device_events.at(0).load(Relaxed) != NO_EVENTS
    }

    #[inline(always)]
    fn look(&self, _position: u16) -> Option<u16> {
        None
    }

    #[inline(always)]
    fn used(&self, position: u16) -> Option<Used> {
        let word = u64::from_le(self.second_word(position).load(Acquire));
        let both = if self.wrap_counter(position) { AVAILABLE | USED } else { 0 };
        (word & (AVAILABLE | USED) == both)
            .then_some(Used { id: ((word >> 32) as u16).into(), len: word as u32 })
    }
}
