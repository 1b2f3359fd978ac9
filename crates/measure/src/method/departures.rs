//! How a case departs from RFC 2544.

use std::time::Duration;

use hopbench_model::plan::{Case, Direction, Test, Topology};
use hopbench_traffic::{Share, Span};

const FINAL_TRIAL: Duration = Duration::from_secs(60);

/// There are none for a test that is not one of the standard's.
pub fn of(case: &Case) -> Vec<String> {
    let Some(duration) = case.duration.filter(|_| case.test.is_of_rfc2544) else {
        return Vec::new();
    };
    let (search, is_quick) = (case.search.as_ref(), !case.is_full_standard);
    let exceed = search.map_or(Share(0), |search| search.exceed);
    let latency_at = search.map_or(&[][..], |search| &search.latency_at);
    let short_sum =
        search.filter(|search| search.duration_sum < duration.0).map(|search| search.duration_sum);
    let departures: [(bool, &str); 11] = [
        (duration.0 < FINAL_TRIAL, &format!("final trials last {duration}, not 60s")),
        (
            short_sum.is_some(),
            &format!("a load is judged by only {}", Span(short_sum.unwrap_or_default())),
        ),
        (exceed.0 > 0, &format!("a load passes though {exceed} of its trial time loses frames")),
        (search.is_some_and(|search| search.losses[0].0 > 0), "no goal is free of loss"),
        (is_quick, "trials have no pauses of 2s before them, and of 2s and 5s after them"),
        (
            case.setup.direction == Direction::One && case.setup.topology == Topology::P2p,
            "frames go in one direction",
        ),
        (
            case.link_speed.is_none(),
            "the wire has no line rate, so the tester's top rate stands for it",
        ),
        (
            case.link_speed.is_some()
                && case.link_speed
                    != case.setup.testbed.as_ref().and_then(|testbed| testbed.speed()),
            &format!("the {} wire's line rate is nominal", case.setup.wire),
        ),
        (
            !latency_at.is_empty()
                && (is_quick || duration.0 < FINAL_TRIAL || !latency_at.contains(&Share::ALL)),
            "latency is not the mean of 20 trials of 120s at the full rate",
        ),
        (!latency_at.is_empty(), "latency is that of every frame, not of one tagged frame a trial"),
        (
            case.test == Test::BackToBack && is_quick,
            "the longest burst is sought once a repeat, not 50 times",
        ),
    ];
    departures
        .into_iter()
        .filter(|departure| departure.0)
        .map(|departure| departure.1.into())
        .collect()
}
