//! A trial of frames: it begins, sends one slice or several, and closes its ledger as it finishes.

use std::time::{Duration, Instant};

use hopbench_host::cpus::Pinned;
use hopbench_host::interrupt;
use hopbench_lab::Lab;
use hopbench_lab::meter::{DatapathCounters, Spin, Spinning};
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::results::{DelayVariation, Delays, Ledger, Reordering, SpinnerUse, Trial};
use hopbench_port::Sender;
use hopbench_traffic::{Analyser, Schedule, Spread, Stream, Traffic};

use super::RawCounters;
use super::inbox::RxQueues;
use super::ports::Ports;
use super::readings::Meters;
use super::worker::{Lane, Listener, Sending, WorkerPool};
use crate::method::{Manner, TrialSpec};

/// Frames that are missing after this much quiet are looked for in the drop counters.
const QUIET: Duration = Duration::from_millis(20);
/// How long frames that no counter explains may take to arrive (RFC 2544, section 23).
const SETTLE: Duration = Duration::from_secs(2);

/// The same in a search that is not held to the standard, many of whose trials lose frames.
const SETTLE_BRIEFLY: Duration = Duration::from_millis(200);
/// The spinners run with no traffic for half as long as the trial, and for this long at most.
const IDLE_SPIN: Duration = Duration::from_millis(250);

/// Up to this rate one worker sends, so that the frames keep the spacing that was asked for.
const ONE_WORKER_PPS: u64 = 200_000;
/// A NIC's counters may be this old: Intel's drivers read theirs every two seconds.
const STALE: Duration = Duration::from_millis(2200);

fn counters<'a, 'p: 'a>(
    lab: &mut Lab,
    mut rx_queues: impl Iterator<Item = &'a mut RxQueues<'p>>,
) -> Result<DatapathCounters> {
    let mut counters = lab.counters()?;
    rx_queues.try_for_each(|own| own.count(&mut counters)).map(|()| counters)
}

fn has_hardware(lab: &Lab) -> bool {
    lab.blueprint.nics().is_some_and(|nics| nics.has_hardware())
}

/// For each worker, a stream in each direction. All have ids of their own, so that a frame that is sent
/// back counts nowhere.
fn streams(ways: &[Traffic], first_id: u16, workers: usize) -> Vec<Vec<Stream>> {
    let of_worker = |nth| {
        let ids = (first_id + nth..).step_by(workers);
        let start = |traffic: &Traffic| traffic.start_of(u64::from(nth), workers as u64);
        ways.iter()
            .zip(ids)
            .map(|(traffic, id)| Stream::new(traffic, id).starting_at(start(traffic)))
            .collect()
    };
    (0..workers as u16).map(of_worker).collect()
}

/// What a spinner lost is all the busy time of its CPU, so it closes that CPU's books.
fn take_in_spinners(trial: &mut Trial, how: &Spinning, spins: &[(Spin, Spin)]) {
    for (cpu, &(spin, idle)) in how.cpus.iter().zip(spins) {
        let load = trial.loads.iter_mut().find(|load| load.of_datapath && load.cpu == cpu.0);
        if let Some(load) = load
            && !how.competes
            && !trial.cpu.has_poller(cpu.0)
        {
            load.close(spin.taken_ns(idle));
        }
    }
    let each: Vec<SpinnerUse> =
        spins.iter().map(|&(spin, idle)| spin.beside(idle, trial.duration_ns)).collect();
    let mean =
        |part: fn(&SpinnerUse) -> f64| each.iter().map(part).sum::<f64>() / each.len() as f64;
    trial.spinner = Some(SpinnerUse {
        idle_left_percent: mean(|seen| seen.idle_left_percent),
        left_percent: mean(|seen| seen.left_percent),
    });
}

impl Ports {
    /// The traffic of each direction.
    fn traffic(&self, spec: &TrialSpec) -> Vec<Traffic> {
        let both = [spec.traffic.clone()]
            .into_iter()
            .chain(std::iter::once_with(|| spec.traffic.reversed()));
        self.ways.iter().zip(both).map(|(way, traffic)| traffic.with(&way.macs)).collect()
    }

    /// Only a worker that hears every frame knows what is in flight, or times one frame at a time.
    fn workers(&self, spec: &TrialSpec) -> usize {
        let is_sparse = spec.schedule.pace.is_some_and(|pace| pace.pps <= ONE_WORKER_PPS);
        if spec.manner == Manner::Gentle || is_sparse { 1 } else { self.ways[0].senders.len() }
    }

