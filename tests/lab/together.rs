//! Several labs that are up at once, driven through the crates.

use hopbench_host::placement::{self, Asked};
use hopbench_lab::devices::FarEnd;
use hopbench_lab::side;
use hopbench_measure::method::{Bench, TrialSpec};
use hopbench_measure::tester::Tester;
use hopbench_model::plan::{DatapathId, Plan};
use hopbench_traffic::{Pace, Schedule};

crate::tests![two_labs_stay_up_and_take_turns];

/// A lab starts its datapath's side from the running program, which here is the test's.
pub fn play_the_side_if_asked() {
    let outcome = match std::env::args().nth(1).as_deref() {
        Some(side::SERVE_COMMAND) => side::serve(),
        Some(side::INIT_COMMAND) => side::hold_pid_namespace(),
        _ => return,
    };
    std::process::exit(outcome.is_err().into());
}

fn two_labs_stay_up_and_take_turns() {
    let placement = placement::choose(&Asked::default()).unwrap();
    let mut labs =
        [(DatapathId::Bridge, 300), (DatapathId::Route, 500)].map(|(datapath, frames)| {
            let setup = Plan::of(&format!("datapath={datapath}")).first_case().unwrap().setup;
            let mut tester = Tester::new(&setup, &placement).unwrap();
            tester.connect().unwrap();
            tester.lab.place_far_end(FarEnd::Batched).unwrap();
            let schedule =
                Schedule { pace: Some(Pace::smooth(20_000)), duration: None, count: Some(frames) };
            (tester, TrialSpec::gentle(setup.traffic(), schedule), frames)
        });
    for _ in 0..3 {
        for (tester, spec, frames) in &mut labs {
            let ledger = tester.run(spec).unwrap().ledger;
            assert_eq!(
                (ledger.offered, ledger.received, ledger.foreign, ledger.unattributed),
                (*frames, *frames, 0, 0)
            );
        }
    }
}
