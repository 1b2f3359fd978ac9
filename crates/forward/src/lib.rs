//! `hopbench forward`: runs one of our forwarders on a user's interfaces, until it is told to stop.

mod offloads;
mod ports;
pub mod summary;
mod table_file;

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use hopbench_host::cpus::pin;
use hopbench_host::interrupt;
use hopbench_host::namespace::{Namespace, require_root};
use hopbench_host::terminal::tell;
use hopbench_model::cpus::Cpus;
use hopbench_model::error::{Context, Error, Result, with_causes};
use hopbench_model::modes::{FRAMING, Mode, ONE_BUFFER, XdpMode};
use hopbench_model::plan::Engine;
use hopbench_port::forward::{Forwarder, RelayWishes, Table};
use hopbench_port::{OpenError, XdpFeatures};
pub use offloads::OffloadSetter;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};
use signal_hook::iterator::Signals;
use summary::Summary;
pub use table_file::parse as parse_table;

/// The first word of the line that is printed once forwarding has started.
pub const READY: &str = "forwarding";
/// How often the forwarder checks its threads and its interfaces, and which members of each bond are active.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Job {
    pub engine: Engine,
    pub interfaces: Vec<String>,
    pub table: Option<PathBuf>,
    pub xdp_mode: XdpMode,
    pub mode: Mode,
    pub spin: bool,
    pub cpus: Option<Cpus>,
    pub duration: Option<Duration>,
    pub force: bool,
    pub keep_offloads: bool,
}

fn explain(error: OpenError) -> Error {
    let help = match error {
        OpenError::ProgramInUse(_) => {
            "hopbench never replaces one: stop its owner. `ip link show` gives its id"
        }
        OpenError::QueueInUse(..) => "stop the program that holds it, which `ss --xdp -p` names",
        _ => return error.into(),
    };
    Error::from(error).help(help)
}

/// Returns freed heap memory to the kernel. Parsing a large table takes many times the memory that
/// the table needs afterwards.
fn give_memory_back() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it only returns free memory to the kernel.
    unsafe {
        libc::malloc_trim(0);
    }
}

impl Job {
    /// Reads the table file. `bare` is a table with the ports and no entries, and is used as it is
    /// if there is no file.
    fn read_table(&self, bare: &Table) -> Result<Table> {
        let table = match &self.table {
            Some(path) => table_file::read(path, bare)?,
            None => bare.clone(),
        };
        if !self.force {
            ports::check_not_live(&table)?;
        }
        Ok(table)
    }

    /// `None` for a forwarder that has no threads.
    fn relay_wishes(&self, mtu: usize) -> Result<Option<RelayWishes>> {
        if self.engine == Engine::Xdp {
            return Ok(None);
        }
        if mtu + FRAMING > ONE_BUFFER {
            return Err(Error::usage(format!(
                "af-xdp takes an MTU of up to {}, not {mtu}",
                ONE_BUFFER - FRAMING
            ))
            .help("lower it with `ip link set IFACE mtu 1500`, or use `forward xdp`"));
        }
        let (here, cpus) = (Namespace::current()?, self.cpus.clone());
        if let Some(cpus) = &cpus {
            hopbench_host::cpus::check_usable(cpus)?;
        }
        Ok(Some(RelayWishes {
            // Generic XDP never sees the frames of a queue that is in zero-copy mode.
            mode: if self.xdp_mode == XdpMode::Generic { Mode::Copy } else { self.mode },
            spin: self.spin,
            queues_of: Box::new(move |name| here.queues(name, "rx")),
            prepare: Arc::new(move |nth| {
                let cpu = cpus.as_ref().map(|cpus| cpus.all()[nth % cpus.all().len()]);
                let _ = cpu.map(|cpu| pin(None, cpu));
            }),
        }))
    }

    fn start(&self, table: &Table, mtu: usize, offloads: &mut OffloadSetter) -> Result<Forwarder> {
        ports::check_no_program(table).map_err(explain)?;
        offloads.prepare(table)?;
        let jumbo = mtu + FRAMING > ONE_BUFFER;
        let forwarder = Forwarder::start(table, self.xdp_mode, jumbo, self.relay_wishes(mtu)?)
            .map_err(explain)?;
        give_memory_back();
        offloads.check_redirects(table).map(|()| forwarder)
    }

