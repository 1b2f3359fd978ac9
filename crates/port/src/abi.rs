//! The kernel's structures that are passed as bytes, from linux/if_xdp.h and linux/if_packet.h.
//!
//! libc has them too. They are defined again so that zerocopy can prove at compile time that any
//! bytes are valid for them, and that they have no padding.

use zerocopy::{FromBytes, Immutable, IntoBytes};

/// `xdp_desc`: a frame, or a part of one, in a UMEM.
#[derive(Clone, Copy, FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct Descriptor {
    pub addr: u64,
    pub len: u32,
    pub options: u32,
}

/// `xdp_umem_reg`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct UmemRegistration {
    pub addr: u64,
    pub len: u64,
    pub chunk_size: u32,
    pub headroom: u32,
    pub flags: u32,
    pub tx_metadata_len: u32,
}

/// `xdp_ring_offset`: where the parts of a ring are in its mapping.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct RingOffsets {
    pub producer: u64,
    pub consumer: u64,
    pub desc: u64,
    pub flags: u64,
}

/// `xdp_mmap_offsets`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct SocketOffsets {
    pub receive: RingOffsets,
    pub transmit: RingOffsets,
    pub fill: RingOffsets,
    pub completion: RingOffsets,
}

/// `packet_mreq`.
#[derive(Default, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Membership {
    pub interface: u32,
    pub kind: u16,
    pub address_len: u16,
    pub address: [u8; 8],
}

/// `tpacket_req`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct PacketRing {
    pub block_size: u32,
    pub blocks: u32,
    pub frame_size: u32,
    pub frames: u32,
}

/// `tpacket_stats`.
#[derive(FromBytes, IntoBytes)]
#[repr(C)]
pub(crate) struct PacketCounts {
    pub packets: u32,
    pub drops: u32,
}
