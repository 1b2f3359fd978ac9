//! The tester in a lab: it runs one trial at a time. Probe, warm up, send, stop, drain, then count.

mod aside;
mod builtin_guest;
mod closed_loop;
mod inbox;
mod learning;
mod meters;
mod neighbours;
mod pause_watch;
mod ports;
mod probe;
mod program;
mod readings;
mod slicer;
mod streams;
mod tcp;
mod tracking;
mod trial;
mod turns;
mod warm_up;
mod watching;
pub mod worker;

use hopbench_lab::blueprint::Blueprint;
use std::time::{Duration, Instant};

use hopbench_host::cpus::Pinned;
use hopbench_host::interrupt;
use hopbench_host::placement::MOST_WORKERS;
use hopbench_lab::devices::FarEnd;
use hopbench_lab::node::Node;
use hopbench_lab::{Lab, veth};
use hopbench_model::error::{Error, ErrorKind, Result, first_fault};
use hopbench_model::modes::Mode::ZeroCopy;
use hopbench_model::modes::{Mode, XdpMode};
use hopbench_model::plan::{CpuIdle, DatapathId, Fate, Setup, Test};
use hopbench_model::results::{Observed, Trial, Warning, WarningKind};
use hopbench_port::Transmit;
use hopbench_traffic::{Schedule, Traffic};
use ports::Ports;
pub use readings::RawCounters;
use turns::Open;
pub use turns::run_together;

use crate::method::{Load, TrialSpec};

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
    pub traffic: Traffic,
    last_stream: u16,
    /// When its last trial ended, and whether the caches had become warm.
    warmed: Option<(Instant, bool)>,
    /// Zero-copy was on offer, and a socket did not get it, or moved no frames with it.
    has_left_zero_copy: bool,
    /// The datapath tracks connections, and the tester's far end or guest replies.
    has_replies: bool,
    /// The readings behind each trial, until they are taken.
    pub raw: Vec<RawCounters>,
}

impl Tester {
    /// Makes the lab's namespaces, still empty.
    pub fn new(setup: &Setup, blueprint: Blueprint) -> Result<Tester> {
        Ok(Tester {
            ports: None,
            lab: Lab::new(blueprint)?,
            setup: setup.clone(),
            traffic: setup.traffic(),
            last_stream: 0,
            warmed: None,
            has_left_zero_copy: false,
            has_replies: false,
            raw: Vec::new(),
        })
    }

    /// Builds the lab, opens the ports, and checks that frames cross the datapath. If that fails, the lab
    /// still has its logs.
    pub fn connect(&mut self) -> Result<()> {
        let (lab, setup) = (&mut self.lab, &self.setup.clone());
        let servers = ports::listen(lab, setup)?;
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
        self.ports = Ports::open(lab, setup, servers, patience)?;
        let mut outcome = if setup.tcp {
            tcp::probe(&mut self.lab, patience)
        } else {
            self.probe_ports(patience)
        };
        if is_command && outcome.is_ok() {
            self.lab.settle_command()?;
            // Its rules may have come after its first frame.
            outcome = if self.ports.is_some() { self.probe(PROBE_FOR) } else { Ok(()) };
        }
        self.meet_tracker(outcome)?;
        if is_command {
            self.lab.settle_command()?;
            self.lab.side.observe()?;
        }
        if setup.expect.has(Fate::Drop) && self.lab.blueprint.filters {
            self.check_drops_are_chosen()?;
        }
        Ok(())
    }

    fn probe_ports(&mut self, patience: Duration) -> Result<()> {
        let Some(ports) = &self.ports else { return Ok(()) };
        let is_auto = self.setup.mode == Mode::Auto;
        let may_copy = is_auto && ports.modes().any(|mode| mode == ZeroCopy);
        let nics = self.lab.blueprint.nics();
        let is_offered =
            nics.is_some_and(|nics| nics.tester.iter().all(|port| port.nic.offers_zero_copy));
        self.has_left_zero_copy =
            is_auto && is_offered && ports.modes().any(|mode| mode != ZeroCopy);
        match self.first_probe(patience).and_then(|()| self.probe_queues()) {
            // A socket may bind in zero-copy mode, and still move nothing.
            Err(error) if may_copy && error.kind == ErrorKind::Failed => {
                self.has_left_zero_copy = true;
                self.reopen(&Setup { mode: Mode::Copy, ..self.setup.clone() }, patience)?;
                self.probe(patience).and_then(|()| self.probe_queues())
            }
            outcome => outcome,
        }
    }

    fn reopen(&mut self, setup: &Setup, patience: Duration) -> Result<()> {
        self.ports = None;
        let servers = ports::listen(&self.lab, setup)?;
        self.ports = Ports::open(&mut self.lab, setup, servers, patience)?;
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
            && self.setup.tcp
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
        ports
            .ways
            .iter_mut()
            .chain(&mut ports.back)
            .flat_map(|way| &mut way.senders)
            .for_each(Transmit::clear);
        ports.set_discard(discard)?;
        Ok((ports, &mut self.lab, self.last_stream))
    }

