//! Counts what arrives, in constant memory.

mod batch;
mod replayed;
mod rewriting;
mod run;
mod sample;

use std::ops::RangeInclusive;
use std::sync::Arc;

use hdrhistogram::Histogram;

use self::rewriting::Rewriting;
use self::run::Run;
use self::sample::Sampling;
pub use self::sample::{Destination, Outer};
use crate::backlog::Backlog;
use crate::located::Located;
use crate::reorder::{HISTORY, History, Verdict};
use crate::replay::Signed;
use crate::sequence::{Order, SequenceTracker};
use crate::signature::Signature;
use crate::timing::{Clock, Delay, Delays, PollWindow, Timing};
use crate::{Greets, HEAD, ParsedFrame, Stream, Traffic, filler, spread};

/// What became of the frames that arrived.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arrivals {
    /// Frames that arrived intact, not counting duplicates.
    pub received: u64,
    /// The `received` frames that arrived after a frame of the same flow with a higher sequence
    /// number.
    pub reordered: u64,
    /// The `received` frames that were overtaken so long ago that the history no longer shows
    /// whether it was by a frame of the same flow.
    pub unjudged: u64,
    /// Frames with an intact signature and damage elsewhere, not counting duplicates.
    pub corrupted: u64,
    pub duplicated: u64,
    /// Frames too far behind the highest sequence number to be told from duplicates. They stay
    /// counted as lost.
    pub late: u64,
    /// Without an intact signature.
    pub foreign: u64,
    /// Frames of which the first fragment arrived. They stay counted as lost.
    pub fragmented: u64,
    /// The frames of the sample that is checked in full. The next four are among the `received` of those.
    pub inspected: u64,
    /// Those that came to another guest than their own.
    pub misdelivered: u64,
    /// Those that had another VLAN tag than they should, or had one or lacked one wrongly.
    pub mistagged: u64,
    /// Those whose addresses or ports were translated.
    pub rewritten: u64,
    /// Those that were not translated as they should be, or were not in the right tunnel.
    pub misformed: u64,
}

impl Arrivals {
    /// The frames that are not lost.
    pub fn distinct(&self) -> u64 {
        self.received + self.corrupted
    }

    /// The sum of two streams' counts.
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
            fragmented: self.fragmented + other.fragmented,
            inspected: self.inspected + other.inspected,
            misdelivered: self.misdelivered + other.misdelivered,
            mistagged: self.mistagged + other.mistagged,
            rewritten: self.rewritten + other.rewritten,
            misformed: self.misformed + other.misformed,
        }
    }
}

struct Tracked {
    id: u16,
    sequence: SequenceTracker,
    /// The lowest sequence number that has arrived.
    lowest: u64,
}

/// Classifies frames by their signatures, tracking each stream separately.
pub struct Analyser {
    /// The stream of the latest frame, kept out of `others` to save a search.
    current: Tracked,
    others: Vec<Tracked>,
    /// A copy of the sender's stream, if the traffic is known. It rebuilds the frames that were
    /// sent, without their fillers.
    sent: Option<Stream>,
    /// The stream ids to count. Frames of other streams are ignored, and do not even count as
    /// foreign.
    ids: RangeInclusive<u16>,
    verify: bool,
    run: Run,
    /// The last frame was intact, and had its stream's highest sequence number.
    is_in_step: bool,
    /// Where the latest frame that was parsed in full had its signature. The faster paths look there.
    located: Located,
    rewriting: Rewriting,
    arrivals: Arrivals,
    bytes: u64,
    untracked: u64,
    history: History,
    backlog: Backlog,
    /// The frames of the current run need only their flows kept, and are untagged IPv4 without options.
    keeps_plain_flows: bool,
    /// A frame has been overtaken, so more may be. The backlog is then kept short, as it takes time to empty.
    has_seen_overtaking: bool,
    extents: Histogram<u64>,
    timing: Option<Timing>,
    sampling: Sampling,
    /// The capture that is sent, if one is.
    signed: Option<Arc<Signed>>,
    /// Those of its frames without a signature that have come since the latest with one.
    unsigned_since: u64,
    last_foreign: Option<([u8; HEAD], usize)>,
}

impl Analyser {
    /// The most streams that are tracked. Frames of further streams count as foreign.
    pub const MOST_STREAMS: usize = 256;

    /// An analyser for test frames from any sender. With a `clock`, it also measures delays.
    pub fn of_any(verify: bool, clock: Option<Clock>) -> Analyser {
        Analyser {
            current: Tracked { id: 0, sequence: SequenceTracker::new(), lowest: u64::MAX },
            others: Vec::new(),
            sent: None,
            ids: 0..=u16::MAX,
            verify,
            run: Run::new(Located::PLAIN),
            is_in_step: false,
            located: Located::PLAIN,
            rewriting: Rewriting::default(),
            arrivals: Arrivals::default(),
            bytes: 0,
            untracked: 0,
            history: History::new(),
            backlog: Backlog::new(),
            keeps_plain_flows: false,
            has_seen_overtaking: false,
            extents: Histogram::new_with_max(HISTORY, 3).expect("bounds are valid"),
            timing: clock.map(Timing::new),
            sampling: Sampling::NEVER,
            signed: None,
            unsigned_since: 0,
            last_foreign: None,
        }
    }

