//! What a run keeps, whatever happens to it, and how much that takes.

use std::fs;

use rustix::process::Signal;

use crate::hosts::shell_here;
use crate::support::*;

crate::tests![
    nohup_protects_a_run,
    a_full_disk_leaves_nothing_in_the_way,
    a_long_sweep_appends_its_repeats_and_loses_none_to_a_kill,
    a_command_s_output_is_bounded_everywhere,
];

fn nohup_protects_a_run() {
    let run = Hopbench::start_with(
        "nohup",
        &format!("{BINARY} run --datapath xdp --test latency --duration 3s --repeat 1"),
        |_| (),
    );
    run.wait_for_trial("xdp latency");
    for pid in run.descendants().iter().map(|process| process.pid).chain([run.pid()]) {
        signal(pid, Signal::HUP);
    }
    assert_eq!(run.exits(0).cases()[0]["status"], "ok");
}

fn a_full_disk_leaves_nothing_in_the_way() {
    let run = format!("{BINARY} run --datapath none --test verify --count 100 --repeat 1");
    // With room for nothing, and for the plan alone.
    let seen = shell_here(&format!(
        "mount -t tmpfs -o size=1m tmpfs /mnt && cd /mnt || exit
        for room in 0 4096; do
            head -c $((1048576 - room)) /dev/zero >filler
            {run} --out new/results 2>&1 | grep -c 'No space left'
            {run} 2>/dev/null || ls -A
        done
        rm filler && {run} --out new/results >/dev/null"
    ));
    assert_eq!(seen, "1\nfiller\n1\nfiller\n");
}

fn a_long_sweep_appends_its_repeats_and_loses_none_to_a_kill() {
    const CASES: usize = 240;
    let rates: Vec<String> = (0..CASES).map(|nth| (100_000 + nth).to_string()).collect();
    let flags =
        format!("--datapath none --test latency --count 10 --repeat 1 --rate {}", rates.join(","));
    let mut run = Hopbench::start(&format!("run {flags}"));
    let folder =
        wait_for("the folder", || Some(run.folder.path().read_dir().ok()?.next()?.ok()?.path()));
    let updates = || {
        fs::read_to_string(folder.join("updates.jsonl")).unwrap_or_default().matches('\n').count()
    };
    wait_for("updates", || (updates() >= 3 || !run.output().is_empty()).then_some(()));
    signal(run.pid(), Signal::KILL);
    run.wait();
    assert!(updates() >= 3);
    // On a busy host a case of ten frames may get no figure.
    let timed =
        |file| fs::read_to_string(folder.join(file)).unwrap().matches("\"latency_p50_ns\"").count();
    let (stored, appended) = (timed("results.json"), timed("updates.jsonl"));

    // As if it had been killed in the middle of a line.
    let file = folder.join("updates.jsonl");
    fs::write(&file, fs::read_to_string(&file).unwrap() + "{\"is_fl").unwrap();
    let folder = folder.display();
    let report = Hopbench::start(&format!("report {folder} --out all.csv")).exits(0);
    let rows = fs::read_to_string(report.folder.path().join("all.csv")).unwrap();
    assert_eq!(rows.matches(",latency_p50_ns,").count(), stored + appended);

    Hopbench::start(&format!("run --resume {folder}")).exits(0);
    let cases = run.cases();
    assert!(cases.len() == CASES && !file.exists());
    assert!(cases.iter().all(|case| items(&case["limited_by_repeat"]).len() == 1));
    let pps = |case: &serde_json::Value| number(&result_trial(case)["asked_pps"]);
    assert!(cases.windows(2).all(|two| pps(&two[0]) + 1.0 == pps(&two[1])));
}

fn a_command_s_output_is_bounded_everywhere() {
    // What the file behind its output holds is memory.
    let script = "exec 3>&1; echo first; head -c 100M /dev/zero | tr '\\0' x; echo; \
                  echo held $(stat -L -c %s /proc/self/fd/3); exit 1";
    let run = Hopbench::start_command(script, "--test verify --count 10").exits(1);
    assert!(
        run.output().contains("held 0") && run.output().len() < 10_000,
        "{}",
        run.output().len()
    );
    let size = |name| fs::metadata(run.results_folder().join(name)).unwrap().len();
    assert!(size("results.json") < 50_000 && size("report.html") < 50_000);
    let log = fs::read_to_string(
        run.results_folder().join("cases/01-command-verify/repeat-1/command.log"),
    )
    .unwrap();
    assert!(log.starts_with("first\n") && log.ends_with("held 0\n") && log.len() < 1_400_000);
}
