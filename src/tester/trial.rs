//! Sends one stream between readings of the meters, and closes its ledger.

use std::time::{Duration, Instant};

use hopbench_port::Sender;
use hopbench_traffic::{Analyser, Spread, Stream, Traffic};

use super::RawCounters;
use super::ports::{Inbox, Ports};
use super::readings::CpuStart;
use super::worker::{Lane, Listener, Sending, Worker};
use crate::error::{Context, Error, Result};
use crate::interrupt;
use crate::lab::Lab;
use crate::meter::DatapathCounters;
use crate::method::{Manner, TrialSpec};
use crate::results::{DelayVariation, Delays, Ledger, Reordering, Trial};

/// Frames that are missing after this much quiet are looked for in the drop counters.
const QUIET: Duration = Duration::from_millis(20);
/// How long frames that no counter explains may take to arrive (RFC 2544, section 23).
const SETTLE: Duration = Duration::from_secs(2);

/// The same in a search that is not held to the standard, many of whose trials lose frames.
const SETTLE_BRIEFLY: Duration = Duration::from_millis(200);
/// How long the spinner runs with no traffic.
const IDLE_SPIN: Duration = Duration::from_millis(250);

fn counters<'a>(
    lab: &mut Lab,
    mut inboxes: impl Iterator<Item = &'a mut Inbox>,
) -> Result<DatapathCounters> {
    let mut counters = lab.counters()?;
    inboxes.try_for_each(|inbox| inbox.count(&mut counters)).map(|()| counters)
}

/// The directions have ids of their own, so that a frame that is sent back counts nowhere.
fn streams(ways: &[Traffic], id: u16) -> Vec<Stream> {
    ways.iter().zip(id..).map(|(traffic, id)| Stream::new(traffic, id)).collect()
}

/// Closes the ledger, waiting for frames that neither the tester nor a drop counter has seen.
fn settle(
    lab: &mut Lab,
    worker: &mut Worker<Sender, Inbox>,
    sending: &Sending,
    before: &DatapathCounters,
    spec: &TrialSpec,
    ways: &[Traffic],
) -> Result<(Ledger, DatapathCounters)> {
    let is_brief = spec.manner == Manner::Steady && !spec.pauses;
    let deadline = Instant::now() + if is_brief { SETTLE_BRIEFLY } else { SETTLE };
    loop {
        let listeners = worker.lanes.iter_mut().flat_map(|lane| &mut lane.listener);
        let after = counters(lab, listeners.map(|listener| &mut *listener.port))?;
        worker.drain(0, QUIET).cannot("receive")?;
        let mut arrivals = worker.arrivals();
        arrivals.received += after.discarded - before.discarded;
        arrivals.foreign += after.strays - before.strays;
        let ledger =
            Ledger::close(sending.offered, sending.refused, arrivals, after.drops_since(before))
                .ok_or_else(|| Error::failed("more frames arrived than were sent"))?;
        if ledger.unattributed <= 0 || Instant::now() > deadline {
            return Ok((ledger, after));
        }
        if worker.listens() {
            // After an EBUSY, OVS leaves frames in its transmit ring until it has more to send.
            worker.nudge(&mut streams(ways, 0), QUIET).cannot("send")?;
        }
    }
}

impl Ports {
    /// The traffic of each direction.
    fn ways(&self, spec: &TrialSpec) -> Vec<Traffic> {
        let back = (self.lanes.len() > 1).then(|| spec.traffic.reversed().with(&self.macs_back));
        [spec.traffic.clone()].into_iter().chain(back).collect()
    }

