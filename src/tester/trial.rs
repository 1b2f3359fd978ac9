//! Sends one stream between readings of the meters, and closes its ledger.

use std::time::{Duration, Instant};

use hopbench_port::Sender;
use hopbench_traffic::{Analyser, Spread, Stream};

use super::RawCounters;
use super::ports::{Inbox, Ports};
use super::readings::CpuStart;
use super::worker::{Listener, Sending, Worker};
use crate::error::{Context, Error, Result};
use crate::interrupt;
use crate::lab::Lab;
use crate::meter::DatapathCounters;
use crate::method::TrialSpec;
use crate::results::{DelayVariation, Delays, Ledger, Reordering, Trial};

/// Frames that are missing after this much quiet are looked for in the drop counters.
const QUIET: Duration = Duration::from_millis(20);
/// How long frames that no counter explains may take to arrive (RFC 2544, section 23).
const SETTLE: Duration = Duration::from_secs(2);

fn counters(lab: &mut Lab, inbox: Option<&mut Inbox>) -> Result<DatapathCounters> {
    let mut counters = lab.counters()?;
    counters.add_drops("tester.socket_ring", inbox.map_or(Ok(0), Inbox::unseen_drops)?);
    Ok(counters)
}

/// Closes the ledger, waiting for frames that neither the tester nor a drop counter has seen.
fn settle(
    lab: &mut Lab,
    worker: &mut Worker<Sender, Inbox>,
    sending: &Sending,
    before: &DatapathCounters,
    spec: &TrialSpec,
) -> Result<(Ledger, DatapathCounters)> {
    let deadline = Instant::now() + SETTLE;
    loop {
        let after = counters(lab, worker.listener.as_mut().map(|listener| &mut *listener.port))?;
        worker.drain(0, QUIET).cannot("receive")?;
        let mut arrivals = worker.arrivals();
        arrivals.received += after.discarded - before.discarded;
        let ledger =
            Ledger::close(sending.offered, sending.refused, arrivals, after.drops_since(before))
                .ok_or_else(|| Error::failed("more frames arrived than were sent"))?;
        if ledger.unattributed <= 0 || Instant::now() > deadline {
            return Ok((ledger, after));
        }
        if worker.listener.is_some() {
            // After an EBUSY, OVS leaves frames in its transmit ring until it has more to send.
            worker.nudge(&mut Stream::new(&spec.traffic, 0), QUIET).cannot("send")?;
        }
    }
}

impl Ports {
    /// A worker for a stream that no earlier frame belongs to.
    fn worker(&mut self, spec: &TrialSpec, id: u16) -> Worker<'_, Sender, Inbox> {
        let analyser = Analyser::of_stream(&spec.traffic, id, spec.latency);
        let inbox = self.inbox.as_mut().filter(|_| !spec.discard);
        Worker::new(&mut self.sender, inbox.map(|port| Listener { port, analyser }))
    }

    /// Sends frames that are in no ledger, and returns how many arrived.
    pub(super) fn rehearse(&mut self, lab: &mut Lab, spec: &TrialSpec, id: u16) -> Result<u64> {
        if self.inbox.is_none() {
            return Ok(self.measure(lab, spec, id)?.0.ledger.received);
        }
        let mut worker = self.worker(spec, id);
        let sending = worker.send_all(&mut Stream::new(&spec.traffic, id), spec).cannot("send")?;
        worker.drain(sending.sent(), 5 * QUIET).cannot("receive")?;
        interrupt::check()?;
        Ok(worker.arrivals().distinct())
    }

    pub(super) fn measure(
        &mut self,
        lab: &mut Lab,
        spec: &TrialSpec,
        id: u16,
    ) -> Result<(Trial, RawCounters)> {
        let mut stream = Stream::new(&spec.traffic, id);
        // The CPU readings are innermost, as reading a daemon's counters makes work for it.
        let before = counters(lab, self.inbox.as_mut())?;
        let cpu = CpuStart::now(lab)?;
        let mut worker = self.worker(spec, id);
        let sending = worker.send_all(&mut stream, spec).cannot("send")?;
        worker.drain(sending.sent(), QUIET).cannot("receive")?;
        interrupt::check()?;
        let (datapath_cpu, tester_cpu) = cpu.until_now(lab)?;
        // Frames that leave a queue after the sending has stopped count, and so does their time.
        let delivery_ns = sending.duration_ns.max(worker.last_delivery);
        let received_in_time = worker.arrivals().received;

        let (ledger, after) = settle(lab, &mut worker, &sending, &before, spec)?;
        let analyser = worker.listener.as_ref().map(|listener| &listener.analyser);
        let delays = analyser.and_then(Analyser::delays);
        let latency = delays.as_ref().and_then(|delays| delays.latency.as_ref());
        let delivered = if analyser.is_some() { received_in_time } else { ledger.received };
        let pps = delivered as f64 * 1e9 / delivery_ns as f64;
        let latency_histogram = latency.map(Spread::histogram);
        let raw = RawCounters { before, after, datapath_cpu, tester_cpu, latency_histogram };
        let mut tester = sending.tester;
        if analyser.is_none() && ledger.lost > 0 {
            // Nothing tells when they were lost, so it cannot be put down to a stall.
            tester.lossy_percent = 100.0;
        }
        let trial = Trial {
            asked_pps: spec.schedule.pace.map(|pace| pace.pps),
            offered_pps: sending.offered as f64 * 1e9 / sending.duration_ns as f64,
            pps,
            gbps: pps * analyser.map_or(sending.wire_bits_each(), Analyser::wire_bits_each) / 1e9,
            tester,
            ledger,
            reordering: analyser.map(Reordering::of).unwrap_or_default(),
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
