//! Sends one stream between readings of the meters, and closes its ledger.

use std::time::{Duration, Instant};

use hopbench_port::{Receive, Receiver, Sender};
use hopbench_traffic::{Analyser, Spread, Stream};
use serde::Serialize;

use super::Tester;
use super::worker::{Listener, Sending, Worker};
use crate::error::{Context, Error, Result};
use crate::interrupt;
use crate::lab::Lab;
use crate::meter::{CpuTimes, DatapathCounters, Window};
use crate::method::TrialSpec;
use crate::results::{DelayVariation, Delays, Ledger, Reordering, Trial};

/// Frames that are missing after this much quiet are looked for in the drop counters.
const QUIET: Duration = Duration::from_millis(20);
/// How long frames that no counter explains may take to arrive (RFC 2544, section 23).
const SETTLE: Duration = Duration::from_secs(2);

/// The readings from which a trial's figures were computed.
#[derive(Serialize)]
pub struct RawCounters {
    before: DatapathCounters,
    after: DatapathCounters,
    datapath_cpu: Window,
    tester_cpu: Window,
    /// Each delay in nanoseconds, with its number of frames.
    latency_histogram: Option<Vec<(u64, u64)>>,
}

impl RawCounters {
    pub(super) fn passed(&self) -> Option<[u64; 2]> {
        let (before, after) = self.before.passed.zip(self.after.passed)?;
        Some([after[0] - before[0], after[1] - before[1]])
    }
}

fn tester_cpu_times(lab: &Lab) -> Result<CpuTimes> {
    let worker = rustix::thread::gettid().as_raw_pid();
    CpuTimes::read(&[worker].into_iter().chain(lab.far.napi_thread).collect::<Vec<_>>())
}

/// The wire's counters. An AF_XDP socket's drops are among them, and an AF_PACKET socket's are not.
fn counters(lab: &mut Lab, queues: Option<&mut [Receiver]>) -> Result<DatapathCounters> {
    let mut counters = lab.counters()?;
    if let Some([socket @ Receiver::Packet(_)]) = queues {
        *counters.drops.entry("tester.socket_ring".into()).or_default() +=
            socket.dropped().cannot("count the tester's drops")?;
    }
    Ok(counters)
}

/// Closes the ledger, waiting for frames that neither the tester nor a drop counter has seen.
fn settle(
    lab: &mut Lab,
    worker: &mut Worker<Sender, [Receiver]>,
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
        if !spec.discard {
            // After an EBUSY, OVS leaves frames in its transmit ring until it has more to send.
            worker.nudge(&mut Stream::new(&spec.traffic, 0), QUIET).cannot("send")?;
        }
    }
}

impl Tester<'_> {
    /// Sends frames that are in no ledger, and returns how many arrived.
    pub(super) fn rehearse(&mut self, spec: &TrialSpec) -> Result<u64> {
        let (mut stream, analyser) = self.next_stream(spec);
        let mut worker = Worker::new(
            &mut self.sender,
            Some(Listener { port: &mut self.intake.queues[..], analyser }),
        );
        let sending = worker.send(&mut stream, spec.schedule, spec.gentle).cannot("send")?;
        worker.drain(sending.sent(), 5 * QUIET).cannot("receive")?;
        interrupt::check()?;
        Ok(worker.arrivals().distinct())
    }

    pub(super) fn measure(&mut self, spec: &TrialSpec) -> Result<(Trial, RawCounters)> {
        let (mut stream, analyser) = self.next_stream(spec);
        let lab = &mut *self.lab;

        // The CPU readings are innermost, as reading a daemon's counters makes work for it.
        let before = counters(lab, Some(&mut self.intake.queues))?;
        let cpu_before = (lab.side.cpu_times()?, tester_cpu_times(lab)?);
        let listener =
            (!spec.discard).then_some(Listener { port: &mut self.intake.queues[..], analyser });
        let mut worker = Worker::new(&mut self.sender, listener);
        let sending = worker.send(&mut stream, spec.schedule, spec.gentle).cannot("send")?;
        worker.drain(sending.sent(), QUIET).cannot("receive")?;
        interrupt::check()?;
        let tester_cpu = Window::between(cpu_before.1, tester_cpu_times(lab)?);
        let datapath_cpu = Window::between(cpu_before.0, lab.side.cpu_times()?);
        // Frames that leave a queue after the sending has stopped count, and so does their time.
        let delivery_ns = sending.duration_ns.max(worker.last_arrival);
        let received_in_time = worker.arrivals().received;

        let (ledger, after) = settle(lab, &mut worker, &sending, &before, spec)?;
        let delivered = if spec.discard { ledger.received } else { received_in_time };
        let poller = after.poller.zip(before.poller);
        let poller_busy_ns = poller.and_then(|(after, before)| after.busy_ns_since(&before));
        let analyser = worker.listener.as_ref().map(|listener| &listener.analyser);
        let delays = analyser.and_then(Analyser::delays);
        let latency = delays.as_ref().and_then(|delays| delays.latency.as_ref());
        let pps = delivered as f64 * 1e9 / delivery_ns as f64;
        let trial = Trial {
            asked_pps: spec.schedule.pace.map(|pace| pace.pps),
            offered_pps: sending.offered as f64 * 1e9 / sending.duration_ns as f64,
            pps,
            gbps: pps * analyser.map_or(sending.wire_bits_each(), Analyser::wire_bits_each) / 1e9,
            duration_ns: sending.duration_ns,
            ledger,
            tester: sending.tester,
            cpu: datapath_cpu.cpu_use(
                sending.duration_ns,
                lab.blueprint.datapath.poller_prefix(),
                poller_busy_ns,
            ),
            loads: [tester_cpu.loads(&datapath_cpu), datapath_cpu.loads(&tester_cpu)].concat(),
            memory_bytes: after.memory_bytes,
            reordering: analyser.map(Reordering::of).unwrap_or_default(),
            latency: latency.map(Delays::of),
            delay_variation: delays.as_ref().and_then(DelayVariation::of),
            ..Trial::default()
        };
        // A veth falls back to its sender's CPU without a word, and the datapath would look free.
        let ingress_ran = trial.cpu.threads.iter().any(|thread| thread.name.starts_with("napi/"));
        if trial.ledger.received > 0 && !ingress_ran {
            return Err(Error::failed("the datapath's work did not run in its own thread"));
        }
        let latency_histogram = latency.map(Spread::histogram);
        Ok((trial, RawCounters { before, after, datapath_cpu, tester_cpu, latency_histogram }))
    }
}
