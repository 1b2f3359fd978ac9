//! The connection to the datapath's side, on this host or another.

use std::time::Duration;

use hopbench_host::channel::Channel;
use hopbench_host::nics::restorer::GIVING_BACK;
use hopbench_host::output::Output;
use hopbench_host::terminal::tell;
use hopbench_model::error::{Error, ErrorKind, Result};
use hopbench_model::testbed::Dut;
use rustix::process::{Signal, kill_process};
use serde::de::DeserializeOwned;

use super::{Request, SERVE_COMMAND, remote};
use crate::enquiry::{Enquiry, Survey};

/// Dropping it waits until the side has cleaned up.
pub struct Connection {
    channel: Channel,
    /// For a remote side: its host, and the standard error of `ssh` and of the commands that run
    /// there.
    remote: Option<(Dut, Output)>,
    pub(super) has_nics: bool,
}

impl Connection {
    pub fn open(dut: Option<&Dut>) -> Result<Connection> {
        let (channel, remote) = match dut {
            Some(dut) => {
                remote::connect(dut).map(|(channel, said)| (channel, Some((dut.clone(), said))))?
            }
            None => (Channel::to_self("the lab's datapath side", SERVE_COMMAND)?, None),
        };
        Ok(Connection { channel, remote, has_nics: false })
    }

    pub fn survey(&mut self, enquiry: Enquiry) -> Result<Survey> {
        self.ask(&Request::Survey(enquiry.into()), Duration::ZERO)
    }

    pub(super) fn ask<T: DeserializeOwned>(
        &mut self,
        request: &Request,
        longer: Duration,
    ) -> Result<T> {
        self.channel.ask(request, longer).map_err(|error| match self.check() {
            Err(lost) if error.kind != ErrorKind::Interrupted => lost,
            _ if matches!(request, Request::Survey(_)) => error.on_host(self.dut()),
            _ => error,
        })
    }

    pub fn dut(&self) -> Option<&Dut> {
        self.remote.as_ref().map(|(dut, _)| dut)
    }

    /// Fails if the connection to the other host has been lost. That is no fault of the case being
    /// measured, and it ends the run.
    pub fn check(&self) -> Result<()> {
        let Some((dut, said)) = self.remote.as_ref().filter(|_| self.channel.is_broken) else {
            return Ok(());
        };
        let said = said.text()?;
        let cause = said.lines().last().map(|line| format!(": {line}")).unwrap_or_default();
        Err(Error::failed(format!("the connection to {} was lost{cause}", dut.destination)))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if self.channel.is_broken && self.remote.is_none() {
            let _ = kill_process(self.channel.pid(), Signal::TERM);
        }
        self.channel.close(if self.has_nics { GIVING_BACK } else { Duration::from_secs(2) });
        // Show any error from the remote restorer, which means that it could not restore a NIC.
        if let Some((dut, said)) = &self.remote
            && let Some((_, error)) = said.text().unwrap_or_default().split_once("error: ")
        {
            tell(format!("error: on {}: {}", dut.destination, error.trim_end()));
        }
    }
}
