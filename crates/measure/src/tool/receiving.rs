//! Receives from any senders, on every queue of a port.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use hopbench_host::interrupt;
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::results::{Counters, SOCKET_RING};
use hopbench_port::{Intake, Receive, Receiver, Unsteered};
use hopbench_traffic::{Analyser, Clock, Outage, Outages, ParsedFrame, PollWindow, Span};

use super::idler::Idler;
use super::ticker::{Rise, watch};

/// With a `count`, receiving ends `LINGER` after the last frame once all have arrived. If some are
/// missing and there is no `duration`, it ends `PATIENCE` after the last frame.
const LINGER: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(2);
/// Each look at a ring in shared memory takes its cache lines from the sender, and slows it. So while frames come more
/// often than this, a thread looks only twice in this time.
const BETWEEN_POLLS_NS: u64 = 6000;
/// A rate is reported only if the frames arrived over at least this long.
const SHORTEST_NS: u64 = 10_000_000;

/// Where frames are lost whose queue was added after the start.
pub const NEW_QUEUE: &str = "tester.new_queue";

/// The analysis so far, with the time over which the frames came.
pub struct Tally {
    pub analyser: Analyser,
    /// The time of the first batch of test frames, and the number of frames in it.
    first: Option<(u64, u64)>,
    last: u64,
    outages: Outages,
}

impl Tally {
    pub(super) fn new(verify: bool, clock: Clock) -> Tally {
        Tally {
            analyser: Analyser::of_any(verify, Some(clock)),
            first: None,
            last: 0,
            outages: Outages::default(),
        }
    }

    pub(super) fn over(analyser: Analyser, duration_ns: u64) -> Tally {
        Tally { analyser, first: Some((0, 0)), last: duration_ns, outages: Outages::default() }
    }

    /// Calls `observe` to analyse a batch that was found at time `now`, and updates the times of
    /// the first and last arrival.
    #[inline]
    pub(super) fn take(&mut self, now: u64, observe: impl FnOnce(&mut Analyser)) {
        let before = self.analyser.arrivals();
        observe(&mut self.analyser);
        let after = self.analyser.arrivals();
        if after.distinct() > before.distinct() {
            let (first, at_first) = self.first.filter(|first| first.0 <= now).unwrap_or((now, 0));
            self.first = Some((
                first,
                at_first + if first == now { after.received - before.received } else { 0 },
            ));
            if now >= self.last {
                self.last = now;
                self.outages.arrival(now, self.analyser.missing());
            }
        }
    }

    pub fn duration_ns(&self) -> u64 {
        self.first.map_or(0, |(first, _)| self.last - first)
    }

    pub fn pps(&self) -> Option<f64> {
        let (_, at_first) = self.first.filter(|_| self.duration_ns() >= SHORTEST_NS)?;
        Some(
            (self.analyser.arrivals().received - at_first) as f64 * 1e9 / self.duration_ns() as f64,
        )
    }
}

/// All that a port has received.
pub struct Heard {
    pub tally: Tally,
    /// Foreign frames that XDP passed to the stack, and that the analyser never saw.
    pub passed: u64,
    pub drops: Counters,
    /// Their times are from the first frame.
    pub outages: Vec<Outage>,
    /// Whether the time of each arrival was known.
    pub is_timed: bool,
    /// A receive ring was full at some point, and its drops cannot be counted.
    pub has_overflowed: bool,
    /// The error that ended receiving early. The counts up to then are valid.
    pub failure: Option<Error>,
}

impl Heard {
    pub(super) fn of(mut tally: Tally) -> Heard {
        let mut outages = std::mem::take(&mut tally.outages).close(None);
        outages
            .iter_mut()
            .for_each(|outage| outage.start_ns -= tally.first.map_or(0, |first| first.0));
        Heard {
            tally,
            outages,
            passed: 0,
            drops: Counters::new(),
            is_timed: true,
            has_overflowed: false,
            failure: None,
        }
    }

    /// Adds the port's own counts.
    pub(super) fn on(mut self, intake: &mut Intake, dropped: u64) -> Result<Heard> {
        self.has_overflowed = intake.has_overflowed();
        let Unsteered { passed, no_socket } =
            intake.split().1().cannot("count the foreign frames")?;
        self.passed = passed;
        self.drops.extend((dropped > 0).then(|| (SOCKET_RING.into(), dropped)));
        if no_socket > 0 {
            self.drops.insert(NEW_QUEUE.into(), no_socket);
            let error = Error::failed(format!(
                "the interface was given a new queue, and {no_socket} frames on that were missed"
            ));
            self.failure =
                Some(error.help("set the number of queues first, and start hopbench again"));
        }
        Ok(self)
    }
}

