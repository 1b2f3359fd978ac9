//! Receives copies of an interface's frames through an AF_PACKET ring.
//!
//! The ring is `TPACKET_V2`, which hands over each frame at once. `TPACKET_V3` waits for a whole
//! block.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};

use libc::{SOL_PACKET, TP_STATUS_KERNEL, TP_STATUS_USER, TP_STATUS_VLAN_VALID, tpacket2_hdr};

use crate::abi::{PacketCounts, PacketRing};
use crate::mapping::Mapping;
use crate::{Interface, OpenError, Receive, option};

/// The room before a frame: the kernel's headers, and a VLAN tag.
const HEADROOM: usize = 128;
const TAG: usize = 4;
/// The most frames that one poll returns.
const BATCH: u32 = 256;
const MOST_BYTES: usize = 64 << 20;

pub struct PacketReceiver {
    ring: Mapping,
    socket: OwnedFd,
    slot_len: usize,
    slots: u32,
    next: u32,
    found: u32,
    dropped: u64,
}

impl PacketReceiver {
    /// `slots` is a power of two.
    pub fn open(interface: Interface, slots: u32) -> Result<PacketReceiver, OpenError> {
        let socket = super::socket()?;
        let slot_len = (HEADROOM + interface.longest).next_power_of_two().max(2048);
        let slots = slots.min((MOST_BYTES / slot_len) as u32);
        let (len, block) = (slot_len * slots as usize, slot_len.max(1 << 16));
        let request = PacketRing {
            block_size: block as u32,
            blocks: (len / block) as u32,
            frame_size: slot_len as u32,
            frames: slots,
        };
        let version = libc::tpacket_versions::TPACKET_V2 as i32;
        let ring = option::set(&socket, SOL_PACKET, libc::PACKET_VERSION, &version)
            .and_then(|()| option::set(&socket, SOL_PACKET, libc::PACKET_IGNORE_OUTGOING, &1))
            .and_then(|()| option::set(&socket, SOL_PACKET, libc::PACKET_RESERVE, &(TAG as u32)))
            .and_then(|()| option::set(&socket, SOL_PACKET, libc::PACKET_RX_RING, &request))
            .and_then(|()| Mapping::of(socket.as_fd(), 0, len))
            .map_err(OpenError::system("make the AF_PACKET ring"))?;
        super::bind(&socket, interface, libc::ETH_P_ALL as u16)?;
        Ok(PacketReceiver { ring, socket, slot_len, slots, next: 0, found: 0, dropped: 0 })
    }

    #[inline]
    fn offset(&self, slot: u32) -> usize {
        (slot & (self.slots - 1)) as usize * self.slot_len
    }

    #[inline]
    fn status(&self, slot: u32) -> &AtomicU32 {
        // SAFETY: a slot begins with its status, which both sides access as one word.
        unsafe { self.ring.place(self.offset(slot), 1).as_ref() }
    }
}

impl Receive for PacketReceiver {
    #[inline]
    fn poll(&mut self) -> io::Result<u32> {
        let is_ours = |&ahead: &u32| {
            self.status(self.next.wrapping_add(ahead)).load(Ordering::Acquire) & TP_STATUS_USER != 0
        };
        self.found = (0..BATCH).take_while(is_ours).count() as u32;
        Ok(self.found)
    }

    #[inline]
    fn receive(&mut self, mut observe: impl FnMut(&[u8])) {
        for _ in 0..std::mem::take(&mut self.found) {
            let offset = self.offset(self.next);
            // SAFETY: the kernel leaves the slot alone until its status is set back.
            let header = unsafe { self.ring.place::<tpacket2_hdr>(offset, 1).read() };
            let (start, len) = (usize::from(header.tp_mac) - TAG, TAG + header.tp_snaplen as usize);
            let place = self.ring.place::<u8>(offset + start, len);
            // SAFETY: likewise, and `place` checked the range.
            let frame = unsafe { std::slice::from_raw_parts_mut(place.as_ptr(), len) };
            // The kernel has stripped the VLAN tag. Put it back, as flows may differ only in their
            // VLAN.
            let is_tagged = header.tp_status & TP_STATUS_VLAN_VALID != 0 && len >= 16;
            if is_tagged {
                frame.copy_within(TAG..16, 0);
                frame[12..14].copy_from_slice(&header.tp_vlan_tpid.to_be_bytes());
                frame[14..16].copy_from_slice(&header.tp_vlan_tci.to_be_bytes());
            }
            observe(&frame[if is_tagged { 0 } else { TAG }..]);
            self.status(self.next).store(TP_STATUS_KERNEL, Ordering::Release);
            self.next = self.next.wrapping_add(1);
        }
    }

    fn dropped(&mut self) -> io::Result<u64> {
        // Reading the counts resets them.
        let counts: PacketCounts = option::get(&self.socket, SOL_PACKET, libc::PACKET_STATISTICS)?;
        self.dropped += u64::from(counts.drops);
        Ok(self.dropped)
    }
}
