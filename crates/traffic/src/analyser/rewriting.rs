//! Compares a packet's addresses and ports with those that were sent. Valid checksums do not prove that they are the same.

use crate::field::Field;
use crate::layout::Layout;
use crate::{HEAD, Source, Stream};

/// A datapath that translates shows it in so many frames. An end that it changes only later has been damaged.
const LEARNING_FRAMES: u32 = 256;

#[derive(Default)]
pub(super) struct Rewriting {
    /// Whether the source and the destination may differ, each in its address and its port.
    is_free: [bool; 2],
    frames_to_learn_from: u32,
    /// Those that were allowed to differ, and did.
    pub frames: u64,
}

impl Rewriting {
    pub fn learning() -> Rewriting {
        Rewriting { frames_to_learn_from: LEARNING_FRAMES, ..Rewriting::default() }
    }

    /// Whether the packet may be the one that was sent at `position`.
    #[inline(always)]
    pub fn allows(&mut self, sent: &mut Stream, packet: &[u8], got: Layout, position: u64) -> bool {
        let (mut head, own) = ([0; HEAD], sent.traffic().head.layout);
        sent.skip_to(position);
        let len = sent.write_next(&mut head, 0);
        if got.end(packet) - got.filler() != len - own.filler() {
            return false;
        }
        // These slices have lengths that are known at compile time, which makes the comparisons cheap.
        let differs = |field| {
            own.ipv6 != got.ipv6
                || !head[own.field(field).start..].starts_with(&packet[got.field(field)])
        };
        let changed = [
            differs(Field::SrcIp) || differs(Field::SrcPort),
            differs(Field::DstIp) || differs(Field::DstPort),
        ];
        if self.frames_to_learn_from > 0 {
            self.frames_to_learn_from -= 1;
            self.is_free = [0, 1].map(|end| self.is_free[end] || changed[end]);
        }
        let is_allowed = (0..2).all(|end| self.is_free[end] || !changed[end]);
        self.frames += u64::from(is_allowed && changed != [false; 2]);
        is_allowed
    }
}
