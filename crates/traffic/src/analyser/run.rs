//! Recognises the next frame of a run, by comparing a few of its bytes with those of the frame before.
//!
//! The frames of a run were sent at one time and are found by one poll. Their headers have the same structure, and their
//! signatures differ by one in two bytes. The comparison is the same few vector instructions for every layout.

use std::ops::Range;

use crate::located::Located;

/// The EtherType, the tags, and the start of the outermost IP header.
const FRONT: Range<usize> = 12..28;
/// So many bytes end with the signature. In untagged IPv4 without options, they begin before the EtherType.
const BACK: usize = 48;
const LANES: usize = 16;

/// The front of a frame, and then its back.
type Compared = [[u8; LANES]; 4];

#[repr(C, align(64))]
pub(super) struct Run {
    last: Compared,
    /// The bits that must be equal.
    mask: Compared,
    /// What the last part gains with each frame, and the offsets of the counting bytes in it.
    steps: [u8; LANES],
    counting: [usize; 2],
    back: u16,
    /// The offset of the IP header's length, and the offset that it counts from.
    length: [u16; 2],
}

#[inline(always)]
fn compared(frame: &[u8], back: u16) -> Option<Compared> {
    let back = frame.get(back.into()..usize::from(back) + BACK)?.as_chunks().0;
    Some([*frame[FRONT].first_chunk()?, back[0], back[1], back[2]])
}

impl Run {
    /// No run yet, for frames whose signature is there.
    pub fn new(located: Located) -> Run {
        let layout = located.layout.shifted(located.shift);
        let (mut mask, back) = (vec![0; layout.filler()], layout.filler() - BACK);
        let mut keep = |at: usize, bits: &[u8]| mask[at..][..bits.len()].copy_from_slice(bits);
        (12..=located.link).step_by(4).for_each(|at| keep(at, &[0xff; 2]));
        keep(layout.ip, if layout.ipv6 { &[0xf0] } else { &[0xff, 0, 0, 0, 0, 0, 0x3f, 0xff] });
        keep(layout.protocol(), &[0xff]);
        keep(layout.payload(), &[0xff; 14][..layout.filler() - layout.payload()]);
        if layout.tcp {
            keep(layout.transport + 4, &[0xff; 8]);
            keep(layout.transport + 14, &[0xff, 0xff, 0, 0, 0xff, 0xff]);
        }
        let counting = layout.counting_bytes().map(|at| (at - back) % LANES);
        let mut steps = [0; LANES];
        (steps[counting[0]], steps[counting[1]]) = (1, u8::MAX);
        Run {
            last: Compared::default(),
            mask: compared(&mask, back as u16).expect("it is as long as the headers"),
            steps,
            counting,
            back: back as u16,
            length: <[usize; 2]>::from(layout.ip_length()).map(|at| at as u16),
        }
    }

    /// Takes the structure of the headers from a frame that has been parsed in full.
    #[inline(always)]
    pub fn learn_from(&mut self, frame: &[u8]) {
        self.last = compared(frame, self.back).expect("it has a signature");
    }

    /// Whether the frame has the EtherType and the kinds of tags of the frame before.
    #[inline(always)]
    pub fn has_link_of(&self, frame: &[u8]) -> bool {
        compared(frame, self.back).is_some_and(|got| {
            std::array::from_fn(|lane| self.differences(&got, 0, lane)) == [0; LANES]
        })
    }

    /// Whether [`Run::takes`] compares those too.
    #[inline(always)]
    pub fn back_has_link(&self) -> bool {
        usize::from(self.back) <= FRONT.start
    }

    #[inline(always)]
    fn differences(&self, got: &Compared, part: usize, lane: usize) -> u8 {
        (got[part][lane] ^ self.last[part][lane]) & self.mask[part][lane]
    }

    /// How many frames may follow the one that it has learnt from, before a counting byte would carry or borrow.
    #[inline(always)]
    pub fn followers(&self) -> u8 {
        let [up, down] = self.counting.map(|at| self.last[3][at % LANES]);
        down.min(!up)
    }

    /// Whether the frame is whole, and its back is that of the next of the run. If it is not, the run is over.
    #[inline(always)]
    pub fn takes(&mut self, frame: &[u8]) -> bool {
        let Some(got) = compared(frame, self.back) else { return false };
        let (at, from) = (usize::from(self.length[0]), self.length[1]);
        let Some(&[high, low]) = frame.get(at..at + 2) else { return false };
        self.last[3] =
            std::array::from_fn(|lane| self.last[3][lane].wrapping_add(self.steps[lane]));
        let differences = std::array::from_fn(|lane| {
            (1..4).fold(0, |all, part| all | self.differences(&got, part, lane))
        });
        differences == [0; LANES]
            && u16::from_ne_bytes([high, low]) == (frame.len() as u16).wrapping_sub(from).to_be()
    }
}
