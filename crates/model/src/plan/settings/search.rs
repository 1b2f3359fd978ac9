//! The settings of a search (RFC 9971).

use hopbench_traffic::{Share, Span};

use crate::plan::case::Case;
use crate::plan::search::Search;
use crate::plan::setting::{Form, Heading, Label, Setting, parsed, within};
use crate::plan::test_kinds::Test;

const NEEDS_SEARCH: &str = "the test ndr, back-to-back or connections";

fn search(case: &mut Case) -> &mut Search {
    case.search.as_mut().expect("the setting applies only to searches")
}

fn add(shares: &mut Vec<Share>, share: Share) {
    if let Err(place) = shares.binary_search(&share) {
        shares.insert(place, share);
    }
}

fn joined(shares: &[Share]) -> Option<String> {
    shares.iter().map(Share::to_string).reduce(|all, next| all + "+" + &next)
}

pub(super) fn all() -> Vec<Setting> {
    let all = [
        Setting::new(
            "loss-goal",
            "The loss that ndr may allow. One search serves them all [default: 0,0.5%]",
            within(Share(0)..=Share::percent(50)),
            |case, share| add(&mut search(case).losses, share),
            |case| joined(&case.search.as_ref()?.losses),
        )
        .only(|case| case.test == Test::Ndr, "the test ndr")
        .by_default(|case, _| {
            search(case).losses =
                if case.is_full_standard { vec![Share(0)] } else { vec![Share(0), Share(5000)] }
        })
        .written(Form::Together)
        .stored_as("loss_goals"),
        Setting::new(
            "latency-at",
            "The shares of the first goal's rate at which to measure latency, or none [default: \
             10%,50%,90%]",
            |text| match text.trim().eq_ignore_ascii_case("none") {
                true => Ok(Share(0)),
                false => within(Share(0)..=Share::ALL)(text),
            },
            |case, share| {
                if share.0 > 0 {
                    add(&mut search(case).latency_at, share);
                }
            },
            |case| joined(&case.search.as_ref()?.latency_at),
        )
        .only(|case| case.test == Test::Ndr, "the test ndr")
        .by_default(|case, _| {
            let percents: &[u32] = if case.is_full_standard { &[100] } else { &[10, 50, 90] };
            search(case).latency_at = percents.iter().copied().map(Share::percent).collect();
        })
        .written(Form::Together)
        .optional(),
        Setting::new(
            "exceed-ratio",
            "How much of a load's trial time may lose more than the goal [default: 50%]",
            within(Share(0)..=Share::percent(99)),
            |case, share| search(case).exceed = share,
            |case| Some(case.search.as_ref()?.exceed),
        )
        .only(|case| case.search.is_some(), NEEDS_SEARCH)
        .by_default(|case, _| {
            search(case).exceed = Share::percent(if case.is_full_standard { 0 } else { 50 })
        })
        .written(Form::One("SHARE")),
        Setting::new(
            "duration-sum",
            "The trial time that judges a load [default: three trials; one at an exceed ratio of 0]",
            parsed,
            |case, Span(sum)| search(case).duration_sum = sum,
            |case| Some(Span(case.search.as_ref()?.duration_sum)),
        )
        .only(|case| case.search.is_some(), NEEDS_SEARCH)
        .by_default(|case, _| {
            let Span(trial) = case.duration.expect("a search has a duration");
            // The best of three, so that no single trial decides a load.
            let trials = if search(case).exceed.0 == 0 { 1 } else { 3 };
            search(case).duration_sum = trial * trials;
        })
        .written(Form::One("TIME")),
        Setting::new(
            "width",
            "How close a search's bounds must come [default: 0.5%; 3% for connections]",
            within(Share(500)..=Share::percent(50)),
            |case, share| search(case).width = share,
            |case| Some(case.search.as_ref()?.width),
        )
        .only(|case| case.search.is_some(), NEEDS_SEARCH)
        .by_default(|case, _| search(case).width = if case.test == Test::Connections { Share::percent(3) } else { Share(5000) })
        .written(Form::One("SHARE")),
    ];
    all.into_iter().map(|setting| setting.under(Heading::Searches).labelled(Label::Trial)).collect()
}
