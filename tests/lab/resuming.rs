//! `--resume`.

use std::fs;
use std::path::Path;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

crate::tests![
    a_killed_run_is_finished_without_redoing_a_case,
    a_run_is_not_resumed_on_changed_inputs,
    a_program_that_is_rebuilt_during_a_run_stops_it,
    a_file_that_is_edited_before_its_first_lab_is_no_output,
    an_object_that_a_script_loads_is_known_by_its_tag,
    a_failed_repeat_keeps_the_earlier_ones_and_is_tried_again,
    a_fault_that_verify_found_is_not_tried_again,
    a_repeat_in_another_mode_is_not_mixed_with_the_earlier_ones,
];

/// A command that makes the lab's ports a bridge, and ends.
const BRIDGE: &str = "ip link add br0 up type bridge mcast_snooping 0 && \
    ip link set $HOPBENCH_PORT0 master br0 && ip link set $HOPBENCH_PORT1 master br0";
const BRIEF: &str = "--test latency --count 100";

/// Runs hopbench in a folder of the user's, with one last argument that may have spaces.
fn run_in(folder: &Path, flags: &str, last: &str) -> Hopbench {
    Hopbench::start_with(BINARY, &format!("run {flags}"), |command| {
        command.current_dir(folder).arg(last);
    })
}

/// The first case of the run in `folder`/out.
fn first_case(folder: &Path) -> Value {
    let results: Value =
        serde_json::from_slice(&fs::read(folder.join("out/results.json")).unwrap()).unwrap();
    results["results"][0].clone()
}

fn samples(case: &Value) -> usize {
    case["metrics"]["pps"]["samples"].as_array().map_or(0, Vec::len)
}

fn a_killed_run_is_finished_without_redoing_a_case() {
    let flags =
        "--datapath none,xdp --test max,cost --duration 1s --repeat 2 --label kept --size 128";
    let mut first = Hopbench::start(&format!("run {flags}"));
    first.wait_for_trial("xdp max, repeat 1");
    let folder = first.results_folder().display().to_string();
    let too_soon = Hopbench::start(&format!("run --resume {folder}")).exits(2);
    assert!(too_soon.errors().contains("still writing"), "{}", too_soon.errors());
    signal(first.pid(), Signal::KILL);
    first.wait();
    let before = first.results();
    assert_eq!(before["complete"], false);

    let other = Hopbench::start(&format!("run --resume {folder} --size 64")).exits(2);
    assert!(other.errors().contains("do not give its cases/02-none-cost"), "{}", other.errors());
    Hopbench::start(&format!("run --resume {folder} --datapath none")).exits(2);
    // A host that can no longer build the lab loses none of its figures.
    Hopbench::start_among(&Programs::only(&[]), &format!("run --resume {folder} --repeat 1"))
        .wait();
    let kept = first.results();
    assert!(items(&before["results"]).iter().all(|case| items(&kept["results"]).contains(case)));
    fs::write(format!("{folder}/results.json"), before.to_string()).unwrap();

    let second = Hopbench::start(&format!("run --resume {folder}")).exits(0);
    assert!(!second.errors().contains("xdp cost, repeat 1"), "{}", second.errors());
    let after = first.results();
    assert_eq!(
        (&after["complete"], &after["label"], items(&after["results"]).len()),
        (&true.into(), &"kept".into(), 4)
    );
    for case in items(&after["results"]) {
        assert_eq!(items(&case["metrics"]["pps"]["samples"]).len(), 2, "{case}");
    }
    assert_eq!(items(&before["results"]).len(), 2);
    for old in items(&before["results"]) {
        let new = items(&after["results"]).iter().find(|new| new["case"] == old["case"]).unwrap();
        assert!(items(&new["trials"]).starts_with(items(&old["trials"])));
    }
    assert_eq!(after["results"][0]["metrics"]["pps"]["bound"], "at-least");

    // With nothing left to do, all that was stored comes back as it was.
    Hopbench::start(&format!("run {flags} --out {folder} --resume")).exits(0);
    assert_eq!(first.results(), after);
}

fn a_run_is_not_resumed_on_changed_inputs() {
    let [object, program] = ["examples/forward.bpf.c", "examples/forward.c"].map(Compiled::of);
    for (file, content, flag, value) in [
        (
            "fw.flows",
            b"in_port=port0,actions=port1\n".to_vec(),
            "--datapath ovs-afxdp --rules",
            "fw.flows",
        ),
        ("fw.o", fs::read(object.path()).unwrap(), "--xdp-object", "fw.o"),
        (
            "fw",
            fs::read(program.path()).unwrap(),
            "--command",
            "./fw $HOPBENCH_PORT0 $HOPBENCH_PORT1 >log",
        ),
        ("fw.sh", BRIDGE.into(), "--command", "echo $$ >>log; sh fw.sh"),
    ] {
        let top = tempfile::tempdir().unwrap();
        let folder = top.path().join("it's, here");
        let path = folder.join(file);
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("log"), "from an earlier run").unwrap();
        fs::copy(program.path(), &path).and_then(|_| fs::write(&path, &content)).unwrap();
        run_in(&folder, &format!("{BRIEF} --repeat 1 --out out {flag}"), value).exits(0);

        // It is resumed from another folder.
        let resume = || run_in(top.path(), "--repeat 2 --resume", "it's, here/out");
        fs::write(&path, [&content[..], b"\n#"].concat()).unwrap();
        let errors = resume().exits(2).errors();
        assert!(
            errors.contains(&format!("{file} has changed")) && samples(&first_case(&folder)) == 1,
            "{errors}"
        );

        let copy = errors.split_whitespace().find(|word| word.starts_with("inputs/")).unwrap();
        fs::write(&path, fs::read(folder.join("out").join(copy)).unwrap()).unwrap();
        resume().exits(0);
        assert_eq!(samples(&first_case(&folder)), 2, "{file}");
    }
}

