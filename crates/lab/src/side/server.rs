//! The process on the datapath's side, which answers the tester's requests.

use std::rc::Rc;
use std::time::SystemTime;

use hopbench_host::channel::{Requests, reply};
use hopbench_host::cpus::pin;
use hopbench_host::namespace::Namespace;
use hopbench_host::nics::restorer::Restorer;
use hopbench_host::sysfs::entries;
use hopbench_host::{interrupt, links, napi};
use hopbench_model::error::{Context, Error, Result};
use hopbench_model::modes::XdpMode;
use hopbench_model::plan::DatapathId;
use hopbench_model::results::{IN_KERNEL, Input, Observed, PACKET_SOCKET, TABLE_FULL};
use procfs::process::{Process, Stat};
use rustix::process::{Pid, Signal, set_parent_process_death_signal};

use super::freezer::Freezer;
use super::sandbox::Sandbox;
use super::{Activity, Request, Started};
use crate::blueprint::Blueprint;
use crate::meter::{
    Census, Counting, CpuTimes, DatapathCounters, Owner, Sampling, Spinners, Spinning, Spun,
    Stacks, Table,
};
use crate::node::Node;
use crate::step::Place;
use crate::tracing::Tracing;
use crate::{guest, meter, tap};

struct Server {
    blueprint: Blueprint,
    began: SystemTime,
    spinners: Option<(Spinners, Option<Counting>)>,
    /// Those that only keep CPUs from sleeping.
    awake: Spinners,
    sampling: Option<Sampling>,
    tracing: Option<Tracing>,
    freezer: Freezer,
    /// The processes that were last frozen.
    daemons: Vec<i32>,
    /// Those of the lab, as the last census found them.
    threads: Vec<(i32, Owner)>,
    // Must be dropped before `sandbox`, whose init cannot be reaped until `node` has reaped the
    // daemons.
    node: Node,
    sandbox: Sandbox,
    // Last, so that no process still uses a NIC when it is given back.
    restorer: Option<Rc<Restorer>>,
    /// The mode of the XDP program that a user's command has attached, if any.
    command_xdp_mode: Option<XdpMode>,
}

/// Answers requests until standard input closes.
pub fn serve() -> Result<()> {
    // While this process waits for a hung datapath it reads no requests, and cannot see its input
    // close. A signal when the parent dies interrupts that wait.
    interrupt::catch_signals()?;
    set_parent_process_death_signal(Some(Signal::TERM)).cannot("watch the parent process")?;

    let mut requests = Requests::open()?;
    let started = match requests.receive() {
        Ok(Some(Request::Start(blueprint, ends))) => Server::start(*blueprint, ends),
        Ok(Some(Request::Survey(enquiry))) => {
            reply(enquiry.answer());
            // Keep the connection open until the tester closes it.
            let _ = requests.receive::<Request>();
            return Ok(());
        }
        _ => return Err(Error::usage("this command is for hopbench's own use")),
    };
    let mut server = match started {
        Ok((server, started)) => {
            reply(Ok(started));
            server
        }
        Err(error) => {
            reply::<()>(Err(error));
            return Ok(());
        }
    };
    while let Some(request) = requests.receive_after(|input| server.node.read_logs_until(input))? {
        match request {
            Request::Start(..) | Request::Survey(_) => {
                reply::<()>(Err(Error::failed("the lab has already started")))
            }
            Request::Apply(step) => reply(server.node.apply(&step)),
            Request::CheckAlive => reply(server.node.check_alive()),
            Request::Activity => reply(server.activity()),
            Request::Census => reply(server.census()),
            Request::CpuTimes => reply(server.cpu_times()),
            Request::Counters => reply(server.counters()),
            Request::OwnCounters => reply(server.own_counters()),
            Request::Pollers => reply(
                crate::datapath::driver(server.blueprint.datapath)
                    .pollers(&server.blueprint, &mut server.node),
            ),
            Request::FlushTable => reply(
                crate::datapath::driver(server.blueprint.datapath).flush_table(&mut server.node),
            ),
            Request::KeepAwake(cpus) => {
                reply(Spinners::start(&Spinning::when_idle(cpus)).map(|awake| server.awake = awake))
            }
            Request::Freeze { daemons } => reply(server.freeze(daemons)),
            Request::Thaw => {
                server.node.without_counting_stops(|| server.freezer.thaw());
                reply(Ok(()))
            }
            Request::MoveIngress(cpu) => {
                reply(server.node.napi_threads().try_for_each(|thread| napi::place(thread, cpu)))
            }
            Request::Observe => reply(server.observe()),
            Request::Programs { with_files } => reply(server.programs(with_files)),
            Request::Logs => reply(server.node.logs()),
            Request::StartSpinner(how) => reply(server.start_spinners(&how)),
            Request::StopSpinner => reply(server.stop_spinners()),
            Request::StartSampling(cpus, period_ns) => {
                reply(Sampling::start(&cpus, period_ns).map(|own| server.sampling = Some(own)))
            }
            Request::StopSampling => reply(server.stop_sampling()),
            Request::StartTracing => {
                reply(Tracing::start(&server.node).map(|own| server.tracing = Some(own)))
            }
            Request::StopTracing => {
                let tracing =
                    server.tracing.take().ok_or_else(|| Error::failed("nothing is traced"));
                reply(tracing.and_then(|tracing| tracing.stop(&server.blueprint, &server.node)))
            }
        }
    }
    Ok(())
}

