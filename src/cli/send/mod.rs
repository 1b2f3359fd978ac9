//! `hopbench send`: the tester's sender, on a port of the user's.

mod flags;
mod summary;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::ExitCode;

pub use flags::Send;
use hopbench_traffic::{BitRate, Pace, Schedule};
use summary::Summary;

use super::reception::Reception;
use super::{facts, only_for_interfaces, tell};
use crate::error::{Error, Result};
use crate::interrupt;
use crate::plan::Mode;
use crate::results::{Observed, observed};
use crate::tool::{self, Checked, Load, Port};

/// A file's frames are timed as if it were a link of this speed.
const FILE_SPEED: BitRate = BitRate(10_000_000_000);

impl Send {
    pub fn execute(self) -> Result<ExitCode> {
        let summary = match &self.port {
            Port::Capture(path) => self.to_file(path)?,
            Port::Interface(name) => self.to_interface(&Checked::new(name, self.force)?)?,
        };
        summary.show(&self.port, self.json);
        interrupt::check()?;

        let Summary { sending, reception, .. } = summary;
        if let Some(name) =
            self.recv.as_ref().filter(|_| sending.tester.gave_up && sending.sent() > 0)
        {
            return Err(Error::failed(format!("no frame has come in on {name} for seconds")));
        }
        if sending.sent() == 0 || sending.tester.gave_up {
            return Err(Error::failed(format!("{} does not take frames", self.port))
                .help("check that the other end is up, and that its MTU is large enough"));
        }
        if let Some(reception) = reception.filter(|_| self.verify) {
            reception.ledger.check_faultless()?;
        }
        Ok(ExitCode::SUCCESS)
    }

    fn to_file(&self, path: &Path) -> Result<Summary> {
        only_for_interfaces([
            ("mode", self.mode != Mode::Auto),
            ("queues", self.queues > 1),
            ("recv", self.recv.is_some()),
        ])?;
        let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
        let inputs = self.pcap.iter().chain(&self.pktgen);
        if inputs.filter_map(|input| identity(input)).any(|input| Some(input) == identity(path)) {
            return Err(Error::usage(format!("{} is the file that is being read", path.display()))
                .help("write to another"));
        }

        let (load, schedule) = self.read(1500, Some(FILE_SPEED))?;
        let pps = schedule.pace.map_or(FILE_SPEED.pps(load.wire_bits()), |pace| pace.pps);
        let pace = Pace { pps, burst: self.burst.unwrap_or(1), jitter: self.is_jittered() };
        describe(&load);
        let sending = tool::write_frames(path, &load, Schedule { pace: Some(pace), ..schedule })?;
        Ok(Summary { load, schedule, sending, observed: Observed::new(), reception: None })
    }

    fn to_interface(&self, interface: &Checked) -> Result<Summary> {
        let (load, schedule) = self.read(interface.mtu, interface.speed())?;
        let far_end = self.recv.as_ref().map(|name| Checked::new(name, self.force)).transpose()?;
        if far_end.as_ref().is_some_and(|far_end| far_end.name == interface.name)
            && self.mode != Mode::Packet
        {
            return Err(Error::usage("one interface can send and receive only with --mode packet"));
        }
        for end in [interface].into_iter().chain(&far_end) {
            end.check_mtu(load.largest(), load.mtu())?;
        }
        let intake = far_end.map(|far_end| far_end.intake(self.mode, None)).transpose()?;
        let mut ports = interface.senders(self.mode, load.largest(), self.queues)?;
        let mut observed = observed::of_port(ports[0].facts());
        observed.insert("queues".into(), ports.len().into());
        describe(&load);
        tell(format!("sending on {} ({})", interface.name, facts(&observed)));

        let (sending, reception) = match (intake, &load) {
            (Some(mut intake), Load::Generated(traffic)) => {
                let (sending, heard) =
                    tool::send_and_receive(&mut ports[0], &mut intake, traffic, schedule)?;
                (sending, Some(Reception::new(&heard, sending.offered, sending.refused)?))
            }
            _ => (tool::send_on(&mut ports, &load, schedule)?, None),
        };
        Ok(Summary { load, schedule, sending, observed, reception })
    }
}

/// Says what the traffic was understood to be.
fn describe(load: &Load) {
    match load {
        Load::Generated(traffic) => tell(traffic),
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
