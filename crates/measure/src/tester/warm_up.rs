//! Brings a datapath to the state that it would have after carrying a trial's traffic for long.

use std::time::{Duration, Instant};

use hopbench_host::interrupt;
use hopbench_model::error::Result;
use hopbench_model::plan::{Direction, Rules};
use hopbench_model::results::OvsCounts;
use hopbench_traffic::{Schedule, Traffic};

use super::learning::{Learning, ROUND};
use super::{Tester, WARM_UP};
use crate::method::TrialSpec;

/// A datapath is taken to keep its flows for this long with no traffic. Open vSwitch keeps them for 10 s.
const KEPT_FOR: Duration = Duration::from_secs(4);
/// The entries of Open vSwitch's exact-match cache, and one in how many misses it takes in by default.
const EMC_ENTRIES: u64 = 8192;
const EMC_INSERTS_ONE_IN: u64 = 100;
/// A cache is warm once its share of the packets rises by less than this from one round to the next.
const STEADY: f64 = 0.01;
const LONGEST: Duration = Duration::from_secs(60);

/// Of the packets between two readings, the shares that hit the exact-match cache, and either that or the signature
/// cache. `None` if no packet was looked for in them.
fn cached_shares(before: &OvsCounts, after: &OvsCounts) -> Option<[f64; 2]> {
    let rise =
        |tier: &str| Some(after.hits.get(tier)?.saturating_sub(*before.hits.get(tier)?) as f64);
    let (emc, smc) = (rise("emc")?, rise("smc")?);
    let all = emc + smc + rise("megaflow")?;
    (all > 0.0).then(|| [emc / all, (emc + smc) / all])
}

impl Tester {
    pub(super) fn warm_up(&mut self, spec: &TrialSpec, is_sliced: bool) -> Result<()> {
        let (traffic, lab) = (&spec.traffic.steady(), &self.lab.blueprint);
        let each_once =
            traffic.flow_count() * (1 + u64::from(self.setup.direction == Direction::Both));
        let learns =
            lab.rules == Rules::Learning || (lab.rules != Rules::Port && lab.datapath.caches_flows);
        let has_caches = lab.datapath.caches_flows && traffic.flow_count() > 1;
        let is_first = self.warmed.is_none();
        let known = self.warmed.take_if(|(at, _)| at.elapsed() < KEPT_FOR);
        // Every trial begins the same new flows, and a user's tracker may forget connections soon.
        let is_stale =
            is_first || spec.traffic.has_churn() || (known.is_none() && self.setup.is_users());
        let greets = self.ports.as_ref().is_some_and(|ports| ports.greets_new_flows);
        if greets && is_stale {
            self.open_connections(traffic)?;
        }
        if learns {
            self.teach(&traffic.in_turn(), 2 * each_once)?;
        } else if known.is_none() && traffic.flow_count() > 1 && !greets {
            // A program of the user's may do more for the first frame of a flow.
            self.round(&traffic.in_turn(), each_once)?;
        }
        let is_warm = match known {
            Some((_, is_warm)) => is_warm,
            None => !has_caches || self.fill_caches(traffic, each_once)?,
        };
        self.warmed = Some((Instant::now(), is_warm));
        // Each slice has traffic of its own before it.
        if known.is_some() && spec.schedule.count.is_none() && is_sliced {
            return Ok(());
        }
        self.rehearse(traffic, Schedule { duration: Some(WARM_UP), count: None, ..spec.schedule })
            .map(drop)
    }

    /// Sends that many frames, as fast as they get through.
    fn round(&mut self, traffic: &Traffic, frames: u64) -> Result<()> {
        interrupt::check()?;
        self.rehearse(traffic, Schedule { pace: None, duration: Some(ROUND), count: Some(frames) })
            .map(drop)
    }

    /// Sends rounds of all the flows, until the switch has learnt all that it will.
    fn teach(&mut self, traffic: &Traffic, frames: u64) -> Result<()> {
        let (began, mut learning) = (Instant::now(), Learning::new(frames));
        loop {
            self.round(traffic, frames)?;
            let Some(counts) = self.lab.counters()?.ovs else { return Ok(()) };
            if learning.has_ended(&counts, began.elapsed())? {
                return Ok(());
            }
        }
    }

    /// Sends rounds until the hits in Open vSwitch's caches stop rising. Returns whether they did.
    fn fill_caches(&mut self, traffic: &Traffic, flows: u64) -> Result<bool> {
        // In a round of this length, the exact-match cache goes two fifths of its remaining way.
        let asked = self
            .setup
            .tuning
            .other_config
            .get("emc-insert-inv-prob")
            .and_then(|text| text.parse().ok());
        let frames =
            flows.min(EMC_ENTRIES) * asked.unwrap_or(EMC_INSERTS_ONE_IN).clamp(4, 1 << 20) / 2;
        let (began, mut last, mut counts) =
            (Instant::now(), None, self.lab.counters()?.ovs.unwrap_or_default());
        // Under some rules it looks in neither cache, and the totals show that at once.
        let nothing = OvsCounts {
            hits: counts.hits.keys().map(|tier| (tier.clone(), 0)).collect(),
            ..OvsCounts::default()
        };
        if cached_shares(&nothing, &counts).is_none() {
            return Ok(true);
        }
        while began.elapsed() < LONGEST {
            self.round(traffic, frames.max(flows))?;
            let before =
                std::mem::replace(&mut counts, self.lab.counters()?.ovs.unwrap_or_default());
            let Some(shares) = cached_shares(&before, &counts) else { return Ok(true) };
            let is_steady =
                |last: [f64; 2]| shares.iter().zip(last).all(|(now, then)| now - then < STEADY);
            if shares[0] > 1.0 - STEADY || last.replace(shares).is_some_and(is_steady) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
