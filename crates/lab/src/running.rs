//! A lab that is up: three network namespaces, the wire between them, and the datapath's side.

use hopbench_host::{namespace, process};
use std::rc::Rc;
use std::time::Duration;

use crate::blueprint::Blueprint;
use crate::devices::FarEnd;
use crate::node::Node;
use crate::side::Side;
use crate::step::{Place, Steps};
use hopbench_host::interrupt;
use hopbench_host::machine::Machine;
use hopbench_host::namespace::Namespace;
use hopbench_host::nics::restorer::Restorer;
use hopbench_host::process::IP;
use hopbench_model::error::{Cause, Error, ErrorKind, Result};

use crate::meter::{Census, DatapathCounters};

/// The lines of a daemon's log that are quoted in an error.
const LOG_LINES_QUOTED: usize = 8;

/// Dropping it leaves nothing behind; so does the end of the process.
pub struct Lab {
    pub blueprint: Blueprint,
    /// It ends first: a veth cannot be given back as it was while its peer has an XDP program.
    pub side: Side,
    pub near: Node,
    pub far: Node,
    /// What builds it, until it has been built.
    plan: Option<Result<(Machine, Steps)>>,
    far_end: Option<FarEnd>,
    /// What the names of the datapath's threads that spin have in them.
    pub poller_name: Option<&'static str>,
    /// What the side was like when a user's command had settled.
    pub(crate) settled: Option<Census>,
    /// A user's command uses its CPU even with no traffic.
    pub(crate) is_restless: bool,
    pub(crate) is_awake: bool,
    pub(crate) is_frozen: bool,
    /// The steps that have been applied, as text.
    pub transcript: String,
}

impl Lab {
    /// Makes the namespaces, still empty.
    pub fn new(blueprint: Blueprint) -> Result<Lab> {
        let restorer = blueprint.nics().map(|_| Restorer::start().map(Rc::new)).transpose()?;
        let (near, far) = (Namespace::create()?, Namespace::create()?);
        let (side, plan) = Side::start(&blueprint, [near.path(), far.path()])?;
        Ok(Lab {
            near: Node::new(near, restorer.clone()),
            far: Node::new(far, restorer),
            side,
            plan: Some(plan),
            poller_name: blueprint.datapath.poller_name,
            blueprint,
            far_end: None,
            settled: None,
            is_restless: false,
            is_awake: false,
            is_frozen: false,
            transcript: String::new(),
        })
    }

    /// Lays the wire and starts the datapath.
    pub fn build(&mut self) -> Result<()> {
        let plan = self.plan.take().expect("a lab is built once");
        let (machine, steps) = plan.map_err(|error| error.on_host(self.side.connection.dut()))?;
        self.blueprint.machine = machine;
        self.apply(steps)
    }

    pub fn place_far_end(&mut self, far_end: FarEnd) -> Result<()> {
        if self.far_end.replace(far_end) == Some(far_end) {
            return Ok(());
        }
        self.near.forget_napi_threads();
        self.far.forget_napi_threads();
        self.apply(self.blueprint.far_end_steps(far_end))
    }

    pub(crate) fn apply(&mut self, steps: Steps) -> Result<()> {
        self.transcript += &steps.to_string();
        steps.0.iter().try_for_each(|(place, step)| match place {
            Place::Near => self.near.apply(step),
            Place::Datapath => self.side.apply(step).map_err(|error| match error.kind {
                ErrorKind::Unsupported | ErrorKind::Usage => {
                    error.on_host(self.side.connection.dut())
                }
                _ => error,
            }),
            Place::Far => self.far.apply(step),
        })
    }

    /// One of the tester's two.
    pub fn node(&self, place: Place) -> &Node {
        if place == Place::Near { &self.near } else { &self.far }
    }

    fn path_of(&self, place: Place) -> String {
        match place {
            Place::Near => self.near.namespace.path(),
            Place::Datapath => format!("/proc/{}/ns/net", self.side.init_pid),
            Place::Far => self.far.namespace.path(),
        }
    }

    /// The path of the datapath's network namespace.
    pub fn datapath_namespace(&self) -> String {
        self.path_of(Place::Datapath)
    }

    /// Does `work` in that namespace.
    pub fn enter_datapath<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        namespace::enter_at(&self.datapath_namespace(), work)
    }

    /// The command that opens a shell in a namespace.
    pub fn way_in(&self, place: Place) -> String {
        let ssh = self
            .side
            .connection
            .dut()
            .map(|dut| format!("ssh -t {} ", process::quoted(&dut.destination)));
        match place {
            Place::Datapath => {
                format!(
                    "{}sudo nsenter --target {} --net --mount --pid",
                    ssh.unwrap_or_default(),
                    self.side.init_pid
                )
            }
            end => format!("sudo nsenter --net={}", self.path_of(end)),
        }
    }

    /// The datapath's counters, with the drops of the whole wire.
    pub fn counters(&mut self) -> Result<DatapathCounters> {
        let mut counters = self.side.counters()?;
        if let Some(devices) = &self.blueprint.devices {
            devices.count_far_end(Place::Near, &self.near, &mut counters)?;
            devices.count_far_end(Place::Far, &self.far, &mut counters)?;
        }
        Ok(counters)
    }

    /// Adds the end of the datapath's log to a failure.
    pub fn explain(&mut self, mut error: Error) -> Error {
        // A process closes its sockets a moment before it is seen to have died.
        if error.cause == Some(Cause::PeerGone)
            && let Err(death) = interrupt::retry(Duration::from_secs(1), || {
                self.side.check_alive().map(|()| None::<()>)
            })
        {
            error.message += &format!(": {}", death.message);
        }
        let logs = if error.kind == ErrorKind::Failed { self.side.logs() } else { Ok(Vec::new()) };
        let logs = logs.unwrap_or_default();
        if let Some((name, log)) = logs
            .iter()
            .find(|log| error.cause == Some(Cause::Daemon(log.0.clone())))
            .or(logs.first())
        {
            // After a guest's panic comes a long trace, and before it the cause.
            let end = log.find("Kernel panic").and_then(|at| Some(at + log[at..].find('\n')?));
            let lines: Vec<&str> = log[..end.unwrap_or(log.len())].lines().collect();
            error.message += &match lines.len().saturating_sub(LOG_LINES_QUOTED) {
                _ if lines.is_empty() => format!("\n{name} logged nothing"),
                first => format!("\nthe end of {name}'s log:\n  {}", lines[first..].join("\n  ")),
            };
        }
        error
    }
}

impl Drop for Lab {
    /// The kernel would remove the links with their namespaces, but in the background, during the
    /// next trial; and not at all while a user's shell is in them.
    fn drop(&mut self) {
        let veths = self.blueprint.devices.iter().filter(|devices| devices.nics.is_none());
        let delete = |(place, device)| {
            let command = IP.with(format!("link delete {device}"));
            self.node(place).namespace.enter(|| command.spawn(None)).ok()
        };
        // Each waits for the kernel, so they run at once.
        let all: Vec<_> =
            veths.flat_map(|devices| devices.beneath(devices.ends())).filter_map(delete).collect();
        all.into_iter().for_each(|mut process| process.child.wait_for(Duration::from_secs(2)));
    }
}
