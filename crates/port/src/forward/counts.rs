//! What became of the frames of one interface.

use std::ops::{AddAssign, Index, IndexMut};

/// The variants up to `Directed` must match `enum count` in bpf/forward.bpf.c.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Count {
    // Each received frame counts as exactly one of the variants before `Directed`, or as `NoEntry`.
    Forwarded,
    Passed,
    /// A runt, or a frame to be routed whose IP header is cut short or wrong.
    Malformed,
    /// Its destination is on the port that it came from.
    SamePort,
    /// No member of the bond is up, or the interface has gone.
    LinkDown,
    SocketFull,
    /// Forwarded to this interface. It was sent, unless it also counts as `RedirectFailed`,
    /// `RingFull` or `Refused`.
    Directed,
    /// Received, but its table entry was removed while it waited in an AF_XDP socket.
    NoEntry,
    RedirectFailed,
    RingFull,
    /// The driver dropped it on transmit.
    Refused,
}

pub(super) const IN_KERNEL: usize = Count::Directed as usize + 1;
pub(super) const ALL: usize = Count::Refused as usize + 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts(pub(super) [u64; ALL]);

impl Index<Count> for Counts {
    type Output = u64;

    #[inline]
    fn index(&self, count: Count) -> &u64 {
        &self.0[count as usize]
    }
}

impl IndexMut<Count> for Counts {
    #[inline]
    fn index_mut(&mut self, count: Count) -> &mut u64 {
        &mut self.0[count as usize]
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        self.0.iter_mut().zip(other.0).for_each(|(own, other)| *own += other);
    }
}