    /// Workers for streams that no earlier frame belongs to.
    fn pool(&mut self, spec: &TrialSpec, first_id: u16) -> WorkerPool<'_, Sender, RxQueues<'_>> {
        let (workers, traffic) = (self.workers(spec), self.traffic(spec));
        let mut lanes: Vec<Vec<_>> = (0..workers).map(|_| Vec::new()).collect();
        for ((way, traffic), id) in
            self.ways.iter_mut().zip(traffic).zip((first_id..).step_by(workers))
        {
            let inbox = if spec.discard { None } else { way.inbox.as_mut() };
            let mut rx_queues = inbox.into_iter().flat_map(|inbox| inbox.rx_queues(workers));
            for (own, port) in lanes.iter_mut().zip(&mut way.senders) {
                let analyser = || {
                    Analyser::of_streams(&traffic, id..=id + workers as u16 - 1, spec.latency)
                        .sampling(self.destination)
                };
                own.push(Lane {
                    port,
                    listener: rx_queues.next().map(|port| Listener { port, analyser: analyser() }),
                });
            }
        }
        WorkerPool::new(lanes)
    }

    /// Sends frames that are in no ledger, and returns the fewest that arrived in any direction.
    pub(super) fn rehearse(&mut self, lab: &mut Lab, spec: &TrialSpec, id: u16) -> Result<u64> {
        if self.inboxes().next().is_none() {
            return Ok(self.begin(lab, spec, id)?.whole()?.0.ledger.received);
        }
        self.announcer.iter_mut().try_for_each(|announcer| announcer.announce(&spec.traffic))?;
        let mut streams = streams(&self.traffic(spec), id, 1);
        let mut pool = self.pool(spec, id);
        let cpus = lab.blueprint.placement.tester.all();
        let sending =
            pool.send(&mut streams, spec.schedule, spec.manner, cpus, 5 * QUIET).cannot("send")?;
        // What was lost must be in the counters before a trial reads them.
        if has_hardware(lab) && (1..sending.sent()).contains(&pool.arrivals().distinct()) {
            interrupt::sleep(STALE)?;
        }
        interrupt::check()?;
        Ok(pool.analysers().map(|analyser| analyser.arrivals().distinct()).min().unwrap_or(0))
    }

    pub(super) fn begin<'t>(
        &'t mut self,
        lab: &'t mut Lab,
        spec: &'t TrialSpec,
        id: u16,
    ) -> Result<OpenTrial<'t>> {
        let ways = self.traffic(spec);
        let streams = streams(&ways, id, self.workers(spec));
        let idle_for =
            spec.schedule.duration.map_or(IDLE_SPIN, |duration| IDLE_SPIN.min(duration / 2));
        let idle = spec
            .spinner
            .as_ref()
            .map(|how| lab.side.spinning(how, || interrupt::sleep(idle_for)))
            .transpose()?;
        let before = counters(
            lab,
            self.inboxes().flat_map(|inbox| inbox.rx_queues(1)).collect::<Vec<_>>().iter_mut(),
        )?;
        let (pool, meters) = (self.pool(spec, id), Meters::begin(lab, before)?);
        let spins = idle
            .into_iter()
            .flat_map(|((), each)| each)
            .map(|idle| (Spin::default(), idle))
            .collect();
        Ok(OpenTrial {
            lab,
            spec,
            ways,
            streams,
            pool,
            meters,
            sending: Sending::default(),
            spins,
            has_cold_caches: false,
        })
    }
}

/// A trial that has begun. Other labs may send their own slices between its slices.
pub struct OpenTrial<'t> {
    lab: &'t mut Lab,
    spec: &'t TrialSpec,
    /// The traffic of each direction.
    ways: Vec<Traffic>,
    streams: Vec<Vec<Stream>>,
    pool: WorkerPool<'t, Sender, RxQueues<'t>>,
    meters: Meters,
    /// The sum of its slices.
    sending: Sending,
    /// What each spinner saw in its slices, and with no traffic.
    spins: Vec<(Spin, Spin)>,
    pub(super) has_cold_caches: bool,
}

