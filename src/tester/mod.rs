//! The tester in a lab: it runs one trial at a time. Probe, warm up, send, stop, drain, then count.

mod circling;
mod ports;
mod probe;
mod readings;
mod timesheet;
mod trial;
pub mod worker;

use std::time::Duration;

use hopbench_port::Transmit;
use hopbench_traffic::{Schedule, Traffic};
use ports::Ports;
pub use readings::RawCounters;

use crate::error::{Error, Result};
use crate::interrupt;
use crate::lab::Lab;
use crate::lab::cpus::Pinned;
use crate::lab::veth::FarEnd;
use crate::method::{Bench, TrialSpec};
use crate::plan::{Rules, Setup};
use crate::results::{Observed, Trial};

const PROBE: Schedule = Schedule { pace: None, duration: None, count: Some(8) };
/// A link that has just come up may take the kernel a second to notice.
const PROBE_FOR: Duration = Duration::from_secs(2);
const WARM_UP: Duration = Duration::from_millis(30);
/// The most that a switch is given to learn the flows.
const LEARN_FOR: Duration = Duration::from_secs(10);

pub struct Tester<'lab> {
    pub lab: &'lab mut Lab,
    /// `None` in a loop.
    ports: Option<Ports>,
    traffic: Traffic,
    last_stream: u16,
    /// The readings behind each trial, until they are taken.
    pub raw: Vec<RawCounters>,
}

impl<'lab> Tester<'lab> {
    /// Opens the ports, and checks that frames cross the datapath.
    pub fn connect(lab: &'lab mut Lab, setup: &Setup) -> Result<Tester<'lab>> {
        // A datapath that is not running as asked says so better than a probe can.
        lab.side.observe()?;
        // The buffers should be in the memory of the tester's NUMA node.
        let _pinned = Pinned::to(lab.blueprint.placement.tester.first())?;
        let ports = Ports::open(lab, setup)?;
        let mut tester =
            Tester { lab, ports, traffic: setup.traffic(), last_stream: 0, raw: Vec::new() };
        if tester.ports.is_some() {
            tester.probe()?;
        }
        Ok(tester)
    }

    pub fn observe(&mut self) -> Result<Observed> {
        let mut observed = self.lab.side.observe()?;
        observed.extend(self.ports.iter().flat_map(Ports::observe));
        Ok(observed)
    }

    /// The ports, made ready for a stream that no earlier frame belongs to, and its id.
    fn next_stream(&mut self) -> (&mut Ports, &mut Lab, u16) {
        // Stream 0 is left for nudges.
        self.last_stream = self.last_stream.checked_add(1).unwrap_or(1);
        let ports = self.ports.as_mut().expect("only a loop has none");
        ports.sender.clear();
        (ports, self.lab, self.last_stream)
    }

    /// A gentle stream loses nothing, so it leaves nothing in a ring to be counted later.
    fn rehearse(&mut self, traffic: &Traffic, schedule: Schedule) -> Result<u64> {
        let (ports, lab, id) = self.next_stream();
        ports.rehearse(lab, &TrialSpec::gentle(traffic.clone(), schedule), id)
    }

    fn measure(&mut self, spec: &TrialSpec) -> Result<(Trial, RawCounters)> {
        let (ports, lab, id) = self.next_stream();
        ports.set_discard(spec.discard)?;
        let measured = ports.measure(lab, spec, id)?;
        ports.set_discard(false).map(|()| measured)
    }

    fn probe(&mut self) -> Result<()> {
        let traffic = self.traffic.clone();
        let arrives = || Ok((self.rehearse(&traffic, PROBE)? > 0).then_some(()));
        if interrupt::retry(PROBE_FOR, arrives)?.is_some() {
            return Ok(());
        }
        let (trial, raw) = self.measure(&TrialSpec::gentle(traffic, PROBE))?;
        if trial.ledger.received > 0 {
            return Ok(());
        }
        Err(probe::diagnose(&trial.ledger, raw.passed()))
    }

    /// Sends every flow, round after round, until two rounds in a row need no help from OVS's slow
    /// path. Its limit on flows starts at 10,000, and takes seconds to grow.
    fn teach(&mut self, traffic: &Traffic) -> Result<()> {
        let frames = 2 * traffic.flow_count();
        let round = Schedule { pace: None, duration: Some(LEARN_FOR / 5), count: Some(frames) };
        let (mut upcalls, mut quiet_rounds) = (0, 0);
        let learnt = || {
            self.rehearse(traffic, round)?;
            let Some(now) = self.lab.counters()?.ovs.map(|ovs| ovs.upcalls) else {
                return Ok(Some(()));
            };
            let is_quiet = now - std::mem::replace(&mut upcalls, now) <= frames / 100;
            quiet_rounds = if is_quiet { quiet_rounds + 1 } else { 0 };
            Ok((quiet_rounds == 2).then_some(()))
        };
        interrupt::retry(LEARN_FOR, learnt).map(drop)
    }
}

impl Bench for Tester<'_> {
    fn run(&mut self, spec: &TrialSpec) -> Result<Trial> {
        self.lab.place_far_end(FarEnd::for_trial(spec.latency))?;
        let _pinned = Pinned::to(self.lab.blueprint.placement.tester.first())?;
        if self.ports.is_none() {
            interrupt::sleep(WARM_UP)?;
            let (trial, raw) = circling::measure(self.lab, spec)?;
            self.raw.push(raw);
            return Ok(trial);
        }

        if self.lab.blueprint.rules == Rules::Learning {
            self.teach(&spec.traffic)?;
        }
        self.rehearse(
            &spec.traffic,
            Schedule { duration: Some(WARM_UP), count: None, ..spec.schedule },
        )?;
        let (trial, raw) = self.measure(spec)?;
        self.raw.push(raw);

        // A datapath that stopped forwarding during the trial has failed, not lost frames.
        self.probe().map_err(|error| Error {
            message: format!("after the trial, {}", error.message),
            ..error
        })?;
        Ok(trial)
    }
}
