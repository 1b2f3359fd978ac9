//! The machine was ours. `measuring` has the case of a busy CPU.

use std::time::Duration;

use rustix::process::Signal;

use super::*;

crate::tests![
    a_trial_that_was_stopped_is_run_again,
    a_tester_that_is_rationed_fails_its_case,
    a_repeat_beside_another_run_is_made_up_for
];

fn stop_for(pid: i32, time: Duration) {
    signal(pid, Signal::STOP);
    std::thread::sleep(time);
    signal(pid, Signal::CONT);
}

fn a_trial_that_was_stopped_is_run_again() {
    for (datapath, test, stopped) in [
        ("testpmd", "max", None),
        ("bridge", "tcp-rr", None),
        ("ovs-afxdp", "max", Some("ovs-vswitchd")),
    ] {
        let run = Hopbench::start(&format!(
            "run --repeat 1 --datapath {datapath} --test {test} --duration 3s"
        ));
        run.wait_for_trial(&format!("{datapath} {test}"));
        stop_for(
            stopped.map_or(run.pid(), |name| run.wait_for_descendant(name).pid),
            Duration::from_secs(2),
        );
        let case = &run.exits(0).cases()[0];
        assert!(
            was_run_again(case, "paused") && !has_fault(result_trial(case), "paused"),
            "{case}"
        );
    }
}

/// As under a container's CPU limit: many pauses, and none of them long.
fn a_tester_that_is_rationed_fails_its_case() {
    let run = Hopbench::start("run --repeat 1 --datapath xdp --test max");
    wait_for("its end", || {
        stop_for(run.pid(), Duration::from_millis(20));
        run.output().contains("Results:").then_some(())
    });
    // The host's own work may be what the last try is blamed on.
    let run = run.exits(1);
    assert_says(&run, "the machine check still failed");
    assert!(was_run_again(&run.cases()[0], "paused"), "{}", run.output());
}

fn a_repeat_beside_another_run_is_made_up_for() {
    let placement = hopbench_host::placement::choose(&Default::default()).unwrap();
    let other = hopbench_host::other_runs::RunMarker::announce(&placement).unwrap();
    let run = Hopbench::start("run --datapath testpmd --test cost --rate 20kpps");
    wait_for("the second repeat", || run.errors().contains("repeat 2").then_some(()));
    drop(other);
    let run = run.exits(0);
    let cost = &run.cases()[0]["metrics"]["cpu_ns_per_packet"];
    assert_eq!(
        (items(&cost["samples"]).len(), &cost["missing_repeats"][0]),
        (3, &1.into()),
        "{}",
        run.output()
    );
    assert_says(&run, "another hopbench run");
    assert_says(&run, "testpmd costs");
}
