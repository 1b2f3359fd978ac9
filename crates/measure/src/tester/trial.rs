//! Sends a trial's streams between readings of the meters, and closes its ledger.

use std::time::{Duration, Instant};

use hopbench_host::interrupt;
use hopbench_lab::Lab;
use hopbench_lab::meter::DatapathCounters;
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::results::{DelayVariation, Delays, Ledger, Reordering, Trial};
use hopbench_port::Sender;
use hopbench_traffic::{Analyser, Spread, Stream, Traffic};

use super::RawCounters;
use super::inbox::RxQueues;
use super::ports::Ports;
use super::readings::CpuStart;
use super::worker::{Lane, Listener, Sending, WorkerPool};
use crate::method::{Manner, TrialSpec};

/// Frames that are missing after this much quiet are looked for in the drop counters.
const QUIET: Duration = Duration::from_millis(20);
/// How long frames that no counter explains may take to arrive (RFC 2544, section 23).
const SETTLE: Duration = Duration::from_secs(2);

/// The same in a search that is not held to the standard, many of whose trials lose frames.
const SETTLE_BRIEFLY: Duration = Duration::from_millis(200);
/// How long the spinner runs with no traffic.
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
/// back counts nowhere. The workers begin far apart among the flows, so as not to warm a cache for each other.
fn streams(ways: &[Traffic], first_id: u16, workers: usize) -> Vec<Vec<Stream>> {
    let of_worker = |nth| {
        let ids = (first_id + nth..).step_by(workers);
        let start = |traffic: &Traffic| traffic.flow_count() / workers as u64 * u64::from(nth);
        ways.iter()
            .zip(ids)
            .map(|(traffic, id)| Stream::new(traffic, id).starting_at(start(traffic)))
            .collect()
    };
    (0..workers as u16).map(of_worker).collect()
}

