//! However a run ends, nothing of its lab is left; and while it is up, it leads nowhere.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;

use crate::support::*;

crate::tests![
    nothing_is_left_after_success,
    nothing_is_left_after_ctrl_c_and_finished_cases_are_kept,
    nothing_is_left_after_sigkill_and_finished_cases_are_kept,
    nothing_is_left_after_sigkill_of_both_sides,
    nothing_is_left_of_a_daemon_that_forks_and_never_gets_ready,
    a_held_lab_can_be_entered_and_has_no_way_out,
];

/// The things that a lab could leave on the host. A lab's links show by their NAPI threads.
fn host_state() -> BTreeSet<String> {
    let threads = processes().into_iter().filter(|process| process.comm.starts_with("napi/"));
    let programs = aya::programs::loaded_programs().flatten();
    let programs =
        programs.filter(|program| program.program_type() == aya::programs::ProgramType::Xdp.into());
    let folders = ["/sys/class/net", "/sys/fs/bpf", "/run/netns", "/run/openvswitch"];
    let files = folders.iter().flat_map(fs::read_dir).flatten().map(|entry| entry.unwrap().path());
    let settings = ["ipv6/conf/default/disable_ipv6", "bridge/bridge-nf-call-iptables"];
    let settings = settings.map(|name| {
        format!("{name} {:?}", fs::read_to_string(format!("/proc/sys/net/{name}")).ok())
    });

    (threads.map(|thread| thread.comm))
        .chain(programs.map(|program| format!("XDP program {}", program.id())))
        .chain(files.map(|path| path.display().to_string()))
        .chain(fs::read_to_string("/proc/self/mounts").unwrap().lines().map(String::from))
        .chain(settings)
        .collect()
}

/// Starts a run, lets `end` end it, and checks that the host is as it was.
fn assert_clean(
    start: impl FnOnce() -> Hopbench,
    ready: impl FnOnce(&Hopbench),
    end: impl FnOnce(&mut Hopbench),
) -> Hopbench {
    let before = host_state();
    let mut run = start();
    ready(&run);
    let (started, during) = (run.descendants(), host_state());
    assert!(started.len() >= 2, "the lab's processes are not being seen");
    end(&mut run);

    wait_until_gone(&started);
    assert!(!during.is_subset(&before), "the lab is not being seen");
    wait_for("the host to be as it was", || host_state().is_subset(&before).then_some(()));
    run
}

/// Ends a run in the long trial of OVS that follows a short one.
fn interrupt(end: impl FnOnce(&mut Hopbench)) -> Hopbench {
    let start = || {
        Hopbench::start(
            "run --datapath ovs-afxdp --test latency --count 6000 --rate 100kpps,100pps",
        )
    };
    let ready = |run: &Hopbench| {
        wait_for("the first case", || {
            // Under emulation, to read the results more often is work enough to fail the machine check.
            std::thread::sleep(std::time::Duration::from_millis(500));
            (run.errors().contains("latency") && run.cases().len() == 1).then_some(())
        });
        run.wait_for_trial("ovs-afxdp latency");
    };
    let run = assert_clean(start, ready, end);
    assert_eq!(run.results()["complete"], false);
    let [first] = &run.cases()[..] else { panic!("{}", run.errors()) };
    assert_eq!(first["status"], "ok", "{first}");
    run
}

fn nothing_is_left_after_success() {
    let start =
        || Hopbench::start("run --datapath xdp,ovs-afxdp --test latency --duration 2s --repeat 1");
    let ready = |run: &Hopbench| run.wait_for_trial("xdp, ovs-afxdp latency");
    assert_clean(start, ready, |run| assert_eq!(run.wait(), Some(0)));
}

fn nothing_is_left_after_ctrl_c_and_finished_cases_are_kept() {
    let run = interrupt(|run| {
        signal(run.pid(), Signal::INT);
        assert_eq!(run.wait(), Some(130));
    });
    assert!(run.output().contains("One-way latency") && run.output().contains("did not finish"));
}

fn nothing_is_left_after_sigkill_and_finished_cases_are_kept() {
    interrupt(|run| signal(run.pid(), Signal::KILL));
}

fn nothing_is_left_after_sigkill_of_both_sides() {
    interrupt(|run| {
        let side = run.descendants().into_iter().find(|process| process.ppid == run.pid()).unwrap();
        signal(side.pid, Signal::STOP);
        signal(run.pid(), Signal::KILL);
        signal(side.pid, Signal::KILL);
    });
}

fn nothing_is_left_of_a_daemon_that_forks_and_never_gets_ready() {
    // The thread is there to show whether the link is.
    let script =
        "for link in /sys/class/net/d0*; do echo 1 > $link/threaded; done; sleep 100 & wait";
    let programs = Programs::replacing("ovs-vswitchd", script);
    let start = || Hopbench::start_among(&programs, "run --datapath ovs-afxdp --test max");
    let ready = |run: &Hopbench| drop(run.wait_for_descendant("sleep"));
    let run = assert_clean(start, ready, |run| assert_eq!(run.wait(), Some(1)));
    assert!(run.output().contains("ovs-vswitchd was not ready"), "{}", run.output());
}

fn a_held_lab_can_be_entered_and_has_no_way_out() {
    let start =
        || Hopbench::start("run --datapath ovs-afxdp --test cost --count 320 --repeat 1 --hold");
    let look_around = |run: &Hopbench| {
        wait_for("the hold", || run.output().contains("Ctrl-C").then_some(()));
        let output = run.output();
        let ways_in =
            output.lines().filter_map(|line| line.trim().strip_prefix("sudo ")?.split('#').next());
        let [near, datapath, far] = ways_in.collect::<Vec<_>>()[..] else { panic!("{output}") };

        for (way_in, expected) in [(near, "t0"), (datapath, "d0 d1"), (far, "t1")] {
            let links = output_of(&format!("{way_in} ip -brief link show up"));
            let names: BTreeSet<&str> = links.lines().map(|line| &line[..2]).collect();
            assert_eq!(Vec::from_iter(names).join(" "), expected);
            let routes = output_of(&format!("{way_in} ip route show table all"));
            assert!(routes.lines().all(|route| route.contains("198.1")), "{routes}");
        }
        assert!(output_of(&format!("{datapath} ovs-appctl dpctl/show")).contains("afxdp"));
    };
    assert_clean(start, look_around, |run| {
        signal(run.pid(), Signal::INT);
        assert_eq!(run.wait(), Some(0));
    });
}