    /// A gentle stream loses nothing, so it leaves nothing in a ring to be counted later.
    fn rehearse(&mut self, traffic: &Traffic, schedule: Schedule) -> Result<u64> {
        // Only the counters tell what a real guest got.
        if self.ports.iter_mut().flat_map(Ports::inboxes).next().is_none() {
            return self.count(traffic, schedule);
        }
        let (ports, lab, id) = self.next_stream(false)?;
        ports.rehearse(lab, &TrialSpec::gentle(traffic.clone(), schedule), id)
    }

    /// The same with a ledger. Gives the frames that the datapath has dealt with.
    fn count(&mut self, traffic: &Traffic, schedule: Schedule) -> Result<u64> {
        let ((ports, lab, id), spec) =
            (self.next_stream(false)?, TrialSpec::gentle(traffic.clone(), schedule));
        Ok(turns::alone(Box::new(ports.begin(lab, &spec, id, None)?), false)?.0.ledger.done())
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

    /// Does `work` with the lab thawed.
    pub fn in_turn<T>(&mut self, work: impl FnOnce(&mut Tester) -> Result<T>) -> Result<T> {
        let outcome = self.lab.thaw().and_then(|()| work(self));
        let frozen = self.lab.freeze();
        outcome.and_then(|outcome| frozen.map(|()| outcome))
    }

    /// Brings the lab to the state in which a trial begins.
    fn prepare(&mut self, load: &Load, is_sliced: bool) -> Result<()> {
        let _pinned = Pinned::to(self.lab.blueprint.placement.tester.first())?;
        if self.setup.datapath == DatapathId::Command {
            self.lab.settle_command()?;
        }
        self.lab.keep_awake(match load {
            Load::Frames(spec) => spec.keeps_awake,
            Load::Tcp(case) | Load::Program(case) => {
                case.test.times_delays && case.cpu_idle == CpuIdle::Awake
            }
        })?;
        match load {
            Load::Frames(spec) if self.ports.is_some() => {
                if spec.is_unbatched {
                    self.lab.place_far_end(FarEnd::Immediate)?;
                }
                self.warm_up(spec, is_sliced)?;
                interrupt::sleep(if spec.pauses { STANDARD_PAUSES[0] } else { Duration::ZERO })
            }
            Load::Frames(_) => interrupt::sleep(WARM_UP),
            Load::Tcp(_) | Load::Program(_) => Ok(()),
        }
    }

    /// Begins a trial in slices of that length, or else an unbroken one.
    fn open<'t>(
        &'t mut self,
        load: &'t Load,
        slice: Option<Duration>,
    ) -> Result<Box<dyn Open + 't>> {
        let _pinned = Pinned::to(self.lab.blueprint.placement.tester.first())?;
        Ok(match load {
            Load::Frames(spec) if self.ports.is_none() => {
                Box::new(closed_loop::Circling::begin(&mut self.lab, spec, slice)?)
            }
            Load::Frames(spec) => {
                let has_cold_caches = self.warmed.is_some_and(|(_, is_warm)| !is_warm);
                let (ports, lab, id) = self.next_stream(spec.discard)?;
                let mut trial = ports.begin(lab, spec, id, slice)?;
                trial.has_cold_caches = has_cold_caches;
                Box::new(trial)
            }
            Load::Tcp(case) => Box::new(tcp::Transactions::begin(&mut self.lab, case, slice)?),
            Load::Program(case) => Box::new(program::Runs::begin(&mut self.lab, case)?),
        })
    }

    /// Takes in a trial that has finished.
    fn end(
        &mut self,
        load: &Load,
        (mut trial, raw): (Trial, Option<RawCounters>),
    ) -> Result<Trial> {
        trial
            .connections
            .iter_mut()
            .for_each(|table| table.are_established = self.has_replies || self.setup.tcp);
        let _pinned = Pinned::to(self.lab.blueprint.placement.tester.first())?;
        self.raw.extend(raw);
        self.warmed = self.warmed.map(|(_, is_warm)| (Instant::now(), is_warm));
        self.lab.keep_awake(false)?;
        if let Load::Frames(spec) = load
            && self.ports.is_some()
        {
            if spec.is_unbatched {
                self.lab.place_far_end(FarEnd::Batched)?;
            }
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

    /// Runs a trial that takes turns with no other. It is cut into slices only to time a poller between them.
    fn run(&mut self, load: &Load) -> Result<Trial> {
        self.prepare(load, false)?;
        let _pinned = Pinned::to(self.lab.blueprint.placement.tester.first())?;
        let outcome = match load {
            Load::Tcp(case) if case.test == Test::TcpStream => {
                tcp::stream(&mut self.lab, case).map(|(trial, raw)| (trial, Some(raw)))?
            }
            _ => {
                let times_poller = matches!(load, Load::Frames(spec) if spec.times_poller)
                    && self.lab.shared_by_poller().is_some();
                let slice = load.slice().filter(|_| times_poller);
                turns::alone(self.open(load, slice)?, slice.is_some())?
            }
        };
        self.end(load, outcome)
    }
}
