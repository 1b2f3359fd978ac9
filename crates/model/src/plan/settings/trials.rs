//! The settings of the test and its trials.

use std::time::Duration;

use hopbench_traffic::{Churn, Count, Rate, Span};
use strum::VariantArray;

use crate::error::{Error, Result};
use crate::plan::case::Case;
use crate::plan::datapaths::DatapathId;
use crate::plan::names::{CpuIdle, Floor, Pacing, Standard};
use crate::plan::setting::{Form, Heading, Label, Plan, Setting, Value, parsed, stored, within};
use crate::plan::test_kinds::Test;
use crate::plan::topology::Topology;

/// RFC 2544, section 24.
const STANDARD_TRIAL: Duration = Duration::from_secs(60);
const NEEDS_RATE: &str = "a test that sends at a set rate, such as cost; the others find their own, and --timing has the capture's";

pub(super) fn all() -> Vec<Setting> {
    let lengths = lengths().into_iter().map(|setting| setting.under(Heading::Trials));
    tests().into_iter().chain(lengths).chain(pace()).collect()
}

fn tests() -> Vec<Setting> {
    let described = |test: &Test| match test.note {
        Some(note) => format!("{test} ({note})"),
        None => test.to_string(),
    };
    let tests: Vec<String> = Test::VARIANTS.iter().map(described).collect();
    vec![
        Setting::named(
            "test",
            format!("{} [default: max,cost,latency]", tests.join(", ")),
            Case::set_test,
            |case| Some(case.test),
        )
        .swept_by_default(default_tests)
        .basic()
        .labelled(Label::None),
        Setting::named(
            "standard",
            "quick, or rfc2544 for its sizes, directions, lengths, pauses and repetitions, which \
             take many hours [default: quick]",
            |case, standard: Standard| case.is_full_standard = standard == Standard::Rfc2544,
            |case| case.is_full_standard.then_some(Standard::Rfc2544),
        )
        .only(|case| case.test.is_of_rfc2544, "the test ndr, loss or back-to-back")
        .written(Form::One("NAME"))
        .under(Heading::Searches)
        .labelled(Label::Traffic)
        .optional(),
    ]
}

fn default_tests(plan: &Plan) -> Vec<Value> {
    let tests: &[Test] = match &plan.testbed {
        _ if plan.has_value("standard", Standard::Rfc2544) => {
            &[Test::Ndr, Test::Loss, Test::BackToBack]
        }
        Some(testbed) if !testbed.has_datapath_ports() => &[Test::Max, Test::Latency],
        _ => &[Test::Max, Test::Cost, Test::Latency],
    };
    let set = |&test: &Test| {
        // A loop has only one of the usual tests.
        Value::new(move |case| {
            case.set_test(if case.setup.topology == Topology::Loop { Test::Max } else { test })
        })
    };
    tests.iter().map(set).collect()
}

