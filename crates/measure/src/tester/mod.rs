//! The tester in a lab: it runs one trial at a time. Probe, warm up, send, stop, drain, then count.

mod builtin_guest;
mod closed_loop;
mod inbox;
mod learning;
mod neighbours;
mod pause_watch;
mod ports;
mod probe;
mod readings;
mod tcp;
mod trial;
mod warm_up;
pub mod worker;

use hopbench_lab::blueprint::Blueprint;
use hopbench_model::placement::Placement;
use std::time::{Duration, Instant};

use hopbench_host::cpus::Pinned;
use hopbench_host::interrupt;
use hopbench_host::placement::MOST_WORKERS;
use hopbench_lab::node::Node;
use hopbench_lab::{Lab, veth};
use hopbench_model::error::{Error, ErrorKind, Result, first_fault};
use hopbench_model::modes::Mode::ZeroCopy;
use hopbench_model::modes::{Mode, XdpMode};
use hopbench_model::plan::{DatapathId, Setup};
use hopbench_model::results::{Observed, Trial, Warning, WarningKind};
use hopbench_port::Transmit;
use hopbench_traffic::{Pace, Schedule, Traffic};
use ports::Ports;
pub use readings::RawCounters;
pub use trial::OpenTrial;

use crate::method::{Load, TrialSpec};

const PROBE_FRAMES: u32 = 8;
/// A link that has just come up may take the kernel a second to notice.
const PROBE_FOR: Duration = Duration::from_secs(2);
/// How long a user's program may take to start.
const START_UP: Duration = Duration::from_secs(20);
/// A NIC may reset its link when it gets a program, and a switch's spanning tree then takes 30 seconds.
const LINK_RESET: Duration = Duration::from_secs(40);
/// Each worker takes an id for each direction.
const IDS: u16 = 2 * MOST_WORKERS as u16;
/// RFC 2544, section 23: the pauses after the learning frames, and after a trial.
const STANDARD_PAUSES: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(5)];
const WARM_UP: Duration = Duration::from_millis(30);

/// A lab with its tester. It owns all that it needs, so several can be up at once.
pub struct Tester {
    /// `None` in a loop, for TCP, and before `connect`. They close before the lab is removed.
    ports: Option<Ports>,
    pub lab: Lab,
    setup: Setup,
    traffic: Traffic,
    last_stream: u16,
    /// When its last trial ended, and whether the caches had become warm.
    warmed: Option<(Instant, bool)>,
    /// Zero-copy was on offer, and a socket did not get it, or moved no frames with it.
    has_left_zero_copy: bool,
    /// The readings behind each trial, until they are taken.
    pub raw: Vec<RawCounters>,
}

impl Tester {
    /// Makes the lab's namespaces, still empty.
    pub fn new(setup: &Setup, placement: &Placement) -> Result<Tester> {
        Ok(Tester {
            ports: None,
            lab: Lab::new(Blueprint::new(setup, placement))?,
            setup: setup.clone(),
            traffic: setup.traffic(),
            last_stream: 0,
            warmed: None,
            has_left_zero_copy: false,
            raw: Vec::new(),
        })
    }

    /// Builds the lab, opens the ports, and checks that frames cross the datapath. If that fails, the lab
    /// still has its logs.
    pub fn connect(&mut self) -> Result<()> {
        let (lab, setup) = (&mut self.lab, &self.setup.clone());
        lab.build()?;
        // A datapath that is not running as asked says so better than a probe can.
        lab.side.observe()?;
        // The buffers should be in the memory of the tester's NUMA node.
        let _pinned = Pinned::to(lab.blueprint.placement.tester.first())?;
        let is_command = setup.datapath == DatapathId::Command;
        let patience = match lab.blueprint.nics() {
            Some(nics) if nics.has_hardware() => LINK_RESET,
            _ if is_command => START_UP,
            _ => PROBE_FOR,
        };
        self.ports = Ports::open(lab, setup, patience)?;
        if setup.tcp {
            tcp::probe(&mut self.lab, patience)?;
        } else if let Some(ports) = &self.ports {
            let may_copy = setup.mode == Mode::Auto && ports.modes().any(|mode| mode == ZeroCopy);
            let nics = self.lab.blueprint.nics();
            let is_offered =
                nics.is_some_and(|nics| nics.tester.iter().all(|port| port.nic.offers_zero_copy));
            self.has_left_zero_copy = setup.mode == Mode::Auto
                && is_offered
                && ports.modes().any(|mode| mode != ZeroCopy);
            match self.probe(patience) {
                // A socket may bind in zero-copy mode, and still move nothing.
                Err(error) if may_copy && error.kind == ErrorKind::Failed => {
                    (self.ports, self.has_left_zero_copy) = (None, true);
                    self.ports = Ports::open(
                        &mut self.lab,
                        &Setup { mode: Mode::Copy, ..setup.clone() },
                        patience,
                    )?;
                    self.probe(patience)?;
                }
                outcome => outcome?,
            }
        }
        if is_command {
            self.lab.settle_command()?;
            self.lab.side.observe()?;
        }
        Ok(())
    }

    /// Closes the tester's ports, and leaves the lab up.
    pub fn into_lab(self) -> Lab {
        self.lab
    }