impl Server {
    fn start(mut blueprint: Blueprint, [near, far]: [String; 2]) -> Result<(Server, Started)> {
        // This must come before the sandbox is entered, while this process still sees the host's
        // own settings.
        let plan = blueprint.fit_to_host().map(|()| {
            let steps = blueprint.steps(|place| match place {
                Place::Near => near.clone(),
                Place::Datapath => format!("/proc/{}/ns/net", std::process::id()),
                Place::Far => far.clone(),
            });
            (blueprint.machine.clone(), steps)
        });
        // It reads the meters round every slice, while the tester waits. On the datapath's CPU that would show.
        if blueprint.has_company {
            pin(None, blueprint.placement.tester.first())?;
        }
        let restorer = blueprint.nics().map(|_| Restorer::start().map(Rc::new)).transpose()?;
        let sandbox = Sandbox::enter(blueprint.datapath == DatapathId::External)?;
        let started = Started { init_pid: sandbox.init_pid(), plan };
        let node = Node::new(Namespace::current()?, restorer.clone());
        Ok((
            Server {
                blueprint,
                began: SystemTime::now(),
                spinners: None,
                sampling: None,
                tracing: None,
                awake: Spinners::default(),
                freezer: Freezer::default(),
                daemons: Vec::new(),
                threads: Vec::new(),
                node,
                sandbox,
                restorer,
                command_xdp_mode: None,
            },
            started,
        ))
    }

    /// The datapath's processes, and the guests'.
    fn processes(&mut self) -> Result<(Vec<i32>, Vec<i32>)> {
        self.node.check_alive()?;
        let guests = guest::each(&self.blueprint).map(|(name, _)| self.node.processes_of(&name));
        let guests = guests.collect::<Result<Vec<_>>>()?.concat();
        let restorer = self.restorer.as_ref().map(|restorer| restorer.pid());
        let mut datapath = self.sandbox.processes()?;
        let awake = self.awake.pids();
        datapath
            .retain(|pid| !guests.contains(pid) && !awake.contains(pid) && Some(*pid) != restorer);
        Ok((datapath, guests))
    }

    fn start_spinners(&mut self, how: &Spinning) -> Result<()> {
        let own = self.threads.iter().filter(|thread| thread.1 != Owner::Guest);
        let count = || Counting::instructions(own.map(|thread| thread.0));
        self.spinners =
            Some((Spinners::start(how)?, how.counts_instructions.then(count).flatten()));
        Ok(())
    }

    fn stop_spinners(&mut self) -> Result<Spun> {
        let (spinners, counting) =
            self.spinners.take().ok_or_else(|| Error::failed("nothing spins"))?;
        Ok(Spun { instructions: counting.and_then(Counting::total), each: spinners.stop()? })
    }

    fn stop_sampling(&mut self) -> Result<Stacks> {
        let sampling = self.sampling.take().ok_or_else(|| Error::failed("nothing is sampled"))?;
        let own = self.threads.iter().filter(|thread| thread.1 != Owner::Guest);
        Ok(sampling.stop(
            &own.map(|thread| thread.0).collect::<Vec<_>>(),
            self.blueprint.has_hardware_ports(),
        ))
    }