    /// A worker for a stream that no earlier frame belongs to.
    fn worker(&mut self, spec: &TrialSpec, id: u16) -> Worker<'_, Sender, Inbox> {
        let ways = self.ways(spec).into_iter().zip(id..);
        let lanes = self.lanes.iter_mut().zip(ways).map(|((port, inbox), (traffic, id))| {
            let analyser = Analyser::of_stream(&traffic, id, spec.latency);
            let inbox = inbox.as_mut().filter(|_| !spec.discard);
            Lane { port, listener: inbox.map(|port| Listener { port, analyser }) }
        });
        Worker::of_lanes(lanes.collect())
    }

    /// Sends frames that are in no ledger, and returns the fewest that arrived in any direction.
    pub(super) fn rehearse(&mut self, lab: &mut Lab, spec: &TrialSpec, id: u16) -> Result<u64> {
        if self.inboxes().next().is_none() {
            return Ok(self.measure(lab, spec, id)?.0.ledger.received);
        }
        let mut streams = streams(&self.ways(spec), id);
        let mut worker = self.worker(spec, id);
        let sending = worker.send_all(&mut streams, spec).cannot("send")?;
        worker.drain(sending.sent(), 5 * QUIET).cannot("receive")?;
        interrupt::check()?;
        Ok(worker.analysers().map(|analyser| analyser.arrivals().distinct()).min().unwrap_or(0))
    }

    pub(super) fn measure(
        &mut self,
        lab: &mut Lab,
        spec: &TrialSpec,
        id: u16,
    ) -> Result<(Trial, RawCounters)> {
        let ways = self.ways(spec);
        let mut streams = streams(&ways, id);
        let idle =
            spec.spinner.then(|| lab.side.spinning(|| interrupt::sleep(IDLE_SPIN))).transpose()?;
        // The CPU readings are innermost, as reading a daemon's counters makes work for it.
        let before = counters(lab, self.inboxes())?;
        let cpu = CpuStart::now(lab)?;
        let work = || {
            let ports = self;
            // Its clock starts here.
            let mut worker = ports.worker(spec, id);
            let sending = worker.send_all(&mut streams, spec).cannot("send")?;
            worker.drain(sending.sent(), QUIET).cannot("receive").map(|()| (worker, sending))
        };
        let ((mut worker, sending), spins) = match idle {
            Some(((), idle)) => {
                lab.side.spinning(work).map(|(done, spin)| (done, Some((spin, idle))))?
            }
            None => (work()?, None),
        };
        interrupt::check()?;
        let (datapath_cpu, tester_cpu) = cpu.until_now(lab)?;
        // Frames that leave a queue after the sending has stopped count, and so does their time.
        let delivery_ns = sending.duration_ns.max(worker.last_delivery);
        let received_in_time = worker.arrivals().received;

        if spec.pauses {
            worker.drain(u64::MAX, SETTLE).cannot("receive")?;
        }
        let (ledger, after) = settle(lab, &mut worker, &sending, &before, spec, &ways)?;
        let analyser = worker.analysers().next();
        let delays = worker
            .analysers()
            .filter_map(Analyser::delays)
            .reduce(hopbench_traffic::Delays::beside);
        let latency = delays.as_ref().and_then(|delays| delays.latency.as_ref());
        let delivered = if analyser.is_some() { received_in_time } else { ledger.received };
        let pps = delivered as f64 * 1e9 / delivery_ns as f64;
        let latency_histogram = latency.map(Spread::histogram);
        let raw = RawCounters { before, after, datapath_cpu, tester_cpu, latency_histogram };
        // A guest's frames have lost the tag that they had on the wire.
        let as_sent = analyser.filter(|_| lab.blueprint.access_vlan().is_none());
        let mut tester = sending.tester;
        if analyser.is_none() && ledger.lost > 0 {
            // Nothing tells when they were lost, so it cannot be put down to a stall.
            tester.lossy_percent = 100.0;
        }
        let trial = Trial {
            asked_pps: spec.schedule.pace.map(|pace| pace.pps),
            offered_pps: sending.offered as f64 * 1e9 / sending.duration_ns as f64,
            pps,
            gbps: pps * as_sent.map_or(sending.wire_bits_each(), Analyser::wire_bits_each) / 1e9,
            tester,
            ledger,
            reordering: Reordering::of(worker.analysers()),
            spinner: spins.map(|(spin, idle)| spin.beside(idle, sending.duration_ns)),
            latency: latency.map(Delays::of),
            delay_variation: delays.as_ref().and_then(DelayVariation::of),
            ..raw.trial(lab, sending.duration_ns)
        };
        // A veth falls back to its sender's CPU without a word, and the datapath would look free.
        let ingress_ran = trial.cpu.threads.iter().any(|thread| thread.name.starts_with("napi/"));
        if lab.blueprint.veth.is_some() && trial.ledger.received > 0 && !ingress_ran {
            return Err(Error::failed("the datapath's work did not run in its own thread"));
        }
        Ok((trial, raw))
    }
}
