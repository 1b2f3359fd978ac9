//! What the figures mean, in plain sentences. It ranks only what the evidence can.

use hopbench_model::compare::{FEWEST_REPEATS, Verdict};
use hopbench_model::metrics::MetricId;
use hopbench_model::plan::{DatapathId, Test, Topology};
use hopbench_model::results::{CaseResult, Fault, LimitedBy, Metric};
use hopbench_model::units::{COUNT, PERCENT, PPS, Scale, TIME};

use crate::layouts::median;
use crate::names::Conditions;
use crate::order::best_first;
use crate::ratios::{self, Ratios};
use crate::{Names, grouped, headline, listed};

/// A datapath with the metric that it is compared by.
struct Entry<'a> {
    name: String,
    result: &'a CaseResult,
    metric_name: String,
    metric: &'a Metric,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Topic {
    Datapaths,
    /// The bare wire, which is only a reference.
    Wire,
    /// Figures that a check keeps out of the ranking.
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
fn judge<'a>(test: Test, entries: Vec<Entry<'a>>, ratios: &Ratios<'a>) -> Vec<Finding> {
    match (test, test.headlines.first()) {
        (Test::Verify, _) => verified(entries),
        (Test::Cost, _) => costs(entries, ratios),
        (Test::Instructions, _) => instructions(entries, ratios),
        (Test::BackToBack, _) => buffers(entries),
        (_, Some(&(id, what))) if id.kind().more_is_better => {
            rates(entries, test, (what, id.kind().scale), ratios)
        }
        (_, Some(&(id, what))) => times(entries, (what, id.kind().scale), ratios),
        (_, None) => Vec::new(),
    }
}

fn plural(noun: &str) -> String {
    noun.strip_suffix('y').map_or(format!("{noun}s"), |stem| format!("{stem}ies"))
}

/// Cases that differ only in keys of `other_config` that had no part are one experiment. This leaves the first of them
/// in `entries`, and says why the others are not compared with it.
fn take_out_repetitions(entries: &mut Vec<Entry>, names: &Names) -> Vec<Finding> {
    fn pairs(result: &CaseResult) -> impl Iterator<Item = (&str, Option<&Fault>)> {
        let fault = |pair: &str| {
            result.faults.iter().find(|fault| fault.setting.as_deref() == pair.split('=').next())
        };
        result.setting("other_config").split(' ').map(move |pair| (pair, fault(pair)))
    }
    let experiment = |result| {
        let in_play: Vec<&str> = pairs(result)
            .filter(|(pair, fault)| fault.is_none() && !pair.is_empty())
            .map(|(pair, _)| pair)
            .collect();
        (names.subject_but(result, "other_config"), in_play)
    };
    let results: Vec<&CaseResult> = entries.iter().map(|entry| entry.result).collect();
    let mut findings = Vec::new();
    for ((subject, _), twins) in grouped(&results, experiment) {
        let differs = |pair: &str| twins.iter().any(|twin| pairs(twin).all(|(own, _)| own != pair));
        let faults: Vec<&Fault> = twins
            .iter()
            .flat_map(|twin| pairs(twin))
            .filter(|(pair, _)| differs(pair))
            .filter_map(|(_, fault)| fault)
            .collect();
        for (_, same) in grouped(&faults, |fault| &fault.setting) {
            findings.push(format!("in {subject}, {}; {}", same[0].message, same[0].remedy).into());
        }
        entries.retain(|entry| twins[1..].iter().all(|twin| !std::ptr::eq(*twin, entry.result)));
    }
    findings
}