/// Closes the ledger, waiting for frames that neither the tester nor a drop counter has seen.
fn settle(
    lab: &mut Lab,
    pool: &mut WorkerPool<Sender, RxQueues>,
    sending: &Sending,
    before: &DatapathCounters,
    spec: &TrialSpec,
    ways: &[Traffic],
) -> Result<(Ledger, DatapathCounters)> {
    let is_brief = spec.manner == Manner::Steady && !spec.pauses;
    let deadline = Instant::now()
        + if has_hardware(lab) {
            STALE
        } else if is_brief {
            SETTLE_BRIEFLY
        } else {
            SETTLE
        };
    loop {
        let after = counters(lab, pool.listeners())?;
        pool.drain(0, QUIET).cannot("receive")?;
        let mut arrivals = pool.arrivals();
        arrivals.received += after.discarded - before.discarded;
        arrivals.foreign += after.strays - before.strays;
        let ledger =
            Ledger::close(sending.offered, sending.refused, arrivals, after.drops_since(before))?;
        if ledger.unattributed <= 0 || Instant::now() > deadline {
            return Ok((ledger, after));
        }
        if pool.analysers().next().is_some() {
            // After an EBUSY, OVS leaves frames in its transmit ring until it has more to send.
            pool.nudge(&mut streams(ways, 0, 1)[0], QUIET).cannot("send")?;
        }
    }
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
            let inbox = way.inbox.as_mut().filter(|_| !spec.discard);
            let mut rx_queues = inbox.into_iter().flat_map(|inbox| inbox.rx_queues(workers));
            for (own, port) in lanes.iter_mut().zip(&mut way.senders) {
                let analyser =
                    || Analyser::of_streams(&traffic, id..=id + workers as u16 - 1, spec.latency);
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
            return Ok(self.measure(lab, spec, id)?.0.ledger.received);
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

    pub(super) fn measure(
        &mut self,
        lab: &mut Lab,
        spec: &TrialSpec,
        id: u16,
    ) -> Result<(Trial, RawCounters)> {
        let (ways, cpus) = (self.traffic(spec), lab.blueprint.placement.tester.clone());
        let mut streams = streams(&ways, id, self.workers(spec));
        let idle = spec
            .spinner
            .as_ref()
            .map(|how| lab.side.spinning(how, || interrupt::sleep(IDLE_SPIN)))
            .transpose()?;
        // The CPU readings are innermost, as reading a daemon's counters makes work for it.
        let before = counters(
            lab,
            self.inboxes().flat_map(|inbox| inbox.rx_queues(1)).collect::<Vec<_>>().iter_mut(),
        )?;
        let cpu = CpuStart::now(lab)?;
        let work = || {
            let ports = self;
            // Its clock starts here.
            let mut pool = ports.pool(spec, id);
            let sending = pool.send(&mut streams, spec.schedule, spec.manner, cpus.all(), QUIET);
            sending.cannot("send").map(|sending| (pool, sending))
        };
        let ((mut pool, sending), spins) = match idle.zip(spec.spinner.as_ref()) {
            Some((((), idle), how)) => {
                lab.side.spinning(how, work).map(|(done, spin)| (done, Some((spin, idle))))?
            }
            None => (work()?, None),
        };
        interrupt::check()?;
        let (datapath_cpu, tester_cpu) = cpu.until_now(lab)?;
        // Frames that leave a queue after the sending has stopped count, and so does their time.
        let delivery_ns = sending.duration_ns.max(pool.last_delivery());
        let received_in_time = pool.arrivals().received;

        if spec.pauses {
            pool.drain(u64::MAX, SETTLE).cannot("receive")?;
        }
        let (mut ledger, after) = settle(lab, &mut pool, &sending, &before, spec, &ways)?;
        if lab.blueprint.devices.as_ref().is_some_and(|devices| devices.is_hardware(&devices.near))
        {
            ledger.refused_by_nic = ledger.refused;
        }
        let is_heard = pool.analysers().next().is_some();
        let delays =
            pool.analysers().filter_map(Analyser::delays).reduce(hopbench_traffic::Delays::beside);
        let latency = delays.as_ref().and_then(|delays| delays.latency.as_ref());
        let delivered = if is_heard { received_in_time } else { ledger.received };
        let pps = delivered as f64 * 1e9 / delivery_ns as f64;
        let latency_histogram = latency.map(Spread::histogram);
        let raw = RawCounters { before, after, datapath_cpu, tester_cpu, latency_histogram };
        // A guest's frames have lost the tag that they had on the wire.
        let bits_each = match pool.arrivals().received {
            frames @ 1.. if lab.blueprint.access_vlan().is_none() => {
                let bits = |one: &Analyser| one.wire_bits_each() * one.arrivals().received as f64;
                pool.analysers().map(bits).sum::<f64>() / frames as f64
            }
            _ => sending.wire_bits_each(),
        };
        let mut tester = sending.tester;
        if (!is_heard || pool.count() > 1) && ledger.lost > 0 {
            // Nothing tells when they were lost, so it cannot be put down to a stall.
            tester.lossy_percent = 100.0;
        }
        let mut trial = Trial {
            asked_pps: spec.schedule.pace.map(|pace| pace.pps),
            offered_pps: sending.offered as f64 * 1e9 / sending.duration_ns as f64,
            pps,
            gbps: pps * bits_each / 1e9,
            tester,
            ledger,
            reordering: Reordering::of(pool.analysers()),
            spinner: spins.map(|(spin, idle)| spin.beside(idle, sending.duration_ns)),
            latency: latency.map(Delays::of),
            delay_variation: delays.as_ref().and_then(DelayVariation::of),
            ..raw.trial(lab, sending.duration_ns)
        };
        // The other workers' threads have ended, and would read as foreign load.
        let others = &cpus.all()[1..pool.count()];
        trial.loads.retain(|load| load.on_dut || others.iter().all(|cpu| cpu.0 != load.cpu));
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
