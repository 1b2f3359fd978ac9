//! The workers of one trial. Each sends streams of its own, and hears whatever comes to its queues.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use hopbench_host::cpus::pin;
use hopbench_host::interrupt;
use hopbench_lab::meter::clock_ns;
use hopbench_model::cpus::CpuId;
use hopbench_port::{Receive, Transmit};
use hopbench_traffic::{Analyser, Arrivals, Delays, Schedule, Source, Stream};
use rustix::time::ClockId;

use super::{Lane, SILENCE, STRANDED, Sending, Worker};
use crate::method::Manner;

/// The time in which the other workers' threads have usually begun.
const THREADS_START: Duration = Duration::from_micros(300);

pub struct WorkerPool<'p, T, R> {
    /// The first runs in the calling thread.
    workers: Vec<Worker<'p, T, R>>,
}

impl<'p, T: Transmit + Send, R: Receive + Send> WorkerPool<'p, T, R> {
    /// Each worker's lanes. Their one clock starts here.
    pub fn new(lanes: Vec<Vec<Lane<'p, T, R>>>) -> Self {
        let (start, is_alone) = (Instant::now(), lanes.len() == 1);
        let worker = |lanes| Worker { start, is_alone, ..Worker::of_lanes(lanes) };
        WorkerPool { workers: lanes.into_iter().map(worker).collect() }
    }

    /// Sends one slice. It shares the schedule, and receives until all has arrived or none has for `patience`. `streams` and
    /// `cpus` are by worker.
    pub fn send(
        &mut self,
        streams: &mut [Vec<Stream>],
        schedule: Schedule,
        manner: Manner,
        cpus: &[CpuId],
        patience: Duration,
    ) -> io::Result<Sending> {
        let began = self.workers[0].start.elapsed().as_nanos() as u64;
        for worker in &mut self.workers {
            (worker.before_last_look, worker.now, worker.paused_ns) = (began, began, 0);
        }
        let ran_before = clock_ns(ClockId::ThreadCPUTime);
        let mut sending = self.send_on_all(streams, schedule, manner, cpus, patience)?;
        let ran_ns = clock_ns(ClockId::ThreadCPUTime) - ran_before;
        sending.tester.off_cpu_ns = (self.workers[0].now - began).saturating_sub(ran_ns);
        sending.tester.paused_ns =
            self.workers.iter().map(|worker| worker.paused_ns).fold(0, u64::max);
        let last_delivery =
            self.workers.iter().map(|worker| worker.last_delivery).fold(began, u64::max);
        Ok(Sending { delivery_ns: sending.duration_ns.max(last_delivery - began), ..sending })
    }

    fn send_on_all(
        &mut self,
        streams: &mut [Vec<Stream>],
        schedule: Schedule,
        manner: Manner,
        cpus: &[CpuId],
        patience: Duration,
    ) -> io::Result<Sending> {
        if let [worker] = &mut self.workers[..] {
            let earlier = worker.arrivals().distinct();
            let sending = worker.send_all(&mut streams[0], schedule, manner)?;
            return worker.drain(earlier + sending.sent(), patience).map(|()| sending);
        }
        let (parts, still_sending) =
            (schedule.shared(self.workers.len()), AtomicUsize::new(self.workers.len()));
        let start = Instant::now() + THREADS_START;
        let work = |nth: usize, worker: &mut Worker<T, R>, streams: &mut Vec<Stream>| {
            // The others must not wait for a worker that has panicked.
            let sending = scopeguard::guard((), |()| _ = still_sending.fetch_sub(1, Relaxed));
            let pinned = pin(None, cpus[nth]).map_err(|error| io::Error::other(error.message));
            let sent = pinned.and_then(|()| {
                // Paced bursts take turns. Else the datapath would get them all at once.
                let own_turn = schedule.pace.map(|pace| {
                    start
                        + Duration::from_nanos(
                            schedule.due_to_take(nth as u64 * u64::from(pace.burst)),
                        )
                });
                while nth < parts.len()
                    && own_turn.is_some_and(|turn| Instant::now() < turn)
                    && !interrupt::raised()
                {
                    worker.look()?;
                }
                parts.get(nth).map(|&own| worker.send_all(streams, own, manner)).transpose()
            });
            drop(sending);
            // Each of the others ends by its schedule, or gives up.
            while still_sending.load(Relaxed) > 0 {
                worker.look()?;
            }
            worker.drain(u64::MAX, patience).and(sent)
        };
        std::thread::scope(|scope| {
            let mut all = self.workers.iter_mut().zip(streams).enumerate();
            let (_, (first, own)) = all.next().expect("there are several");
            let others: Vec<_> = all
                .map(|(nth, (worker, streams))| scope.spawn(move || work(nth, worker, streams)))
                .collect();
            let own = work(0, first, own);
            let others = others.into_iter().map(|thread| {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            });
            let all: Vec<Option<Sending>> =
                [own].into_iter().chain(others).collect::<io::Result<_>>()?;
            Ok(all.into_iter().flatten().fold(Sending::default(), Sending::beside))
        })
    }