/// Datapaths are compared only under the same conditions.
pub(super) fn findings<'a>(
    test: Test,
    groups: Vec<Vec<&'a CaseResult>>,
    ratios: &Ratios<'a>,
    names: &Names,
) -> Vec<Finding> {
    let of_group = |(conditions, results): (Conditions, Vec<&'a CaseResult>)| {
        let entries = results.into_iter().filter_map(|result| {
            let metric_name = match test {
                Test::Verify => MetricId::VerifiedFrames.to_string(),
                Test::BackToBack => MetricId::BufferFrames.to_string(),
                _ => headline::main(result)?.0.metric,
            };
            // "none delivered every frame" would read as its opposite.
            let is_wire = result.datapath() == Some(DatapathId::None);
            let name = if is_wire { "the bare wire".into() } else { names.subject(result) };
            Some(Entry { name, result, metric: result.metrics.get(&metric_name)?, metric_name })
        });
        // A ranking takes three repeats, so a case that has lost some of its three cannot be in it.
        let is_spoilt = |Entry { result, .. }: &Entry| {
            let fewest = result.limited_by_repeat.len().min(FEWEST_REPEATS);
            test != Test::Verify && (result.is_spoilt() || result.counted_repeats().len() < fewest)
        };
        let (spoilt, mut sound): (Vec<_>, Vec<_>) = entries.partition(is_spoilt);
        let mut findings = take_out_repetitions(&mut sound, names);
        findings.extend(judge(test, sound, ratios));
        if !spoilt.is_empty() {
            let text = format!("{} cannot be ranked by {test}: see below", named(&spoilt));
            findings.push(Finding { topic: Topic::Spoilt, text });
        }
        let lead = conditions.lead();
        findings
            .into_iter()
            .map(move |finding| Finding { text: format!("{lead}{}.", finding.text), ..finding })
    };
    let with_conditions = |group: Vec<&'a CaseResult>| {
        // A router does the same job as the others by rules of its own.
        let is_mixed =
            group.iter().any(|result| result.setting("rules") != group[0].setting("rules"));
        (names.conditions_without(group[0], if is_mixed { &["rules"] } else { &[] }), group)
    };
    let mut groups: Vec<_> = groups.into_iter().map(with_conditions).collect();
    // A sentence for each point of a sweep would say less than one for its ends.
    let is_lone = |group: &(_, Vec<&CaseResult>)| matches!(group.1[..], [only] if headline::main(only).is_some());
    let lone: Vec<&CaseResult> =
        groups.iter().filter(|group| is_lone(group)).map(|group| group.1[0]).collect();
    let mut sweeps = grouped(&lone, series);
    sweeps.retain(|sweep| sweep.1.len() > 2);
    groups.retain(|group| {
        !is_lone(group) || sweeps.iter().all(|sweep| sweep.0 != series(group.1[0]))
    });
    let spans =
        sweeps.into_iter().flat_map(|([datapath, _], results)| span(datapath, results, names));
    // In a long sweep, the tables and charts show the wire well enough.
    let is_short = groups.len() <= 2;
    let findings = groups.into_iter().flat_map(of_group);
    spans
        .map(Finding::from)
        .chain(findings.filter(|finding| is_short || finding.topic != Topic::Wire))
        .collect()
}

/// The cases whose figures may stand in one sentence.
fn series(result: &CaseResult) -> [&str; 2] {
    ["datapath", "wire"].map(|name| result.setting(name))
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
    best_first(&mut rest, false, |entry| entry.metric);
    (wire.pop(), rest)
}

/// Compares each entry with the next, from the best on. `differs` puts a ratio into words.
fn ranking<'a>(
    entries: &[Entry<'a>],
    differs: impl Fn(&str, String, &str) -> String,
    figures: &str,
    ratios: &Ratios<'a>,
) -> Vec<String> {
    if entries.len() > 1 && entries.iter().any(|entry| entry.metric.samples.len() < FEWEST_REPEATS)
    {
        return vec![format!(
            "ranking the {figures} takes {FEWEST_REPEATS} repeats or more, to show the noise"
        )];
    }
    let neighbours = |pair: &[Entry<'a>]| {
        let both = format!("the {figures} of {} and {}", pair[0].name, pair[1].name);
        let Some(comparison) = ratios.between(pair[0].result, pair[1].result, &pair[0].metric_name)
        else {
            return format!("{both} give no ratio");
        };
        let (ratio, evidence) =
            (ratios::times(comparison.ratio.median), ratios.evidence(comparison));
        match comparison.verdict {
            Verdict::More | Verdict::Less => {
                format!("{} ({evidence})", differs(&pair[0].name, ratio, &pair[1].name))
            }
            Verdict::Same => format!("{both} are the same, {} ({evidence})", ratios.within()),
            // Under a gate it goes on only until that is settled.
            Verdict::Undecided if ratios.is_gated() => {
                format!("{both} are undecided at {ratio} ({evidence})")
            }
            Verdict::Undecided => format!(
                "{both} are undecided at {ratio} ({evidence}); {}",
                ratios.to_settle(comparison)
            ),
        }
    };
    entries.windows(2).map(neighbours).collect()
}

