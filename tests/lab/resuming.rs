//! `--resume`.

use std::fs;

use rustix::process::Signal;

use crate::support::*;

crate::tests![a_killed_run_is_finished_without_redoing_a_case];

fn a_killed_run_is_finished_without_redoing_a_case() {
    let flags =
        "--datapath none,xdp --test max,cost --duration 1s --repeat 2 --label kept --size 128";
    let mut first = Hopbench::start(&format!("run {flags}"));
    first.wait_for_trial("xdp cost, repeat 1");
    let folder = first.results_folder().display().to_string();
    let too_soon = Hopbench::start(&format!("run --resume {folder}")).exits(2);
    assert!(too_soon.errors().contains("still writing"), "{}", too_soon.errors());
    signal(first.pid(), Signal::KILL);
    first.wait();
    let before = first.results();
    assert_eq!(before["complete"], false);

    let other = Hopbench::start(&format!("run --resume {folder} --size 64")).exits(2);
    assert!(other.errors().contains("do not give its cases/01-none-max"), "{}", other.errors());
    Hopbench::start(&format!("run --resume {folder} --datapath none")).exits(2);
    // A host that can no longer build the lab loses none of its figures.
    Hopbench::start_among(&Programs::only(&[]), &format!("run --resume {folder} --repeat 1"))
        .wait();
    assert!(items(&first.results()["results"]).starts_with(&items(&before["results"])[..2]));
    fs::write(format!("{folder}/results.json"), before.to_string()).unwrap();

    let second = Hopbench::start(&format!("run --resume {folder}")).exits(0);
    assert!(!second.errors().contains("none max, repeat 1"), "{}", second.errors());
    let after = first.results();
    assert_eq!(
        (&after["complete"], &after["label"], items(&after["results"]).len()),
        (&true.into(), &"kept".into(), 4)
    );
    for case in items(&after["results"]) {
        assert_eq!(items(&case["metrics"]["pps"]["samples"]).len(), 2, "{case}");
    }
    for (old, new) in items(&before["results"]).iter().zip(items(&after["results"])).take(2) {
        assert!(items(&new["trials"]).starts_with(items(&old["trials"])));
    }
    assert_eq!(after["results"][0]["metrics"]["pps"]["bound"], "at-least");

    // With nothing left to do, all that was stored comes back as it was.
    Hopbench::start(&format!("run {flags} --out {folder} --resume")).exits(0);
    assert_eq!(first.results(), after);
}
