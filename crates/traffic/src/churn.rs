//! Flows that end, and new ones that take their places.

use crate::quantity::{ParseError, refuse};

/// A new flow has one frame, and then none for this long. A tracker must have seen its handshake before it has more.
const LEAD_SECONDS: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Churn {
    /// The share of the frames that are the first of their flows, in units of 2^-32.
    share: u64,
    /// The flows that have begun, and have not yet taken an old one's place.
    lead: u64,
}

impl Churn {
    pub const EVERY_FRAME: Churn = Churn { share: 1 << 32, lead: 0 };

    pub fn new(flows_a_second: u64, pps: f64) -> Result<Churn, ParseError> {
        let flows = flows_a_second as f64;
        if flows > pps {
            refuse!("{flows} new flows a second need as many frames, and the rate is {pps:.0}");
        }
        Ok(Churn {
            share: (flows / pps * 2f64.powi(32)).ceil() as u64,
            lead: (flows * LEAD_SECONDS).ceil() as u64,
        })
    }

    /// The flows that have begun before the frame at `position`.
    #[inline]
    fn begun(self, position: u64) -> u64 {
        ((u128::from(position) * u128::from(self.share)) >> 32) as u64
    }

    #[inline]
    pub(crate) fn begins_at(self, position: u64) -> bool {
        self.begun(position + 1) > self.begun(position)
    }

    /// The flow of the frame at `position`. There are `places` flows at a time, and the oldest is the next to end.
    /// `place_of` gives the place of the nth frame that begins none.
    pub(crate) fn flow(self, position: u64, places: u64, place_of: impl FnOnce(u64) -> u64) -> u64 {
        let begun = self.begun(position);
        if self.begins_at(position) {
            return places + begun;
        }
        let place = place_of(position - begun);
        place + places * ((begun.saturating_sub(self.lead) + places - 1 - place) / places)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn flows_begin_at_the_rate_and_as_many_go_on() {
        let churn = Churn::new(1000, 10_000.0).unwrap();
        let flows: Vec<u64> =
            (0..20_000).map(|position| churn.flow(position, 50, |nth| nth % 50)).collect();
        let mut known: HashSet<u64> = (0..50).collect();
        for (position, &flow) in (0..).zip(&flows) {
            assert_eq!(known.insert(flow), churn.begins_at(position));
        }
        assert_eq!(known.len(), 50 + 2000);
        let last = flows.iter().rev().take(100);
        assert_eq!(last.clone().map(|flow| flow % 50).collect::<HashSet<_>>().len(), 50);
        assert!(last.into_iter().all(|&flow| flow > 2050 - 50 - 20 - 12));
        assert!(Churn::new(1001, 1000.0).is_err());
    }
}
