//! The loop that sends and receives a worker's streams. It makes no allocation, takes no lock and makes no
//! dynamic call.

mod back;
mod pool;
mod sending;
mod time_use;

use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hopbench_host::cpus::set_policy;
use hopbench_host::interrupt;
use hopbench_model::results::TesterUse;
use hopbench_port::{Receive, Transmit};
use hopbench_traffic::{Analyser, Arrivals, Outages, Pace, Pacer, PollWindow, Schedule, Source};

pub use self::back::{Back, Handshakes};
pub use self::pool::WorkerPool;
pub use self::sending::Sending;
use super::worker::time_use::{TimeUse, Turn};
use crate::method::Manner;

/// Sending stops when frames have been due for this long, and none has got through.
const SILENCE: u64 = 3_000_000_000;

const STRANDED: &str = "the device takes no frames from its transmit ring";

/// No turn of the loop takes this long by itself.
const PAUSE: u64 = 1_000_000;
/// Frames in flight for this long are written off, so that loss cannot block a gentle sender.
const WRITE_OFF: u64 = 200_000_000;

/// The rate of a gentle sender that cannot know what is in flight.
const GENTLE_PPS: u64 = 50_000;

/// The receiving half of a worker.
pub struct Listener<R> {
    pub port: R,
    pub analyser: Analyser,
}

/// Kept out of the worker's loop, which it would make longer.
#[cold]
#[inline(never)]
fn inspect(port: &mut impl Receive, analyser: &mut Analyser, window: PollWindow) {
    port.receive_by_queue(|queue, frame| analyser.inspect(frame, queue, window));
}

/// A worker's counts so far, for another thread to show.
#[derive(Default)]
#[repr(align(64))]
pub struct Gauge {
    pub sent: AtomicU64,
    pub refused: AtomicU64,
    pub received: AtomicU64,
}

/// One direction: where a stream is sent, and where it is heard.
pub struct Lane<'p, T, R> {
    pub port: &'p mut T,
    pub listener: Option<Listener<R>>,
    /// Only the first lane of a worker that is alone has one.
    pub back: Option<Back<'p, T, R>>,
}

pub struct Worker<'p, T, R> {
    /// Otherwise other workers hear some of its frames, and it some of theirs.
    is_alone: bool,
    /// The datapath is meant to drop some of its frames, so it cannot know what is in flight.
    expects_drops: bool,
    /// Once any frame has got through, it goes on to the end of a schedule.
    expects_silence: bool,
    gauge: Option<&'p Gauge>,
    /// They take turns to send a batch.
    pub lanes: Vec<Lane<'p, T, R>>,
    start: Instant,
    /// The clock is read once a turn, straight after the look at the receive ring.
    now: u64,
    /// A time before the last look.
    before_last_look: u64,
    last_arrival: u64,
    /// The time of the pauses in this slice.
    paused_ns: u64,
    /// The frames that were written in earlier slices.
    queued: u64,
    /// How long it goes on receiving once all has arrived. A last frame's duplicate would come after it.
    linger_ns: u64,
    /// When a frame of the stream was last found.
    pub last_delivery: u64,
    /// With these it notes each outage.
    pub outages: Option<Outages>,
    /// The frames that were sent in earlier slices, and that were refused.
    sent: u64,
    refused: u64,
}

/// Puts this thread above the kernel's receive threads, until what it returns is dropped.
#[cold]
fn take_precedence() -> io::Result<impl Sized> {
    let set = |policy, priority| set_policy(0, policy | libc::SCHED_RESET_ON_FORK, priority);
    set(libc::SCHED_FIFO, 2).map_err(|error| io::Error::other(error.message))?;
    Ok(scopeguard::guard((), move |()| _ = set(libc::SCHED_OTHER, 0)))
}

impl<'p, T: Transmit, R: Receive> Worker<'p, T, R> {
    /// The worker's clock starts here, so `port` must already be clear.
    pub fn new(port: &'p mut T, listener: Option<Listener<R>>) -> Self {
        Worker::of_lanes(vec![Lane { port, listener, back: None }])
    }

