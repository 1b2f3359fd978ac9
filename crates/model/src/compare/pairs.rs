//! The pairs of cases that a run compares, and the comparison of each.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Aim, Baseline, FEWEST_REPEATS, Look, Ratio, Samples, Verdict, groups};
use crate::metrics::{MetricId, goal_parts};
use crate::plan::{DatapathId, Settings, Test, value_of};
use crate::results::{CaseResult, Figure, Results, Status};

/// In a group of more contenders than this, with no baseline, each is compared only with the first.
const MOST_ALL_WITH_ALL: usize = 40;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Comparison {
    pub metric: String,
    /// Indices into `results`. The ratio is the first over the second.
    pub case: usize,
    pub against: usize,
    /// In most of the repeats, the two took turns in short slices.
    pub paired: bool,
    pub ratio: Ratio,
    pub verdict: Verdict,
    /// The pairs of fresh labs that it comes from.
    pub repeats: usize,
    /// About how many more would settle it, if it is not settled and a run can have that many.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub more_repeats: Option<u32>,
    /// One of its figures is an estimate.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub estimated: bool,
}

impl Comparison {
    pub fn more_is_better(&self) -> bool {
        // Only a search's rates have names of their own.
        self.metric.parse().map_or(true, |id: MetricId| id.kind().more_is_better)
    }

    /// Whether the machine's speed bears on it, so that it gains by being paired.
    pub fn may_drift(&self) -> bool {
        self.metric.parse() != Ok(MetricId::InstructionsPerPacket)
    }

    /// The same, seen from the other case.
    pub fn inverse(&self) -> Comparison {
        let verdict = match self.verdict {
            Verdict::More => Verdict::Less,
            Verdict::Less => Verdict::More,
            other @ (Verdict::Same | Verdict::Undecided) => other,
        };
        Comparison {
            case: self.against,
            against: self.case,
            ratio: self.ratio.inverse(),
            verdict,
            ..self.clone()
        }
    }
}

/// The metrics that a case is compared by, each with what people call it. The first that gives a comparison decides.
pub fn compared_metrics(case: &Settings) -> Vec<(String, MetricId, &'static str)> {
    let Some(test) = value_of(case, "test").and_then(|name| name.parse::<Test>().ok()) else {
        return Vec::new();
    };
    let own = test.headlines.iter().map(|&(id, what)| (id.to_string(), id, what));
    let goals = value_of(case, "loss_goals").unwrap_or_default();
    let rates = goal_parts(goals.starts_with("0%")).take(goals.split('+').count());
    let rates = rates.map(|goal| (MetricId::Pps.name_in(&goal), MetricId::Pps, "throughput"));
    match test {
        Test::Ndr => rates.collect(),
        _ if test.searches => own.chain(rates.take(1)).collect(),
        _ => own.collect(),
    }
}

/// Two cases that are compared, by their indices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair {
    pub case: usize,
    pub against: usize,
    /// The number of pairs whose intervals must all hold together.
    pub family: usize,
}

/// The figures of the two cases' sound repeats, each with its repeat, matched by their repeats as far as possible.
fn matched(cases: [&CaseResult; 2], metric: &str) -> Option<Vec<[(usize, Figure); 2]>> {
    let [own, other] = cases.map(|case| {
        let metric = case.metrics.get(metric).filter(|_| !case.is_spoilt())?;
        Some(metric.repeats().zip(metric.figures()).collect::<Vec<_>>())
    });
    let (mut all, mut unmatched, mut other) = (Vec::new(), Vec::new(), other?);
    for sample in own? {
        match other.iter().position(|other| other.0 == sample.0) {
            Some(nth) => all.push([sample, other.remove(nth)]),
            None => unmatched.push(sample),
        }
    }
    all.extend(unmatched.into_iter().zip(other).map(<[_; 2]>::from));
    Some(all)
}

impl Pair {
    /// With a baseline each case is compared with its own, and without one with every other of its group. The bare
    /// wire is only a reference, unless it is the baseline. A gate has one outcome, so all its pairs are one family.
    pub fn all(cases: &[&Settings], baseline: Option<&Baseline>, is_gated: bool) -> Vec<Pair> {
        let is_wire = |&index: &usize| {
            value_of(cases[index], "datapath")
                .is_some_and(|name| name.parse() == Ok(DatapathId::None))
        };
        let of_group = |mut group: Vec<usize>| {
            group.retain(|&index| !compared_metrics(cases[index]).is_empty());
            let pairs: Vec<[usize; 2]> = match baseline {
                Some(baseline) => {
                    let bases: Vec<usize> =
                        group.iter().copied().filter(|&index| baseline.is(cases[index])).collect();
                    let base = |case: usize| {
                        bases.iter().find(|&&base| baseline.is_base_of(cases[base], cases[case]))
                    };
                    group.iter().filter_map(|&case| Some([case, *base(case)?])).collect()
                }
                None => {
                    group.retain(|index| !is_wire(index));
                    let firsts = if group.len() > MOST_ALL_WITH_ALL { 1 } else { group.len() };
                    let with_later = |nth: usize| {
                        group[nth + 1..].iter().map(|&case| [case, group[nth]]).collect::<Vec<_>>()
                    };
                    (0..firsts).flat_map(with_later).collect()
                }
            };
            let family = pairs.len();
            pairs.into_iter().map(move |[case, against]| Pair { case, against, family })
        };
        let all: Vec<Pair> = groups(cases, baseline).into_iter().flat_map(of_group).collect();
        all.iter()
            .map(|&pair| Pair { family: if is_gated { all.len() } else { pair.family }, ..pair })
            .collect()
    }

