//! The frames of a capture in memory.

use super::Timeline;
use crate::field::{Field, Values};
use crate::quantity::{ParseError, Speed};
use crate::{FrameSize, Source};

#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    pub time_ns: u64,
    start: u32,
    pub len: u32,
}

/// Frames in one allocation, of under 4 GB.
#[derive(Debug, Default)]
pub struct Recording {
    bytes: Vec<u8>,
    records: Vec<Record>,
    timeline: Option<Timeline>,
}

impl Recording {
    /// The longest frame that it holds. Only one of up to the largest size can be sent as it is.
    pub const LONGEST: usize = 1 << 17;

    /// The smallest MTU that carries a frame.
    pub fn mtu_of(frame: &[u8]) -> usize {
        frame.len().saturating_sub(if frame.get(12..14) == Some(&[0x81, 0]) { 18 } else { 14 })
    }

    /// `frame` must have an Ethernet header, and be no longer than `LONGEST`.
    pub fn push(&mut self, frame: &[u8], time_ns: u64) {
        assert!((14..=Recording::LONGEST).contains(&frame.len()));
        let start = self.bytes.len().try_into().expect("a recording is under 4 GB");
        self.records.push(Record { time_ns, start, len: frame.len() as u32 });
        self.bytes.extend(frame);
    }

    pub fn count(&self) -> u64 {
        self.records.len() as u64
    }

    #[inline]
    pub(super) fn frame(&self, index: usize) -> &[u8] {
        self.bytes_of(self.records[index])
    }

    pub(super) fn record(&self, index: usize) -> Record {
        self.records[index]
    }

    #[inline]
    pub(super) fn bytes_of(&self, Record { start, len, .. }: Record) -> &[u8] {
        &self.bytes[start as usize..start as usize + len as usize]
    }

    /// A capture of several queues or interfaces may be in another order.
    pub(super) fn in_order_of_time(mut self) -> Recording {
        self.records.sort_by_key(|record| record.time_ns);
        self
    }

    /// The same frames, to be sent with their gaps.
    pub fn timed(self, speed: Speed) -> Result<Recording, ParseError> {
        let sorted = self.in_order_of_time();
        let times = sorted.records.iter().map(|record| record.time_ns).collect();
        Ok(Recording { timeline: Some(Timeline::new(times, speed)?), ..sorted })
    }

    pub fn timeline(&self) -> Option<&Timeline> {
        self.timeline.as_ref()
    }

    /// Gives every frame that source or destination MAC.
    pub fn set_mac(&mut self, mac: Values) {
        let at = if mac.field == Field::DstMac { 0 } else { 6 };
        for record in &self.records {
            self.bytes[record.start as usize + at..][..6]
                .copy_from_slice(&mac.first.to_be_bytes()[10..]);
        }
    }

    fn sizes(&self) -> impl Iterator<Item = FrameSize> {
        self.records.iter().map(|record| FrameSize::holding(record.len as usize))
    }

    pub fn largest(&self) -> FrameSize {
        self.sizes().max().unwrap_or(FrameSize::MIN)
    }

    /// The smallest MTU that carries every frame.
    pub fn mtu(&self) -> usize {
        (0..self.records.len()).map(|index| Recording::mtu_of(self.frame(index))).max().unwrap_or(0)
    }

    /// The mean size of a frame on the wire, in bits, with preamble and gap.
    pub fn wire_bits(&self) -> f64 {
        self.sizes().map(FrameSize::wire_bits).sum::<u64>() as f64 / self.count() as f64
    }

    /// The recording must not be empty.
    pub fn playback(&self) -> Playback<'_> {
        Playback { recording: self, index: 0 }
    }
}

/// Gives a recording's frames as they are, over and over.
pub struct Playback<'r> {
    recording: &'r Recording,
    index: usize,
}

impl Source for Playback<'_> {
    #[inline]
    fn write_next(&mut self, buffer: &mut [u8], _now: u64) -> usize {
        let frame = self.recording.frame(self.index);
        self.index =
            if self.index + 1 == self.recording.records.len() { 0 } else { self.index + 1 };
        buffer[..frame.len()].copy_from_slice(frame);
        frame.len()
    }

    fn timeline(&self) -> Option<Timeline> {
        self.recording.timeline.clone()
    }
}
