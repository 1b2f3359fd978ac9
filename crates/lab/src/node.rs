//! A namespace that steps are applied to, with all that they have started there.

use hopbench_host::nics::link_up::await_link;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use hopbench_host::child::Process;
use hopbench_host::cpus::pin;
use hopbench_host::namespace::Namespace;
use hopbench_host::nics::restorer::Restorer;
use hopbench_host::nics::{interrupts, probe};
use hopbench_host::process::{Invocation, TIME_OUT};
use hopbench_host::sysctl::{reset_ipv4, set_sysctl};
use hopbench_host::sysfs::{entries, processes, read_value};
use hopbench_host::{interrupt, napi};
use hopbench_model::cpus::CpuId;
use hopbench_model::error::{Cause, Context, Error, ErrorKind, Result};
use hopbench_model::plan::BpfObject;
use hopbench_model::results::Counters;
use hopbench_model::testbed::PortName;
use hopbench_port::object::Attached;
use hopbench_port::requests::add_netkit;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::meter::{monotonic_ns, number_after, threads_of};
use crate::step::Step;
use crate::vm::initramfs::write_initramfs;

/// With this variable set, a hopbench that ends because the host lacks something prints its error as JSON.
pub const ERROR_AS_JSON: &str = "HOPBENCH_ERROR_AS_JSON";

/// Dropping it ends the daemons and detaches the programs.
pub struct Node {
    daemons: Vec<Process>,
    programs: Vec<Attached>,
    /// The receive threads that were placed, by their devices.
    napi_threads: BTreeMap<String, Vec<i32>>,
    /// The interrupts that were placed, each with its CPU.
    interrupts: BTreeMap<u32, CpuId>,
    /// On the nic wire.
    restorer: Option<Rc<Restorer>>,
    stops: u64,
    /// What a daemon had counted on each CPU when it was last told to begin again from zero.
    pub(crate) cleared_counts: BTreeMap<usize, Counters>,
    /// The frames that had vanished in a switch when its rules' drops were last read, and those drops.
    pub(crate) rule_drops: (i64, Counters),
    pub namespace: Namespace,
}

fn check_alive(daemons: &mut [Process]) -> Result<()> {
    daemons.iter_mut().for_each(Process::read_logs);
    daemons.iter_mut().try_for_each(|daemon| match daemon.child.ended()? {
        Some(status) if status.success() && daemon.may_finish => Ok(()),
        Some(status) => Err(Error::of_daemon(&daemon.child.name, format!("died ({status})"))),
        None => Ok(()),
    })
}

impl Node {
    pub fn new(namespace: Namespace, restorer: Option<Rc<Restorer>>) -> Node {
        Node {
            daemons: Vec::new(),
            programs: Vec::new(),
            napi_threads: BTreeMap::new(),
            interrupts: BTreeMap::new(),
            restorer,
            stops: 0,
            cleared_counts: BTreeMap::new(),
            rule_drops: Default::default(),
            namespace,
        }
    }

    pub fn napi_threads(&self) -> impl Iterator<Item = i32> {
        self.napi_threads.values().flatten().copied()
    }

    pub fn forget_napi_threads(&mut self) {
        self.napi_threads.clear();
    }

    /// How often a daemon has been seen to go on after a signal had stopped it.
    pub fn stops(&mut self) -> u64 {
        for daemon in &self.daemons {
            let id = WaitId::Pid(Pid::from_child(&daemon.child.inner));
            self.stops += u64::from(matches!(
                waitid(id, WaitIdOptions::CONTINUED | WaitIdOptions::NOHANG),
                Ok(Some(_))
            ));
        }
        self.stops
    }

    /// Does `work`, which lets daemons go on that hopbench itself has stopped.
    pub fn without_counting_stops(&mut self, work: impl FnOnce()) {
        let earlier = self.stops;
        work();
        self.stops();
        self.stops = earlier;
    }

    /// The CPUs to which its interfaces pass their frames by RPS.
    pub fn rps_cpus(&self) -> Vec<usize> {
        let mut cpus = BTreeSet::new();
        for (_, interface) in entries(self.namespace.interfaces()) {
            for mask in entries(interface.join("queues"))
                .iter()
                .filter_map(|(_, queue)| read_value(queue.join("rps_cpus")))
            {
                let digits = mask.chars().rev().filter_map(|digit| digit.to_digit(16));
                let bits = digits.flat_map(|digit| (0..4).map(move |bit| digit >> bit & 1 == 1));
                cpus.extend(bits.enumerate().filter_map(|(cpu, is_set)| is_set.then_some(cpu)));
            }
        }
        cpus.into_iter().collect()
    }