    /// Receives until `expected` frames are in, or until none has come for `patience`.
    pub fn drain(&mut self, expected: u64, patience: Duration) -> io::Result<()> {
        let (count, is_short) = (self.workers.len() as u32, self.arrivals().distinct() < expected);
        let own = if count == 1 || !is_short { expected / u64::from(count) } else { u64::MAX };
        self.workers.iter_mut().try_for_each(|worker| worker.drain(own, patience / count))
    }

    /// Sends single frames of another stream, for as long as they push out frames that a datapath
    /// was holding back.
    pub fn nudge(&mut self, streams: &mut [Stream], patience: Duration) -> io::Result<()> {
        loop {
            let before = self.arrivals().distinct();
            for worker in &mut self.workers {
                for (lane, stream) in worker.lanes.iter_mut().zip(&mut *streams) {
                    lane.port.send(1, |frame| stream.write_next(frame, 0))?;
                }
                if worker.flush(SILENCE)? > 0 {
                    return Err(io::Error::other(STRANDED));
                }
                worker.take_refused();
            }
            self.drain(before + 1, patience)?;
            if self.arrivals().distinct() == before {
                return Ok(());
            }
        }
    }

    pub fn expect_drops(&mut self) {
        self.workers.iter_mut().for_each(|worker| worker.expects_drops = true);
    }

    pub fn expect_silence(&mut self) {
        self.workers.iter_mut().for_each(|worker| worker.expects_silence = true);
    }

    /// The frames that have come back to the near end, and those of handshakes that a port has refused.
    pub fn back_counts(&self) -> (u64, u64) {
        let back = self.workers[0].lanes[0].back.as_ref();
        back.map_or((0, 0), |back| {
            (back.returned, back.handshakes.as_ref().map_or(0, |own| own.refused))
        })
    }

    pub fn set_linger(&mut self, linger: Duration) {
        self.workers.iter_mut().for_each(|worker| worker.linger_ns = linger.as_nanos() as u64);
    }

    /// The delays since they were last taken. `None` if frames are not timed.
    pub fn take_delays(&mut self) -> Option<Delays> {
        let lanes = self.workers.iter_mut().flat_map(|worker| &mut worker.lanes);
        lanes
            .filter_map(|lane| lane.listener.as_mut()?.analyser.take_delays())
            .reduce(Delays::beside)
    }

    pub fn count(&self) -> usize {
        self.workers.len()
    }

    pub fn listeners(&mut self) -> impl Iterator<Item = &mut R> {
        let lanes = self.workers.iter_mut().flat_map(|worker| &mut worker.lanes);
        lanes.flat_map(|lane| &mut lane.listener).map(|listener| &mut listener.port)
    }

    pub fn analysers(&self) -> impl Iterator<Item = &Analyser> {
        self.workers.iter().flat_map(Worker::analysers)
    }

    pub fn arrivals(&self) -> Arrivals {
        self.workers.iter().map(Worker::arrivals).fold(Arrivals::default(), Arrivals::beside)
    }
}
