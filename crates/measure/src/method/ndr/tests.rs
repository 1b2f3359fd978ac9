use hopbench_model::results::{Bound, LimitedBy, Sample, Trial};

use super::*;
use crate::method::simulated::{Device, figure};

fn limit(capacity: f64) -> Device {
    Device::delivering(move |offered| offered.min(capacity))
}

fn search(device: Device, settings: &str) -> (Sample, Vec<Trial>) {
    let (sample, trials) = device.measure(&format!("test=ndr {settings}"));
    (sample.unwrap(), trials)
}

/// The lower bound and the upper one are on either side of `truth`, and within the width.
#[track_caller]
fn assert_encloses(sample: &Sample, goal: &str, truth: f64) {
    let [lower, upper] = ["pps", "upper_pps"].map(|name| figure(sample, &format!("{goal}_{name}")));
    assert_eq!((lower.bound, upper.bound), (None, None));
    let (lower, upper) = (lower.value, upper.value);
    assert!(
        lower <= truth + 2.0 && truth < upper && upper - lower <= 0.005 * upper,
        "{lower} {upper}"
    );
}

/// The figures are those of the library MLRsearch 1.2.1, which takes 35 trials for each.
#[test]
fn it_agrees_with_the_reference_library_in_no_more_trials() {
    for (capacity, ndr, pdr) in [
        (680e3, 679_516.0, 682_929.0),
        (3850e3, 3_846_840.0, 3_866_163.0),
        (14e6, 13_942_556.0, 14_012_590.0),
    ] {
        let plan = "latency-at=none duration=1s duration-sum=21s link-speed=10G";
        let (sample, trials) = search(Device { tester_pps: 20e6, ..limit(capacity) }, plan);
        assert!(trials.len() <= 35, "{} trials", trials.len());
        for (name, reference) in
            [("ndr_pps", ndr), ("pdr_pps", pdr), ("pdr_conditional_pps", capacity)]
        {
            assert!(
                (figure(&sample, name).value / reference - 1.0).abs() <= 0.005,
                "{name} of {capacity}"
            );
        }
        assert_encloses(&sample, "ndr", capacity);
        assert_encloses(&sample, "pdr", capacity / 0.995);
        let percent = figure(&sample, "ndr_line_percent").value;
        assert!((percent - 100.0 * capacity / 14_880_952.0).abs() < 0.5);
    }
}

#[test]
fn a_hard_limit_is_enclosed_wherever_it_lies() {
    let mut random = fastrand::Rng::with_seed(9971);
    for _ in 0..50 {
        let capacity = f64::from(random.u32(20_000..950_000));
        let (sample, _) = search(limit(capacity), "latency-at=none");
        assert_eq!(sample.limited_by, LimitedBy::Datapath);
        assert_encloses(&sample, "ndr", capacity);
    }
}

#[test]
fn noise_in_one_trial_of_five_does_not_drag_the_bounds_down() {
    for seed in 0..20 {
        let mut random = fastrand::Rng::with_seed(seed);
        let noisy =
            move |offered: f64| offered.min(300e3) * if random.u8(..5) == 0 { 0.97 } else { 1.0 };
        let plan = "latency-at=none duration-sum=10.5s";
        assert_encloses(&search(Device::delivering(noisy), plan).0, "ndr", 300e3);
    }
}

#[test]
fn a_collapse_under_overload_is_a_poor_start_and_no_more() {
    let collapsing = |offered: f64| if offered <= 300e3 { offered } else { 5e3 };
    let (sample, trials) = search(Device::delivering(collapsing), "latency-at=none");
    assert_encloses(&sample, "ndr", 300e3);
    assert_encloses(&sample, "pdr", 300e3);
    assert!(trials.len() < 30, "{}", trials.len());
}

#[test]
fn a_dead_device_has_no_lower_bound() {
    let (sample, _) = search(Device::delivering(|_| 0.0), "");
    let values =
        ["ndr_pps", "pdr_pps", "pdr_conditional_pps"].map(|name| figure(&sample, name).value);
    assert_eq!((values, sample.warnings[0].kind), ([0.0; 3], WarningKind::UnsettledSearch));
    assert!(figure(&sample, "ndr_upper_pps").value < 1006.0);
}

#[test]
fn what_the_tester_cannot_offer_is_never_the_datapath_s_bound() {
    for stalls in [0, u32::MAX] {
        let (sample, _) = search(Device { stalls, ..limit(2e6) }, "latency-at=none");
        assert_eq!(sample.limited_by, LimitedBy::Tester);
        for name in ["ndr_pps", "ndr_upper_pps", "pdr_pps"] {
            assert_eq!(figure(&sample, name).bound, Some(Bound::AtLeast));
        }
    }
}

#[test]
fn a_spoilt_trial_is_run_again_and_moves_no_bound() {
    let (sample, trials) = search(Device { stalls: 3, ..limit(300e3) }, "latency-at=none");
    assert_eq!(trials.iter().filter(|trial| trial.role == Role::Spoilt).count(), 2);
    assert_encloses(&sample, "ndr", 300e3);
}

#[test]
fn loss_under_stolen_time_moves_no_bound() {
    // Too little to fail the machine check, and enough to fail any load.
    let robbed =
        |thefts| search(Device { thefts, stolen_share: 0.02, ..limit(300e3) }, "latency-at=none").0;
    assert_encloses(&robbed(8), "ndr", 300e3);
    let always = robbed(u32::MAX);
    assert_eq!(
        (always.limited_by, figure(&always, "ndr_pps").bound),
        (LimitedBy::Tester, Some(Bound::AtLeast))
    );
}

#[test]
fn a_full_line_ends_the_search() {
    let (sample, trials) = search(limit(300e3), "latency-at=none link-speed=100M");
    assert_eq!((sample.limited_by, trials.len()), (LimitedBy::LineRate, 2));
    assert_eq!(
        ["ndr_pps", "pdr_line_percent"].map(|name| figure(&sample, name).value),
        [148_809.0, 100.0]
    );
}

#[test]
fn the_full_standard_spends_its_long_trials_near_the_bounds() {
    let plan = "standard=rfc2544 size=64 link-speed=10G";
    let (sample, trials) = search(limit(300e3), plan);
    assert_encloses(&sample, "ndr", 300e3);
    let lasting =
        |seconds: u64| trials.iter().filter(|t| t.duration_ns == seconds * 1_000_000_000).count();
    assert_eq!((lasting(60), lasting(120)), (1, 20));
    // The last two measure the tester's batching.
    assert_eq!(trials[trials.len() - 3].asked_pps, Some(figure(&sample, "ndr_pps").value.floor()));
    assert_eq!(sample.departures.len(), 2, "only the wire, and that every frame is timed");
}

#[test]
fn a_rate_is_never_more_than_was_offered() {
    let (sample, _) = search(limit(2e6), "latency-at=none link-speed=677M");
    assert_eq!(figure(&sample, "ndr_pps").value, Device::TESTER_PPS);
}