    fn restorer(&self) -> Result<&Restorer> {
        self.restorer.as_deref().ok_or_else(|| Error::failed("this lab has no NICs"))
    }

    /// Fails unless each interrupt that was placed is still there.
    pub fn check_interrupts(&self) -> Result<()> {
        self.interrupts
            .iter()
            .try_for_each(|(&number, &cpu)| interrupts::check_interrupt(number, cpu))
    }

    pub fn apply(&mut self, step: &Step) -> Result<()> {
        match step {
            Step::Run(invocation) => drop(self.run(invocation)?),
            Step::RunWithin { invocation, seconds } => drop(
                self.namespace.enter(|| invocation.run_within(Duration::from_secs(*seconds)))?,
            ),
            Step::Daemon { name, invocation, cpus, ready } => {
                let mut daemon = self.namespace.enter(|| invocation.spawn(Some(cpus)))?;
                daemon.child.name = name.clone();
                self.daemons.push(daemon);
                let exists = || ready.as_ref().is_none_or(|ready| Path::new(ready).exists());
                interrupt::retry(TIME_OUT, || self.check_alive().map(|()| exists().then_some(())))?
                    .ok_or_else(|| {
                        Error::of_daemon(name, format!("was not ready in {TIME_OUT:?}"))
                    })?;
            }
            Step::Tell { daemon, command } => drop(self.tell(daemon, command)?),
            Step::Expect { invocation, word, otherwise } => {
                self.run(invocation)?
                    .contains(word)
                    .then_some(())
                    .ok_or_else(|| otherwise.clone())?;
            }
            Step::Until { invocation, word } => {
                interrupt::retry(TIME_OUT, || {
                    Ok(self.run(invocation)?.contains(word).then_some(()))
                })?
                .ok_or_else(|| {
                    Error::failed(format!("`{invocation}` did not say {word} in {TIME_OUT:?}"))
                })?;
            }
            Step::AwaitUptime(seconds) => {
                let up = Duration::from_nanos(monotonic_ns());
                interrupt::sleep(Duration::from_secs(*seconds).saturating_sub(up))?
            }
            Step::MakeInitramfs { path, kernel, task } => write_initramfs(path, kernel, task)?,
            Step::PinMachine { daemon, cpus } => {
                for thread in threads_of(&self.processes_of(daemon)?) {
                    let name = read_value(format!("/proc/{thread}/comm")).unwrap_or_default();
                    let vcpu =
                        number_after(&name, "CPU ").ok().and_then(|nth| cpus.get(nth as usize));
                    // One of QEMU's helpers may have ended.
                    let _ = pin(Pid::from_raw(thread), *vcpu.unwrap_or(&cpus[cpus.len() - 1]));
                }
            }
            Step::MakeFolder(path) => {
                std::fs::create_dir_all(path).cannot(format!("create {path}"))?
            }
            Step::Sysctl { name, value } => self.namespace.enter(|| set_sysctl(name, *value))?,
            Step::ResetIpv4 => self.namespace.enter(reset_ipv4)?,
            Step::Attribute { device, name, value } => {
                self.namespace.set_attribute(device, name, *value)?;
            }
            Step::PlaceNapi { device, cpus } => {
                let threads = napi::find(device)?;
                threads
                    .iter()
                    .enumerate()
                    .try_for_each(|(nth, &id)| napi::place(id, cpus.nth(nth)))?;
                self.napi_threads.insert(device.clone(), threads);
            }
            Step::Borrow(loan) => self.restorer()?.borrow(loan, &self.namespace.path())?,
            Step::ReadBack(port) => {
                let name = PortName::Interface(port.name.clone());
                port.check_against(&self.namespace.enter(|| probe::find(&name))?)?
            }
            Step::AwaitLink { device, nic, speed_mbps } => {
                await_link(&self.namespace, device, nic, *speed_mbps)?
            }
            Step::PlaceInterrupts { device, cpus } => {
                let placed =
                    interrupts::place_interrupts(&self.namespace, self.restorer()?, device, cpus)?;
                self.interrupts.extend(placed);
            }
            Step::Await { daemon, words, seconds } => {
                self.wait_for(daemon, words, Duration::from_secs(*seconds))?
            }
            Step::WriteFile { path, text } => {
                std::fs::write(path, text).cannot(format!("write {path}"))?
            }
            Step::Attach { object: BpfObject { bytes, program, .. }, ports, hook, devices } => {
                let attach = || Attached::new(bytes, program, ports, (*hook, devices));
                self.programs.push(self.namespace.enter(attach)?);
            }
            Step::AddNetkit { device, peer, namespace } => {
                let namespace = File::open(namespace).cannot("open a network namespace")?;
                self.namespace.enter(|| {
                    add_netkit(device, peer, namespace.as_fd()).cannot("make a netkit pair")
                })?
            }
            Step::Needs { step, reason, help } => {
                self.apply(step).map_err(|error| match reason {
                    Some(reason) if error.kind == ErrorKind::Failed => Error {
                        cause: Some(Cause::NoModule),
                        ..Error::unsupported(reason).help(help)
                    },
                    _ => error.or_unsupported(help),
                })?;
            }
        }
        Ok(())
    }

