//! What the figures mean, in plain sentences. It ranks only what the evidence can.

use super::tables::median;
use super::{Names, grouped, listed};
use crate::results::{CaseResult, Comparison, LimitedBy, Metric};
use crate::units::{PPS, TIME};

/// A datapath with the metric that it is compared by.
struct Entry<'a> {
    name: String,
    result: &'a CaseResult,
    metric: &'a Metric,
}

/// Turns entries into findings.
type Judge = fn(Vec<Entry>) -> Vec<String>;

/// Datapaths are compared only under the same conditions.
pub(super) fn sentences(test: &str, results: &[&CaseResult], names: &Names) -> Vec<String> {
    let (metric, judge): (&str, Judge) = match test {
        "max" => ("pps", top_rates),
        "cost" => ("cpu_ns_per_packet", costs),
        "latency" => ("latency_p50_ns", latencies),
        _ => ("verified_frames", verified),
    };
    let of_group = |(conditions, results): (String, Vec<&CaseResult>)| {
        let entries = results.into_iter().filter_map(|result| {
            Some(Entry { name: names.subject(result), result, metric: result.metrics.get(metric)? })
        });
        let is_spoilt = |entry: &Entry| test != "verify" && entry.result.is_spoilt();
        let (spoilt, sound): (Vec<_>, Vec<_>) = entries.partition(is_spoilt);
        let mut findings = judge(sound);
        if !spoilt.is_empty() {
            findings
                .push(format!("{} cannot be ranked by {test}: see the warnings", named(&spoilt)));
        }
        let lead = if conditions.is_empty() { conditions } else { format!("With {conditions}: ") };
        findings.into_iter().map(move |finding| format!("{lead}{finding}."))
    };
    grouped(results, |result| names.conditions(result)).into_iter().flat_map(of_group).collect()
}

fn named<'a>(entries: impl IntoIterator<Item = &'a Entry<'a>>) -> String {
    listed(&entries.into_iter().map(|entry| entry.name.clone()).collect::<Vec<_>>())
}

/// The bare wire, which is a reference and takes no part in a ranking; and the rest, lowest first.
fn wire_and_rest(entries: Vec<Entry>) -> (Option<Entry>, Vec<Entry>) {
    let (mut wire, mut rest): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|entry| entry.result.setting("datapath") == "none");
    rest.sort_by(|a, b| a.metric.median.total_cmp(&b.metric.median));
    (wire.pop(), rest)
}

/// "0.50x", or "0.25x to 0.50x" where one of the figures is only an upper bound.
fn ratios(least: f64, most: f64) -> String {
    let show = |ratio: f64| format!("{ratio:.*}x", if ratio < 2.0 { 2 } else { 1 });
    if least == most { show(most) } else { format!("{} to {}", show(least), show(most)) }
}

/// Compares the best entry, which is the first, with each of the others. `differs` puts a ratio
/// into words.
fn ranking(
    entries: &[Entry],
    differs: impl Fn(&str, String, &str) -> String,
    figures: &str,
) -> Vec<String> {
    let mut findings = Vec::new();
    for other in entries.iter().skip(1) {
        let (a, b) = (&entries[0].name, &other.name);
        findings.push(match entries[0].metric.compare(other.metric) {
            Comparison::Differs(least, most) => differs(a, ratios(least, most), b),
            Comparison::Unresolved => {
                format!(
                    "the {figures} of {a} and {b} cannot be ranked, as one is only an upper bound"
                )
            }
            Comparison::Indistinguishable => {
                format!("the {figures} of {a} and {b} are indistinguishable")
            }
            Comparison::Unknown => {
                let fewest = Metric::FEWEST_REPEATS;
                return vec![format!(
                    "ranking the {figures} takes {fewest} repeats or more, to show the noise"
                )];
            }
        });
    }
    findings
}

fn top_rates(entries: Vec<Entry>) -> Vec<String> {
    // One repeat in which something else was the limit is enough to doubt a rank.
    let (mut ranked, unranked): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| {
        entry.result.setting("topology") == "loop"
            || entry.result.limited_by_repeat.iter().all(|&limit| limit == LimitedBy::Datapath)
    });
    ranked.sort_by(|a, b| b.metric.median.total_cmp(&a.metric.median));
    let mut findings = match ranked.as_slice() {
        [only] => vec![format!("{} tops out at {}", only.name, median(only.metric, PPS))],
        _ => ranking(
            &ranked,
            |a, ratio, b| format!("{a} delivers {ratio} the top rate of {b}"),
            "top rates",
        ),
    };
    let unranked: Vec<&Entry> = unranked.iter().collect();
    for (limit, entries) in grouped(&unranked, |entry| entry.result.limited_by) {
        let cause = match limit {
            Some(LimitedBy::Tester) => "the tester was the limit",
            Some(LimitedBy::Guest) => "the guest was the limit",
            Some(LimitedBy::LineRate) => "the link was full",
            Some(LimitedBy::Datapath) => "the datapath was the limit in only some repeats",
            _ => "the limit is unknown",
        };
        let rates = if entries.len() == 1 { "rate" } else { "rates" };
        findings
            .push(format!("the top {rates} of {} cannot be ranked, as {cause}", named(entries)));
    }
    findings
}

