//! The goals of a search for the rates that lose no more than given shares (RFC 9971).

use std::time::Duration;

use hopbench_traffic::{Share, Span};

use super::{Plan, Standard, Test};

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

fn sorted(given: &[Share], default: &[Share]) -> Vec<Share> {
    let mut shares = super::or(given, default).to_vec();
    shares.sort();
    shares.dedup();
    shares
}

impl Plan {
    /// `None` for a test that makes no search. `duration` is that of a final trial.
    pub(super) fn search(&self, test: Test, duration: Duration) -> Option<Search> {
        let is_full = self.standard == Some(Standard::Rfc2544);
        let (losses, latency_at): (&[Share], &[Share]) = match is_full {
            true => (&[Share(0)], &[Share::ALL]),
            false => (&[Share(0), Share(5000)], &[10, 50, 90].map(Share::percent)),
        };
        let (losses, mut latency_at) = match test {
            Test::Ndr => (sorted(&self.loss_goals, losses), sorted(&self.latency_at, latency_at)),
            Test::BackToBack => (vec![Share(0)], Vec::new()),
            _ => return None,
        };
        latency_at.retain(|share| share.0 > 0);
        let exceed = self.exceed_ratio.unwrap_or(Share::percent(if is_full { 0 } else { 50 }));
        // The best of three, so that no single trial decides a load.
        let sum = duration * if exceed.0 == 0 { 1 } else { 3 };
        Some(Search {
            losses,
            exceed,
            duration_sum: self.duration_sum.map_or(sum, |sum| sum.0),
            width: self.width.unwrap_or(Share(5000)),
            latency_at,
        })
    }
}

impl Search {
    pub(super) fn settings(&self) -> [(&'static str, Option<String>); 5] {
        let joined = |shares: &[Share]| {
            shares.iter().map(Share::to_string).reduce(|all, next| all + "+" + &next)
        };
        [
            ("loss_goals", joined(&self.losses)),
            ("exceed_ratio", Some(self.exceed.to_string())),
            ("duration_sum", Some(Span(self.duration_sum).to_string())),
            ("width", Some(self.width.to_string())),
            ("latency_at", joined(&self.latency_at)),
        ]
    }
}
