//! Guests in QEMU, on the kernel that scripts/guest-kernel unpacked if this host's own is not at hand.

use rustix::process::Signal;

use crate::support::*;

crate::tests![
    frames_are_verified_through_a_machine_and_back,
    each_of_two_machines_gets_only_its_own_frames,
    a_slow_guest_is_named_and_its_figures_are_marked,
    testpmd_in_a_machine_loops_frames,
    a_machine_that_panics_or_hangs_fails_with_its_console,
    no_machine_outlives_a_kill,
];

/// The same on every host.
const QEMU: &str = "--guest qemu --accel tcg";

fn frames_are_verified_through_a_machine_and_back() {
    let flags =
        format!("{QEMU} --topology pvp --test verify --count 5000 --size imix --flows l3:64");
    let mut cases = passing(3, &format!("{flags} --datapath xdp,bridge,ovs-dpdk"));
    let other = "--guest-ring packed --ring-size 1024 --queues 2 --guest-ports 2";
    cases.extend(passing(1, &format!("{flags} --datapath ovs-dpdk {other}")));
    for case in cases {
        let trial = result_trial(&case);
        assert_eq!(
            (&trial["ledger"]["received"], &trial["guests"]["received"][0]),
            (&5000.into(), &5000.into())
        );
        assert_eq!(case["observed"]["guest_ring"], case["case"]["guest_ring"]);
    }
}

fn each_of_two_machines_gets_only_its_own_frames() {
    let flags = "--topology pv --guests 2 --datapath xdp --vlan 100 --test cost --rate 2kpps --count 1000 --burst 8";
    let case = &passing(1, &format!("{QEMU} {flags}"))[0];
    let trial = result_trial(case);
    assert_eq!(trial["guests"]["received"], serde_json::json!([500, 500]));
    assert_eq!(
        (&trial["ledger"]["received"], &trial["ledger"]["foreign"]),
        (&1000.into(), &0.into())
    );
    let [own, guests] = [&trial["cpu"], &trial["guests"]].map(|of| of["threads"].to_string());
    assert!(guests.contains("CPU 0/TCG") && !own.contains("CPU 0"), "{trial}");
    let is_emulated = |metric: &str| case["metrics"][metric]["emulated"] == true;
    assert_eq!(
        ["cpu_ns_per_packet", "vcpu_percent", "vhost_ns_per_packet"].map(is_emulated),
        [false, true, true]
    );

    // A switch that floods is seen to.
    let flows = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(flows.path(), "actions=guest0,guest1").unwrap();
    let flooding = flags.replace("xdp", &format!("ovs-afxdp --rules {}", flows.path().display()));
    let output = Hopbench::start(&format!("run --repeat 1 {QEMU} {flooding}")).exits(1).output();
    assert!(output.contains("1000 frames came to the wrong guest"), "{output}");
}

fn a_slow_guest_is_named_and_its_figures_are_marked() {
    let run =
        Hopbench::start(&format!("run --repeat 1 {QEMU} --topology pv --datapath xdp --test max"))
            .exits(0);
    let case = &run.cases()[0];
    items(&case["trials"]).iter().for_each(|trial| assert_ledger_closes(&trial["ledger"]));
    assert!(number(&result_trial(case)["ledger"]["drops"]["guest.receive_ring"]) > 0.0, "{case}");
    assert!(case["limited_by"] == "guest" && run.output().contains("~ ≥ "), "{}", run.output());
}

fn testpmd_in_a_machine_loops_frames() {
    let flags = "--topology pvp --datapath ovs-dpdk --guest-app testpmd --virtio-path vectorised --test verify --count 20k";
    let case = &passing(1, &format!("{QEMU} {flags}"))[0];
    assert_eq!(result_trial(case)["guests"]["received"][0], 20_000);
    assert_eq!(case["observed"]["virtio_rx_path"], "vectorized");
}

/// The QEMU that boots a guest. Another may only be asked what it can do.
fn machine_of(run: &Hopbench) -> i32 {
    let boots = |pid: &i32| {
        std::fs::read_to_string(format!("/proc/{pid}/cmdline"))
            .is_ok_and(|words| words.contains("\0-initrd\0"))
    };
    wait_for("a machine", || {
        descendants_of(run.pid()).into_iter().map(|process| process.pid).find(boots)
    })
}

fn a_machine_that_panics_or_hangs_fails_with_its_console() {
    let flags = format!("run --repeat 1 {QEMU} --topology pvp --datapath xdp --test latency");
    // Without its initramfs it has no files to boot from.
    let script = r#"for word do shift; case $word in -initrd) word=-D ;; esac; set -- "$@" "$word"; done; exec $real "$@""#;
    let run =
        Hopbench::start_among(&Programs::replacing("qemu-system-x86_64", script), &flags).exits(1);
    let output = run.output();
    assert!(output.contains("guest0 died") && output.contains("Unable to mount root"), "{output}");

    let run = Hopbench::start(&format!("{flags} --duration 3s"));
    let qemu = machine_of(&run);
    run.wait_for_trial("xdp latency");
    signal(qemu, Signal::STOP);
    let output = run.exits(1).output();
    assert!(
        output.contains("guest0 gave no answer") && output.contains("the end of guest0's log"),
        "{output}"
    );
}

fn no_machine_outlives_a_kill() {
    let run = Hopbench::start(&format!("run {QEMU} --topology pv --datapath bridge"));
    let qemu = machine_of(&run);
    signal(run.pid(), Signal::KILL);
    wait_for("QEMU to end", || {
        processes().iter().all(|other| other.pid != qemu || other.state == 'Z').then_some(())
    });
}
