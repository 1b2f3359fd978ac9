//! When a script sends: its `start`, `stop`, `delay` and `sleep`.

use std::time::Duration;

use super::port::{Load, ScriptedPort};
use crate::Span;
use crate::quantity::{ParseError, refuse};

/// A time in which the port sends at one rate.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Period {
    /// From the start of the first.
    pub begins: Duration,
    /// How long the script lets it go on.
    pub duration: Duration,
    /// The script ends, and leaves the port sending.
    pub is_open: bool,
    pub load: Load,
}

#[derive(Default)]
pub(super) struct Timeline {
    periods: Vec<Period>,
    now: Duration,
    is_sending: bool,
    /// The last period has not been stopped.
    goes_on: bool,
    /// The port as it first sent.
    sent: Option<ScriptedPort>,
    /// The load with which it was last started.
    started: Option<Load>,
    pub starts_others: bool,
}

impl Timeline {
    pub fn start(&mut self, port: &ScriptedPort) -> Result<(), ParseError> {
        // A port with a count stops by itself.
        if self.goes_on && self.periods.last().is_some_and(|last| last.load.count.is_some()) {
            self.stop(port)?;
        }
        if self.is_sending && !self.goes_on && self.started.is_some_and(|load| load.count.is_some())
        {
            refuse!("the port may still be sending its count: put a `delay` before this `start`");
        }
        (self.is_sending, self.started) = (true, Some(port.load));
        Ok(())
    }

    pub fn stop(&mut self, port: &ScriptedPort) -> Result<(), ParseError> {
        if !self.goes_on {
            self.wait(port, Duration::ZERO)?;
        }
        (self.is_sending, self.goes_on) = (false, false);
        Ok(())
    }

    pub fn wait(&mut self, port: &ScriptedPort, time: Duration) -> Result<(), ParseError> {
        if self.is_sending {
            if !self.sent.get_or_insert_with(|| port.clone()).has_frames_of(port) {
                refuse!(
                    "the frames have changed since they were first sent, and only the rate and the count may: \
                     split the script, or sweep with `hopbench run`"
                );
            }
            match self.periods.last_mut().filter(|_| self.goes_on) {
                Some(last) if last.load == port.load => last.duration += time,
                Some(last) if last.load.count.is_some() => {
                    refuse!("the load changes while a count is being sent")
                }
                _ => self.periods.push(Period {
                    begins: self.now,
                    duration: time,
                    is_open: false,
                    load: port.load,
                }),
            }
            self.goes_on = true;
        }
        self.now += if self.periods.is_empty() { Duration::ZERO } else { time };
        if self.now > Span::LONGEST {
            refuse!("the script would take over 24 hours");
        }
        Ok(())
    }

    /// The port as it sent, its periods, and a note for the user. A script that gives it no time to send only sets it up.
    pub fn close(
        mut self,
        port: ScriptedPort,
    ) -> Result<(ScriptedPort, Vec<Period>, Option<&'static str>), ParseError> {
        self.wait(&port, Duration::ZERO)?;
        if let Some(last) = self.periods.last_mut() {
            last.is_open = self.is_sending;
        }
        self.periods.retain(|period| period.is_open || !period.duration.is_zero());
        let port = self.sent.unwrap_or(port);
        let note = match self.started {
            _ if !self.periods.is_empty() => None,
            Some(_) => Some("the port is stopped as soon as it is started, and is sent as if it were not stopped"),
            None => self.starts_others.then_some("only other ports are started, and this one is sent as if it were. --pktgen-port chooses another"),
        };
        if self.periods.is_empty() {
            self.periods.push(Period { is_open: true, load: port.load, ..Period::default() });
        }
        Ok((port, self.periods, note))
    }
}
