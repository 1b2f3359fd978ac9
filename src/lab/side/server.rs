//! The datapath's side, from within.

use std::io::{self, Write};

use rustix::process::{Signal, set_parent_process_death_signal};
use serde::Serialize;

use super::Request;
use super::sandbox::Sandbox;
use crate::error::{Context, Error, Result};
use crate::interrupt;
use crate::lab::blueprint::Blueprint;
use crate::lab::links;
use crate::lab::namespace::Namespace;
use crate::lab::room::Room;
use crate::meter::{self, CpuTimes, DatapathCounters};
use crate::plan::XdpMode;
use crate::results::Observed;

struct Server {
    blueprint: Blueprint,
    // Before the sandbox: its init cannot be reaped until the room has reaped the daemons.
    room: Room,
    sandbox: Sandbox,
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
    let mut server = match Server::start(blueprint) {
        Ok(server) => server,
        Err(error) => return reply::<()>(Err(error)),
    };
    reply(Ok(server.sandbox.init_pid()))?;

    for request in requests {
        match request.cannot("read a request")? {
            Request::Start(_) => reply::<()>(Err(Error::failed("the lab has already started"))),
            Request::Apply(step) => reply(server.room.apply(&step)),
            Request::CpuTimes => reply(server.cpu_times()),
            Request::Counters => reply(server.counters()),
            Request::Observe => reply(server.observe()),
            Request::Logs => reply(server.room.logs()),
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
        Ok(Server { blueprint, room: Room::new(Namespace::current()?), sandbox })
    }

    fn cpu_times(&mut self) -> Result<CpuTimes> {
        self.room.check_alive()?;
        let mut threads = meter::threads_of(&self.sandbox.processes()?);
        threads.extend(self.room.napi_thread);
        CpuTimes::read(&threads)
    }

    fn counters(&mut self) -> Result<DatapathCounters> {
        self.room.check_alive()?;
        let Blueprint { datapath, devices, .. } = &self.blueprint;
        let mut counters = datapath.counters(&self.blueprint, &mut self.room)?;
        counters.drops.extend(devices.datapath_drops(&mut self.room)?);
        counters.passed = devices.passed(&self.room)?;
        let processes = self.sandbox.processes()?;
        // In native mode veth counts these drops itself.
        if self.blueprint.xdp_mode == Some(XdpMode::Generic) {
            counters.drops.insert("port0.socket_ring".into(), meter::socket_drops(&processes));
        }
        counters.memory_bytes = meter::memory_bytes(&processes)?;
        Ok(counters)
    }

    fn observe(&mut self) -> Result<Observed> {
        let mut observed = self.blueprint.datapath.observe(&self.blueprint, &mut self.room)?;
        if let Some(asked) = self.blueprint.xdp_mode {
            for port in self.blueprint.ports() {
                let got = self.room.namespace.enter(|| links::xdp_mode(port))?;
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
        Ok(observed)
    }
}