fn lengths() -> Vec<Setting> {
    vec![
        Setting::new(
            "count",
            "The frames or transactions in a trial, as in 1M. With --duration, the first to be \
             reached ends it",
            parsed,
            |case, count| case.count = Some(count),
            |case| Some(case.count?.0),
        )
        .only(|case| case.test.takes_count, "a test whose trials can end at a count")
        .written(Form::One("N"))
        .labelled(Label::Trial)
        .optional(),
        Setting::new(
            "duration",
            "The length of a trial, or of a search's final trials [default: 500ms; 1s for latency; \
             2s for TCP; 250ms for connections; 80ms for program; 640ms for instructions]",
            parsed,
            |case, Span(time)| {
                // iperf3 takes whole seconds.
                let whole = Duration::from_secs(time.as_secs_f64().ceil() as u64);
                case.duration = Some(Span(if case.test == Test::TcpStream { whole } else { time }));
            },
            |case| case.duration,
        )
        .by_default(|case, _| {
            let time = if case.is_full_standard { STANDARD_TRIAL } else { case.test.duration };
            case.duration = case.count.is_none().then_some(Span(time));
        })
        .written(Form::One("TIME"))
        .labelled(Label::Trial)
        .optional(),
        Setting::new(
            "link-speed",
            "A line rate for the wire, as in 10Gbps: it caps every test, and 50% is half of it \
             [default: a NIC's own]",
            parsed,
            |case, speed| case.link_speed = Some(speed),
            |case| case.link_speed,
        )
        .by_default(|case, _| {
            case.link_speed = case.setup.testbed.as_ref().and_then(|testbed| testbed.speed())
        })
        .written(Form::One("RATE"))
        .labelled(Label::Traffic)
        .optional(),
        Setting::new(
            "spinner",
            "Check each cost by what a spinning process loses of the datapath's CPU",
            parsed,
            // On a wire that has interrupts it always runs.
            |case, is_on: bool| case.spinner = is_on && !case.setup.wire.has_interrupts,
            |case| case.spinner.then_some("on"),
        )
        .only(|case| case.test == Test::Cost, "the test cost")
        .unspelt(|case| (stored(case, "test") == Some(Test::Cost)).then_some("off"))
        .written(Form::Switch)
        .labelled(Label::Trial)
        .usually("off"),
        Setting::named(
            "cpu-idle",
            "While delays are timed, the lab's idle CPUs stay awake, or sleep as the host lets them [default: awake]",
            |case, idle| case.cpu_idle = idle,
            |case| (case.cpu_idle == CpuIdle::Sleep).then_some(CpuIdle::Sleep),
        )
        .only(|case| case.test.times_delays, "the test latency, tcp-rr or tcp-crr")
        .unspelt(|case| stored::<Test>(case, "test")?.times_delays.then_some("awake"))
        .usually("awake"),
        Setting::named(
            "floor",
            "Where the bare wire drops the frames whose cost it gives: xdp, skb [default: xdp]",
            |case, floor| case.setup.floor = floor,
            |case| (case.setup.floor == Floor::Skb).then_some(Floor::Skb),
        )
        .only(
            |case| case.setup.datapath == DatapathId::None && case.test.cost.is_some() && case.setup.wire.has_floor,
            "the test cost or instructions of the datapath none",
        )
        .labelled(Label::Contender("to the ")),
    ]
}

fn pace() -> Vec<Setting> {
    vec![
        Setting::new(
            "rate",
            "As in 100kpps, 1Gbps or 50% [default: 100kpps for cost, 10kpps for latency and instructions]",
            parsed,
            |case, rate| case.rate = Some(rate),
            |case| case.rate,
        )
        .only(|case| case.test.takes_rate && !case.keeps_gaps(), NEEDS_RATE)
        .by_default(|case, _| {
            let pps = if case.setup.vm().is_some() { case.test.pps_to_vm } else { case.test.pps };
            case.rate = pps.map(|pps| Rate::Frames(pps as f64));
        })
        .labelled(Label::Traffic),
        Setting::named(
            "pacing",
            "smooth, jittered, poisson [default: jittered for cost, else smooth]",
            |case, pacing: Pacing| case.pacing = (pacing != case.test.pacing).then_some(pacing),
            |case| case.pacing,
        )
        .only(|case| case.rate.is_some() && !case.keeps_gaps(), NEEDS_RATE)
        .unspelt(|case| {
            let pacing = stored::<Test>(case, "test")?.pacing;
            (case.contains_key("rate") && !case.contains_key("timing")).then_some(pacing.into())
        })
        .labelled(Label::Traffic),
        Setting::new(
            "burst",
            "Frames that leave together at a set rate, up to 128 [default: 32; 1 for latency, and with --pacing poisson]",
            within(1..=128),
            |case, burst| case.burst = Some(burst),
            |case| case.burst,
        )
        .only(|case| case.rate.is_some() && !case.keeps_gaps(), NEEDS_RATE)
        .by_default(|case, _| case.burst = Some(if case.pacing == Some(Pacing::Poisson) { 1 } else { case.test.burst }))
        .labelled(Label::Traffic)
        .usually("1"),
        Setting::read_by(
            "churn",
            "New flows a second, each in the oldest one's place. A tracker gets a handshake for each",
            |text, _| {
                let flows: Count = parsed(text.trim().trim_end_matches("/s"))?;
                Ok(vec![Value::fallible(move |case| set_churn(case, flows))])
            },
            |case| case.churn,
        )
        .only(|case| case.rate.is_some() && case.setup.shape.replay.is_none(), "a test that sends flows of hopbench's own at a set rate, such as cost")
        .labelled(Label::Traffic)
        .optional(),
    ]
}

fn set_churn(case: &mut Case, flows: Count) -> Result<()> {
    // A case that has no rate in frames is left out later, with its own reason.
    let pps = case.setup.try_traffic().ok().and_then(|_| case.pps());
    let churn = |pps: f64| Churn::new(flows.0, pps).map_err(Error::from);
    (case.churn, case.setup.shape.churn) = (Some(flows), pps.map(churn).transpose()?);
    Ok(())
}
