//! Counts what arrives, in constant memory.

use std::num::NonZeroU64;
use std::ops::RangeInclusive;

use hdrhistogram::Histogram;

use crate::layout::Layout;
use crate::reorder::{HISTORY, History, Verdict};
use crate::sequence::{Order, SequenceTracker};
use crate::signature::{Raw, Signature};
use crate::timing::{Clock, Delay, Delays, PollWindow, Timing};
use crate::{HEAD, ParsedFrame, Source, Stream, Traffic, filler, parsed, spread};

/// What became of the frames that arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arrivals {
    /// Distinct and intact.
    pub received: u64,
    /// Those of `received` that came after a higher number of their own flow.
    pub reordered: u64,
    /// Those of `received` that were overtaken from too far back to tell by which flow.
    pub unjudged: u64,
    /// Distinct, with an intact signature, but damaged elsewhere.
    pub corrupted: u64,
    pub duplicated: u64,
    /// Too far behind to be told from duplicates. They stay counted as lost.
    pub late: u64,
    /// Without an intact signature.
    pub foreign: u64,
}

impl Arrivals {
    /// The frames that are not lost.
    pub fn distinct(&self) -> u64 {
        self.received + self.corrupted
    }

    /// Those of two streams together.
    #[inline]
    pub fn beside(self, other: Arrivals) -> Arrivals {
        Arrivals {
            received: self.received + other.received,
            reordered: self.reordered + other.reordered,
            unjudged: self.unjudged + other.unjudged,
            corrupted: self.corrupted + other.corrupted,
            duplicated: self.duplicated + other.duplicated,
            late: self.late + other.late,
            foreign: self.foreign + other.foreign,
        }
    }
}

struct Tracked {
    id: u16,
    sequence: SequenceTracker,
    /// The number of its first frame to arrive.
    first: u64,
}

/// Judges frames by their signatures, each stream apart.
pub struct Analyser {
    /// The stream of the latest frame is kept at hand.
    current: Tracked,
    others: Vec<Tracked>,
    /// What was sent, but for its fillers, where that is known.
    sent: Option<Stream>,
    /// Frames of other streams count nowhere.
    ids: RangeInclusive<u16>,
    verify: bool,
    /// The magic and stream of the last frame, if it was received and was its stream's highest.
    /// It is in the second place if frames are verified, where the shortest way does not look.
    in_step: [Option<NonZeroU64>; 2],
    arrivals: Arrivals,
    bytes: u64,
    untracked: u64,
    history: History,
    extents: Histogram<u64>,
    timing: Option<Timing>,
}

impl Analyser {
    /// Frames of more streams than this count as foreign.
    pub const MOST_STREAMS: usize = 256;

    /// For the frames of any senders. With a `clock`, they are timed.
    pub fn of_any(verify: bool, clock: Option<Clock>) -> Analyser {
        Analyser {
            current: Tracked { id: 0, sequence: SequenceTracker::new(), first: 0 },
            others: Vec::new(),
            sent: None,
            ids: 0..=u16::MAX,
            verify,
            in_step: [None; 2],
            arrivals: Arrivals::default(),
            bytes: 0,
            untracked: 0,
            history: History::new(),
            extents: Histogram::new_with_max(HISTORY, 3).expect("bounds are valid"),
            timing: clock.map(Timing::new),
        }
    }

    /// For one stream that this process sends, and so may time by its own clock.
    pub fn of_stream(traffic: &Traffic, id: u16, timed: bool) -> Analyser {
        Analyser::of_streams(traffic, id..=id, timed)
    }

    /// The same for several, which each have all of the flows.
    pub fn of_streams(traffic: &Traffic, ids: RangeInclusive<u16>, timed: bool) -> Analyser {
        let mut analyser = Analyser::of_any(traffic.verify, timed.then_some(Clock::Same));
        analyser.current.id = *ids.start();
        Analyser { sent: Some(Stream::new(&traffic.clone().verified(false), 0)), ids, ..analyser }
    }

