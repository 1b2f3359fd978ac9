//! Frames from a capture, sent as they are, over and over.

use crate::{FrameSize, Source};

/// Frames in one allocation.
#[derive(Debug, Default)]
pub struct Recording {
    bytes: Vec<u8>,
    lengths: Vec<u16>,
}

impl Recording {
    /// `frame` must be no longer than the largest size.
    pub fn push(&mut self, frame: &[u8]) {
        assert!(frame.len() <= FrameSize::MAX.buffer_len());
        self.bytes.extend(frame);
        self.lengths.push(frame.len() as u16);
    }

    pub fn count(&self) -> u64 {
        self.lengths.len() as u64
    }

    fn sizes(&self) -> impl Iterator<Item = FrameSize> {
        self.lengths.iter().map(|&len| FrameSize::holding(len.into()))
    }

    pub fn largest(&self) -> FrameSize {
        self.sizes().max().unwrap_or(FrameSize::MIN)
    }

    /// The smallest MTU that carries every frame.
    pub fn mtu(&self) -> usize {
        let mut replay = self.replay();
        let mtu = |frame: &[u8]| {
            FrameSize::holding(frame.len()).mtu(frame.get(12..14) == Some(&[0x81, 0]))
        };
        (0..self.count()).map(|_| mtu(replay.next_frame())).max().unwrap_or(0)
    }

    /// The mean size of a frame on the wire, in bits, with preamble and gap.
    pub fn wire_bits(&self) -> f64 {
        self.sizes().map(FrameSize::wire_bits).sum::<u64>() as f64 / self.count() as f64
    }

    /// The recording must not be empty.
    pub fn replay(&self) -> Replay<'_> {
        Replay { recording: self, index: 0, offset: 0 }
    }
}

pub struct Replay<'r> {
    recording: &'r Recording,
    index: usize,
    offset: usize,
}

impl<'r> Replay<'r> {
    #[inline]
    fn next_frame(&mut self) -> &'r [u8] {
        let Recording { bytes, lengths } = self.recording;
        if self.index == lengths.len() {
            (self.index, self.offset) = (0, 0);
        }
        let frame = &bytes[self.offset..][..lengths[self.index].into()];
        self.index += 1;
        self.offset += frame.len();
        frame
    }
}

impl Source for Replay<'_> {
    #[inline]
    fn write_next(&mut self, buffer: &mut [u8], _now: u64) -> usize {
        let frame = self.next_frame();
        buffer[..frame.len()].copy_from_slice(frame);
        frame.len()
    }
}
