//! The tester in a lab: it runs one trial at a time. Probe, warm up, send, stop, drain, then count.

mod probe;
mod timesheet;
mod trial;
pub mod worker;

use std::time::Duration;

use hopbench_port::{Intake, Interface, Sender, Share, Transmit};
use hopbench_traffic::{Analyser, Schedule, Stream, Traffic};
pub use trial::RawCounters;

use crate::error::{Error, Result};
use crate::interrupt;
use crate::lab::Lab;
use crate::lab::cpus::Pinned;
use crate::lab::veth::FarEnd;
use crate::method::{Bench, TrialSpec};
use crate::plan::Setup;
use crate::results::{Observed, Trial, observed};

const PROBE: Schedule = Schedule { pace: None, duration: None, count: Some(8) };
/// A link that has just come up may take the kernel a second to notice.
const PROBE_FOR: Duration = Duration::from_secs(2);
const WARM_UP: Duration = Duration::from_millis(30);

pub struct Tester<'lab> {
    pub lab: &'lab mut Lab,
    sender: Sender,
    intake: Intake,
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
        let (devices, mode) = (&lab.blueprint.devices, setup.mode.into());
        // The buffers should be in the memory of the tester's NUMA node.
        let _pinned = Pinned::to(lab.blueprint.placement.tester.first())?;
        let [near, far] = [&devices.near, &devices.far].map(|name| Interface {
            name,
            mode,
            longest: devices.longest_frame,
        });
        let sender = lab.near.namespace.enter(|| Ok(Sender::open(near, 0)?))?;
        let intake = lab.far.namespace.enter(|| Ok(Intake::open(far, Share::Everything, || 1)?))?;
        let traffic = setup.traffic();
        let mut tester = Tester { lab, sender, intake, traffic, last_stream: 0, raw: Vec::new() };
        tester.probe()?;
        Ok(tester)
    }

    pub fn observe(&mut self) -> Result<Observed> {
        let mut observed = self.lab.side.observe()?;
        observed.extend(observed::of_port(self.sender.facts()));
        Ok(observed)
    }

    /// A stream that no earlier frame belongs to, with its analyser. The sender is made ready for it.
    fn next_stream(&mut self, spec: &TrialSpec) -> (Stream, Analyser) {
        // Stream 0 is left for nudges.
        self.last_stream = self.last_stream.checked_add(1).unwrap_or(1);
        self.sender.clear();
        let stream = Stream::new(&spec.traffic, self.last_stream);
        (stream, Analyser::of_stream(&spec.traffic, self.last_stream, spec.latency))
    }

    fn probe(&mut self) -> Result<()> {
        let spec = TrialSpec::gentle(self.traffic.clone(), PROBE);
        let arrives = || Ok((self.rehearse(&spec)? > 0).then_some(()));
        if interrupt::retry(PROBE_FOR, arrives)?.is_some() {
            return Ok(());
        }
        let (trial, raw) = self.measure(&spec)?;
        if trial.ledger.received > 0 {
            return Ok(());
        }
        Err(probe::diagnose(&trial.ledger, raw.passed()))
    }
}

impl Bench for Tester<'_> {
    fn run(&mut self, spec: &TrialSpec) -> Result<Trial> {
        self.lab.place_far_end(FarEnd::for_trial(spec.latency))?;
        let _pinned = Pinned::to(self.lab.blueprint.placement.tester.first())?;

        // A gentle warm-up loses nothing, so it leaves nothing in a ring to be counted later.
        let warm_up = Schedule { duration: Some(WARM_UP), count: None, ..spec.schedule };
        self.rehearse(&TrialSpec::gentle(spec.traffic.clone(), warm_up))?;
        self.intake.set_discard(spec.discard)?;
        let (trial, raw) = self.measure(spec)?;
        self.intake.set_discard(false)?;
        self.raw.push(raw);

        // A datapath that stopped forwarding during the trial has failed, not lost frames.
        self.probe().map_err(|error| Error {
            message: format!("after the trial, {}", error.message),
            ..error
        })?;
        Ok(trial)
    }
}