    /// Runs a command here. One that waits for a daemon that has died is not waited for.
    pub fn run(&mut self, invocation: &Invocation) -> Result<String> {
        self.namespace.enter(|| invocation.run_while(|| check_alive(&mut self.daemons)))
    }

    fn daemon(&mut self, name: &str) -> Result<&mut Process> {
        let daemon = self.daemons.iter_mut().find(|daemon| daemon.child.name == name);
        daemon.ok_or_else(|| Error::failed(format!("{name} has not been started")))
    }

    /// Types a command at a daemon's console, and gives its answer.
    pub fn tell(&mut self, name: &str, command: &str) -> Result<String> {
        self.check_alive()?;
        self.daemon(name)?.ask(command);
        let answer = || self.check_alive().and_then(|()| Ok(self.daemon(name)?.answer(command)));
        interrupt::retry(TIME_OUT, answer)?.ok_or_else(|| {
            Error::of_daemon(name, format!("gave no answer to `{command}` in {TIME_OUT:?}"))
        })
    }

    /// Sends a daemon SIGUSR1, and gives the line that it answers with.
    pub fn prod(&mut self, name: &str) -> Result<String> {
        self.check_alive()?;
        self.daemon(name)?.prod();
        interrupt::retry(TIME_OUT, || {
            self.check_alive().and_then(|()| Ok(self.daemon(name)?.line()))
        })?
        .ok_or_else(|| Error::of_daemon(name, format!("gave no counts in {TIME_OUT:?}")))
    }

    fn wait_for(&mut self, name: &str, words: &str, limit: Duration) -> Result<()> {
        let has_said = || {
            let daemon = self.daemon(name)?;
            let (status, log) = (daemon.child.ended()?, daemon.log());
            if status.is_some()
                && let Some(lack) = log.lines().find_map(|line| serde_json::from_str(line).ok())
            {
                return Err(lack);
            }
            self.check_alive().map(|()| log.contains(words).then_some(()))
        };
        interrupt::retry(limit, has_said)?
            .ok_or_else(|| Error::of_daemon(name, format!("was not ready in {limit:?}")))
    }

    /// Takes in what the daemons write, until `input` can be read. It sleeps while they are silent.
    pub fn read_logs_until(&mut self, input: BorrowedFd) {
        /// A daemon that writes a line for each frame must not wake this process as often.
        const REST: Timespec = Timespec { tv_sec: 0, tv_nsec: 10_000_000 };
        loop {
            let pipes = self.daemons.iter().flat_map(Process::pipes);
            let files =
                pipes.chain([input]).map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN));
            let _ = poll(&mut files.collect::<Vec<_>>(), None);
            self.daemons.iter_mut().for_each(Process::read_logs);
            if poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(&REST)) == Ok(1) {
                return;
            }
        }
    }

    pub fn log_of(&mut self, name: &str) -> Result<String> {
        Ok(self.daemon(name)?.log())
    }

    /// A daemon, and its vhost workers. Before Linux 6.4 those are the kernel's threads, and not its own.
    pub fn processes_of(&mut self, name: &str) -> Result<Vec<i32>> {
        let pid = self.daemon(name)?.child.inner.id() as i32;
        let worker = format!("vhost-{pid}");
        Ok(processes()?
            .filter(|process| process.comm == worker)
            .map(|process| process.pid)
            .chain([pid])
            .collect())
    }

    pub fn check_alive(&mut self) -> Result<()> {
        check_alive(&mut self.daemons)
    }

    /// Each daemon's name and output. The likeliest to explain a fault is first: one that has
    /// died, or else the one that was started last.
    pub fn logs(&mut self) -> Result<Vec<(String, String)>> {
        let mut logs = BTreeMap::new();
        for (index, daemon) in self.daemons.iter_mut().enumerate() {
            let alive = daemon.child.ended()?.is_none();
            logs.insert(
                (alive, std::cmp::Reverse(index)),
                (daemon.child.name.clone(), daemon.log()),
            );
        }
        Ok(logs.into_values().collect())
    }
}