    fn of_lanes(lanes: Vec<Lane<'p, T, R>>) -> Self {
        Worker {
            is_alone: true,
            expects_drops: false,
            expects_silence: false,
            gauge: None,
            lanes,
            start: Instant::now(),
            now: 0,
            before_last_look: 0,
            last_arrival: 0,
            paused_ns: 0,
            queued: 0,
            linger_ns: 2_000_000,
            last_delivery: 0,
            outages: None,
            sent: 0,
            refused: 0,
        }
    }

    /// For a port of the user's, whose counts are shown as it goes.
    pub fn watched_by(self, gauge: &'p Gauge) -> Self {
        Worker {
            gauge: Some(gauge),
            outages: Some(Outages::default()),
            expects_silence: true,
            ..self
        }
    }

    pub fn now(&self) -> u64 {
        self.now
    }

    /// Receives until its clock shows `time`.
    pub fn wait_until(&mut self, time: Duration) -> io::Result<()> {
        const NAP: Duration = Duration::from_millis(1);
        while self.start.elapsed() < time && !interrupt::raised() {
            if !self.listens() && self.start.elapsed() + 2 * NAP < time {
                std::thread::sleep(NAP);
            }
            self.look()?;
        }
        Ok(())
    }

    /// Whether it goes on though nothing gets through. Without a time, a flood would never end.
    #[cold]
    fn rides_out(&self, schedule: Schedule, sending: &Sending) -> bool {
        let has_worked =
            if self.listens() { self.last_delivery > 0 } else { self.sent + sending.sent() > 0 };
        self.expects_silence
            && has_worked
            && (schedule.pace.is_some() || schedule.duration.is_some())
    }

    /// Sends a stream on each lane, on one `schedule` for them all, while receiving. Ctrl-C ends it
    /// early.
    pub fn send(
        &mut self,
        streams: &mut [impl Source],
        schedule: Schedule,
        manner: Manner,
    ) -> io::Result<Sending> {
        // It cannot know what is in flight without hearing what arrives.
        let window = manner.window().filter(|_| self.listens() && !self.expects_drops);
        let hears_all = self.listens() && self.is_alone && !self.expects_drops;
        let slowly =
            (self.expects_drops && manner == Manner::Gentle).then(|| Pace::smooth(GENTLE_PPS));
        let schedule = Schedule { pace: schedule.pace.or(slowly), ..schedule };
        let pacer =
            if manner == Manner::Steady { Pacer::steady(schedule) } else { Pacer::new(schedule) };
        let mut pacer = pacer.following(streams[0].timeline()).seeded(self.queued);
        let (mut sending, mut time_use) = (Sending::default(), TimeUse::starting_at(self.now));
        let (began, mut way, mut written_off, mut unanswered_since) =
            (self.now, 0, self.queued, None);

        let precedence = (manner == Manner::Asleep).then(take_precedence).transpose()?;

        while !interrupt::raised()
            && let Some(mut due) = pacer.frames_due(self.now - began)
        {
            let now = self.now;
            if due > 0
                && now - *unanswered_since.get_or_insert(now) > SILENCE
                && !self.rides_out(schedule, &sending)
            {
                sending.tester.gave_up = true;
                break;
            }
            if let Some(window) = window {
                let queued = self.queued + sending.queued;
                let in_flight = self.in_flight(queued, time_use.last_sent(), &mut written_off);
                due = if in_flight > 0 && in_flight + u64::from(due) > window { 0 } else { due };
            }
            let (offered, taken) =
                self.offer(way, &mut streams[way], due, schedule.pace.is_some(), &mut sending)?;
            if offered > 0 {
                pacer.offered(offered, now - began);
            }
            if due > 0 {
                way = if way + 1 == streams.len() { 0 } else { way + 1 };
            }

            if precedence.is_some() {
                let next = Duration::from_nanos(began + pacer.due_at());
                std::thread::sleep(next.saturating_sub(self.start.elapsed()));
            }

            self.look()?;
            if self.last_delivery == self.now || (!hears_all && taken > 0) {
                unanswered_since = None;
            }
            let missing = sending.refused + if hears_all { self.gaps() } else { 0 };
            time_use.record(Turn::of(due, offered), now..self.now, missing);
            self.show(&sending, missing - sending.refused);
        }

        drop(precedence);
        sending.tester =
            TesterUse { gave_up: sending.tester.gave_up, ..time_use.close(pacer.worst_lateness()) };
        self.finish(sending, schedule, began)
    }