    #[inline(always)]
    pub fn observe(&mut self, frame: &[u8], window: PollWindow) {
        if !(Layout::is_plain(frame) && self.take_if_next::<false>(frame, Layout::PLAIN, window)) {
            self.observe_any(frame, window);
        }
    }

    /// The short way, for a whole frame that follows on from the one before.
    #[inline(always)]
    fn take_if_next<const VERIFY: bool>(
        &mut self,
        frame: &[u8],
        layout: Layout,
        window: PollWindow,
    ) -> bool {
        let Tracked { id, sequence, .. } = &mut self.current;
        let (raw, number) = (Raw::at(frame, layout), sequence.next_expected());
        let is_next = |lead: NonZeroU64| raw.name == lead.get() | u64::from(number as u32);
        if !self.in_step[usize::from(VERIFY)].is_some_and(is_next)
            || !raw.adds_up()
            || layout.end(frame) != frame.len()
        {
            return false;
        }
        if VERIFY {
            let (is_sound, is_filled) = parsed::inspect(frame, layout, number as u32);
            if !is_sound
                || self
                    .sent
                    .as_mut()
                    .is_some_and(|sent| !is_filled || !is_as_sent(sent, frame, layout, number))
            {
                return false;
            }
        }
        // While no frame is missing, none can turn out to be reordered, so flows do not matter.
        if sequence.take_next() {
            let flow = self
                .sent
                .as_ref()
                .map_or_else(|| parsed::flow(frame, layout), |sent| flow_of(sent, number));
            self.history.observe(*id, flow, number, false);
        }
        self.arrivals.received += 1;
        self.bytes += frame.len() as u64;
        if let Some(timing) = &mut self.timing {
            timing.record_next(Delay::of(raw.sent_at(), window));
        }
        true
    }

    #[inline(never)]
    fn observe_any(&mut self, frame: &[u8], window: PollWindow) {
        let is_taken =
            Layout::of(frame).filter(|_| self.in_step != [None; 2]).is_some_and(|layout| {
                layout.specialise(
                    #[inline(always)]
                    |layout| match self.verify {
                        true => self.take_if_next::<true>(frame, layout, window),
                        false => self.take_if_next::<false>(frame, layout, window),
                    },
                )
            });
        if !is_taken {
            self.judge(ParsedFrame::of(frame, self.verify), Some(frame), window);
        }
    }

    /// The same as `observe`, for a frame that another thread has looked at.
    pub fn count(&mut self, parsed: Option<ParsedFrame>, window: PollWindow) {
        self.judge(parsed, None, window);
    }

    fn judge(&mut self, parsed: Option<ParsedFrame>, frame: Option<&[u8]>, window: PollWindow) {
        let Some(ParsedFrame { signature, flow, len, intact, is_filled }) = parsed else {
            self.arrivals.foreign += 1;
            return;
        };
        let Signature { stream, sequence, sent_at } = signature;
        if stream != self.current.id && !self.turn_to(stream) {
            return;
        }
        let tracker = &mut self.current.sequence;
        if tracker.next_expected() == 0 {
            self.current.first = sequence.into();
        }
        let overtaken = match tracker.observe(sequence) {
            Order::Duplicate => return self.arrivals.duplicated += 1,
            Order::Late => return self.arrivals.late += 1,
            order => order == Order::Overtaken,
        };
        let number = tracker.full_number(sequence);
        let flow = self.sent.as_ref().map_or(flow, |sent| flow_of(sent, number));
        let verdict =
            tracker.has_gap().then(|| self.history.observe(stream, flow, number, overtaken));

        let known = self.sent.as_mut().zip(frame).filter(|_| self.verify);
        let intact = intact
            && known.is_none_or(|(sent, frame)| {
                is_filled
                    && Layout::of(frame).is_some_and(|got| is_as_sent(sent, frame, got, number))
            });
        let lead = NonZeroU64::new(Signature { sequence: 0, ..signature }.name());
        self.in_step[usize::from(self.verify)] = lead.filter(|_| intact && !overtaken);
        if !intact {
            return self.arrivals.corrupted += 1;
        }
        self.arrivals.received += 1;
        self.bytes += len as u64;
        match verdict {
            Some(Verdict::Reordered(extent)) => {
                self.arrivals.reordered += 1;
                self.extents.saturating_record(extent.into());
            }
            Some(Verdict::Unjudged) => self.arrivals.unjudged += 1,
            Some(Verdict::InOrder) | None => {}
        }
        if let Some(timing) = &mut self.timing {
            timing.record(stream, number, Delay::of(sent_at, window));
        }
    }