    /// `cases` are its own two. `None` if their figures give no ratio.
    pub fn compare(self, cases: [&CaseResult; 2], metric: &str, aim: &Aim) -> Option<Comparison> {
        // Programs that do different things to the frames have not done the same job.
        if cases[0].other_mode(&cases[1].observed, &["xdp_verdicts"]).is_some() {
            return None;
        }
        let matched = matched(cases, metric)?;
        let samples = Samples::of(
            &matched.iter().map(|pair| pair.map(|sample| sample.1)).collect::<Vec<_>>(),
        )?;
        let ran_to_the_end =
            cases.iter().all(|case| Some(case.repeats_done() as u32) == aim.last_repeat);
        let look = match (aim.may_stop_early, ran_to_the_end) {
            (false, _) => Look::Only,
            (true, false) => Look::Early,
            (true, true) => Look::Last,
        };
        let (risk, took_turns) = (look.risk(self.family), |pair: &&[(usize, Figure); 2]| {
            let [own, other] = [0, 1].map(|nth| cases[nth].round_of(pair[nth].0));
            own.is_some() && own == other
        });
        let ratio = samples.ratio(risk);
        let mut comparison = Comparison {
            metric: metric.into(),
            case: self.case,
            against: self.against,
            paired: 2 * matched.iter().filter(took_turns).count() > matched.len(),
            ratio,
            verdict: ratio.verdict(aim.precision),
            repeats: samples.count,
            more_repeats: None,
            estimated: cases.iter().any(|case| case.metrics[metric].estimated),
        };
        let more_is_better = comparison.more_is_better();
        let is_settled = |ratio| aim.is_met_by(ratio, more_is_better);
        comparison.more_repeats =
            if is_settled(ratio) { None } else { samples.repeats_until(risk, is_settled) };
        Some(comparison)
    }

    /// The comparison that decides.
    pub fn main(self, cases: [&CaseResult; 2], aim: &Aim) -> Option<Comparison> {
        compared_metrics(&cases[0].case)
            .iter()
            .find_map(|(metric, ..)| self.compare(cases, metric, aim))
    }

    /// Whether another repeat of both could bring it nearer to what the run wants to know.
    pub fn wants_more(self, cases: [&CaseResult; 2], aim: &Aim) -> bool {
        let sound = cases.map(|case| case.sound_repeats().len());
        cases.iter().all(|case| case.status == Status::Ok)
            && match self.main(cases, aim) {
                Some(comparison) => !aim.is_met_by(comparison.ratio, comparison.more_is_better()),
                None => (1..FEWEST_REPEATS).contains(&sound[0].min(sound[1])),
            }
    }
}

impl Results {
    /// The run's own, or else that of its gate.
    pub fn chosen_baseline(&self) -> Option<Baseline> {
        let cases: Vec<&Settings> = self.results.iter().map(|result| &result.case).collect();
        match &self.baseline {
            Some(text) => Baseline::among(text, &cases).ok(),
            None => self.aim.gate.and_then(|_| Baseline::first_swept(&cases)),
        }
    }

    pub fn pairs(&self, baseline: Option<&Baseline>) -> Vec<Pair> {
        let cases: Vec<&Settings> = self.results.iter().map(|result| &result.case).collect();
        Pair::all(&cases, baseline, self.aim.gate.is_some())
    }

    pub fn cases_of(&self, pair: Pair) -> [&CaseResult; 2] {
        [&self.results[pair.case], &self.results[pair.against]]
    }

    pub fn comparisons_with(&self, baseline: Option<&Baseline>) -> Vec<Comparison> {
        let of_pair = |pair: Pair| {
            let cases = self.cases_of(pair);
            let metrics = compared_metrics(&cases[0].case).into_iter();
            metrics.filter_map(move |(metric, ..)| pair.compare(cases, &metric, &self.aim))
        };
        self.pairs(baseline).into_iter().flat_map(of_pair).collect()
    }

    /// Works out `comparisons` and `gate` from the cases.
    pub fn compared(mut self) -> Results {
        self.comparisons = self.comparisons_with(self.chosen_baseline().as_ref());
        self.gate = self.judge();
        self
    }
}
