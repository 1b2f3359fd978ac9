//! The datapath's side, from the tester's.

use std::path::PathBuf;
use std::time::Duration;

use hopbench_host::machine::Machine;
use hopbench_model::error::Result;
use hopbench_model::results::{Input, Observed};
use serde::de::DeserializeOwned;

use super::{Connection, Request, Started};
use crate::blueprint::Blueprint;
use crate::meter::{CpuTimes, DatapathCounters, Spin, Spinning};
use crate::step::{Step, Steps};

pub struct Side {
    pub connection: Connection,
    /// A process that is in all of the side's namespaces.
    pub init_pid: u32,
}

impl Side {
    /// `ends` are the paths of the near and the far namespace. It also gives what builds the lab, or why
    /// the datapath's host cannot have it.
    pub fn start(
        blueprint: &Blueprint,
        ends: [String; 2],
    ) -> Result<(Side, Result<(Machine, Steps)>)> {
        let nics = blueprint.nics();
        let mut connection = Connection::open(nics.and_then(|nics| nics.testbed.dut.as_ref()))?;
        connection.has_nics = nics.is_some();
        let Started { init_pid, plan } =
            connection.ask(&Request::Start(blueprint.clone().into(), ends), Duration::ZERO)?;
        Ok((Side { connection, init_pid }, plan))
    }

    /// Where this process finds a file that a side on this host has at `path`.
    pub fn path_to(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.init_pid).into()
    }

    pub fn apply(&mut self, step: &Step) -> Result<()> {
        let longer = if let Step::Await { seconds, .. } = step { *seconds } else { 0 };
        self.connection.ask(&Request::Apply(step.clone().into()), Duration::from_secs(longer))
    }

    pub fn cpu_times(&mut self) -> Result<CpuTimes> {
        self.ask(&Request::CpuTimes)
    }

    pub fn counters(&mut self) -> Result<DatapathCounters> {
        self.ask(&Request::Counters)
    }

    pub fn observe(&mut self) -> Result<Observed> {
        self.ask(&Request::Observe)
    }

    /// Those that the datapath and its guests are running. Another host adds the files that its command names.
    pub fn programs(&mut self) -> Result<Vec<Input>> {
        let on_dut = self.connection.dut().is_some();
        let all: Vec<Input> = self.ask(&Request::Programs { with_files: on_dut })?;
        Ok(all.into_iter().map(|program| Input { on_dut, ..program }).collect())
    }

    pub fn logs(&mut self) -> Result<Vec<(String, String)>> {
        self.ask(&Request::Logs)
    }

    /// Does `work` while the side spins, and gives what the spinners saw too.
    pub fn spinning<T>(
        &mut self,
        how: &Spinning,
        work: impl FnOnce() -> Result<T>,
    ) -> Result<(T, Spin)> {
        self.ask::<()>(&Request::StartSpinner(how.clone()))?;
        let outcome = work()?;
        Ok((outcome, self.ask(&Request::StopSpinner)?))
    }

    fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        self.connection.ask(request, Duration::ZERO)
    }
}
