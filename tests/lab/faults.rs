//! What `run` reports when the host lacks something, or a datapath misbehaves.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

crate::tests![
    without_root_it_says_what_is_needed,
    a_missing_datapath_is_skipped_with_its_install_command,
    a_mode_asked_for_by_name_is_never_swapped,
    a_daemon_that_cannot_start_fails_with_its_log,
    a_daemon_that_dies_fails_its_case_and_the_run_goes_on,
    a_daemon_that_hangs_fails_its_case_and_the_run_goes_on,
    a_probe_says_where_its_frames_stopped,
    work_that_falls_on_the_sender_gives_no_figure,
    verify_finds_what_a_datapath_does_to_frames,
    a_poller_without_counters_is_charged_all_its_time,
    a_counter_that_ovs_does_not_give_is_unknown,
    a_switch_that_never_learns_its_flows_says_so,
];

const BRIEF: &str = "--test verify --count 1000 --repeat 1";

fn statuses(run: &Hopbench) -> Vec<Value> {
    run.cases().iter().map(|case| case["status"].clone()).collect()
}

#[track_caller]
fn assert_reason(case: &Value, parts: &[&str]) {
    let reason = case["reason"].as_str().unwrap();
    assert!(parts.iter().all(|part| reason.contains(part)), "{reason}");
    assert_eq!(case["metrics"], serde_json::json!({}));
}

