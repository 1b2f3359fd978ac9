//! Sends on ports, with a thread for each.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use hopbench_host::cpus;
use hopbench_model::cpus::CpuId;
use hopbench_model::error::{Context, Result};
use hopbench_port::{Intake, Receive, Receiver, Sender};
use hopbench_traffic::{Analyser, Source, Stream, Traffic};
use procfs::process::Process;

use super::receiving::{Heard, Tally};
use super::ticker::{Rise, watch};
use super::{Load, Period};
use crate::method::Manner::Plain;
use crate::tester::worker::{Gauge, Listener, Sending, Worker};

/// How long frames may take to come back (RFC 2544, section 23).
const PATIENCE: Duration = Duration::from_secs(2);

/// A stream id that differs from those of concurrent senders, and of senders in the last few
/// minutes. It adds the process's start time to its id: a later process has a higher id, and no
/// earlier start. The ids of one sender's queues are spaced far apart.
fn stream_id(queue: u64) -> u16 {
    let started =
        Process::myself().and_then(|process| process.stat()).map_or(0, |stat| stat.starttime);
    (started + u64::from(std::process::id()) + 1021 * queue) as u16
}

/// Runs each job in a pinned thread. The jobs take the allowed CPUs in turn, beginning with the one
/// that this thread is on.
fn run<T: Send>(
    jobs: Vec<impl FnOnce(&Gauge) -> io::Result<T> + Send>,
    listens: bool,
) -> Result<Vec<T>> {
    let mut cpus = cpus::allowed()?;
    let here = cpus.iter().position(|cpu| *cpu == CpuId(rustix::thread::sched_getcpu()));
    cpus.rotate_left(here.unwrap_or(0));
    let gauges: Vec<Gauge> = jobs.iter().map(|_| Gauge::default()).collect();
    let total = |count: fn(&Gauge) -> u64| gauges.iter().map(count).sum::<u64>();
    let (mut sent, mut received) = (Rise::default(), Rise::default());

    std::thread::scope(|scope| {
        let mut workers = Vec::new();
        for ((job, gauge), &cpu) in jobs.into_iter().zip(&gauges).zip(cpus.iter().cycle()) {
            workers.push(
                scope.spawn(move || cpus::pin(None, cpu).and_then(|()| job(gauge).cannot("send"))),
            );
        }
        let outcomes = watch(workers, |_, since_last| {
            let (time, refused) = (since_last?, total(|gauge| gauge.refused.load(Relaxed)));
            let sent = sent.show(total(|gauge| gauge.sent.load(Relaxed)), time);
            let received = received.show(total(|gauge| gauge.received.load(Relaxed)), time);
            let received = if listens { format!("  received {received}") } else { String::new() };
            Some(format!("sent {sent}  refused {refused}{received}"))
        });
        outcomes.into_iter().collect()
    })
}

/// Sends each period in its time, until one gives up. Returns the sum, with the time at which the last ended.
fn send_periods(
    worker: &mut Worker<Sender, &mut [Receiver]>,
    source: impl Source,
    periods: &[Period],
) -> io::Result<(Sending, u64)> {
    let (mut sources, mut all) = ([source], None::<Sending>);
    for period in periods {
        worker.wait_until(period.begins)?;
        let sending = worker.send(&mut sources, period.schedule, Plain)?;
        all = Some(all.map_or(sending, |all| all.then(sending)));
        if sending.tester.gave_up {
            break;
        }
    }
    Ok((all.unwrap_or_default(), worker.now()))
}

/// Shares the periods among `ports`. Each sends a stream of its own, and starts at its own place among the flows.
pub fn send_on(ports: &mut [Sender], load: &Load, periods: &[Period]) -> Result<Sending> {
    let (count, mut next_start) = (ports.len(), 0);
    let share = |nth: usize| -> Vec<Period> {
        let own = |period: &Period| {
            Some(Period { schedule: *period.schedule.shared(count).get(nth)?, ..*period })
        };
        periods.iter().filter_map(own).collect()
    };
    let shares = (0..count).map(share).take_while(|own| !own.is_empty());
    let jobs = (0..).zip(shares).zip(ports).map(|((nth, own), port)| {
        let (id, after_others) = (stream_id(nth), next_start);
        let frames: Option<u64> = own.iter().map(|period| period.schedule.frames()).sum();
        next_start += frames.unwrap_or(0);
        move |gauge: &Gauge| {
            let mut worker = Worker::new(port, None).watched_by(gauge);
            match load {
                Load::Recorded(recording, _) => {
                    send_periods(&mut worker, recording.playback(), &own)
                }
                Load::Generated(traffic) => {
                    let start =
                        frames.map_or(traffic.start_of(nth, count as u64), |_| after_others);
                    send_periods(&mut worker, Stream::new(traffic, id).starting_at(start), &own)
                }
            }
        }
    });
    Ok(run(jobs.collect(), false)?
        .into_iter()
        .map(|sent| sent.0)
        .fold(Sending::default(), Sending::beside))
}

/// Sends on `port` and receives on `intake` in one thread, so that both use the same clock.
pub fn send_and_receive(
    port: &mut Sender,
    intake: &mut Intake,
    traffic: &Traffic,
    periods: &[Period],
) -> Result<(Sending, Heard)> {
    let (id, queues) = (stream_id(0), &mut intake.queues[..]);
    let job = move |gauge: &Gauge| {
        let listener = Listener {
            port: queues,
            analyser: Analyser::of_stream(traffic, id, true).allowing_translation(),
        };
        let mut worker = Worker::new(port, Some(listener)).watched_by(gauge);
        let (sending, ended) = send_periods(&mut worker, Stream::new(traffic, id), periods)?;
        worker.drain(sending.sent(), PATIENCE)?;
        let time = sending.duration_ns.max(worker.last_delivery);
        let missing = sending.offered - worker.arrivals().distinct().min(sending.offered);
        let outages = worker.outages.take().unwrap_or_default().close(Some((ended, missing)));
        let analyser = worker.lanes.remove(0).listener.expect("it was given one").analyser;
        Ok((sending, Heard { outages, ..Heard::of(Tally::over(analyser, time)) }))
    };
    let (sending, heard) = run(vec![job], true)?.remove(0);
    let dropped = intake.queues.dropped().cannot("count the port's drops")?;
    Ok((sending, heard.on(intake, dropped)?))
}
