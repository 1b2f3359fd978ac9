//! The cases of a run, and which of them are measured together.

use std::collections::{BTreeMap, HashMap, HashSet};

use hopbench_model::compare::{Baseline, Pair, compared_metrics, groups};
use hopbench_model::plan::{Case, Floor, Settings};

pub struct Agenda {
    /// Those that were asked for, then the floors that they lack, and then the twins of a gate's baselines.
    pub cases: Vec<Case>,
    pub(super) first_twin: usize,
    /// For each case that was asked for, those that may give it its floor.
    pub(super) floors: Vec<Vec<usize>>,
    pub(super) pairs: Vec<Pair>,
    /// The twin of each baseline.
    pub(super) twins: BTreeMap<usize, usize>,
    /// Every case is in one round, whose cases take turns.
    pub(super) rounds: Vec<Vec<usize>>,
}

/// A group is one round. With a baseline, each case that others are compared with has a round of its own with them.
fn rounds(cases: &[&Settings], baseline: Option<&Baseline>, pairs: &[Pair]) -> Vec<Vec<usize>> {
    let bases: HashMap<usize, usize> = pairs
        .iter()
        .filter(|_| baseline.is_some())
        .flat_map(|pair| [(pair.case, pair.against), (pair.against, pair.against)])
        .collect();
    let split = |group: Vec<usize>| {
        let mut rounds = BTreeMap::<_, Vec<usize>>::new();
        for case in group {
            let key = if compared_metrics(cases[case]).is_empty() {
                Some(case)
            } else {
                bases.get(&case).copied()
            };
            rounds.entry(key).or_default().push(case);
        }
        rounds.into_values()
    };
    groups(cases, baseline).into_iter().flat_map(split).collect()
}

impl Agenda {
    pub fn new(mut cases: Vec<Case>, baseline: Option<&Baseline>, is_gated: bool) -> Agenda {
        let settings: Vec<Settings> = cases.iter().map(Case::settings).collect();
        let settings: Vec<&Settings> = settings.iter().collect();
        let pairs = Pair::all(&settings, baseline, is_gated);
        let mut rounds = rounds(&settings, baseline, &pairs);

        // A floor is paired with its cases too, so each round has its own.
        let mut floors = vec![Vec::new(); cases.len()];
        for round in &mut rounds {
            for case in round.clone() {
                for floor in cases[case].floors() {
                    let known = round.iter().copied().find(|&other| cases[other] == floor);
                    floors[case].push(known.unwrap_or(cases.len()));
                    if known.is_none() {
                        round.push(cases.len());
                        cases.push(floor);
                    }
                }
            }
        }
        let (first_twin, mut twins) = (cases.len(), BTreeMap::new());
        let bases: HashSet<usize> =
            pairs.iter().filter(|_| is_gated).map(|pair| pair.against).collect();
        for round in &mut rounds {
            if let Some(&base) = round.iter().find(|case| bases.contains(case)) {
                twins.insert(base, cases.len());
                round.push(cases.len());
                cases.push(cases[base].clone());
            }
        }
        Agenda { cases, first_twin, floors, pairs, twins, rounds }
    }

    pub fn asked(&self) -> &[Case] {
        &self.cases[..self.floors.len()]
    }

    pub fn has_pairs(&self) -> bool {
        !self.pairs.is_empty()
    }

    /// Where a case's commands, logs and raw counters go.
    pub(super) fn folder_of(&self, index: usize) -> String {
        let Case { setup, test, .. } = &self.cases[index];
        let ending = match setup.floor {
            _ if index >= self.first_twin => "-twin",
            Floor::Skb => "-skb",
            Floor::Xdp => "",
        };
        format!("cases/{:02}-{}-{test}{ending}", index + 1, setup.datapath)
    }
}