/// Has `sed` change each flow on its way to the real OVS.
fn with_flows(edit: &str) -> Programs {
    Programs::replacing(
        "ovs-ofctl",
        &format!(r#"exec $real "$1" "$2" "$(echo "$3" | sed '{edit}')""#),
    )
}

fn without_root_it_says_what_is_needed() {
    // The build's folder may be closed to other users.
    let folder = tempfile::tempdir().unwrap();
    let binary = folder.path().join("hopbench");
    fs::copy(BINARY, &binary).unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    let as_nobody = |arguments| {
        Hopbench::start_with(&binary, arguments, |command| {
            command.uid(65534).current_dir(&folder);
        })
    };
    let errors = as_nobody("run").exits(3).errors();
    assert!(errors.contains("needs root") && errors.contains("sudo"), "{errors}");
    assert!(as_nobody("doctor").exits(0).output().contains("no  root"));
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

fn a_missing_datapath_is_skipped_with_its_install_command() {
    let programs = Programs::only(&["ip", "bridge", "ethtool"]);
    let run =
        Hopbench::start_among(&programs, &format!("run --bridge-netfilter off {BRIEF}")).exits(0);
    assert_eq!(
        statuses(&run),
        DATAPATHS.map(|name| if name.starts_with("ovs") || name == "testpmd" {
            "skipped"
        } else {
            "ok"
        })
    );
    assert!(run.output().contains("sudo apt-get install openvswitch-switch"));

    let named = Hopbench::start_among(&programs, &format!("run --datapath ovs-afxdp,xdp {BRIEF}"));
    assert_eq!(statuses(&named.exits(3)), ["skipped", "ok"]);
    Hopbench::start_among(&Programs::only(&[]), &format!("run {BRIEF}")).exits(3);
}

fn a_mode_asked_for_by_name_is_never_swapped() {
    let run = Hopbench::start(&format!("run --datapath xdp --mode zerocopy,copy {BRIEF}")).exits(3);
    assert_eq!(statuses(&run), ["skipped", "ok"]);
    assert_reason(&run.cases()[0], &["cannot do zero-copy"]);

    let swapping =
        Programs::replacing("ovs-vsctl", r#"exec $real $(echo "$@" | sed s/=native/=generic/g)"#);
    let run =
        Hopbench::start_among(&swapping, &format!("run --datapath ovs-afxdp {BRIEF}")).exits(3);
    assert_reason(&run.cases()[0], &["did not attach", "native"]);
}

fn a_daemon_that_cannot_start_fails_with_its_log() {
    let programs = Programs::replacing("ovs-vswitchd", "echo 'my last words' >&2; exit 7");
    let run =
        Hopbench::start_among(&programs, &format!("run --datapath ovs-afxdp,xdp {BRIEF}")).exits(1);
    assert_eq!(statuses(&run), ["failed", "ok"]);
    assert_reason(&run.cases()[0], &["ovs-vswitchd died (exit status: 7)", "my last words"]);
}

/// The trial would last a minute, but is given up when nothing gets through.
fn signal_ovs_in_mid_trial(sent: Signal, reason: &str) {
    let run = Hopbench::start(
        "run --datapath ovs-afxdp --test latency --rate 1kpps,50kpps --count 60k --repeat 1",
    );
    run.wait_for_trial("ovs-afxdp latency");
    signal(run.wait_for_descendant("ovs-vswitchd").pid, sent);
    let run = run.exits(1);
    assert_eq!(statuses(&run), ["failed", "ok"]);
    assert_reason(&run.cases()[0], &[reason, "the end of ovs-vswitchd's log", "|INFO|"]);
}

fn a_daemon_that_dies_fails_its_case_and_the_run_goes_on() {
    signal_ovs_in_mid_trial(Signal::KILL, "ovs-vswitchd died");
}

fn a_daemon_that_hangs_fails_its_case_and_the_run_goes_on() {
    signal_ovs_in_mid_trial(Signal::STOP, "gave no answer");
}

fn a_probe_says_where_its_frames_stopped() {
    let dropping = with_flows("s/output:2/drop/");
    let run =
        Hopbench::start_among(&dropping, &format!("run --datapath ovs-afxdp {BRIEF}")).exits(1);
    assert_reason(&run.cases()[0], &["they came in on port0, and the datapath sent none out"]);
}

fn work_that_falls_on_the_sender_gives_no_figure() {
    let leaving_tso_on =
        Programs::replacing("ethtool", r#"exec $real $(echo "$@" | sed 's/tx off tso off//')"#);
    let run = Hopbench::start_among(&leaving_tso_on, &format!("run --datapath bridge {BRIEF}"));
    assert_reason(&run.exits(1).cases()[0], &["did not run in its own thread"]);
}

fn verify_finds_what_a_datapath_does_to_frames() {
    for (edit, reason) in [
        ("s/output:2/output:2,output:2/", "of 1000 frames: 1000 duplicated"),
        // The odd flows are dropped.
        ("s/in_port=1/&,ip,nw_src=0.0.0.1\\/0.0.0.1/", "of 1000 frames: 500 lost"),
        // OVS mends the checksums, so only the comparison can tell.
        ("s/actions=/ip,&mod_nw_src:198.18.0.1,/", "of 1000 frames: 500 corrupted"),
    ] {
        let arguments = format!("run --datapath ovs-afxdp --flows l3:2 {BRIEF}");
        let programs = with_flows(edit);
        let run = Hopbench::start_among(&programs, &arguments);
        assert_reason(&run.exits(1).cases()[0], &[reason]);
    }
}

/// A folder with a copy of ovs-vswitchd that spells each of `words` otherwise, and the flag that names it.
fn ovs_without(words: &[&str]) -> (tempfile::TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("ovs-vswitchd").display().to_string();
    let changes: String =
        words.iter().map(|word| format!("s/{word}/{}/g;", "x".repeat(word.len()))).collect();
    crate::hosts::shell_here(&format!(
        "LC_ALL=C sed '{changes}' $(command -v ovs-vswitchd) >{copy} && chmod +x {copy}"
    ));
    (folder, format!("--binary {copy}"))
}

fn a_poller_without_counters_is_charged_all_its_time() {
    let (_folder, binary) = ovs_without(&["pmd-stats-show"]);
    let case = passing(1, &format!("--datapath ovs-afxdp --test cost --duration 100ms {binary}"))
        .remove(0);
    assert!(has_warning(&case, "poller-not-counted"), "{case}");
    assert_eq!(case["metrics"]["cpu_ns_per_packet"]["bound"], "at-most");
}

fn a_counter_that_ovs_does_not_give_is_unknown() {
    let (before_4, from_4) =
        (["processing cycles", "emc hits", "miss with"], ["Kpps", "EMC hits", "Upcalls:"]);
    let (_folder, binary) = ovs_without(&[&before_4[..], &from_4, &["evicted"]].concat());
    let flags = format!("run --datapath ovs-afxdp --test cost --count 3200 --repeat 1 {binary}");
    let case = &Hopbench::start(&flags).exits(0).cases()[0];
    let ovs = &result_trial(case)["ovs"];
    let unknown = [
        &ovs["upcalls"],
        &ovs["mac_evictions"],
        &ovs["hits"]["emc"],
        &ovs["busy_cycles_per_packet"],
    ];
    assert!(
        unknown.iter().all(|count| count.is_null()) && ovs["hits"]["megaflow"].is_u64(),
        "{ovs}"
    );
    assert!(has_warning(case, "poller-not-counted"), "{case}");

    let run = Hopbench::start(&format!("{flags} --rules learning")).exits(1);
    assert_reason(&run.cases()[0], &["no count of its upcalls"]);
}

fn a_switch_that_never_learns_its_flows_says_so() {
    let flags = "--datapath ovs-afxdp --rules learning --other-config flow-limit=100 --test cost --rate 5kpps";
    let cases = passing(2, &format!("{flags} --flows l2:10,l2:1000"));
    assert_eq!([0, 1].map(|nth| has_warning(&cases[nth], "slow-path")), [false, true]);
}
