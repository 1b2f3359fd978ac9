//! The datapath's side, from within.

use std::io::{self, Write};

use rustix::process::{Signal, set_parent_process_death_signal};
use serde::Serialize;

use super::Request;
use super::sandbox::Sandbox;
use crate::datapath::DatapathId;
use crate::error::{Context, Error, Result};
use crate::lab::blueprint::Blueprint;
use crate::lab::cpus::Pinned;
use crate::lab::namespace::Namespace;
use crate::lab::room::Room;
use crate::lab::veth::Devices;
use crate::lab::{links, tap};
use crate::meter::{self, CpuTimes, DatapathCounters, Spin};
use crate::plan::XdpMode;
use crate::results::Observed;
use crate::{guest, interrupt};

struct Server {
    blueprint: Blueprint,
    // Before the sandbox: its init cannot be reaped until the room has reaped the daemons.
    room: Room,
    sandbox: Sandbox,
    /// That of a program which a user's command has attached.
    command_xdp_mode: Option<XdpMode>,
}

/// Answers requests until standard input closes.
pub fn serve() -> Result<()> {
    // The signal cuts short a wait for a datapath that hangs, during which no request is read.
    interrupt::catch_signals()?;
    set_parent_process_death_signal(Some(Signal::TERM)).cannot("watch the parent process")?;

    let mut requests = serde_json::Deserializer::from_reader(io::stdin().lock()).into_iter();
    let Some(Ok(Request::Start(blueprint))) = requests.next() else {
        return Err(Error::usage("this command is for hopbench's own use"));
    };
    let mut server = match Server::start(*blueprint) {
        Ok(server) => server,
        Err(error) => return reply::<()>(Err(error)),
    };
    reply(Ok(server.sandbox.init_pid()))?;

    let mut spun = Err(Error::failed("the spinner has not run"));
    for request in requests {
        match request.cannot("read a request")? {
            Request::Start(_) => reply::<()>(Err(Error::failed("the lab has already started"))),
            Request::Apply(step) => reply(server.room.apply(&step)),
            Request::CpuTimes => reply(server.cpu_times()),
            Request::Counters => reply(server.counters()),
            Request::Observe => reply(server.observe()),
            Request::Logs => reply(server.room.logs()),
            Request::StartSpinner => {
                let pinned = Pinned::to(server.blueprint.placement.datapath.first())?;
                reply(Ok(()))?;
                spun = Spin::until_readable(io::stdin());
                drop(pinned);
                Ok(())
            }
            Request::StopSpinner => reply(spun.clone()),
        }?;
    }
    Ok(())
}

fn reply<T: Serialize>(answer: Result<T>) -> Result<()> {
    let line = serde_json::to_string(&answer).cannot("encode a reply")?;
    // If the other side has gone, the next read finds the input closed.
    let _ = writeln!(io::stdout(), "{line}");
    Ok(())
}

impl Server {
    fn start(blueprint: Blueprint) -> Result<Server> {
        let sandbox = Sandbox::enter()?;
        Ok(Server {
            blueprint,
            room: Room::new(Namespace::current()?),
            sandbox,
            command_xdp_mode: None,
        })
    }

    /// The datapath's processes, and the guests'.
    fn processes(&mut self) -> Result<(Vec<i32>, Vec<i32>)> {
        self.room.check_alive()?;
        let guests = guest::each(&self.blueprint).map(|(name, _)| self.room.processes_of(&name));
        let guests = guests.collect::<Result<Vec<_>>>()?.concat();
        Ok((
            self.sandbox.processes()?.into_iter().filter(|pid| !guests.contains(pid)).collect(),
            guests,
        ))
    }

    fn cpu_times(&mut self) -> Result<CpuTimes> {
        let (datapath, guests) = self.processes()?;
        let guests = meter::threads_of(&guests);
        let threads = [
            meter::threads_of(&datapath),
            self.room.napi_threads.values().copied().collect(),
            guests.clone(),
        ];
        let times = CpuTimes::read(&threads.concat())?.with_guests(&guests);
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
        if let Some(devices) = &lab.veth {
            devices.count_ports(room, &mut counters)?;
        }
        tap::count(lab, room, &mut counters)?;
        // In native mode veth counts these drops itself.
        if lab.xdp_mode.or(self.command_xdp_mode) == Some(XdpMode::Generic) {
            counters.add_drops("port0.socket_ring", meter::socket_drops(&processes));
        }
        counters.memory_bytes = meter::memory_bytes(&processes);
        Ok(counters)
    }

    fn observe(&mut self) -> Result<Observed> {
        let mut observed = self.blueprint.datapath.observe(&self.blueprint, &mut self.room)?;
        observed.extend(guest::observe(&self.blueprint, &mut self.room)?);
        if self.blueprint.datapath.poller_name().is_some() {
            observed.insert("hugepages".into(), meter::has_hugepages(&self.processes()?.0).into());
        }
        if let Some(asked) = self.blueprint.xdp_mode {
            for port in self.blueprint.veth.iter().flat_map(Devices::veths) {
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
        let port = self.blueprint.veth.iter().flat_map(|devices| &devices.ports).next();
        if let Some(port) = port.filter(|_| self.blueprint.datapath == DatapathId::COMMAND) {
            self.command_xdp_mode = self.room.namespace.enter(|| links::xdp_mode(port))?;
            observed.extend(
                self.command_xdp_mode.map(|mode| ("xdp_mode".into(), mode.to_string().into())),
            );
        }
        Ok(observed)
    }
}
