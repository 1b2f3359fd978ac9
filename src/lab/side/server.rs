//! The datapath's side, from within.

use std::rc::Rc;
use std::time::SystemTime;

use rustix::process::{Signal, set_parent_process_death_signal};

use super::sandbox::Sandbox;
use super::{Request, Started};
use crate::datapath::DatapathId;
use crate::error::{Context, Error, Result};
use crate::lab::blueprint::Blueprint;
use crate::lab::channel::{Requests, reply};
use crate::lab::namespace::Namespace;
use crate::lab::room::Room;
use crate::lab::step::Place;
use crate::lab::{links, tap};
use crate::meter::{self, CpuTimes, DatapathCounters, Spinners};
use crate::plan::XdpMode;
use crate::results::{Input, Observed};
use crate::testbed::keeper::Keeper;
use crate::{guest, interrupt};

struct Server {
    blueprint: Blueprint,
    began: SystemTime,
    spinners: Option<Spinners>,
    // Before the sandbox: its init cannot be reaped until the room has reaped the daemons.
    room: Room,
    sandbox: Sandbox,
    // Last, so that no process still uses a NIC when it is given back.
    keeper: Option<Rc<Keeper>>,
    /// That of a program which a user's command has attached.
    command_xdp_mode: Option<XdpMode>,
}

