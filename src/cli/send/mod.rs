//! `hopbench send`: the tester's sender, on a port of the user's.

mod flags;
mod summary;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

pub use flags::Send;
use flags::Wire;
use hopbench_host::interrupt;
use hopbench_measure::tool::{Endpoint, Load, Needs, PortAddress};
use hopbench_measure::{observed, tool};
use hopbench_model::error::{Error, Result};
use hopbench_model::results::Observed;
use hopbench_traffic::{BitRate, Pace};
use summary::Summary;

use super::port::check_applies;
use super::reception::Reception;
use super::{facts, tell};

/// A file's frames are timed as if it were a link of this speed.
const FILE_SPEED: BitRate = BitRate(10_000_000_000);

/// A paced sender's ring holds its frames for this long, so that a short stall of the other side costs none.
const STALL: Duration = Duration::from_millis(4);

impl Send {
    pub fn execute(self) -> Result<ExitCode> {
        self.ports.check(&[&self.port].into_iter().chain(&self.recv).collect::<Vec<_>>())?;
        let summary = match &self.port {
            PortAddress::Capture(path) => self.to_file(path)?,
            port => self.to_endpoint(&Endpoint::new(port, self.ports.force)?)?,
        };
        summary.show(&self.port, self.json);
        interrupt::check()?;

        let Summary { sending, reception, failure, .. } = summary;
        failure.map_or(Ok(()), Err)?;
        if let Some(name) = self.recv.as_ref()
            && sending.tester.gave_up
            && sending.sent() > 0
        {
            return Err(Error::failed(format!("no frame has come in on {name} for seconds")));
        }
        if sending.sent() == 0 || sending.tester.gave_up {
            return Err(Error::failed(format!("{} does not take frames", self.port)).help(
                "check that the other end is up, with a large enough MTU, and polls every queue",
            ));
        }
        if let Some(reception) = reception
            && self.verify
        {
            reception.ledger.check_faultless()?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn to_file(&self, path: &Path) -> Result<Summary> {
        check_applies(
            [("recv", self.recv.is_some())],
            false,
            "an interface or a socket to send on",
        )?;
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let inputs =
            self.pcap.iter().chain(&self.pktgen).filter(|input| !tool::is_standard_stream(input));
        if inputs.filter_map(|input| identity(input)).any(|input| Some(input) == identity(path)) {
            return Err(Error::usage(format!("{} is the file that is being read", path.display()))
                .help("write to another"));
        }

        let (load, mut periods) = self.read(Wire { speed: Some(FILE_SPEED), ..Wire::default() })?;
        let line = Pace {
            pps: FILE_SPEED.pps(load.wire_bits()) as f64,
            burst: 1,
            spacing: self.spacing(),
        };
        let asked_pps = summary::asked_pps(&periods);
        for period in &mut periods {
            period.schedule.pace = Some(Pace {
                burst: self.burst.unwrap_or(1),
                ..period.schedule.pace.unwrap_or(line)
            });
        }
        describe(&load);
        let sending = tool::write_frames(path, &load, &periods)?;
        Ok(Summary {
            load,
            asked_pps,
            sending,
            observed: Observed::new(),
            reception: None,
            failure: None,
        })
    }

    fn to_endpoint(&self, near: &Endpoint) -> Result<Summary> {
        let has_several_queues = near.has_several_queues();
        let (load, periods) =
            self.read(Wire { mtu: near.mtu(), speed: near.speed(), has_several_queues })?;
        let other = self.recv.as_ref().filter(|&port| *port != self.port);
        let far = other.map(|port| Endpoint::new(port, self.ports.force)).transpose()?;
        [near].into_iter().chain(&far).try_for_each(|end| end.check_mtu(&load))?;

        let needs = Needs { largest: load.largest(), ..self.ports.needs() };
        let mut far = far.map(|far| far.open(Needs { receives: true, ..needs })).transpose()?;
        let receives = self.recv.is_some() && far.is_none();
        // With `--recv`, what is in flight must fit the receive ring.
        let paces = periods
            .iter()
            .filter_map(|period| period.schedule.pace)
            .filter(|_| self.recv.is_none());
        let backlog = paces.map(|pace| (pace.pps * STALL.as_secs_f64()) as u32).max().unwrap_or(0);
        let mut near = near.open(Needs { sends: true, receives, backlog, ..needs })?;
        let mut observed = near.observed();
        describe(&load);
        tell(format!("sending on {} ({})", self.port, facts(&observed)));

        far.iter().for_each(|far| {
            tell(format!("receiving on the other port ({})", facts(&far.observed())))
        });
        let intake = far.as_mut().and_then(|far| far.intake.as_mut()).or(near.intake.as_mut());
        observed
            .extend(intake.as_ref().and_then(|intake| intake.facts()).map(observed::receive_mode));
        let (sending, reception, failure) = match (intake, &load) {
            (Some(intake), Load::Generated(traffic)) => {
                let (sending, heard) =
                    tool::send_and_receive(&mut near.senders[0], intake, traffic, &periods)?;
                (
                    sending,
                    Some(Reception::new(&heard, sending.offered, sending.refused)?),
                    heard.failure,
                )
            }
            _ => (tool::send_on(&mut near.senders, &load, &periods)?, None, None),
        };
        Ok(Summary {
            load,
            asked_pps: summary::asked_pps(&periods),
            sending,
            observed,
            reception,
            failure,
        })
    }
}

/// Says what the traffic was understood to be.
fn describe(load: &Load) {
    match load {
        Load::Generated(traffic) => {
            traffic.note().iter().for_each(|note| tell(format!("note: {note}")));
            tell(traffic);
        }
        Load::Recorded(recording, packets) => {
            if recording.count() < packets.packets {
                tell(format!("warning: {packets}. Those are not sent"));
            }
            tell(format!(
                "{} frames of up to {} bytes, as captured",
                recording.count(),
                load.largest()
            ));
        }
    }
}
