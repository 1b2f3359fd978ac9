//! Several labs that are up at once, driven through the crates.

use hopbench_host::placement::{self, Asked};
use hopbench_lab::devices::FarEnd;
use hopbench_lab::side;
use hopbench_measure::method::{Manner, TrialSpec};
use hopbench_measure::tester::Tester;
use hopbench_model::plan::{DatapathId, Plan};
use hopbench_traffic::{Pace, Schedule};

crate::tests![two_labs_take_turns_slice_by_slice];

/// A lab starts its datapath's side from the running program, which here is the test's.
pub fn play_the_side_if_asked() {
    let outcome = match std::env::args().nth(1).as_deref() {
        Some(side::SERVE_COMMAND) => side::serve(),
        Some(side::INIT_COMMAND) => side::hold_pid_namespace(),
        _ => return,
    };
    std::process::exit(outcome.is_err().into());
}

fn two_labs_take_turns_slice_by_slice() {
    let placement = placement::choose(&Asked::default()).unwrap();
    let mut labs =
        [(DatapathId::Bridge, 300), (DatapathId::Route, 200)].map(|(datapath, frames)| {
            let setup = Plan::of(&format!("datapath={datapath}")).first_case().unwrap().setup;
            let mut tester = Tester::new(&setup, &placement).unwrap();
            tester.connect().unwrap();
            tester.lab.place_far_end(FarEnd::Batched).unwrap();
            let schedule =
                Schedule { pace: Some(Pace::smooth(20_000)), duration: None, count: Some(frames) };
            let manner =
                if datapath == DatapathId::Bridge { Manner::Gentle } else { Manner::Plain };
            (tester, TrialSpec { manner, ..TrialSpec::gentle(setup.traffic(), schedule) }, frames)
        });
    let mut open = labs
        .each_mut()
        .map(|(tester, spec, frames)| (tester.begin(spec).unwrap(), spec.schedule, *frames));
    for _ in 0..10 {
        for (trial, schedule, _) in &mut open {
            trial.slice(*schedule).unwrap();
        }
    }
    for (trial, schedule, frames) in open {
        let (trial, _) = trial.finish().unwrap();
        let ledger = &trial.ledger;
        assert_eq!([ledger.offered, ledger.received], [10 * frames; 2]);
        assert_eq!(
            (ledger.duplicated, ledger.reordered, ledger.foreign, ledger.unattributed),
            (0, 0, 0, 0)
        );
        assert!(trial.duration_ns >= 10 * schedule.due_to_take(frames));
        // Each lab has only its own receive thread, though both ran on one CPU.
        let receiving = trial.cpu.threads.iter().filter(|thread| thread.name.starts_with("napi/"));
        assert_eq!(receiving.count(), 1, "{:?}", trial.cpu);
    }
}