/// Where the datapaths were not the limit, their capacities are ranked.
fn capacities<'a>(entries: &[Entry<'a>], ratios: &Ratios<'a>) -> Vec<String> {
    let by_capacity = |&Entry { ref name, result, .. }: &Entry<'a>| {
        let metric = result.metric(MetricId::CapacityPps)?;
        Some(Entry {
            name: name.clone(),
            result,
            metric_name: MetricId::CapacityPps.to_string(),
            metric,
        })
    };
    let mut entries: Vec<Entry> = entries.iter().filter_map(by_capacity).collect();
    best_first(&mut entries, true, |entry| entry.metric);
    match &entries[..] {
        _ if entries.iter().all(|entry| !entry.metric.estimated) => Vec::new(),
        [only] => vec![format!("the capacity of {} is {}", only.name, median(only.metric, PPS))],
        _ => ranking(
            &entries,
            |a, ratio, b| format!("{a} has {ratio} the capacity of {b}"),
            "capacities",
            ratios,
        ),
    }
}

fn rates<'a>(
    mut entries: Vec<Entry<'a>>,
    test: Test,
    (what, scale): (&str, Scale),
    ratios: &Ratios<'a>,
) -> Vec<Finding> {
    let (is_alone, capacities) = (entries.len() == 1, capacities(&entries, ratios));
    if !is_alone && !capacities.is_empty() {
        entries.retain(|entry| {
            entry.result.metric(MetricId::CapacityPps).is_none()
                && entry.result.datapath() != Some(DatapathId::None)
        });
    }
    // One repeat in which something else was the limit is enough to doubt a rank.
    let (mut ranked, unranked): (Vec<_>, Vec<_>) = entries.into_iter().partition(|entry| {
        entry.result.topology() == Some(Topology::Loop)
            || entry.result.counted_limits().iter().all(|&limit| limit == LimitedBy::Datapath)
    });
    best_first(&mut ranked, true, |entry| entry.metric);
    let mut findings = match ranked.as_slice() {
        [only] if test == Test::Max => {
            vec![format!("{} tops out at {}", only.name, median(only.metric, scale))]
        }
        [only] => vec![format!("the {what} of {} is {}", only.name, median(only.metric, scale))],
        _ => ranking(
            &ranked,
            |a, ratio, b| format!("{a} delivers {ratio} the {what} of {b}"),
            &format!("{what}s"),
            ratios,
        ),
    };
    findings.extend(capacities);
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

fn costs<'a>(entries: Vec<Entry<'a>>, ratios: &Ratios<'a>) -> Vec<Finding> {
    let (wire, entries) = wire_and_rest(entries);
    let texts = match entries.as_slice() {
        [only] => vec![format!("{} costs {} a packet", only.name, median(only.metric, TIME))],
        _ => ranking(
            &entries,
            |a, ratio, b| format!("{a} costs {ratio} what {b} does"),
            "costs",
            ratios,
        ),
    };
    let floors: Vec<(&Entry, String)> = entries
        .iter()
        .chain(&wire)
        .filter_map(|entry| {
            Some((entry, median(entry.result.metric(MetricId::FloorNsPerPacket)?, TIME)))
        })
        .collect();
    let wire = match &grouped(&floors.iter().collect::<Vec<_>>(), |floor| &floor.1)[..] {
        [] => None,
        [(floor, _)] => Some(format!("the wire alone costs {floor} a packet")),
        all => {
            let each = all.iter().map(|(floor, own)| {
                format!("{floor} a packet for {}", named(own.iter().map(|floor| floor.0)))
            });
            Some(format!("the wire alone costs {}", each.collect::<Vec<_>>().join("; ")))
        }
    };
    with_wire(texts, wire)
}

fn instructions<'a>(entries: Vec<Entry<'a>>, ratios: &Ratios<'a>) -> Vec<Finding> {
    let (wire, entries) = wire_and_rest(entries);
    let alone = |entry: &Entry| {
        format!("{} runs {} instructions a packet", entry.name, median(entry.metric, COUNT))
    };
    let texts = match entries.as_slice() {
        [only] => vec![alone(only)],
        _ => ranking(
            &entries,
            |a, ratio, b| format!("{a} runs {ratio} the instructions of {b}"),
            "instructions",
            ratios,
        ),
    };
    with_wire(texts, wire.as_ref().map(alone))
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

fn times<'a>(
    entries: Vec<Entry<'a>>,
    (what, scale): (&str, Scale),
    ratios: &Ratios<'a>,
) -> Vec<Finding> {
    let (wire, entries) = wire_and_rest(entries);
    let texts = match entries.as_slice() {
        [only] => vec![format!("{}'s {what} is {}", only.name, median(only.metric, scale))],
        _ => ranking(
            &entries,
            |a, ratio, b| format!("{a} has {ratio} the {what} of {b}"),
            &plural(what),
            ratios,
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
mod tests;
