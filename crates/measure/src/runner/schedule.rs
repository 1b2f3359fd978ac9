//! The order in which a run builds labs and measures cases in them. The runner follows it, `--dry-run` prints it,
//! and the time estimates add it up.

use std::time::Duration;

use hopbench_lab::devices::FarEnd;
use hopbench_model::plan::{self, Case};

use super::records::Records;
use crate::method;

/// One repeat of one case.
#[derive(Clone, Copy)]
pub struct Turn {
    /// Its index in the agenda.
    pub case: usize,
    pub far_end: FarEnd,
    pub expected: Duration,
}

/// One fresh lab, and the cases that are measured in it.
pub struct Visit {
    pub repeat: u32,
    /// About how long the lab takes to build and remove.
    pub building: Duration,
    pub turns: Vec<Turn>,
}

impl Visit {
    pub fn expected_time(&self) -> Duration {
        self.building + self.turns.iter().map(|turn| turn.expected).sum::<Duration>()
    }
}

fn building_time(case: &Case) -> Duration {
    let datapath = case.setup.datapath.start_up_ms;
    // A NIC's link takes seconds to come up, and again when it is given back.
    let is_real = case.setup.testbed.as_ref().map(|testbed| !testbed.tester_ports[0].is_veth());
    let datapath = datapath + is_real.map_or(0, |is_real| if is_real { 8000 } else { 1000 });
    let guests = case.setup.guests.and_then(|guests| guests.vm.map(|_| u64::from(guests.count)));
    Duration::from_millis(datapath + 8000 * guests.unwrap_or(0))
}

/// The visits that `records` still lack.
///
/// Each repeat goes through all the labs before the next begins, so that a drift in the host's speed falls on every
/// case alike.
pub fn schedule(cases: &[Case], records: &Records) -> Vec<Visit> {
    let turn = |&case: &usize| Turn {
        case,
        far_end: FarEnd::for_test(cases[case].test),
        expected: method::expected_time(&cases[case]),
    };
    let labs: Vec<Vec<Turn>> =
        plan::labs(cases).iter().map(|lab| lab.iter().map(turn).collect()).collect();
    let mut visits = Vec::new();
    for repeat in 1..=records.run.repeats + Records::MOST_MADE_UP {
        for lab in &labs {
            let turns: Vec<Turn> =
                lab.iter().copied().filter(|turn| records.needs(turn.case, repeat)).collect();
            if !turns.is_empty() {
                visits.push(Visit { repeat, building: building_time(&cases[lab[0].case]), turns });
            }
        }
    }
    visits
}