    #[inline]
    fn in_flight(&self, queued: u64, last_sent: u64, written_off: &mut u64) -> u64 {
        if self.now > self.last_arrival.max(last_sent) + WRITE_OFF {
            *written_off = queued;
        }
        queued - self.next_expected().max(*written_off).min(queued)
    }

    /// Sends a batch on one lane. Gives the frames that count as offered, and those that the port took.
    #[inline(always)]
    fn offer(
        &mut self,
        lane: usize,
        stream: &mut impl Source,
        due: u32,
        is_paced: bool,
        sending: &mut Sending,
    ) -> io::Result<(u32, u32)> {
        let (Lane { port, listener, .. }, now) = (&mut self.lanes[lane], self.now);
        let is_held = listener.as_ref().is_some_and(|listener| listener.port.is_backed_up());
        let taken = port.send(if is_held { 0 } else { due }, |buffer| {
            let len = stream.write_next(buffer, now);
            sending.bytes += len as u64;
            len
        })?;
        // A paced frame that meets a full ring is refused, so back-pressure cannot hide overload. An
        // unpaced one waits.
        let offered = if is_paced { due } else { taken };
        sending.queued += u64::from(taken);
        sending.offered += u64::from(offered);
        sending.refused += u64::from(offered - taken) + port.take_refused();
        Ok((offered, taken))
    }

    #[inline]
    fn show(&mut self, sending: &Sending, gaps: u64) {
        if let Some(gauge) = self.gauge {
            if let Some(outages) = self.outages.as_mut().filter(|_| self.last_delivery == self.now)
            {
                // A frame that the device refused has a number, and so is among the gaps.
                let unwritten =
                    self.sent + self.refused + sending.offered - self.queued - sending.queued;
                outages.arrival(self.now, unwritten + gaps);
            }
            gauge.sent.store(self.sent + sending.sent(), Relaxed);
            gauge.refused.store(self.refused + sending.refused, Relaxed);
            gauge.received.store(self.arrivals().received, Relaxed);
        }
    }

    /// Empties the rings, and receives until the schedule's time is up.
    fn finish(
        &mut self,
        mut sending: Sending,
        schedule: Schedule,
        began: u64,
    ) -> io::Result<Sending> {
        // What is left in the ring after that is stranded, and the port cannot be used again.
        sending.stranded = self.flush(if sending.tester.gave_up { 0 } else { SILENCE })?.into();
        sending.refused += sending.stranded + self.take_refused();
        sending.tester.gave_up |= sending.stranded > 0;
        self.queued += sending.queued;
        (self.sent, self.refused) = (self.sent + sending.sent(), self.refused + sending.refused);
        sending.duration_ns = (self.now - began).max(schedule.due_to_take(sending.offered)).max(1);
        while self.now - began < sending.duration_ns && !interrupt::raised() {
            self.look()?;
        }
        Ok(sending)
    }

    /// The same, for a port that will be used again.
    fn send_all(
        &mut self,
        streams: &mut [impl Source],
        schedule: Schedule,
        manner: Manner,
    ) -> io::Result<Sending> {
        let sending = self.send(streams, schedule, manner)?;
        if sending.stranded > 0 { Err(io::Error::other(STRANDED)) } else { Ok(sending) }
    }

