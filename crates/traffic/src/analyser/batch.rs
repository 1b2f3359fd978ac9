//! Counts the frames that one poll has found.
//!
//! There are three paths: for the next frame of a [run](super::run), for one with the layout of the last, and for any frame.
//! The frames of a run are added to the analyser's counts together.

use super::Analyser;
use crate::layout::Layout;
use crate::located::Located;
use crate::signature::Signature;
use crate::timing::{Delay, PollWindow};
use crate::{ParsedFrame, parsed};

pub struct Batch<'a> {
    analyser: &'a mut Analyser,
    window: PollWindow,
    /// The frames that could follow the run's first, and those that still can.
    followers: u32,
    left: u32,
    bytes: u64,
    /// Each frame of the run has more headers than its back holds, is to be verified, or is to have its flow kept.
    needs_more: bool,
}

impl Batch<'_> {
    #[inline(always)]
    pub fn observe(&mut self, frame: &[u8]) {
        if self.left > 0
            && self.analyser.run.takes(frame)
            && (!self.needs_more || self.admits(frame))
        {
            self.left -= 1;
            self.bytes += frame.len() as u64;
            return;
        }
        self.end_run();
        (self.followers, self.needs_more) = self.analyser.begin_run(frame, self.window);
        self.left = self.followers;
    }

    #[inline(always)]
    fn admits(&mut self, frame: &[u8]) -> bool {
        let analyser = &mut *self.analyser;
        if analyser.keeps_plain_flows {
            analyser.backlog.follow(parsed::flow(&frame[..12], frame, Layout::PLAIN));
            return true;
        }
        let is_admitted = (analyser.run.back_has_link() || analyser.run.has_link_of(frame))
            && (!analyser.verify || analyser.is_intact(frame, self.followers - self.left));
        if is_admitted && analyser.current.sequence.has_gap() {
            analyser.backlog.follow(analyser.flow_in(frame));
        }
        is_admitted
    }

    #[inline(always)]
    fn end_run(&mut self) {
        let frames = (self.followers - self.left).into();
        self.analyser.take(frames, std::mem::take(&mut self.bytes));
        if let Some(timing) = &mut self.analyser.timing {
            timing.repeat(frames);
        }
    }
}

impl Drop for Batch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.end_run();
    }
}

impl Analyser {
    #[inline(always)]
    pub fn batch(&mut self, window: PollWindow) -> Batch<'_> {
        Batch { analyser: self, window, followers: 0, left: 0, bytes: 0, needs_more: false }
    }

    /// Counts a frame by itself.
    pub fn observe(&mut self, frame: &[u8], window: PollWindow) {
        self.begin_run(frame, window);
    }

    #[inline(always)]
    fn take(&mut self, frames: u64, bytes: u64) {
        self.current.sequence.take_next(frames);
        self.arrivals.received += frames;
        self.bytes += bytes;
    }

    /// Counts any frame. Gives the most frames that can follow it in a run, and whether they need more than to be counted.
    #[inline(never)]
    fn begin_run(&mut self, frame: &[u8], window: PollWindow) -> (u32, bool) {
        if !self.take_if_alike(frame, window) {
            self.observe_slowly(frame, self.verify, window);
        }
        let (has_gap, Located { shift, layout, .. }) =
            (self.current.sequence.has_gap(), self.located);
        let is_plain = !self.verify && shift + layout.transport == Layout::PLAIN.transport;
        self.keeps_plain_flows = has_gap && is_plain;
        (if self.is_in_step { self.run.followers().into() } else { 0 }, has_gap || !is_plain)
    }

    /// Counts a frame if it is whole, intact, and laid out as the last one was. Returns whether it did.
    #[inline(always)]
    fn take_if_alike(&mut self, frame: &[u8], window: PollWindow) -> bool {
        if !self.is_in_step || !self.run.has_link_of(frame) {
            return false;
        }
        let (packet, number) =
            (&frame[self.located.shift..], self.current.sequence.next_expected());
        let signature = self.located.layout.specialise(
            #[inline(always)]
            |layout| if layout.fits(packet) { Signature::read(packet, layout) } else { None },
        );
        let Some(signature) = signature.filter(|signature| signature.stream == self.current.id)
        else {
            return false;
        };
        let is_next = signature.sequence == number as u32;
        if self.verify && !(is_next && self.is_intact(frame, 0)) {
            return false;
        }
        self.run.learn_from(frame);
        if !is_next {
            let (flow, len) = (self.flow_in(frame), frame.len());
            let parsed = ParsedFrame {
                signature,
                flow,
                len,
                intact: true,
                is_fragment: false,
                is_filled: false,
            };
            self.judge(Some(parsed), None, window);
            return true;
        }
        // While no frame is missing, none can turn out to be reordered, so flows do not matter.
        if self.current.sequence.has_gap() {
            self.remember(self.flow_in(frame), number);
        }
        self.take(1, frame.len() as u64);
        if let Some(timing) = &mut self.timing {
            timing.record_next(Delay::of(signature.sent_at, window));
        }
        true
    }

    /// Verifies the frame that is next in sequence, once `taken` more are counted.
    #[inline(never)]
    fn is_intact(&mut self, frame: &[u8], taken: u32) -> bool {
        let (packet, number) = (
            &frame[self.located.shift..],
            self.current.sequence.next_expected() + u64::from(taken),
        );
        let (is_sound, is_filled) = self.located.layout.specialise(
            #[inline(always)]
            |layout| parsed::inspect(packet, layout, number as u32),
        );
        is_sound && (self.sent.is_none() || is_filled && self.is_as_sent(packet, number))
    }

    #[inline(never)]
    fn flow_in(&self, frame: &[u8]) -> u64 {
        let Located { shift, link, layout, .. } = self.located;
        layout.specialise(
            #[inline(always)]
            |layout| parsed::flow(&frame[..link], &frame[shift..], layout),
        )
    }
}
