//! A NIC as a lab is to have it.

use hopbench_model::error::{Error, Result, first_fault};
use hopbench_model::testbed::{Nic, Tune};
use serde::{Deserialize, Serialize};

/// A NIC, with the name, tunings and number of queues that it has in the lab.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tuned {
    pub nic: Nic,
    pub name: String,
    pub tunes: Vec<Tune>,
    pub queues: u32,
    /// The ntuple rule that matches the test's frames, in the syntax of `ethtool -N`.
    pub rule: Option<String>,
}

impl Tuned {
    pub fn has(&self, tune: Tune) -> bool {
        self.tunes.contains(&tune)
    }

    /// The queues on which the test's frames can come in.
    pub fn queues_in_use(&self) -> u32 {
        if self.has(Tune::Ntuple) { 1 } else { self.queues }
    }

    /// Fails unless `now`, which is the port after its steps, has what they set. A driver may say yes and do nothing.
    pub fn check_against(&self, now: &Nic) -> Result<()> {
        let faults = [
            (
                self.has(Tune::Channels) && now.queues != self.queues,
                format!("has {} queues, though it was given {}", now.queues, self.queues),
            ),
            (
                self.has(Tune::PauseOff) && now.pauses(),
                "has pause frames, though they were turned off".into(),
            ),
        ];
        first_fault(faults).map_or(Ok(()), |fault| {
            Err(Error::unsupported(format!("{} {fault}", self.nic.in_words())).help("--tune none leaves pause frames as they are, and `ethtool -L` may say why queues stay"))
        })
    }
}