    /// Receives until `expected` frames are in, or until none has come for `patience`.
    pub fn drain(&mut self, expected: u64, patience: Duration) -> io::Result<()> {
        /// Bounds the wait when something else keeps sending.
        const LONGEST: u64 = 2_000_000_000;
        self.look()?;
        let began = self.now;
        loop {
            let all_in = self.arrivals().distinct() >= expected;
            let quiet = self.now - self.last_arrival.max(began);
            if quiet > if all_in { self.linger_ns } else { patience.as_nanos() as u64 }
                || self.now - began > LONGEST
            {
                return Ok(());
            }
            self.look()?;
        }
    }

    /// Waits for queued frames to leave, until none has for `patience`. Gives those that have not.
    fn flush(&mut self, patience: u64) -> io::Result<u32> {
        let push = |lanes: &mut [Lane<T, R>]| -> io::Result<u32> {
            lanes.iter_mut().map(|lane| lane.port.flush()).sum()
        };
        let (mut left, mut since) = (push(&mut self.lanes)?, self.now);
        while left > 0 && self.now - since < patience {
            self.look()?;
            let before = std::mem::replace(&mut left, push(&mut self.lanes)?);
            since = if left < before { self.now } else { since };
        }
        Ok(left)
    }

    /// Takes in what has arrived, and moves the clock on.
    #[inline]
    fn look(&mut self) -> io::Result<()> {
        let mut found = 0;
        for listener in self.lanes.iter_mut().flat_map(|lane| &mut lane.listener) {
            found += listener.port.poll()?;
        }
        if let Some(back) = &mut self.lanes[0].back {
            found += back.port.poll()?;
        }
        // Read before the poll, the clock could be older than a frame that the poll finds.
        let window =
            PollWindow { after: self.before_last_look, by: self.start.elapsed().as_nanos() as u64 };
        if window.by > self.now + PAUSE {
            self.paused_ns += window.by - self.now;
        }
        (self.before_last_look, self.now) = (self.now, window.by);
        if self.lanes[0].back.is_some() {
            return self.look_at_both_ends(found > 0, window);
        }
        if found == 0 {
            return Ok(());
        }
        let listeners = self.lanes.iter_mut().flat_map(|lane| &mut lane.listener);
        for Listener { port, analyser } in listeners {
            let before = analyser.arrivals().distinct();
            if analyser.takes_sample(window.by) {
                inspect(port, analyser, window);
            } else {
                let mut batch = analyser.batch(window);
                port.receive(|frame| batch.observe(frame));
            }
            if analyser.arrivals().distinct() > before {
                self.last_delivery = self.now;
            }
            self.last_arrival = self.now;
        }
        Ok(())
    }

    #[inline(never)]
    fn look_at_both_ends(&mut self, has_found: bool, window: PollWindow) -> io::Result<()> {
        let before = self.arrivals().distinct();
        if let Lane { port, listener: Some(far), back: Some(back) } = &mut self.lanes[0] {
            back.receive(port, far, has_found, window)?;
        }
        if self.arrivals().distinct() > before {
            self.last_delivery = self.now;
        }
        self.last_arrival = if has_found { self.now } else { self.last_arrival };
        Ok(())
    }

    fn take_refused(&mut self) -> u64 {
        self.lanes.iter_mut().map(|lane| lane.port.take_refused()).sum()
    }

    #[inline]
    fn listens(&self) -> bool {
        self.lanes[0].listener.is_some()
    }

    #[inline]
    pub fn analysers(&self) -> impl Iterator<Item = &Analyser> {
        self.lanes.iter().flat_map(|lane| &lane.listener).map(|listener| &listener.analyser)
    }

    #[inline]
    pub fn arrivals(&self) -> Arrivals {
        self.analysers().map(Analyser::arrivals).fold(Arrivals::default(), Arrivals::beside)
    }

    #[inline]
    fn next_expected(&self) -> u64 {
        self.analysers().map(Analyser::next_expected).sum()
    }

    /// The frames that later ones have overtaken, or that arrived damaged.
    #[inline]
    fn gaps(&self) -> u64 {
        self.next_expected().saturating_sub(self.arrivals().received)
    }
}

#[cfg(test)]
mod tests;
