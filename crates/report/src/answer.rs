//! The few lines that a comparison of datapaths opens with: for each job, which is cheapest, fastest and quickest.

use hopbench_model::compare::{Comparison, Verdict};
use hopbench_model::metrics::MetricId::{self, CapacityPps, CpuNsPerPacket, LatencyP50Ns};
use hopbench_model::plan::{DatapathId, Test, Topology};
use hopbench_model::results::CaseResult;
use hopbench_model::units::pps;

use crate::layouts::median;
use crate::order::best_first;
use crate::ratios::{Ratios, times};
use crate::{Names, listed};

/// More lines would be no answer, and the verdict says all that there is to say of two datapaths.
const MOST_LINES: usize = 6;
const FEWEST_CONTENDERS: usize = 3;

/// The cases of one group that can be ranked by a metric, the best first.
pub struct Ranking<'a> {
    pub metric: MetricId,
    pub results: Vec<&'a CaseResult>,
}

impl<'a> Ranking<'a> {
    pub fn of(group: &[&'a CaseResult]) -> Option<Ranking<'a>> {
        let metric = match group.first()?.test()? {
            Test::Max if group.iter().any(|result| result.metric(CapacityPps).is_some()) => {
                CapacityPps
            }
            test => test.headlines.first()?.0,
        };
        let is_ranked = |result: &&CaseResult| {
            !result.is_spoilt() && result.datapath() != Some(DatapathId::None)
        };
        let mut all: Vec<_> = group
            .iter()
            .copied()
            .filter(is_ranked)
            .filter_map(|result| Some((result, result.metric(metric)?)))
            .collect();
        best_first(&mut all, metric.kind().more_is_better, |entry| entry.1);
        (all.len() > 1)
            .then(|| Ranking { metric, results: all.into_iter().map(|entry| entry.0).collect() })
    }

    /// Each of the others over the best.
    pub fn over_the_best(&self, ratios: &Ratios<'a>) -> Vec<Comparison> {
        let over =
            |result| ratios.between(result, self.results[0], &self.metric.to_string()).cloned();
        self.results[1..].iter().copied().filter_map(over).collect()
    }

    fn line(&self, ratios: &Ratios<'a>, need_pps: Option<u64>, names: &Names) -> Option<String> {
        let (best, metric) = (self.results[0], self.metric.to_string());
        let (word, unit) = match self.metric {
            CpuNsPerPacket => ("cheapest", " a packet"),
            CapacityPps => ("fastest", ""),
            LatencyP50Ns => ("quickest to answer", ""),
            _ => return None,
        };
        // The best shares its place with those that it is not shown to beat.
        let (mut others, mut not_compared) = (Vec::new(), Vec::new());
        for &other in &self.results[1..] {
            match ratios.between(other, best, &metric) {
                Some(comparison) => others.push((other, comparison)),
                None => not_compared.push(names.subject(other)),
            }
        }
        others.first()?;
        let (beaten, close): (Vec<_>, Vec<_>) = others
            .into_iter()
            .partition(|other| matches!(other.1.verdict, Verdict::More | Verdict::Less));
        let figure = median(best.metric(self.metric)?, self.metric.kind().scale);
        let with_ratio = |(other, comparison): &(&CaseResult, &Comparison)| {
            format!("{} ({})", names.subject(other), times(comparison.ratio.median))
        };
        let mut line =
            format!("{}, {word}: {} at {figure}{unit}", job(best, names), names.subject(best));
        if !close.is_empty() {
            line += &format!(
                ", not shown to differ from {}",
                listed(&close.iter().map(with_ratio).collect::<Vec<_>>())
            );
        }
        line += &beaten.first().map_or(".".into(), |next| format!("; then {}.", with_ratio(next)));
        if !not_compared.is_empty() {
            line += &format!(" It could not be compared with {}.", listed(&not_compared));
        }
        line.extend(
            need_pps
                .filter(|_| self.metric == CapacityPps)
                .and_then(|need| cores(&self.results, need, names))
                .map(|cores| format!(" {cores}")),
        );
        Some(line)
    }
}

fn job(result: &CaseResult, names: &Names) -> String {
    let job = match result.topology() {
        Some(Topology::Pv) => "To a VM",
        Some(Topology::Pvp) => "Through a VM",
        Some(Topology::Loop) => "In a loop",
        Some(Topology::P2p) | None => "Port to port",
    };
    // `route` has `l3` rules where the others have `port` rules.
    let is_plain = ["port", "l3"].contains(&result.setting("rules"));
    let unsaid: &[&str] = if is_plain { &["topology", "rules"] } else { &["topology"] };
    names.conditions_without(result, unsaid).after(job, " with ")
}

pub fn lines<'a>(
    rankings: &[Ranking<'a>],
    ratios: &Ratios<'a>,
    need_pps: Option<u64>,
    names: &Names,
) -> Vec<String> {
    let wanted = |ranking: &&Ranking| ranking.results.len() >= FEWEST_CONTENDERS;
    let mut rankings: Vec<&Ranking> = rankings.iter().filter(wanted).collect();
    let place =
        |metric| [CpuNsPerPacket, CapacityPps, LatencyP50Ns].iter().position(|&own| own == metric);
    rankings.sort_by_key(|ranking| {
        (ranking.results[0].setting("topology").to_owned(), place(ranking.metric))
    });
    let lines: Vec<String> =
        rankings.iter().filter_map(|ranking| ranking.line(ratios, need_pps, names)).collect();
    if lines.len() <= MOST_LINES { lines } else { Vec::new() }
}

/// What each needs for that load, as "Cores for 1.00 Mpps: xdp 1.2, testpmd 2.". A poller takes whole cores, however
/// little it has to do.
pub fn cores(results: &[&CaseResult], need_pps: u64, names: &Names) -> Option<String> {
    let cores = |result: &&CaseResult| {
        let trial = result.result_trials().next().filter(|_| !result.is_spoilt())?;
        let pollers = trial.cpu.threads.iter().filter(|thread| thread.polls).count();
        let cores = need_pps as f64 / result.metric(CapacityPps)?.median * pollers.max(1) as f64;
        let cores = if pollers > 0 {
            format!("{}", cores.ceil())
        } else {
            format!("{:.1}", cores.max(0.1))
        };
        Some(format!("{} {cores}", names.subject(result)))
    };
    let each: Vec<String> = results.iter().filter_map(cores).collect();
    (!each.is_empty()).then(|| format!("Cores for {}: {}.", pps(need_pps as f64), each.join(", ")))
}