    fn freeze(&mut self, daemons: bool) -> Result<()> {
        // To be stopped again would hide that a daemon has gone on.
        self.node.stops();
        // To find them takes as long as a slice, and only a user's command starts more.
        if daemons && (self.daemons.is_empty() || self.blueprint.datapath == DatapathId::Command) {
            let (datapath, guests) = self.processes()?;
            self.daemons = [datapath, guests].concat();
        }
        self.node.check_alive()?;
        let daemons = if daemons { &self.daemons[..] } else { &[] };
        self.freezer.freeze(daemons.iter().copied().chain(self.awake.pids()));
        Ok(())
    }

    fn census(&mut self) -> Result<Census> {
        let (datapath, guests) = self.processes()?;
        let receiving: Vec<i32> = self.node.napi_threads().collect();
        let hopbench =
            [Some(rustix::process::getpid()), rustix::process::getppid()].map(Pid::as_raw);
        let began =
            Process::myself().and_then(|own| own.stat()).cannot("read this process")?.starttime;
        let interfaces = entries(self.node.namespace.interfaces());
        // A CPUMAP stage has a thread, and so may an interface that the datapath has added.
        let was_made_for_it = |thread: &Stat| {
            let is_receiving =
                |(name, _): &(String, _)| thread.comm.starts_with(&format!("napi/{name}-"));
            meter::is_of_kernel(thread)
                && thread.starttime >= began
                && (thread.comm.starts_with("cpumap/") || interfaces.iter().any(is_receiving))
        };
        // A CPU's own kernel threads also do the host's housekeeping, so they count only where the frames may give them
        // work: behind a receive thread, and the workers only behind a user's command.
        let lab = &self.blueprint;
        let defers = |thread: &Stat| {
            let may_be_used =
                !thread.comm.starts_with("kworker/") || lab.datapath == DatapathId::Command;
            may_be_used
                && !receiving.is_empty()
                && meter::serves(thread, lab.placement.datapath.all())
        };
        let awake = self.awake.pids();
        let is_ours = lab.datapath != DatapathId::External;
        let census = Census::take(|process| match process.pid {
            pid if datapath.contains(&pid) => Owner::Side,
            pid if guests.contains(&pid) => Owner::Guest,
            pid if receiving.contains(&pid) => Owner::Kernel,
            _ if is_ours && (was_made_for_it(process) || defers(process)) => Owner::Kernel,
            pid if hopbench.contains(&pid) || awake.contains(&pid) => Owner::Hopbench,
            _ => Owner::Other,
        })?;
        self.threads = census.of_lab();
        Ok(census)
    }

    fn activity(&mut self) -> Result<Activity> {
        /// A longer `sleep` only keeps a script from ending.
        const LONGEST_NAP: f64 = 10.0;
        let (processes, _) = self.processes()?;
        let naps = |&pid: &i32| match &Process::new(pid)
            .and_then(|process| process.cmdline())
            .unwrap_or_default()[..]
        {
            [program, time] if program.rsplit('/').next() == Some("sleep") => {
                time.trim_end_matches('s').parse().is_ok_and(|seconds: f64| seconds <= LONGEST_NAP)
            }
            _ => false,
        };
        let lab = &self.blueprint;
        let drives_ports =
            lab.ports.iter().any(|port| port.socket.is_some() || port.address.is_some());
        Ok(Activity {
            is_napping: processes.iter().any(naps),
            may_poll: drives_ports || meter::has_frame_socket(&processes),
        })
    }

    fn cpu_times(&mut self) -> Result<CpuTimes> {
        self.node.check_alive()?;
        let interrupts =
            self.blueprint.nics().map(|nics| nics.interrupts(Place::Datapath, &self.node));
        CpuTimes::read(&self.threads, interrupts.as_deref())
    }

    fn own_counters(&mut self) -> Result<DatapathCounters> {
        let (lab, node) = (&self.blueprint, &mut self.node);
        let mut counters = crate::datapath::driver(lab.datapath).counters(lab, node)?;
        guest::count(lab, node, &mut counters).map(|()| counters)
    }