fn a_program_that_is_rebuilt_during_a_run_stops_it() {
    let (folder, program) = (tempfile::tempdir().unwrap(), Compiled::of("examples/forward.c"));
    // The command does not name the program, which is seen only as it runs.
    let script =
        "[ ! -e again ] || echo >>fw; touch again; exec ./fw $HOPBENCH_PORT0 $HOPBENCH_PORT1";
    fs::write(folder.path().join("start.sh"), script).unwrap();
    fs::copy(program.path(), folder.path().join("fw")).unwrap();
    let run =
        run_in(folder.path(), &format!("{BRIEF} --out out --command"), "sh start.sh").exits(2);
    assert!(run.errors().contains("/fw has changed"), "{}", run.errors());
    assert_eq!(samples(&first_case(folder.path())), 1);
}

fn a_failed_repeat_keeps_the_earlier_ones_and_is_tried_again() {
    let top = tempfile::tempdir().unwrap();
    let (folder, out) = (top.path(), "my results");
    let script = format!("echo >>tries; [ $(wc -l <tries) != 3 ] && {BRIDGE}");
    let run = Hopbench::start_with(BINARY, &format!("run {BRIEF} --repeat 4"), |command| {
        command.current_dir(folder).args(["--command", &script, "--out", out]);
    });
    std::os::unix::fs::symlink(out, folder.join("out")).unwrap();
    let run = run.exits(1);
    let failed = first_case(folder);
    assert_eq!((&failed["status"], samples(&failed)), (&"failed".into(), 2));
    assert!(run.output().contains("command (!)"), "{}", run.output());
    assert!(run.errors().contains("run --resume 'my results'"), "{}", run.errors());

    run_in(folder, "--resume", out).exits(0);
    let case = first_case(folder);
    assert_eq!((&case["status"], samples(&case)), (&"ok".into(), 4));
    assert!(
        items(&case["trials"]).starts_with(items(&failed["trials"]))
            && has_warning(&case, "failed-repeat")
    );
}

fn a_fault_that_verify_found_is_not_tried_again() {
    let (top, known) = (tempfile::tempdir().unwrap(), Compiled::of("bench/known.c"));
    let lossy = format!("{} drop-every 100", known.path());
    let script = format!("if [ -e again ]; then {BRIDGE}; else touch again; {lossy}; fi");
    run_in(top.path(), "--test verify --count 1000 --repeat 1 --out out --command", &script)
        .exits(1);
    assert!(
        first_case(top.path())["reason"].as_str().unwrap().contains("10 lost"),
        "{}",
        first_case(top.path())
    );
    run_in(top.path(), "--resume", "out").exits(1);
}

fn a_repeat_in_another_mode_is_not_mixed_with_the_earlier_ones() {
    let top = tempfile::tempdir().unwrap();
    let script = format!(
        "mode=native; [ ! -e again ] || mode=generic; touch again
        exec {BINARY} forward xdp $HOPBENCH_PORT0 $HOPBENCH_PORT1 --xdp-mode $mode"
    );
    let run = run_in(top.path(), &format!("{BRIEF} --out out --command"), &script).exits(1);
    assert!(run.output().contains(r#"ran with xdp_mode "generic""#), "{}", run.output());
    assert_eq!(samples(&first_case(top.path())), 1);
}

fn a_file_that_is_edited_before_its_first_lab_is_no_output() {
    let top = tempfile::tempdir().unwrap();
    fs::write(top.path().join("fw.sh"), BRIDGE).unwrap();
    fs::write(top.path().join("edit.sh"), format!("echo >>fw.sh; {BRIDGE}")).unwrap();
    // Cases with different rates do not take turns, so their labs are built in this order.
    let plan = "[[sweep]]\ncommand = 'sh edit.sh'\n[[sweep]]\ncommand = 'sh fw.sh'\nrate = '5kpps'";
    fs::write(top.path().join("plan.toml"), plan).unwrap();
    let run = run_in(top.path(), &format!("{BRIEF} --out out"), "plan.toml").exits(2);
    assert!(run.errors().contains("fw.sh has changed"), "{}", run.errors());
}

fn an_object_that_a_script_loads_is_known_by_its_tag() {
    let top = tempfile::tempdir().unwrap();
    let build = |verdict: u32| {
        crate::hosts::shell_here(&format!(
            r#"cd {} && echo '__attribute__((section("xdp"))) int f(void *_) {{ volatile int v = {verdict}; return 2; }}' |
            clang -O2 -target bpf -xc -c -o fw.o -"#,
            top.path().display()
        ))
    };
    let script = format!("ip link set $HOPBENCH_PORT0 xdp obj fw.o sec xdp && {BRIDGE}");
    fs::write(top.path().join("load.sh"), script).unwrap();
    build(1);
    run_in(top.path(), &format!("{BRIEF} --repeat 1 --out out --command"), "sh load.sh").exits(0);
    build(2);
    let run = run_in(top.path(), "--repeat 2 --resume", "out").exits(1);
    assert!(run.errors().contains("ran with xdp_tags"), "{}", run.errors());
    assert_eq!(
        (samples(&first_case(top.path())), &first_case(top.path())["status"]),
        (1, &"ok".into())
    );
}