    pub fn observe(&mut self) -> Result<Observed> {
        [&self.lab.near, &self.lab.far].into_iter().try_for_each(Node::check_interrupts)?;
        let mut observed = self.lab.side.observe()?;
        observed.extend(self.ports.iter().flat_map(Ports::observe));
        let lab = &self.lab.blueprint;
        observed.extend(
            lab.vm().into_iter().flat_map(|_| lab.machine.observe(lab.taps().next().is_some())),
        );
        observed.extend(lab.nics().into_iter().flat_map(|nics| nics.observe()));
        observed.extend(self.has_left_zero_copy.then(|| ("zero_copy_failed".into(), true.into())));
        if let Some(devices) = self.lab.blueprint.devices.as_ref()
            && self.ports.is_none()
        {
            observed
                .insert("offloads".into(), veth::offloads(&self.lab.near, &devices.near)?.into());
        }
        Ok(observed)
    }

    /// The ports, made ready for a stream that no earlier frame belongs to, and its id.
    fn next_stream(&mut self, discard: bool) -> Result<(&mut Ports, &mut Lab, u16)> {
        // The first are left for nudges.
        self.last_stream =
            Some(self.last_stream + IDS).filter(|&id| id < u16::MAX - 2 * IDS).unwrap_or(IDS);
        let ports = self.ports.as_mut().expect("frames are sent only where there are ports");
        ports.ways.iter_mut().flat_map(|way| &mut way.senders).for_each(Transmit::clear);
        ports.set_discard(discard)?;
        Ok((ports, &mut self.lab, self.last_stream))
    }

    /// A gentle stream loses nothing, so it leaves nothing in a ring to be counted later.
    fn rehearse(&mut self, traffic: &Traffic, schedule: Schedule) -> Result<u64> {
        let (ports, lab, id) = self.next_stream(false)?;
        ports.rehearse(lab, &TrialSpec::gentle(traffic.clone(), schedule), id)
    }

    fn probe(&mut self, patience: Duration) -> Result<()> {
        let traffic = self.traffic.clone();
        let (ways, mut tries) = (self.ports.as_ref().map_or(1, |ports| ports.ways.len()), 0);
        // Each direction sends a burst of its own.
        let pace = Some(Pace { pps: 100_000, burst: PROBE_FRAMES, jitter: false });
        let schedule =
            Schedule { pace, duration: None, count: Some(ways as u64 * u64::from(PROBE_FRAMES)) };
        let arrives = || {
            // A datapath that has died is not waited for.
            if std::mem::replace(&mut tries, 1) > 0 {
                self.lab.side.check_alive()?;
            }
            Ok((self.rehearse(&traffic, schedule)? > 0).then_some(()))
        };
        if interrupt::retry(patience, arrives)?.is_some() {
            return Ok(());
        }
        let (ports, lab, id) = self.next_stream(false)?;
        let (trial, raw) = ports.begin(lab, &TrialSpec::gentle(traffic, schedule), id)?.whole()?;
        match trial.ledger.received {
            0 => Err(probe::diagnose(
                &trial.ledger,
                raw.passed(),
                self.lab.blueprint.nics().is_some(),
            )),
            _ if ways == 1 => Ok(()),
            _ => Err(Error::failed("probe frames crossed the datapath in only one direction")
                .help("have it forward both ways, or give --direction one")),
        }
    }

    /// Warns of a side that copies, though its ports offer zero-copy.
    pub fn zero_copy_warning(&self, observed: &Observed) -> Option<Warning> {
        let datapath_copies = observed.get("datapath_zero_copy").is_some_and(|is| is == false)
            && self.lab.blueprint.xdp_mode != Some(XdpMode::Generic)
            && self.lab.blueprint.taps().next().is_none()
            && self
                .lab
                .blueprint
                .nics()
                .is_some_and(|nics| nics.datapath.iter().all(|port| port.nic.offers_zero_copy));
        let copiers = [(self.has_left_zero_copy, "tester"), (datapath_copies, "datapath")];
        first_fault(copiers).map(|who| {
            WarningKind::ZeroCopyLost.with(format!(
                "the {who}'s ports offer zero-copy, but it did not work, so they copy"
            ))
        })
    }

    /// Warms the datapath up, and begins a trial of frames.
    pub fn begin<'t>(&'t mut self, spec: &'t TrialSpec) -> Result<OpenTrial<'t>> {
        let _pinned = Pinned::to(self.lab.blueprint.placement.tester.first())?;
        let is_warm = self.warm_up(spec)?;
        if spec.pauses {
            interrupt::sleep(STANDARD_PAUSES[0])?;
        }
        let (ports, lab, id) = self.next_stream(spec.discard)?;
        let mut trial = ports.begin(lab, spec, id)?;
        trial.has_cold_caches = !is_warm;
        Ok(trial)
    }

    /// Runs a whole trial.
    pub fn run(&mut self, load: &Load) -> Result<Trial> {
        let _pinned = Pinned::to(self.lab.blueprint.placement.tester.first())?;
        if self.setup.datapath == DatapathId::Command {
            self.lab.settle_command()?;
        }
        let (trial, raw) = match load {
            Load::Tcp(case) => tcp::measure(&mut self.lab, case)?,
            Load::Frames(spec) if self.ports.is_none() => {
                interrupt::sleep(WARM_UP)?;
                closed_loop::measure(&mut self.lab, spec)?
            }
            Load::Frames(spec) => self.begin(spec)?.whole()?,
        };
        self.raw.push(raw);
        self.warmed = self.warmed.map(|(_, is_warm)| (Instant::now(), is_warm));
        if let Load::Frames(spec) = load
            && self.ports.is_some()
        {
            if spec.pauses {
                interrupt::sleep(STANDARD_PAUSES[1])?;
            }
            // A datapath that stopped forwarding during the trial has failed, not lost frames.
            self.probe(PROBE_FOR).map_err(|error| Error {
                message: format!("after the trial, {}", error.message),
                ..error
            })?;
        }
        Ok(trial)
    }
}