    fn counters(&mut self) -> Result<DatapathCounters> {
        let ((processes, _), mut counters) = (self.processes()?, self.own_counters()?);
        let (lab, node) = (&self.blueprint, &mut self.node);
        if let Some(devices) = &lab.devices {
            devices.count_ports(node, &mut counters)?;
        }
        tap::count(lab, node, &mut counters)?;
        // In native mode veth counts these drops itself.
        if lab.xdp_mode.or(self.command_xdp_mode) == Some(XdpMode::Generic)
            || lab.has_hardware_ports()
        {
            counters.add_drops("port0.socket_ring", meter::socket_drops(&processes));
        }
        if lab.datapath == DatapathId::Command {
            counters.add_drops(PACKET_SOCKET, meter::packet_socket_drops(&processes));
            counters.rps_cpus = node.rps_cpus();
        }
        if let Some(tracing) = &self.tracing {
            tracing.count(meter::has_frame_socket(&processes), &mut counters)?;
            crate::datapath::driver(lab.datapath).count_reasons(node, &mut counters)?;
        }
        counters.stops = node.stops();
        counters.memory_bytes = meter::memory_bytes(&processes);
        if lab.may_track
            && let Some(table) = crate::datapath::driver(lab.datapath).table(node)?
        {
            counters.add_drops(TABLE_FULL, table.refused);
            counters.table =
                Some(Table { bytes: table.bytes.or(Some(counters.memory_bytes)), ..table });
        }
        // A program that reads frames from a socket may lose them in its own queues.
        if lab.filters && lab.devices.is_some() && !meter::has_frame_socket(&processes) {
            let total = |counter| -> Result<u64> {
                lab.ports.iter().map(|port| node.namespace.attribute(&port.name, counter)).sum()
            };
            counters.add_drops(
                IN_KERNEL,
                total("statistics/rx_packets")?.wrapping_sub(total("statistics/tx_packets")?),
            );
        }
        Ok(counters)
    }

    fn programs(&mut self, with_files: bool) -> Result<Vec<Input>> {
        let (datapath, guests) = self.processes()?;
        let scripts = self.blueprint.tuning.scripts().filter(|_| with_files);
        let files = scripts.flat_map(|script| meter::files_of(script, self.began));
        Ok(meter::programs_of(&[datapath, guests].concat(), self.blueprint.is_in_vm)
            .into_iter()
            .chain(files)
            .collect())
    }

    fn observe(&mut self) -> Result<Observed> {
        self.node.check_interrupts()?;
        let mut observed = crate::datapath::driver(self.blueprint.datapath)
            .observe(&self.blueprint, &mut self.node)?;
        observed.extend(guest::observe(&self.blueprint, &mut self.node)?);
        if self.blueprint.datapath.poller_name.is_some() {
            observed.insert("hugepages".into(), meter::has_hugepages(&self.processes()?.0).into());
        }
        if self.blueprint.has_hardware_ports() {
            let zero_copy = meter::are_zero_copy(&self.processes()?.0);
            observed.extend(zero_copy.map(|is| ("datapath_zero_copy".into(), is.into())));
        }
        if let Some(asked) = self.blueprint.xdp_mode {
            for port in self.blueprint.devices.iter().flat_map(|devices| devices.interfaces()) {
                let got = self.node.namespace.enter(|| links::xdp_mode(&port))?;
                if got != Some(asked) {
                    return Err(Error::unsupported(format!(
                        "{} did not attach to {port} in {asked} XDP mode",
                        self.blueprint.datapath
                    ))
                    .help("its log may say why; another --xdp-mode may work"));
                }
            }
            observed.insert("xdp_mode".into(), asked.to_string().into());
        }
        let port = self.blueprint.devices.iter().flat_map(|devices| &devices.ports).next();
        if let Some(port) = port
            && self.blueprint.xdp_mode.is_none()
            && self.blueprint.tuning.scripts().next().is_some()
        {
            self.command_xdp_mode = self.node.namespace.enter(|| links::xdp_mode(port))?;
            observed.extend(
                self.command_xdp_mode.map(|mode| ("xdp_mode".into(), mode.to_string().into())),
            );
            // Identify the XDP programs by their tags: their loader may have exited, and its
            // command line need not name the object file.
            let tags = self.node.namespace.enter(links::xdp_tags)?;
            observed.extend(
                (!tags.is_empty()).then(|| ("xdp_tags".into(), tags.into_iter().collect())),
            );
        }
        Ok(observed)
    }
}