    /// An analyser for one stream that this process sends. Both ends share a clock, so with `timed`
    /// it measures latency.
    pub fn of_stream(traffic: &Traffic, id: u16, timed: bool) -> Analyser {
        Analyser::of_streams(traffic, id..=id, timed)
    }

    /// Like `of_stream`, for several streams that each carry all of the flows.
    pub fn of_streams(traffic: &Traffic, ids: RangeInclusive<u16>, timed: bool) -> Analyser {
        let mut analyser = Analyser::of_any(traffic.verify, timed.then_some(Clock::Same));
        analyser.current.id = *ids.start();
        let sent = traffic
            .signed
            .is_none()
            .then(|| Stream::new(&traffic.clone().verified(false).greeting(Greets::None), 0));
        Analyser { sent, ids, signed: traffic.signed.clone(), ..analyser }
    }

    /// Lets the datapath translate addresses and ports.
    pub fn allowing_translation(self) -> Analyser {
        Analyser { rewriting: Rewriting::learning(), ..self }
    }

    /// Whether the packet that has been located may be the current stream's frame `number`.
    #[inline(never)]
    fn is_as_sent(&mut self, packet: &[u8], number: u64) -> bool {
        let position = self.position_of(number);
        self.sent.as_mut().is_none_or(|sent| {
            self.located
                .layout
                .specialise(|layout| self.rewriting.allows(sent, packet, layout, position))
        })
    }

    /// Keeps a frame of the current stream that is not overtaken, as it may overtake one that is missing.
    #[inline(never)]
    fn remember(&mut self, flow: u64, number: u64) {
        if self.has_seen_overtaking {
            self.empty_backlog();
        }
        self.backlog.push(&mut self.history, self.current.id, number, flow);
    }

    fn empty_backlog(&mut self) {
        let (sent, ids) = (self.sent.as_ref(), &self.ids);
        self.backlog.empty_into(&mut self.history, |id, number, flow| {
            sent.map_or(flow, |sent| flow_of(sent, number + start_of(sent, ids, id)))
        });
    }

    /// Counts any frame, and gives what was read of it if it is one that hopbench made.
    #[inline(never)]
    fn observe_slowly(
        &mut self,
        frame: &[u8],
        in_full: bool,
        window: PollWindow,
    ) -> Option<ParsedFrame> {
        self.is_in_step = false;
        if self.signed.is_some() {
            self.observe_replayed(frame, in_full, window);
            return None;
        }
        let Some((parsed, located)) = ParsedFrame::located(frame, in_full) else {
            self.keep_foreign(frame);
            self.arrivals.foreign += 1;
            return None;
        };
        if std::mem::replace(&mut self.located, located) != located {
            self.run = Run::new(located);
        }
        self.run.learn_from(frame);
        self.judge(Some(parsed), in_full.then_some(&frame[located.shift..]), window);
        Some(parsed)
    }

    /// Like `observe`, for a frame that has already been parsed, perhaps on another thread.
    pub fn count(&mut self, parsed: Option<ParsedFrame>, window: PollWindow) {
        self.judge(parsed, None, window);
        self.is_in_step = false;
    }

    /// Given the `packet` that has just been located, it also compares that with what was sent.
    fn judge(&mut self, parsed: Option<ParsedFrame>, packet: Option<&[u8]>, window: PollWindow) {
        let Some(ParsedFrame { signature, flow, len, intact, is_fragment, is_filled }) = parsed
        else {
            self.arrivals.foreign += 1;
            return;
        };
        let Signature { stream, sequence, sent_at } = signature;
        self.is_in_step = false;
        if stream != self.current.id && !self.turn_to(stream) {
            return;
        }
        let tracker = &mut self.current.sequence;
        let overtaken = match tracker.observe(sequence) {
            Order::Duplicate => return self.arrivals.duplicated += 1,
            Order::Late => return self.arrivals.late += 1,
            order => order == Order::Overtaken,
        };
        let (number, has_gap) = (tracker.full_number(sequence), tracker.has_gap());
        self.current.lowest = self.current.lowest.min(number);
        if is_fragment {
            return self.arrivals.fragmented += 1;
        }
        let verdict = if overtaken {
            self.has_seen_overtaking = true;
            self.empty_backlog();
            let flow =
                self.sent.as_ref().map_or(flow, |sent| flow_of(sent, self.position_of(number)));
            self.history.observe(stream, flow, number, true)
        } else {
            if has_gap {
                self.remember(flow, number);
            }
            Verdict::InOrder
        };

        let intact = intact
            && packet.filter(|_| self.sent.is_some()).is_none_or(|packet| {
                (is_filled || !self.verify) && self.is_as_sent(packet, number)
            });
        self.is_in_step = intact && !overtaken;
        if !intact {
            return self.arrivals.corrupted += 1;
        }
        self.arrivals.received += 1;
        self.bytes += len as u64;
        match verdict {
            Verdict::Reordered(extent) => {
                self.arrivals.reordered += 1;
                self.extents.saturating_record(extent.into());
            }
            Verdict::Unjudged => self.arrivals.unjudged += 1,
            Verdict::InOrder => {}
        }
        if let Some(timing) = &mut self.timing {
            match !overtaken && timing.is_next(stream, number) {
                true => timing.record_next(Delay::of(sent_at, window)),
                false => timing.record(stream, number, Delay::of(sent_at, window)),
            }
        }
    }