/// Answers requests until standard input closes.
pub fn serve() -> Result<()> {
    // The signal cuts short a wait for a datapath that hangs, during which no request is read.
    interrupt::catch_signals()?;
    set_parent_process_death_signal(Some(Signal::TERM)).cannot("watch the parent process")?;

    let mut requests = Requests::open()?;
    let started = match requests.next() {
        Ok(Some(Request::Start(blueprint, ends))) => Server::start(*blueprint, ends),
        Ok(Some(Request::Survey(enquiry))) => {
            reply(enquiry.answer());
            // The connection stays for as long as the tester wants it.
            let _ = requests.next::<Request>();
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
    while let Some(request) = requests.next_after(|input| server.room.read_logs_until(input))? {
        match request {
            Request::Start(..) | Request::Survey(_) => {
                reply::<()>(Err(Error::failed("the lab has already started")))
            }
            Request::Apply(step) => reply(server.room.apply(&step)),
            Request::CpuTimes => reply(server.cpu_times()),
            Request::Counters => reply(server.counters()),
            Request::Observe => reply(server.observe()),
            Request::Programs { with_files } => reply(server.programs(with_files)),
            Request::Logs => reply(server.room.logs()),
            Request::StartSpinner(how) => reply(
                Spinners::start(&how, server.blueprint.placement.datapath.first())
                    .map(|spinners| server.spinners = Some(spinners)),
            ),
            Request::StopSpinner => {
                let spinners = server.spinners.take().ok_or_else(|| Error::failed("nothing spins"));
                reply(spinners.and_then(Spinners::stop))
            }
        }
    }
    Ok(())
}

impl Server {
    fn start(mut blueprint: Blueprint, [near, far]: [String; 2]) -> Result<(Server, Started)> {
        // While this process still sees the host's own settings.
        let plan = blueprint.fit_to_host().map(|()| {
            let steps = blueprint.steps(|place| match place {
                Place::Near => near.clone(),
                Place::Datapath => format!("/proc/{}/ns/net", std::process::id()),
                Place::Far => far.clone(),
            });
            (blueprint.machine.clone(), steps)
        });
        let keeper = blueprint.nics().map(|_| Keeper::start().map(Rc::new)).transpose()?;
        let sandbox = Sandbox::enter(blueprint.datapath == DatapathId::EXTERNAL)?;
        let started = Started { init_pid: sandbox.init_pid(), plan };
        let room = Room::new(Namespace::current()?, keeper.clone());
        Ok((
            Server {
                blueprint,
                began: SystemTime::now(),
                spinners: None,
                room,
                sandbox,
                keeper,
                command_xdp_mode: None,
            },
            started,
        ))
    }

    /// The datapath's processes, and the guests'.
    fn processes(&mut self) -> Result<(Vec<i32>, Vec<i32>)> {
        self.room.check_alive()?;
        let guests = guest::each(&self.blueprint).map(|(name, _)| self.room.processes_of(&name));
        let guests = guests.collect::<Result<Vec<_>>>()?.concat();
        let keeper = self.keeper.as_ref().map(|keeper| keeper.pid());
        let mut datapath = self.sandbox.processes()?;
        datapath.retain(|pid| !guests.contains(pid) && Some(*pid) != keeper);
        Ok((datapath, guests))
    }

    fn cpu_times(&mut self) -> Result<CpuTimes> {
        let (datapath, guests) = self.processes()?;
        let guests = meter::threads_of(&guests);
        let threads =
            [meter::threads_of(&datapath), self.room.napi_threads().collect(), guests.clone()];
        let interrupts =
            self.blueprint.nics().map(|nics| nics.interrupts(Place::Datapath, &self.room));
        let times = CpuTimes::read(&threads.concat(), interrupts.as_deref())?.with_guests(&guests);
        // Only a user's program has threads and children that come and go.
        Ok(if self.blueprint.datapath == DatapathId::COMMAND {
            times.with_ended(&datapath)
        } else {
            times
        })
    }

    fn counters(&mut self) -> Result<DatapathCounters> {
        let (processes, _) = self.processes()?;
        let (lab, room) = (&self.blueprint, &mut self.room);
        let mut counters = lab.datapath.counters(lab, room)?;
        guest::count(lab, room, &mut counters)?;
        if let Some(devices) = &lab.devices {
            devices.count_ports(room, &mut counters)?;
        }
        tap::count(lab, room, &mut counters)?;
        // In native mode veth counts these drops itself.
        if lab.xdp_mode.or(self.command_xdp_mode) == Some(XdpMode::Generic)
            || lab.has_hardware_ports()
        {
            counters.add_drops("port0.socket_ring", meter::socket_drops(&processes));
        }
        counters.memory_bytes = meter::memory_bytes(&processes);
        Ok(counters)
    }

    fn programs(&mut self, with_files: bool) -> Result<Vec<Input>> {
        let (datapath, guests) = self.processes()?;
        let command = self.blueprint.tuning.command.iter().filter(|_| with_files);
        let files = command.flat_map(|command| meter::files_of(command, self.began));
        Ok(meter::programs_of(&[datapath, guests].concat()).into_iter().chain(files).collect())
    }

    fn observe(&mut self) -> Result<Observed> {
        self.room.check_interrupts()?;
        let mut observed = self.blueprint.datapath.observe(&self.blueprint, &mut self.room)?;
        observed.extend(guest::observe(&self.blueprint, &mut self.room)?);
        if self.blueprint.datapath.poller_name().is_some() {
            observed.insert("hugepages".into(), meter::has_hugepages(&self.processes()?.0).into());
        }
        if self.blueprint.has_hardware_ports() {
            let zero_copy = meter::are_zero_copy(&self.processes()?.0);
            observed.extend(zero_copy.map(|is| ("datapath_zero_copy".into(), is.into())));
        }
        if let Some(asked) = self.blueprint.xdp_mode {
            for port in self.blueprint.devices.iter().flat_map(|devices| devices.interfaces()) {
                let got = self.room.namespace.enter(|| links::xdp_mode(&port))?;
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
        if let Some(port) = port.filter(|_| self.blueprint.datapath == DatapathId::COMMAND) {
            self.command_xdp_mode = self.room.namespace.enter(|| links::xdp_mode(port))?;
            observed.extend(
                self.command_xdp_mode.map(|mode| ("xdp_mode".into(), mode.to_string().into())),
            );
            // A loader may have ended, and need not name its object.
            let tags = self.room.namespace.enter(links::xdp_tags)?;
            observed.extend(
                (!tags.is_empty()).then(|| ("xdp_tags".into(), tags.into_iter().collect())),
            );
        }
        Ok(observed)
    }
}