/// How to receive, and until when. Ctrl-C ends it too.
#[derive(Clone, Copy)]
pub struct Listening {
    pub verify: bool,
    pub threads: usize,
    pub duration: Option<Duration>,
    /// The number of frames that the sender sends.
    pub count: Option<u64>,
}

/// The state that the threads share. They take the lock once for each batch.
struct Shared {
    tally: Mutex<Tally>,
    start: Instant,
    stop: AtomicBool,
}

impl Shared {
    fn tally(&self) -> MutexGuard<'_, Tally> {
        self.tally.lock().expect("no worker has panicked")
    }
}

impl Listening {
    pub fn receive(self, intake: &mut Intake) -> Result<Heard> {
        let tally = Mutex::new(Tally::new(self.verify, Clock::Other));
        let shared = Shared { tally, start: Instant::now(), stop: AtomicBool::new(false) };
        let (count, mut received) = (intake.queues.len(), Rise::default());

        let outcomes = std::thread::scope(|scope| {
            let ((mut rest, unsteered), shared) = (intake.split(), &shared);
            let spawn = |nth| {
                let share = (count + nth) / self.threads;
                let queues = rest.split_off_mut(..share).expect("the shares add up");
                scope.spawn(move || {
                    self.work(queues, shared).inspect_err(|_| shared.stop.store(true, Relaxed))
                })
            };
            watch((0..self.threads).map(spawn).collect(), |now, since_last| {
                let misses_a_queue = unsteered().is_ok_and(|frames| frames.no_socket > 0);
                let tally = shared.tally();
                shared.stop.fetch_or(misses_a_queue || self.is_over(&tally, now), Relaxed);
                let arrivals = tally.analyser.arrivals();
                Some(format!(
                    "received {}  missing {}  reordered {}  duplicated {}  corrupted {}",
                    received.show(arrivals.received, since_last?),
                    tally.analyser.missing(),
                    arrivals.reordered,
                    arrivals.duplicated,
                    arrivals.corrupted,
                ))
            })
        });
        let dropped = outcomes.into_iter().sum::<io::Result<u64>>().cannot("receive");
        let heard = Heard::of(shared.tally.into_inner().expect("no worker has panicked"));
        Heard { failure: dropped.clone().err(), ..heard }.on(intake, dropped.unwrap_or(0))
    }

    fn is_over(self, tally: &Tally, now: Duration) -> bool {
        let distinct = tally.analyser.arrivals().distinct();
        let quiet = now.saturating_sub(Duration::from_nanos(tally.last));
        let has_ended = |count| match self.duration {
            _ if distinct >= count => quiet > LINGER,
            Some(_) => false,
            None => distinct > 0 && quiet > PATIENCE,
        };
        interrupt::raised()
            || now >= self.duration.unwrap_or(Span::LONGEST)
            || self.count.is_some_and(has_ended)
    }

    /// One thread's receive loop. Returns the queues' drops, read as soon as the loop ends: later
    /// the unread queues would fill, and drop more.
    fn work(self, queues: &mut [Receiver], shared: &Shared) -> io::Result<u64> {
        let mut parsed_frames = Vec::with_capacity(if self.threads > 1 { 1 << 14 } else { 0 });
        let (mut before_last_look, mut now, mut idler, mut stopped_at) =
            (0, 0, Idler::default(), None);
        // Never sleep on a ring in shared memory, as it can fill within one nap.
        let may_nap = !matches!(queues, [Receiver::Virtio(_) | Receiver::Memif(_), ..]);
        loop {
            let is_stopping = shared.stop.load(Relaxed) || interrupt::raised();
            let found = queues.poll()?;
            let by = shared.start.elapsed().as_nanos() as u64;
            let window = PollWindow { after: before_last_look, by };
            (before_last_look, now) = (now, by);

            if found > 0 && self.threads == 1 {
                shared.tally().take(now, |analyser| {
                    let mut batch = analyser.batch(window);
                    queues.receive(|frame| batch.observe(frame));
                });
            } else if found > 0 {
                // Reading and checking a frame is most of the work, and needs no lock.
                queues.receive(|frame| parsed_frames.push(ParsedFrame::of(frame, self.verify)));
                shared.tally().take(now, |analyser| {
                    parsed_frames.drain(..).for_each(|parsed| analyser.count(parsed, window));
                });
            }
            // After the stop, drain the rings, but for at most `SHORTEST_NS` if frames keep coming.
            if is_stopping && (found == 0 || now > *stopped_at.get_or_insert(now) + SHORTEST_NS) {
                return queues.dropped();
            }
            if found > 0 {
                let is_flood = idler.note_frames(now) < BETWEEN_POLLS_NS;
                while is_flood
                    && !may_nap
                    && (shared.start.elapsed().as_nanos() as u64) < now + BETWEEN_POLLS_NS / 2
                {
                    std::hint::spin_loop();
                }
            } else if may_nap {
                idler.idle(now);
            }
        }
    }
}
