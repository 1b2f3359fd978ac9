//! The goals of a search for the rates that lose no more than given shares (RFC 9971).

use std::time::Duration;

use hopbench_traffic::Share;

use super::Test;

#[derive(Clone, Debug, PartialEq)]
pub struct Search {
    /// A goal for each, the strictest first.
    pub losses: Vec<Share>,
    /// The share of a load's trial time that may lose more than the goal allows.
    pub exceed: Share,
    /// The trial time that it takes to judge a load, at most.
    pub duration_sum: Duration,
    /// How far apart the bounds may be, as a share of the upper.
    pub width: Share,
    /// The shares of the first goal's rate at which latency is measured.
    pub latency_at: Vec<Share>,
}

impl Search {
    /// One whose settings are still to be given. `None` for a test that makes no search.
    pub(super) fn of(test: Test) -> Option<Search> {
        test.searches.then(|| Search {
            // `ndr` has the user's goals, and any other search allows no loss.
            losses: if test == Test::Ndr { Vec::new() } else { vec![Share(0)] },
            exceed: Share(0),
            duration_sum: Duration::ZERO,
            width: Share(0),
            latency_at: Vec::new(),
        })
    }
}