    /// Takes in an interface that has been made again, like the tap of a restarted VM, or has been given more queues.
    /// AF_XDP's sockets share their buffers, so all are opened anew, once every interface is there.
    fn follow_interfaces(
        &self,
        mut forwarder: Forwarder,
        offloads: &mut OffloadSetter,
        [table, bare]: [&mut Table; 2],
    ) -> Result<Forwarder> {
        let Some(name) = forwarder.outdated(table).map(String::from) else { return Ok(forwarder) };
        let Ok((found, mtu)) = ports::find(&self.interfaces, self.table.is_none()) else {
            return Ok(forwarder);
        };
        for (old, new) in
            [&mut *table, bare].into_iter().flat_map(|own| own.links.iter_mut().zip(&found.links))
        {
            old.mac = new.mac;
        }
        if !self.force {
            ports::check_not_live(table)?;
        }
        if forwarder.relays.is_some() {
            let counts = forwarder.counts()?;
            drop(forwarder);
            forwarder = self.start(table, mtu, offloads)?;
            forwarder.carry_on_from(counts);
        } else {
            offloads.prepare(table)?;
            forwarder.replace(table)?;
        }
        tell(format!("note: {name} has changed, and is taken in anew"));
        Ok(forwarder)
    }

    /// Forwards until a signal or `duration` ends it. Calls `show` with the counts on SIGUSR1, and
    /// at the end.
    pub fn run(&self, show: impl Fn(&Summary)) -> Result<()> {
        let mut signals =
            Signals::new([SIGHUP, SIGUSR1, SIGINT, SIGTERM]).cannot("catch signals")?;
        let (raise, raised) = mpsc::channel();
        std::thread::spawn(move || signals.forever().try_for_each(|signal| raise.send(signal)));

        let (mut bare, mtu) = ports::find(&self.interfaces, self.table.is_none())?;
        let mut table = interrupt::exiting_at_once(|| self.read_table(&bare))?;
        require_root("attach an XDP program")?;
        self.relay_wishes(mtu)?;
        let redirects = self.engine == Engine::Xdp && self.xdp_mode == XdpMode::Native;
        // Declared before the forwarder, so that it is dropped later: the offloads are restored
        // after the XDP program is detached.
        let mut offloads = OffloadSetter::new(redirects, self.force, self.keep_offloads);
        let mut forwarder = self.start(&table, mtu, &mut offloads)?;
        self.say_what_is_lacking(&forwarder, &table);
        tell(format!("{READY}: {}", Summary::of(&forwarder, &table)?.heading()));

        let end = self.duration.map(|duration| Instant::now() + duration);
        let left =
            || end.map_or(Some(LOOK_EVERY), |end| end.checked_duration_since(Instant::now()));
        while let Some(left) = left() {
            match raised.recv_timeout(left.min(LOOK_EVERY)) {
                Ok(SIGUSR1) => show(&Summary::of(&forwarder, &table)?),
                Ok(SIGHUP) => self.reload(&mut forwarder, &mut offloads, &mut table, &bare),
                Ok(_) => break,
                Err(_) => {}
            }
            forwarder =
                self.follow_interfaces(forwarder, &mut offloads, [&mut table, &mut bare])?;
            forwarder.relays.iter_mut().try_for_each(|relays| relays.check()).cannot("forward")?;
            let mut latest = table.clone();
            let followed = ports::follow_bonds(&mut latest).and_then(|has_changed| {
                Ok(has_changed.then(|| forwarder.replace(&latest)).transpose()?)
            });
            match followed {
                Ok(_) => table = latest,
                Err(error) => {
                    tell(format!("warning: a change in a bond will be followed later: {error}"))
                }
            }
        }
        show(&Summary::of(&forwarder, &table)?);
        Ok(())
    }

    fn say_what_is_lacking(&self, forwarder: &Forwarder, table: &Table) {
        if let Some(cause) = forwarder.blind_spot() {
            tell(format!("note: what is sent cannot be counted: {}", with_causes(cause)));
        }
        let copies = forwarder.relays.as_ref().is_some_and(|relays| !relays.zero_copy);
        let chose = self.mode == Mode::Auto && self.xdp_mode == XdpMode::Native;
        if copies
            && chose
            && table.members().all(|(_, port)| XdpFeatures::offers_zero_copy(&port.name))
        {
            tell(
                "note: the ports offer zero-copy, and it could not be had. --mode zerocopy says why",
            );
        }
    }

    fn reload(
        &self,
        forwarder: &mut Forwarder,
        offloads: &mut OffloadSetter,
        table: &mut Table,
        bare: &Table,
    ) {
        let outcome = self.read_table(bare).and_then(|mut new| {
            ports::follow_bonds(&mut new)?;
            offloads.prepare(&new)?;
            forwarder.replace(&new)?;
            if let Err(error) = offloads.check_redirects(&new) {
                forwarder.replace(table)?;
                return Err(error);
            }
            *table = new;
            Ok(())
        });
        give_memory_back();
        match outcome {
            Ok(()) => tell(format!(
                "reloaded: {}",
                summary::in_words(table.entries.as_ref().map(|all| all.written))
            )),
            Err(error) => tell(format!("error: {error}\nthe old table stays")),
        }
    }
}
