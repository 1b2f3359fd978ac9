//! Tells when Open vSwitch has learnt all the flows that it will.

use std::time::Duration;

use hopbench_model::error::{Error, Result};
use hopbench_model::results::OvsCounts;

/// The longest that one round of all the flows may take.
pub const ROUND: Duration = Duration::from_secs(2);
/// A switch whose flows have not grown for this long has as many as it can hold.
const STEADY_FOR: Duration = Duration::from_secs(10);
/// Its limit on flows starts at 10,000, and takes over a minute to grow to 200,000.
const LONGEST: Duration = Duration::from_secs(180);

#[derive(Default)]
pub struct Learning {
    frames_in_a_round: u64,
    upcalls: u64,
    quiet_rounds: u32,
    most_flows: u64,
    last_grew: Duration,
}

impl Learning {
    pub fn new(frames_in_a_round: u64) -> Learning {
        Learning { frames_in_a_round, ..Learning::default() }
    }

    /// Whether two rounds in a row have needed no help from its slow path, or it will go on needing that, as when its MAC
    /// table is too small. `now` is the time since the first round began.
    pub fn has_ended(&mut self, counts: &OvsCounts, now: Duration) -> Result<bool> {
        let (upcalls, flows) = counts.upcalls.zip(counts.datapath_flows).ok_or_else(|| {
            Error::failed("Open vSwitch gave no count of its upcalls, so nothing tells when it has learnt the flows")
        })?;
        let new = upcalls.saturating_sub(std::mem::replace(&mut self.upcalls, upcalls));
        self.quiet_rounds =
            if new <= self.frames_in_a_round / 100 { self.quiet_rounds + 1 } else { 0 };
        // The flows of a switch that evicts MACs come and go, and their number says nothing.
        let evicts = counts.mac_evictions.is_some_and(|evictions| evictions > 0);
        if !evicts && flows > self.most_flows + self.most_flows / 20 {
            (self.most_flows, self.last_grew) = (flows, now);
        }
        if self.quiet_rounds == 2 || now - self.last_grew >= STEADY_FOR {
            Ok(true)
        } else if now < LONGEST {
            Ok(false)
        } else {
            Err(Error::failed(format!(
                "Open vSwitch was still adding flows after {LONGEST:?}, with {flows} so far"
            ))
            .help("give fewer --flows"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When it ends and how, for a switch that has `flows(second)`, and makes an upcall for each of a million
    /// that it lacks.
    fn outcome(flows: impl Fn(u64) -> u64) -> (u64, Option<bool>) {
        let (mut learning, mut upcalls) = (Learning::new(2_000_000), 0);
        let round = |second: u64| {
            upcalls += 1_000_000 - flows(second);
            let counts = OvsCounts {
                upcalls: Some(upcalls),
                datapath_flows: Some(flows(second)),
                ..Default::default()
            };
            (second, learning.has_ended(&counts, Duration::from_secs(second)).ok())
        };
        (1..1000).map(round).find(|round| round.1 != Some(false)).unwrap()
    }

    #[test]
    fn a_switch_is_waited_for_while_its_flows_grow() {
        assert_eq!(outcome(|second| 25_000 * second.min(40)), (41, Some(true)));
        assert_eq!(outcome(|second| 1000 * second.min(15)), (25, Some(true)));
        assert_eq!(outcome(|second| 10 * second * second), (180, None));
    }
}
