//! What the figures mean, in plain sentences. It ranks only what the evidence can.

use hopbench_model::metrics::MetricId;
use hopbench_model::plan::{DatapathId, Test, Topology};
use hopbench_model::results::{CaseResult, Comparison, LimitedBy, Metric};
use hopbench_model::units::{COUNT, PERCENT, PPS, Scale, TIME};

use crate::layouts::median;
use crate::names::Conditions;
use crate::{Names, grouped, headline, listed};

/// A datapath with the metric that it is compared by.
struct Entry<'a> {
    name: String,
    result: &'a CaseResult,
    metric: &'a Metric,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Topic {
    Datapaths,
    /// The bare wire, which is only a reference.
    Wire,
    /// Figures that a warning keeps out of the ranking.
    Spoilt,
}

pub struct Finding {
    pub topic: Topic,
    pub text: String,
}

impl From<String> for Finding {
    fn from(text: String) -> Finding {
        Finding { topic: Topic::Datapaths, text }
    }
}

fn of_datapaths(texts: Vec<String>) -> Vec<Finding> {
    texts.into_iter().map(Finding::from).collect()
}

/// A test is judged by its main metric, unless it needs words of its own.
fn judge(test: Test, entries: Vec<Entry>) -> Vec<Finding> {
    match (test, test.headlines.first()) {
        (Test::Verify, _) => verified(entries),
        (Test::Cost, _) => costs(entries),
        (Test::BackToBack, _) => buffers(entries),
        (_, Some(&(id, what))) if id.kind().more_is_better => {
            rates(entries, test, what, id.kind().scale)
        }
        (_, Some(&(id, what))) => times(entries, what, id.kind().scale),
        (_, None) => Vec::new(),
    }
}

fn plural(noun: &str) -> String {
    noun.strip_suffix('y').map_or(format!("{noun}s"), |stem| format!("{stem}ies"))
}

/// Datapaths are compared only under the same conditions.
pub(super) fn findings(test: Test, results: &[&CaseResult], names: &Names) -> Vec<Finding> {
    let of_group = |(conditions, results): (Conditions, Vec<&CaseResult>)| {
        let entries = results.into_iter().filter_map(|result| {
            let metric = match test {
                Test::Verify => result.metric(MetricId::VerifiedFrames),
                Test::BackToBack => result.metric(MetricId::BufferFrames),
                _ => headline::main(result).map(|(_, metric)| metric),
            };
            // "none delivered every frame" would read as its opposite.
            let is_wire = result.datapath() == Some(DatapathId::None);
            let name = if is_wire { "the bare wire".into() } else { names.subject(result) };
            Some(Entry { name, result, metric: metric? })
        });
        let is_spoilt = |entry: &Entry| test != Test::Verify && entry.result.is_spoilt();
        let (spoilt, sound): (Vec<_>, Vec<_>) = entries.partition(is_spoilt);
        let mut findings = judge(test, sound);
        if !spoilt.is_empty() {
            let text = format!("{} cannot be ranked by {test}: see the warnings", named(&spoilt));
            findings.push(Finding { topic: Topic::Spoilt, text });
        }
        let lead = conditions.lead();
        findings
            .into_iter()
            .map(move |finding| Finding { text: format!("{lead}{}.", finding.text), ..finding })
    };
    let mut groups = grouped(results, |result| names.conditions(result));
    // A sentence for each point of a sweep would say less than one for its ends.
    let is_lone = |group: &(_, Vec<&CaseResult>)| matches!(group.1[..], [only] if headline::main(only).is_some());
    let lone: Vec<&CaseResult> =
        groups.iter().filter(|group| is_lone(group)).map(|group| group.1[0]).collect();
    let mut sweeps = grouped(&lone, |result| result.setting("datapath"));
    sweeps.retain(|sweep| sweep.1.len() > 2);
    groups.retain(|group| {
        !is_lone(group) || sweeps.iter().all(|sweep| sweep.0 != group.1[0].setting("datapath"))
    });
    let spans = sweeps.into_iter().flat_map(|(datapath, results)| span(datapath, results, names));
    // In a long sweep, the tables and charts show the wire well enough.
    let is_short = groups.len() <= 2;
    let findings = groups.into_iter().flat_map(of_group);
    spans
        .map(Finding::from)
        .chain(findings.filter(|finding| is_short || finding.topic != Topic::Wire))
        .collect()
}

