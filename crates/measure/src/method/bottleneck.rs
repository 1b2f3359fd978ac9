//! Names what limited a trial.

use hopbench_model::results::{LimitedBy, Trial};

use crate::check::loss::{self, share};
pub use crate::check::loss::{lossy, met_rate, never_idle, offered_enough};

/// A datapath that is slower than the tester keeps its ring full nearly all the time. One that kept
/// it full for less than this share only stalled.
const HELD_BACK: f64 = 0.5;

/// Whether the tester had time to spare, and still fell short or lost frames in a pause, so that another try may do better.
pub fn spoilt(trial: &Trial) -> bool {
    let fell_short = !offered_enough(trial) || trial.limited_by == LimitedBy::Tester;
    (fell_short || loss::lost_in_a_pause(trial)) && !never_idle(trial)
}

/// The share of the trial for which the busiest of the datapath's CPUs did its work.
pub fn busiest_share(trial: &Trial) -> f64 {
    let threads = &trial.cpu.threads;
    let busy_ns = |cpu| {
        threads.iter().filter(|thread| thread.cpu == cpu).map(|thread| thread.busy_ns).sum::<u64>()
    };
    share(trial, threads.iter().map(|thread| busy_ns(thread.cpu)).max().unwrap_or(0))
}

/// Whether that CPU was nine tenths busy.
pub fn saturated(trial: &Trial) -> bool {
    // A poller that keeps no count of its busy time is always charged all of it.
    trial.cpu.poller_counted != Some(false) && busiest_share(trial) >= 0.9
}

/// The first of these that holds. A `gentle` trial sets its own rate, so it can always deliver it.
pub fn name(trial: &Trial, line_pps: Option<u64>, gentle: bool) -> LimitedBy {
    let (ledger, lossy) = (&trial.ledger, lossy(trial));
    // What the tester's own NIC refused was never offered to the datapath.
    let missing = loss::not_carried(trial).saturating_sub(ledger.refused_by_nic);
    let is_noise_beside_the_nic =
        ledger.refused_by_nic > 0 && missing as f64 <= loss::FLOOD_NOISE * ledger.sent as f64;
    let delivered = !lossy && trial.asked_pps.is_some() && offered_enough(trial);
    if delivered && trial.asked_pps == line_pps.map(|pps| pps as f64) {
        LimitedBy::LineRate
    } else if delivered || (gentle && !lossy) {
        LimitedBy::None
    } else if lossy && (is_noise_beside_the_nic || 2 * ledger.dropped_by_tester() > missing) {
        LimitedBy::Tester
    } else if lossy && 2 * ledger.dropped_by_guests() > missing {
        LimitedBy::Guest
    } else if lossy || share(trial, trial.tester.ring_wait_ns) >= HELD_BACK {
        LimitedBy::Datapath
    } else if never_idle(trial) {
        LimitedBy::Tester
    } else {
        LimitedBy::Unknown
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hopbench_model::results::{GUEST_RING, Ledger, TesterUse};

    /// 1000 frames offered in a second, with the tester idle for `idle_percent` of it.
    fn trial(asked_pps: Option<u64>, received: u64, idle_percent: u64) -> Trial {
        Trial {
            asked_pps: asked_pps.map(|pps| pps as f64),
            offered_pps: 1000.0,
            duration_ns: 100,
            ledger: Ledger { offered: 1000, received, ..Ledger::default() },
            tester: TesterUse { idle_ns: idle_percent, lossy_percent: 100.0, ..Default::default() },
            ..Trial::default()
        }
    }

    fn limit(trial: &Trial) -> LimitedBy {
        name(trial, Some(5000), false)
    }

    #[test]
    fn each_kind_of_evidence_has_its_name() {
        assert_eq!(name(&trial(Some(1000), 1000, 50), Some(1000), false), LimitedBy::LineRate);
        assert_eq!(limit(&trial(Some(1000), 1000, 50)), LimitedBy::None);
        assert_eq!(limit(&trial(Some(1000), 900, 50)), LimitedBy::Datapath);
        assert_eq!(limit(&trial(None, 900, 0)), LimitedBy::Datapath);
        assert_eq!(limit(&trial(None, 1000, 0)), LimitedBy::Tester);

        let mut waited = trial(None, 1000, 0);
        waited.tester.ring_wait_ns = 20;
        assert_eq!(limit(&waited), LimitedBy::Tester);
        waited.tester.ring_wait_ns = 80;
        assert_eq!(limit(&waited), LimitedBy::Datapath);
    }

    #[test]
    fn loss_in_the_tester_s_rings_is_not_the_datapath_s() {
        let mut own = trial(None, 500, 0);
        own.ledger.drops =
            [("tester.socket_ring".into(), 300), ("port0.redirect_failed".into(), 200)].into();
        assert_eq!(limit(&own), LimitedBy::Tester);
        own.ledger.drops =
            [("tester.socket_ring".into(), 200), ("port0.redirect_failed".into(), 300)].into();
        assert_eq!(limit(&own), LimitedBy::Datapath);
        own.ledger.drops = [(GUEST_RING.into(), 300)].into();
        assert_eq!(limit(&own), LimitedBy::Guest);
    }

    #[test]
    fn what_the_tester_s_nic_refused_does_not_hide_the_datapath_s_loss() {
        let with = |received| {
            let mut flood = trial(None, received, 0);
            (flood.ledger.refused_by_nic, flood.ledger.sent) = (600, 400);
            limit(&flood)
        };
        assert_eq!([with(398), with(200)], [LimitedBy::Tester, LimitedBy::Datapath]);
    }

    #[test]
    fn a_trial_that_offered_too_little_cannot_pass() {
        assert_eq!(limit(&trial(Some(5000), 1000, 0)), LimitedBy::Tester);
        assert_eq!(limit(&trial(Some(1100), 1000, 50)), LimitedBy::Unknown);
        assert!(spoilt(&trial(Some(1100), 1000, 50)) && !spoilt(&trial(Some(5000), 1000, 0)));
    }

    #[test]
    fn loss_is_the_datapath_s_limit_unless_a_pause_or_its_own_choice_explains_it() {
        let mut stalled = trial(None, 950, 0);
        stalled.tester.lossy_percent = 6.0;
        assert_eq!(limit(&stalled), LimitedBy::Datapath);
        stalled.tester.paused_ns = 4;
        assert_eq!(limit(&stalled), LimitedBy::Tester);
        let mut filtered = trial(Some(1000), 500, 50);
        filtered.ledger.drops = [("port0.xdp_drop".into(), 500)].into();
        assert_eq!(limit(&filtered), LimitedBy::None);
        assert_eq!(limit(&trial(None, 990, 0)), LimitedBy::Tester);
        assert_eq!(limit(&trial(Some(5000), 990, 0)), LimitedBy::Tester);
        assert_eq!(limit(&trial(Some(1000), 990, 50)), LimitedBy::Datapath);
    }
}