impl OpenTrial<'_> {
    /// Sends the streams' next frames, and waits until they have arrived.
    pub fn slice(&mut self, schedule: Schedule) -> Result<()> {
        let OpenTrial { lab, spec, streams, pool, meters, spins, .. } = self;
        let cpus = lab.blueprint.placement.tester.clone();
        let _pinned = Pinned::to(cpus.first())?;
        let mut send =
            || pool.send(streams, schedule, spec.manner, cpus.all(), QUIET).cannot("send");
        let sending = meters.slice(lab, |lab| {
            let Some(how) = &spec.spinner else { return send() };
            let (sending, each) = lab.side.spinning(how, send)?;
            spins.iter_mut().zip(each).for_each(|((sum, _), spin)| *sum = sum.then(spin));
            Ok(sending)
        })?;
        self.sending = self.sending.then(sending);
        interrupt::check()
    }

    /// Sends all of it as one slice, and finishes.
    pub(super) fn whole(mut self) -> Result<(Trial, RawCounters)> {
        self.slice(self.spec.schedule)?;
        self.finish()
    }

    /// Closes the ledger, waiting for frames that neither the tester nor a drop counter has seen.
    fn close_ledger(&mut self) -> Result<(Ledger, DatapathCounters)> {
        let OpenTrial { lab, spec, ways, pool, meters: Meters { before, .. }, sending, .. } = self;
        let patience = match spec.manner {
            _ if has_hardware(lab) => STALE,
            Manner::Steady if !spec.pauses => SETTLE_BRIEFLY,
            Manner::Steady | Manner::Plain | Manner::Gentle => SETTLE,
        };
        let deadline = Instant::now() + patience;
        loop {
            let after = counters(lab, pool.listeners())?;
            pool.drain(0, QUIET).cannot("receive")?;
            let mut arrivals = pool.arrivals();
            arrivals.received += after.discarded - before.discarded;
            arrivals.misdelivered += after.strays - before.strays;
            if lab.blueprint.access_vlan().is_some() {
                arrivals.mistagged += after.mistagged - before.mistagged;
            }
            let ledger = Ledger::close(
                sending.offered,
                sending.refused,
                arrivals,
                after.drops_since(before),
            )?;
            if ledger.unattributed <= 0 || Instant::now() > deadline {
                return Ok((ledger, after));
            }
            if pool.analysers().next().is_some() {
                // After an EBUSY, OVS leaves frames in its transmit ring until it has more to send.
                pool.nudge(&mut streams(ways, 0, 1)[0], QUIET).cannot("send")?;
            }
        }
    }

    /// There must have been a slice.
    pub fn finish(mut self) -> Result<(Trial, RawCounters)> {
        let cpus = self.lab.blueprint.placement.tester.clone();
        self.meters.end_slices(self.lab, &cpus.all()[..self.pool.count()])?;
        // Frames that leave a queue after the sending has stopped count, and so does their time.
        let received_in_time = self.pool.arrivals().received;
        if self.spec.pauses {
            self.pool.drain(u64::MAX, SETTLE).cannot("receive")?;
        }
        let (mut ledger, after) = self.close_ledger()?;
        let OpenTrial { lab, spec, pool, meters, sending, spins, has_cold_caches, .. } = self;
        if lab.blueprint.devices.as_ref().is_some_and(|devices| devices.is_hardware(&devices.near))
        {
            ledger.refused_by_nic = ledger.refused;
        }
        let is_heard = pool.analysers().next().is_some();
        let delays =
            pool.analysers().filter_map(Analyser::delays).reduce(hopbench_traffic::Delays::beside);
        let latency = delays.as_ref().and_then(|delays| delays.latency.as_ref());
        let delivered = if is_heard { received_in_time } else { ledger.received };
        let pps = delivered as f64 * 1e9 / sending.delivery_ns as f64;
        let latency_histogram = latency.map(Spread::histogram);
        let raw = RawCounters { latency_histogram, ..meters.finish(after) };
        // A guest's frames have lost the tag that they had on the wire.
        let bits_each = match pool.arrivals().received {
            frames @ 1.. if lab.blueprint.access_vlan().is_none() => {
                let bits = |one: &Analyser| one.wire_bits_each() * one.arrivals().received as f64;
                pool.analysers().map(bits).sum::<f64>() / frames as f64
            }
            _ => sending.wire_bits_each(),
        };
        let mut trial = Trial {
            asked_pps: spec.schedule.pace.map(|pace| pace.pps),
            offered_pps: sending.offered as f64 * 1e9 / sending.duration_ns as f64,
            pps,
            gbps: pps * bits_each / 1e9,
            tester: sending.tester,
            ledger,
            reordering: Reordering::of(pool.analysers()),
            latency: latency.map(Delays::of),
            delay_variation: delays.as_ref().and_then(DelayVariation::of),
            ..raw.trial(lab, sending.duration_ns)
        };
        trial.surroundings.has_cold_caches = has_cold_caches;
        if let Some(how) = &spec.spinner {
            take_in_spinners(&mut trial, how, &spins);
        }
        // A veth falls back to its sender's CPU without a word, and the datapath would look free.
        let ingress_ran = trial.cpu.threads.iter().any(|thread| thread.name.starts_with("napi/"));
        if lab.blueprint.devices.as_ref().is_some_and(|devices| devices.has_ingress_threads())
            && trial.ledger.received > 0
            && !ingress_ran
        {
            return Err(Error::failed("the datapath's work did not run in its own thread"));
        }
        Ok((trial, raw))
    }
}
