//! Waits until a user's command has finished setting its datapath up. It may forward long before that.

use std::time::{Duration, Instant};

use hopbench_host::interrupt;
use hopbench_model::error::{Error, Result};
use hopbench_model::results::FaultKind;

use crate::Lab;
use crate::meter::Window;

/// It has settled once it has been at rest for two such times in a row.
const LOOK: Duration = Duration::from_millis(100);
/// A thread that runs for more than this share of the time is at work, and one that runs for more than that spins.
const AT_WORK: f64 = 0.2;
const SPINS: f64 = 0.5;
/// One that runs for more than this share would disturb another lab.
const RESTLESS: f64 = 0.01;
/// The time in which a new command's short sleeps are taken for steps of its set-up.
const NAPPING: Duration = Duration::from_secs(12);
/// After this long, a thread that spins is taken for a poller even if it has no socket for frames.
const SPINNING: Duration = Duration::from_secs(30);
const LONGEST: Duration = Duration::from_secs(60);

impl Lab {
    /// Waits until the command has exited or is at rest, unless it has not changed since it last was.
    ///
    /// It then takes in what the command has done: it may have given a port a new receive thread, and it may spin.
    pub fn settle_command(&mut self) -> Result<()> {
        let mut census = self.side.census()?;
        if self.settled.as_ref().is_some_and(|settled| census.has_same_processes(settled)) {
            return Ok(());
        }
        let (began, mut at_rest, mut spins) = (Instant::now(), 0, false);
        while at_rest < 2 && !census.is_deserted() {
            if began.elapsed() > LONGEST {
                let message = format!(
                    "the settled check failed: the command was still starting programs, or at work, after {LONGEST:?}"
                );
                return Err(Error::failed(message).help(FaultKind::ProcessesChanged.remedy()));
            }
            let before = self.side.cpu_times()?;
            interrupt::sleep(LOOK)?;
            let window = Window::between(&before, &self.side.cpu_times()?);
            self.is_restless =
                (at_rest > 0 && self.is_restless) || window.busiest_share() > RESTLESS;
            let (earlier, activity) =
                (std::mem::replace(&mut census, self.side.census()?), self.side.activity()?);

            spins = window.busiest_share() > SPINS;
            let is_working = window.busiest_share() > AT_WORK
                && !activity.may_poll
                && began.elapsed() < SPINNING;
            let naps = activity.is_napping && self.settled.is_none() && began.elapsed() < NAPPING;
            at_rest = if is_working || naps || !census.has_same_processes(&earlier) {
                0
            } else {
                at_rest + 1
            };
        }
        self.poller_name = (spins && !census.is_deserted()).then_some("");
        self.settled = Some(census);
        self.apply(self.blueprint.ingress_steps())
    }
}
