//! What happens in a visit. It is plain data, as the labs may be in a virtual machine.

use std::time::Duration;

use hopbench_model::error::{Error, Result};
use hopbench_model::results::{Input, Sample, Trial};
use serde::{Deserialize, Serialize};
use serde_with::base64::Base64;
use serde_with::serde_as;

use super::explaining::Files;

/// Cases are named by their indices in the agenda.
#[derive(Serialize, Deserialize)]
pub(super) enum Event {
    /// Some work for a round of those cases.
    Begins {
        cases: Vec<usize>,
        expected: Duration,
    },
    /// The lab of those cases is about to be built.
    Builds(Vec<usize>),
    /// The programs in a lab that has been built.
    Runs(Vec<Input>),
    Ends(Box<Ending>),
    LabsAreGone,
}

/// What one repeat of a case came to.
#[serde_as]
#[derive(Serialize, Deserialize)]
pub(super) struct Ending {
    pub case: usize,
    pub had_lab: bool,
    pub trials: Vec<Trial>,
    pub outcome: Result<Sample>,
    #[serde_as(as = "Vec<(_, Base64)>")]
    pub files: Files,
    /// The time of the trials that only explain the others.
    pub explaining: Duration,
}

impl Ending {
    pub fn without_lab(case: usize, error: Error) -> Ending {
        Ending {
            case,
            had_lab: false,
            trials: Vec::new(),
            outcome: Err(error),
            files: Vec::new(),
            explaining: Duration::ZERO,
        }
    }
}
