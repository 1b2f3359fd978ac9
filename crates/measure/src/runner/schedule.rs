//! The order in which a run builds labs and measures cases in them. The runner follows it, `--dry-run` prints it,
//! and the time estimates add it up.

use std::collections::BTreeMap;
use std::time::Duration;

use hopbench_lab::blueprint::Blueprint;
use hopbench_lab::vm::lab_machine::MEGABYTES_FOR_LABS;
use hopbench_model::placement::Placement;
use hopbench_model::plan::lab_vm::LabVm;
use hopbench_model::plan::{Case, DatapathId};
use procfs::{Current, Meminfo};
use serde::{Deserialize, Serialize};

use super::agenda::Agenda;
use crate::method;

/// With more labs than this, a round would take too long for a drift to cancel in it.
const MOST_LABS: usize = 12;

/// One repeat of one case.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    /// Its index in the agenda.
    pub case: usize,
    /// Its lab, by the first case that is measured in that.
    pub lab: usize,
}

/// Fresh labs that are up at once, and the rounds that are measured in them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Visit {
    /// The cases of a round each have a lab of their own, and take turns.
    pub rounds: Vec<Vec<Turn>>,
}

/// About how long a lab takes to build and remove.
pub(super) fn building_time(case: &Case) -> Duration {
    let datapath = case.setup.datapath.start_up_ms;
    // A NIC's link takes seconds to come up, and again when it is given back.
    let is_real = case.setup.testbed.as_ref().map(|testbed| !testbed.tester_ports[0].is_veth());
    let datapath = datapath + is_real.map_or(0, |is_real| if is_real { 8000 } else { 1000 });
    let guests = case.setup.guests.and_then(|guests| guests.vm.map(|_| u64::from(guests.count)));
    let emulation = case.setup.lab_vm.as_ref().map_or(0, |_| 5000);
    Duration::from_millis(datapath + emulation + 8000 * guests.unwrap_or(0))
}

impl Visit {
    pub fn turns(&self) -> impl Iterator<Item = Turn> {
        self.rounds.iter().flatten().copied()
    }

    /// In the order in which they are first used.
    pub fn labs(&self) -> Vec<usize> {
        self.turns().fold(Vec::new(), |mut labs, turn| {
            labs.extend((!labs.contains(&turn.lab)).then_some(turn.lab));
            labs
        })
    }

    /// The same, with only those turns. `None` if none is left.
    pub fn only(&self, is_kept: impl Fn(Turn) -> bool) -> Option<Visit> {
        let rounds = self
            .rounds
            .iter()
            .map(|round| round.iter().copied().filter(|&turn| is_kept(turn)).collect());
        let rounds: Vec<Vec<Turn>> = rounds.filter(|round: &Vec<Turn>| !round.is_empty()).collect();
        (!rounds.is_empty()).then_some(Visit { rounds })
    }

    pub fn expected_time(&self, cases: &[Case]) -> Duration {
        let building = self.labs().into_iter().map(|lab| building_time(&cases[lab]));
        building.chain(self.turns().map(|turn| method::expected_time(&cases[turn.case]))).sum()
    }

    /// The machine that all its labs are in.
    pub fn lab_vm<'a>(&self, cases: &'a [Case]) -> Option<&'a LabVm> {
        cases[self.turns().next()?.lab].setup.lab_vm.as_ref()
    }

    /// A part for each machine that its labs are in.
    fn by_machine(self, cases: &[Case]) -> Vec<Visit> {
        let (mut parts, mut rest) = (Vec::new(), Some(self));
        while let Some(visit) = rest {
            let is_first =
                |turn: Turn| cases[turn.lab].setup.lab_vm.as_ref() == visit.lab_vm(cases);
            parts.extend(visit.only(is_first));
            rest = visit.only(|turn| !is_first(turn));
        }
        parts
    }

    /// Splits it until the labs of each part can be up at once, in that much memory.
    fn fitted(self, cases: &[Case], placement: &Placement, megabytes: u64) -> Vec<Visit> {
        let mut labs = self.labs();
        if labs.len() == 1 {
            return vec![self];
        }
        let megabytes = self.lab_vm(cases).map_or(megabytes, |_| MEGABYTES_FOR_LABS.min(megabytes));
        labs.sort_by_key(|&lab| cases[lab].setup.datapath != DatapathId::None);
        let (mut parts, mut left) = (Vec::<Vec<usize>>::new(), 0);
        for lab in labs {
            let setup = &cases[lab].setup;
            let needs = if setup.needs_the_host() {
                u64::MAX
            } else {
                Blueprint::new(setup, placement).megabytes()
            };
            match parts.last_mut() {
                Some(part) if needs <= left && part.len() < MOST_LABS => part.push(lab),
                _ => {
                    parts.push(vec![lab]);
                    left = megabytes;
                }
            }
            left = left.saturating_sub(needs);
        }
        parts.iter().filter_map(|part| self.only(|turn| part.contains(&turn.lab))).collect()
    }
}

/// Gives each case of a round a lab: the first of `labs` that has its set-up and is still free, or else a new one.
fn place(round: &[usize], cases: &[Case], labs: &mut Vec<usize>, turns: &mut Vec<Turn>) {
    for &case in round {
        let is_free = |lab: usize| turns.iter().all(|turn| turn.lab != lab);
        let known =
            labs.iter().copied().find(|&lab| cases[lab].setup == cases[case].setup && is_free(lab));
        labs.extend(known.is_none().then_some(case));
        turns.push(Turn { case, lab: known.unwrap_or(case) });
    }
}