/// The ends of one datapath's figures, and where it fills the link.
fn span(datapath: &str, results: Vec<&CaseResult>, names: &Names) -> Vec<String> {
    let mut all: Vec<_> =
        results.iter().filter_map(|&result| Some((result, headline::main(result)?))).collect();
    all.sort_by(|(_, (_, a)), (_, (_, b))| a.median.total_cmp(&b.median));
    let [low, high] = [&all[0], &all[all.len() - 1]].map(|(result, (headline, metric))| {
        let spoilt = if result.is_spoilt() { " (!)" } else { "" };
        names.conditions(result).after(&(median(metric, headline.scale) + spoilt), " with ")
    });
    let full = results.iter().filter(|result| result.limited_by == Some(LimitedBy::LineRate));
    let full: Vec<String> = full.map(|result| names.conditions(result).text).collect();
    let full =
        (!full.is_empty()).then(|| format!("{datapath} fills the link with {}.", full.join("; ")));
    [format!("the {} of {datapath} goes from {low} to {high}.", all[0].1.0.what)]
        .into_iter()
        .chain(full)
        .collect()
}

fn named<'a>(entries: impl IntoIterator<Item = &'a Entry<'a>>) -> String {
    listed(&entries.into_iter().map(|entry| entry.name.clone()).collect::<Vec<_>>())
}

/// The bare wire, which is a reference and takes no part in a ranking; and the rest, lowest first.
fn wire_and_rest(entries: Vec<Entry>) -> (Option<Entry>, Vec<Entry>) {
    let (mut wire, mut rest): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|entry| entry.result.datapath() == Some(DatapathId::None));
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
    let Some((best, others)) = entries.split_first() else { return Vec::new() };
    let (a, mut findings, mut alike) = (&best.name, Vec::new(), Vec::new());
    for other @ Entry { name: b, .. } in others {
        match best.metric.compare(other.metric) {
            Comparison::Differs(least, most) => findings.push(differs(a, ratios(least, most), b)),
            Comparison::Unresolved => findings.push(format!(
                "the {figures} of {a} and {b} cannot be ranked, as one is only an upper bound"
            )),
            Comparison::Indistinguishable => alike.push(other),
            Comparison::Unknown => {
                let fewest = Metric::FEWEST_REPEATS;
                return vec![format!(
                    "ranking the {figures} takes {fewest} repeats or more, to show the noise"
                )];
            }
        }
    }
    let each = if alike.len() > 1 { "each of " } else { "" };
    findings.extend(
        (!alike.is_empty()).then(|| {
            format!("the {figures} of {a} and {each}{} are indistinguishable", named(alike))
        }),
    );
    findings
}

fn rates(entries: Vec<Entry>, test: Test, what: &str, scale: Scale) -> Vec<Finding> {
    let is_alone = entries.len() == 1;
    // One repeat in which something else was the limit is enough to doubt a rank.
    let (mut ranked, unranked): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| {
        entry.result.topology() == Some(Topology::Loop)
            || entry.result.limited_by_repeat.iter().all(|&limit| limit == LimitedBy::Datapath)
    });
    ranked.sort_by(|a, b| b.metric.median.total_cmp(&a.metric.median));
    let mut findings = match ranked.as_slice() {
        [only] if test == Test::Max => {
            vec![format!("{} tops out at {}", only.name, median(only.metric, scale))]
        }
        [only] => vec![format!("the {what} of {} is {}", only.name, median(only.metric, scale))],
        _ => ranking(
            &ranked,
            |a, ratio, b| format!("{a} delivers {ratio} the {what} of {b}"),
            &format!("{what}s"),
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
        let s = if entries.len() == 1 { "" } else { "s" };
        let figures: Vec<String> =
            entries.iter().map(|entry| median(entry.metric, scale)).collect();
        let (name, figures) = (named(entries), listed(&figures));
        findings.push(match is_alone {
            true => format!("the {what} of {name} is {figures}, and {cause}"),
            false => format!("the {what}{s} of {name} ({figures}) cannot be ranked, as {cause}"),
        });
    }
    of_datapaths(findings)
}

