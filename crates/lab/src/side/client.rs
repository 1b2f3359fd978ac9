//! The client through which the tester drives the datapath's side.

use std::path::PathBuf;
use std::time::Duration;

use hopbench_host::machine::{LONGEST_PROBE, Machine};
use hopbench_model::cpus::CpuId;
use hopbench_model::error::Result;
use hopbench_model::results::{Input, Observed, Trace};
use serde::de::DeserializeOwned;

use super::{Activity, Connection, Request, Started};
use crate::blueprint::Blueprint;
use crate::meter::{Census, CpuTimes, DatapathCounters, Pollers, Spinning, Spun, Stacks};
use crate::step::{Step, Steps};

pub struct Side {
    pub connection: Connection,
    /// A process that is in all of the side's namespaces.
    pub init_pid: u32,
}

impl Side {
    /// Starts the side. `ends` are the paths of the near and the far namespace. It also returns the
    /// machine for guests and the steps that build the lab, or the reason why the datapath's host
    /// cannot run it.
    pub fn start(
        blueprint: &Blueprint,
        ends: [String; 2],
    ) -> Result<(Side, Result<(Machine, Steps)>)> {
        let nics = blueprint.nics();
        let mut connection = Connection::open(nics.and_then(|nics| nics.testbed.dut.as_ref()))?;
        connection.has_nics = nics.is_some();
        let probing = blueprint.vm().map_or(Duration::ZERO, |_| LONGEST_PROBE);
        let Started { init_pid, plan } =
            connection.ask(&Request::Start(blueprint.clone().into(), ends), probing)?;
        Ok((Side { connection, init_pid }, plan))
    }

    /// Translates `path` in the side's mount namespace to a path that this process can open. The
    /// side must be on this host.
    pub fn path_to(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.init_pid).into()
    }

    pub fn apply(&mut self, step: &Step) -> Result<()> {
        let longer = if let Step::Await { seconds, .. } | Step::RunWithin { seconds, .. } = step {
            *seconds
        } else {
            0
        };
        self.connection.ask(&Request::Apply(step.clone().into()), Duration::from_secs(longer))
    }

    /// Fails if the datapath or a guest has died.
    pub fn check_alive(&mut self) -> Result<()> {
        self.ask(&Request::CheckAlive)
    }

    pub fn activity(&mut self) -> Result<Activity> {
        self.ask(&Request::Activity)
    }

    pub fn census(&mut self) -> Result<Census> {
        self.ask(&Request::Census)
    }

    /// Reads the threads that the last census found.
    pub fn cpu_times(&mut self) -> Result<CpuTimes> {
        self.ask(&Request::CpuTimes)
    }

    pub fn counters(&mut self) -> Result<DatapathCounters> {
        self.ask(&Request::Counters)
    }

    /// Only those that the datapath and its guests keep themselves.
    pub fn own_counters(&mut self) -> Result<DatapathCounters> {
        self.ask(&Request::OwnCounters)
    }

    /// Empties the datapath's table of connections.
    pub fn flush_table(&mut self) -> Result<()> {
        self.ask(&Request::FlushTable)
    }

    /// Only the pollers' cycles.
    pub fn pollers(&mut self) -> Result<Pollers> {
        self.ask(&Request::Pollers)
    }

    /// Has a process of the lowest priority spin on each of these CPUs, and on no others.
    pub fn keep_awake(&mut self, cpus: Vec<CpuId>) -> Result<()> {
        self.ask(&Request::KeepAwake(cpus))
    }

    /// Stops those processes, and if asked the datapath's and the guests' too. The side itself, and what cleans up after it, go on.
    pub fn freeze(&mut self, daemons: bool) -> Result<()> {
        self.ask(&Request::Freeze { daemons })
    }

    pub fn thaw(&mut self) -> Result<()> {
        self.ask(&Request::Thaw)
    }

    /// Moves the threads that receive for the datapath to that CPU.
    pub fn move_ingress(&mut self, cpu: CpuId) -> Result<()> {
        self.ask(&Request::MoveIngress(cpu))
    }

    pub fn observe(&mut self) -> Result<Observed> {
        self.ask(&Request::Observe)
    }

    /// The programs that the datapath and its guests are running. A remote side also lists the
    /// files that the user's command names.
    pub fn programs(&mut self) -> Result<Vec<Input>> {
        let on_dut = self.connection.dut().is_some();
        let all: Vec<Input> = self.ask(&Request::Programs { with_files: on_dut })?;
        Ok(all.into_iter().map(|program| Input { on_dut, ..program }).collect())
    }

    pub fn logs(&mut self) -> Result<Vec<(String, String)>> {
        self.ask(&Request::Logs)
    }

    /// Runs `work` while a spinner process runs on each of the side's chosen CPUs. Returns its
    /// result and what the spinners measured.
    pub fn spinning<T>(
        &mut self,
        how: &Spinning,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Spun)> {
        self.ask::<()>(&Request::StartSpinner(how.clone()))?;
        let outcome = work()?;
        Ok((outcome, self.ask(&Request::StopSpinner)?))
    }

    pub fn start_sampling(&mut self, cpus: Vec<usize>, period_ns: u64) -> Result<()> {
        self.ask(&Request::StartSampling(cpus, period_ns))
    }

    /// Gives the stacks of the threads that the last census found.
    pub fn stop_sampling(&mut self) -> Result<Stacks> {
        // A program's debug information may be large.
        self.connection.ask(&Request::StopSampling, Duration::from_secs(60))
    }

    /// From now on `counters` has the kernel's and the datapath's reasons for drops.
    pub fn start_tracing(&mut self) -> Result<()> {
        self.ask(&Request::StartTracing)
    }

    pub fn stop_tracing(&mut self) -> Result<Trace> {
        self.ask(&Request::StopTracing)
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        self.connection.ask(request, Duration::ZERO)
    }
}
