//! What needs the modules openvswitch, bonding and 8021q, or a NIC's driver. These run under scripts/in-vm, and so slowly.

use serde_json::Value;

use crate::hosts::{assert_unchanged, settings_of, shell_here};
use crate::support::*;

crate::tests![
    ovs_kernel_is_verified_under_each_kind_of_rules,
    ovs_kernel_closes_its_ledger_and_counts_its_upcalls,
    the_ledger_closes_under_a_flood,
    a_bond_carries_frames_on_both_members,
    a_bridge_takes_the_tag_off_for_its_guests,
    emulated_nics_are_tuned_counted_and_given_back,
    the_jobs_that_need_this_kernel_are_done,
];

const VERIFY: &str = "--test verify --count 2000";

#[track_caller]
fn verified(count: usize, flags: &str) -> Vec<Value> {
    let cases = passing(count, &format!("{VERIFY} {flags}"));
    for case in &cases {
        assert_eq!(result_trial(case)["ledger"]["received"], 2000, "{case}");
        assert_ledger_closes(&result_trial(case)["ledger"]);
    }
    cases
}

fn the_jobs_that_need_this_kernel_are_done() {
    verified(3, "--datapath bridge,ovs-kernel --rules firewall,nat --proto tcp --flows l3:50");
    verified(3, "--datapath bridge,route,ovs-kernel --rules geneve --direction both --flows l3:50");
    verified(1, "--datapath ovs-kernel --rules vxlan");
    // netkit came with Linux 6.7.
    if std::process::Command::new("modinfo").arg("netkit").output().unwrap().status.success() {
        verified(1, "--datapath netkit");
        passing(1, "--datapath netkit --test tcp-rr --count 100");
    }
}

fn ovs_kernel_is_verified_under_each_kind_of_rules() {
    let flows = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(flows.path(), "in_port=port0,udp,actions=port1").unwrap();
    verified(
        4,
        &format!("--datapath ovs-kernel --rules port,learning,l3,{}", flows.path().display()),
    );
    verified(2, "--datapath ovs-kernel --topology pv,pvp --guests 2 --vlan 100");
}

fn ovs_kernel_closes_its_ledger_and_counts_its_upcalls() {
    // With a count, a trial sends no frames between its slices, which Open vSwitch would count too.
    let cases = passing(
        2,
        "--datapath ovs-kernel --test cost,max --duration 500ms --count 1G --rate 2kpps --flows l2:50 --rules learning",
    );
    for case in &cases {
        items(&case["trials"]).iter().for_each(|trial| assert_ledger_closes(&trial["ledger"]));
    }
    let (trial, cost) = (result_trial(&cases[0]), &cases[0]);
    let looked_up = number(&trial["ovs"]["hits"]["megaflow"]) + number(&trial["ovs"]["upcalls"]);
    assert_eq!(
        (looked_up, &trial["ovs"]["datapath_flows"]),
        (number(&trial["ledger"]["sent"]), &50.into())
    );
    assert!(
        median(cost, "memory_bytes") > 5e6 && trial["cpu"]["poller_counted"].is_null(),
        "{cost}"
    );

    // The kernel sends each frame that is for a controller to a handler.
    let flows = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(flows.path(), "in_port=port0,actions=controller,port1").unwrap();
    let flags = format!(
        "--datapath ovs-kernel --test cost --rate 500pps --rules {}",
        flows.path().display()
    );
    let slow = &passing(1, &flags)[0];
    assert!(number(&result_trial(slow)["ovs"]["handler_percent"]) > 0.0, "{slow}");
}

fn the_ledger_closes_under_a_flood() {
    for case in passing(3, "--datapath bridge,xdp,af-xdp --test max --duration 100ms") {
        items(&case["trials"]).iter().for_each(|trial| assert_ledger_closes(&trial["ledger"]));
    }
}

fn a_bond_carries_frames_on_both_members() {
    for case in
        verified(4, "--datapath ovs-kernel,xdp --uplink lacp --topology p2p,pvp --flows l3:64")
    {
        let threads = result_trial(&case)["cpu"]["threads"].to_string();
        assert!(threads.contains("napi/d0a") && threads.contains("napi/d0b"), "{threads}");
    }
}

fn a_bridge_takes_the_tag_off_for_its_guests() {
    verified(2, "--datapath bridge --topology pv,pvp --guests 2 --vlan 100");
}

/// scripts/in-vm has cabled them to each other.
fn emulated_nics_are_tuned_counted_and_given_back() {
    let names = "qemu-t0 qemu-t1 qemu-d0 qemu-d1";
    shell_here(&format!("for name in {names}; do ip link set $name up; done"));
    let settings = || {
        wait_for("the links", || {
            (shell_here("ip link").matches("state UP").count() == 4).then_some(())
        });
        shell_here(&format!("{}\ngrep '' /proc/irq/*/smp_affinity_list", settings_of(names)))
    };
    let before = settings();
    let ports = "--tester-ports qemu-t0,qemu-t1 --datapath-ports qemu-d0,qemu-d1";
    let flags = format!("{ports} --test latency --rate 500pps --count 500");
    let tuned = &passing(1, &format!("{flags} --datapath xdp --tune all"))[0];
    let plain = &passing(1, &format!("{flags} --datapath bridge"))[0];
    let untuned = &passing(1, &format!("{flags} --datapath bridge --tune none"))[0];
    assert_eq!(
        [tuned, plain, untuned].map(|case| has_fault(case, "pause-frames")),
        [false, false, true]
    );
    for case in [tuned, plain] {
        assert_ledger_closes(&result_trial(case)["ledger"]);
        let cores = items(&result_trial(case)["cpu"]["cores"]);
        assert!(
            matches!(cores, [core] if core["cpu"] == 1 && number(&core["interrupts"]) > 0.0),
            "{case}"
        );
    }

    // As irqbalance would.
    let mut run = Hopbench::start(&format!(
        "run {ports} --datapath bridge --test latency --rate 500pps --duration 6s --repeat 1"
    ));
    wait_for("the run to end", || {
        for interrupt in std::fs::read_dir("/proc/irq").unwrap().flatten() {
            let file = interrupt.path().join("smp_affinity_list");
            if std::fs::read_to_string(&file).is_ok_and(|cpus| cpus == "1\n") {
                let _ = std::fs::write(file, "0-1");
            }
        }
        std::thread::sleep(std::time::Duration::from_millis(500));
        (!run.output().is_empty()).then_some(())
    });
    assert!(
        run.wait() == Some(1) && run.output().contains("was moved from CPU 1 to 0-1"),
        "{}",
        run.output()
    );
    assert_unchanged(&settings(), &before);
}