fn with_wire(texts: Vec<String>, wire: Option<String>) -> Vec<Finding> {
    let wire = wire.map(|text| Finding { topic: Topic::Wire, text });
    of_datapaths(texts).into_iter().chain(wire).collect()
}

fn costs(entries: Vec<Entry>) -> Vec<Finding> {
    let (wire, entries) = wire_and_rest(entries);
    let texts = match entries.as_slice() {
        [only] => vec![format!("{} costs {} a packet", only.name, median(only.metric, TIME))],
        _ => ranking(&entries, |a, ratio, b| format!("{a} costs {ratio} what {b} does"), "costs"),
    };
    let floor =
        entries.iter().chain(&wire).find_map(|e| e.result.metric(MetricId::FloorNsPerPacket));
    with_wire(
        texts,
        floor.map(|floor| format!("the wire alone costs {} a packet", median(floor, TIME))),
    )
}

fn buffers(entries: Vec<Entry>) -> Vec<Finding> {
    let finding = |entry: &Entry| {
        format!("{} holds {} frames of a burst", entry.name, median(entry.metric, COUNT))
    };
    of_datapaths(entries.iter().map(finding).collect())
}

/// How each datapath's busy time grows with its load, where the rate is swept.
pub(super) fn curves(results: &[&CaseResult], names: &Names) -> Vec<String> {
    let sound: Vec<&CaseResult> =
        results.iter().copied().filter(|result| !result.is_spoilt()).collect();
    let series =
        grouped(&sound, |result| (names.subject(result), names.conditions_but(result, "rate")));
    let curve = |((name, conditions), results): ((String, Conditions), Vec<&CaseResult>)| {
        let points = results
            .iter()
            .filter_map(|r| r.metric(MetricId::Pps).zip(r.metric(MetricId::BusyPercent)));
        let mut points: Vec<_> = points.collect();
        points.sort_by(|a, b| a.0.median.total_cmp(&b.0.median));
        let point = |(pps, busy): &(&Metric, &Metric)| {
            format!("{} at {}", median(busy, PERCENT), median(pps, PPS))
        };
        let lead = conditions.lead();
        let points: Vec<String> = points.iter().map(point).collect();
        (points.len() > 1)
            .then(|| format!("{lead}{name} keeps a core busy for {}.", listed(&points)))
    };
    series.into_iter().filter_map(curve).collect()
}

fn times(entries: Vec<Entry>, what: &str, scale: Scale) -> Vec<Finding> {
    let (wire, entries) = wire_and_rest(entries);
    let texts = match entries.as_slice() {
        [only] => vec![format!("{}'s {what} is {}", only.name, median(only.metric, scale))],
        _ => ranking(
            &entries,
            |a, ratio, b| format!("{a} has {ratio} the {what} of {b}"),
            &plural(what),
        ),
    };
    with_wire(
        texts,
        wire.map(|wire| format!("the wire alone has a {what} of {}", median(wire.metric, scale))),
    )
}

fn verified(entries: Vec<Entry>) -> Vec<Finding> {
    vec![format!("{} delivered every frame intact and in order", named(&entries)).into()]
}

#[cfg(test)]
mod tests {
    use super::*;
    use hopbench_model::results::{Figure, Sample, WarningKind};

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
        let all = findings(
            results[0].setting("test").parse().unwrap(),
            &results,
            &Names::among(&results),
        );
        all.into_iter().map(|finding| finding.text).collect::<Vec<_>>().join(" ")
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
             the top rate of xdp (≥ 900 kpps) cannot be ranked, as the tester was the limit."
        );
        results[1].limited_by_repeat[0] = LimitedBy::Tester;
        assert!(verdict(&results).starts_with("ovs tops out at 200 kpps. the top rate of xdp (≥"));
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
        results[1].case.extend([("size".into(), "64".into()), ("ip".into(), "ipv6".into())]);
        assert_eq!(
            verdict(&results),
            "xdp costs 100 ns a packet. With ip ipv6: bridge costs 900 ns a packet."
        );
    }
}