fn costs(entries: Vec<Entry>) -> Vec<String> {
    let (wire, entries) = wire_and_rest(entries);
    let mut findings = match entries.as_slice() {
        [only] => vec![format!("{} costs {} a packet", only.name, median(only.metric, TIME))],
        _ => ranking(&entries, |a, ratio, b| format!("{a} costs {ratio} what {b} does"), "costs"),
    };
    let floor =
        entries.iter().chain(&wire).find_map(|e| e.result.metrics.get("floor_ns_per_packet"));
    findings.extend(
        floor.map(|floor| format!("the wire alone costs {} a packet", median(floor, TIME))),
    );
    findings
}

fn latencies(entries: Vec<Entry>) -> Vec<String> {
    let (wire, entries) = wire_and_rest(entries);
    let mut findings = match entries.as_slice() {
        [only] => vec![format!("{}'s median latency is {}", only.name, median(only.metric, TIME))],
        _ => ranking(
            &entries,
            |a, ratio, b| format!("{a} has {ratio} the median latency of {b}"),
            "median latencies",
        ),
    };
    findings.extend(wire.map(|wire| format!("the wire alone takes {}", median(wire.metric, TIME))));
    findings
}

fn verified(entries: Vec<Entry>) -> Vec<String> {
    vec![format!("{} delivered every frame intact and in order", named(&entries))]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{Figure, Sample, WarningKind};

    fn result(test: &str, datapath: &str, limited_by: LimitedBy, samples: &[f64]) -> CaseResult {
        let settings = [("test", test), ("datapath", datapath), ("size", "64")];
        let case = settings.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let mut result = CaseResult { case, ..CaseResult::default() };
        for &value in samples {
            let name = if test == "max" { "pps" } else { "cpu_ns_per_packet" }.into();
            let figure =
                if limited_by == LimitedBy::Tester { Figure::at_least } else { Figure::exact };
            result.add(Sample {
                figures: vec![(name, figure(value))],
                limited_by,
                ..Sample::default()
            });
        }
        result
    }

    fn cost(datapath: &str, samples: &[f64]) -> CaseResult {
        result("cost", datapath, LimitedBy::None, samples)
    }

    fn verdict(results: &[CaseResult]) -> String {
        let results: Vec<&CaseResult> = results.iter().collect();
        sentences(results[0].setting("test"), &results, &Names::among(&results)).join(" ")
    }

    #[test]
    fn costs_are_ranked_only_outside_the_noise() {
        let results = [
            cost("bridge", &[1900.0, 2000.0, 2100.0]),
            cost("xdp", &[900.0, 1000.0, 1100.0]),
            cost("ovs", &[1050.0, 2400.0, 2500.0]),
        ];
        assert_eq!(
            verdict(&results),
            "xdp costs 0.50x what bridge does. the costs of xdp and ovs are indistinguishable."
        );
    }

    #[test]
    fn a_rate_that_the_tester_limited_ranks_nothing() {
        let mut results = [
            result("max", "xdp", LimitedBy::Tester, &[9e5; 3]),
            result("max", "bridge", LimitedBy::Datapath, &[4e5; 3]),
            result("max", "ovs", LimitedBy::Datapath, &[2e5; 3]),
        ];
        assert_eq!(
            verdict(&results),
            "bridge delivers 2.0x the top rate of ovs. \
             the top rate of xdp cannot be ranked, as the tester was the limit."
        );
        results[1].limited_by_repeat[0] = LimitedBy::Tester;
        assert!(
            verdict(&results).starts_with("ovs tops out at 200 kpps. the top rate of xdp cannot")
        );
    }

    #[test]
    fn one_repeat_or_a_spoilt_figure_ranks_nothing() {
        assert!(
            verdict(&[cost("xdp", &[1.0]), cost("bridge", &[9.0])]).contains("takes 3 repeats")
        );
        let mut results = [cost("xdp", &[1000.0; 3]), cost("bridge", &[9000.0; 3])];
        results[1].warnings.push(WarningKind::RateNotOffered.with(""));
        assert_eq!(
            verdict(&results),
            "xdp costs 1.00 µs a packet. bridge cannot be ranked by cost: see the warnings."
        );
    }

    #[test]
    fn datapaths_are_compared_under_the_same_conditions_only() {
        let mut results = [cost("xdp", &[100.0; 3]), cost("bridge", &[900.0; 3])];
        results[1].case.insert("size".into(), "1518".into());
        assert_eq!(
            verdict(&results),
            "With size 64: xdp costs 100 ns a packet. With size 1518: bridge costs 900 ns a packet."
        );
    }
}