fn visits_within(agenda: &Agenda, placement: &Placement, megabytes: u64) -> Vec<Visit> {
    let (cases, is_floor) =
        (&agenda.cases, |case: &usize| (agenda.asked().len()..agenda.first_twin).contains(case));
    // Rounds that have a lab in common are in one visit. Each lab leads to the one that stands for its visit.
    let (mut labs, mut leads_to, mut rounds) =
        (Vec::new(), (0..cases.len()).collect::<Vec<_>>(), Vec::new());
    let root = |leads_to: &[usize], lab: usize| {
        std::iter::successors(Some(lab), |&lab| Some(leads_to[lab]).filter(|&next| next != lab))
            .last()
            .unwrap_or(lab)
    };
    for round in &agenda.rounds {
        let ((floors, others), mut turns): ((Vec<_>, Vec<_>), _) =
            (round.iter().copied().partition(is_floor), Vec::new());
        place(&others, cases, &mut labs, &mut turns);
        let roots: Vec<usize> = turns.iter().map(|turn| root(&leads_to, turn.lab)).collect();
        let first = roots.iter().copied().min().expect("a round has a case");
        roots.into_iter().for_each(|lab| leads_to[lab] = first);
        rounds.push((turns, floors));
    }
    let mut by_visit = BTreeMap::<usize, Vec<_>>::new();
    for round in rounds {
        by_visit.entry(root(&leads_to, round.0[0].lab)).or_default().push(round);
    }

    let visit = |mut rounds: Vec<(Vec<Turn>, Vec<usize>)>| {
        let mut labs: Vec<usize> =
            rounds.iter().flat_map(|round| &round.0).map(|turn| turn.lab).collect();
        for (turns, floors) in &mut rounds {
            place(floors, cases, &mut labs, turns);
            turns.sort_by_key(|turn| cases[turn.case].setup.datapath != DatapathId::None);
        }
        // The tests that overload come last, so that no gentler one meets what they left behind.
        rounds.sort_by_key(|round| {
            (!cases[round.0[0].case].test.takes_rate, round.0.iter().map(|turn| turn.case).min())
        });
        Visit { rounds: rounds.into_iter().map(|round| round.0).collect() }
            .by_machine(cases)
            .into_iter()
            .flat_map(move |part| part.fitted(cases, placement, megabytes))
    };
    let mut visits: Vec<Visit> = by_visit.into_values().flat_map(visit).collect();
    // The bare wire's come first, so that the lab that `--hold` keeps is a datapath's.
    visits.sort_by_key(|visit| {
        visit.turns().any(|turn| cases[turn.case].setup.datapath != DatapathId::None)
    });
    visits
}

/// The visits of one repeat. Each repeat goes through all of them before the next begins, so that a drift in the host's
/// speed falls alike on cases that cannot be up at once. Labs take up to half of the memory that is free.
pub fn visits(agenda: &Agenda, placement: &Placement) -> Vec<Visit> {
    let free = Meminfo::current().ok().and_then(|memory| memory.mem_available).unwrap_or(0);
    visits_within(agenda, placement, free / 2_000_000)
}

#[cfg(test)]
mod tests {
    use hopbench_host::placement::{Asked, choose};
    use hopbench_model::compare::Baseline;
    use hopbench_model::plan::Plan;

    use super::*;

    /// Each visit's rounds, with each case as its folder's name.
    fn spelt(plan: &str, gate: Option<&str>, megabytes: u64) -> Vec<String> {
        let baseline =
            gate.map(|value| Baseline { setting: "datapath".into(), value: value.into() });
        let agenda =
            Agenda::new(Plan::of(plan).expand().unwrap().cases, baseline.as_ref(), gate.is_some());
        let round = |round: &Vec<Turn>| {
            round
                .iter()
                .map(|turn| agenda.folder_of(turn.case)[9..].to_owned())
                .collect::<Vec<_>>()
                .join(" ")
        };
        let visit = |visit: &Visit| {
            format!(
                "{}: {}",
                visit.labs().len(),
                visit.rounds.iter().map(round).collect::<Vec<_>>().join(", ")
            )
        };
        visits_within(&agenda, &choose(&Asked::default()).unwrap(), megabytes)
            .iter()
            .map(visit)
            .collect()
    }

    #[test]
    fn what_is_compared_takes_turns_with_its_floors_and_tests_share_labs() {
        let each = "4: none-cost-skb none-cost bridge-cost xdp-cost, bridge-max xdp-max";
        assert_eq!(spelt("datapath=bridge,xdp test=max,cost size=64,128", None, 10_000), [each; 2]);
    }

    #[test]
    fn a_gate_s_baseline_has_a_twin_in_a_lab_of_its_own() {
        assert_eq!(
            spelt("datapath=bridge,xdp test=max", Some("xdp"), 10_000),
            ["3: bridge-max xdp-max xdp-max-twin"]
        );
    }

    #[test]
    fn labs_that_do_not_fit_or_have_real_guests_go_one_after_the_other() {
        assert_eq!(
            spelt("datapath=bridge,route,xdp test=max", None, 130),
            ["2: bridge-max route-max", "1: xdp-max"]
        );
        let with_guests =
            spelt("datapath=ovs-dpdk,testpmd topology=pvp guest=testpmd test=max", None, 10_000);
        assert_eq!(with_guests, ["1: ovs-dpdk-max", "1: testpmd-max"]);
    }
}