    /// The place of the current stream's frame `number` in the cycles of flows and sizes.
    fn position_of(&self, number: u64) -> u64 {
        number + self.sent.as_ref().map_or(0, |sent| start_of(sent, &self.ids, self.current.id))
    }

    /// Makes stream `id` the current one. Returns false if it is outside `ids` or over the limit on
    /// streams.
    fn turn_to(&mut self, id: u16) -> bool {
        if !self.ids.contains(&id) {
            return false;
        }
        if let Some(known) = self.others.iter_mut().rfind(|other| other.id == id) {
            std::mem::swap(known, &mut self.current);
        } else if self.streams().next().is_none() {
            self.current.id = id;
        } else if self.others.len() + 1 < Self::MOST_STREAMS {
            let new = Tracked { id, sequence: SequenceTracker::new(), lowest: u64::MAX };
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
        Arrivals { rewritten: self.rewriting.frames, ..self.arrivals }
    }

    /// The mean size of a received frame on the wire, in bits, with preamble and gap.
    pub fn wire_bits_each(&self) -> f64 {
        crate::wire_bits_each(self.arrivals.received, self.bytes)
    }

    /// How many frames are known to have been sent: each stream's highest sequence number plus one,
    /// summed.
    #[inline]
    pub fn next_expected(&self) -> u64 {
        self.streams().map(|stream| stream.sequence.next_expected()).sum::<u64>()
            + self.unsigned_since
    }

    /// The frames that are missing between each stream's lowest and highest number.
    pub fn missing(&self) -> u64 {
        let before: u64 = self.streams().map(|stream| stream.lowest).sum();
        (self.next_expected() - before).saturating_sub(self.arrivals.distinct())
    }

    /// The start of the latest frame that had no signature.
    pub fn last_foreign(&self) -> Option<&[u8]> {
        self.last_foreign.as_ref().map(|(head, len)| &head[..*len])
    }

    fn keep_foreign(&mut self, frame: &[u8]) {
        let (head, len) = self.last_foreign.get_or_insert(([0; HEAD], 0));
        *len = frame.len().min(HEAD);
        head[..*len].copy_from_slice(&frame[..*len]);
    }

    /// For each stream, the lowest sequence number that has arrived.
    pub fn first_numbers(&self) -> Vec<u64> {
        self.streams().map(|stream| stream.lowest).collect()
    }

    /// The test frames that counted as foreign because `MOST_STREAMS` streams were already tracked.
    pub fn untracked(&self) -> u64 {
        self.untracked
    }

    /// A histogram of reordering extents (RFC 4737), as ascending pairs of extent and frame count.
    /// Extents over 2048 have three significant digits.
    pub fn extents(&self) -> Vec<(u64, u64)> {
        spread::buckets(&self.extents)
    }

    /// The delays since they were last taken. `None` if frames are not timed.
    pub fn take_delays(&mut self) -> Option<Delays> {
        self.timing.as_mut().map(Timing::take_delays)
    }

    /// `None` if no frame was timed.
    pub fn delays(&self) -> Option<Delays> {
        self.timing.as_ref().filter(|_| self.arrivals.received > 0).map(Timing::delays)
    }
}

/// The position of the first frame of stream `id`.
fn start_of(sent: &Stream, ids: &RangeInclusive<u16>, id: u16) -> u64 {
    sent.traffic().start_of((id - ids.start()).into(), ids.len() as u64)
}

/// A hash of the flow of the frame at `position`. It comes from the sequence number, so it
/// holds even if the datapath rewrites the headers.
#[inline]
fn flow_of(sent: &Stream, position: u64) -> u64 {
    let flows = &sent.traffic().flows;
    if flows.takes_turns() { position % flows.count } else { flows.flow(position) }
        .wrapping_mul(filler::ODD)
}

#[cfg(test)]
mod tests;
#[cfg(test)]
mod vectors;