    /// Makes a stream the current one, if it is to be counted.
    fn turn_to(&mut self, id: u16) -> bool {
        if !self.ids.contains(&id) {
            return false;
        }
        self.in_step = [None; 2];
        if let Some(known) = self.others.iter_mut().rfind(|other| other.id == id) {
            std::mem::swap(known, &mut self.current);
        } else if self.next_expected() == 0 {
            self.current.id = id;
        } else if self.others.len() + 1 < Self::MOST_STREAMS {
            let new = Tracked { id, sequence: SequenceTracker::new(), first: 0 };
            self.others.push(std::mem::replace(&mut self.current, new));
        } else {
            self.arrivals.foreign += 1;
            self.untracked += 1;
        }
        self.current.id == id
    }

    #[inline]
    fn streams(&self) -> impl Iterator<Item = &Tracked> {
        let all = [&self.current].into_iter().chain(&self.others);
        all.filter(|stream| stream.sequence.next_expected() > 0)
    }

    #[inline]
    pub fn arrivals(&self) -> Arrivals {
        self.arrivals
    }

    /// The mean bit times for which a received frame occupied its link.
    pub fn wire_bits_each(&self) -> f64 {
        crate::wire_bits_each(self.arrivals.received, self.bytes)
    }

    /// The frames that are known to have been numbered: in each stream, up to its highest.
    #[inline]
    pub fn next_expected(&self) -> u64 {
        self.streams().map(|stream| stream.sequence.next_expected()).sum()
    }

    /// For each stream, the number of its first frame to arrive.
    pub fn first_numbers(&self) -> Vec<u64> {
        self.streams().map(|stream| stream.first).collect()
    }

    /// The foreign frames that are test frames of one stream too many.
    pub fn untracked(&self) -> u64 {
        self.untracked
    }

    /// Each extent of reordering, ascending, with its number of frames. Those over 2048 have three
    /// significant digits.
    pub fn extents(&self) -> Vec<(u64, u64)> {
        spread::buckets(&self.extents)
    }

    /// `None` if no frame was timed.
    pub fn delays(&self) -> Option<Delays> {
        self.timing.as_ref().filter(|_| self.arrivals.received > 0).map(Timing::delays)
    }
}

/// A hash of the flow that a frame was sent in, whatever a datapath has made of its headers.
#[inline]
fn flow_of(sent: &Stream, number: u64) -> u64 {
    (number % sent.traffic().flow_count()).wrapping_mul(filler::ODD)
}

/// What checksums cannot show: that a sound frame has its own addresses, ports and length.
#[inline(always)]
fn is_as_sent(sent: &mut Stream, frame: &[u8], got: Layout, number: u64) -> bool {
    let (mut head, own) = ([0; HEAD], sent.traffic().head.layout);
    sent.skip_to(number);
    let len = sent.write_next(&mut head, 0);
    // Lengths that the compiler knows make these comparisons short.
    own.ipv6 == got.ipv6
        && head[own.addresses().start..].starts_with(&frame[got.addresses()])
        && head[own.transport..].starts_with(&frame[got.ports()])
        && got.end(frame) - got.filler() == len - own.filler()
}

#[cfg(test)]
mod tests;
#[cfg(test)]
mod vectors;
