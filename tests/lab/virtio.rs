//! `run` on the virtio wire and with guests, against the real OVS-DPDK and testpmd.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

crate::tests![
    every_ring_layout_is_verified_past_the_wrap_of_its_indices,
    every_topology_is_verified_on_both_wires,
    queues_and_guests_share_the_load_and_reorder_nothing,
    learning_makes_two_flows_a_mac_and_a_small_table_evicts,
    back_pressure_is_refusal_and_the_ledger_closes,
    a_testpmd_guest_is_counted_and_on_two_cores_not_ranked,
    each_virtio_path_is_read_from_the_log_and_a_fallback_skips,
    ovs_is_tuned_as_asked,
    a_datapath_that_vanishes_fails_its_case_and_the_run_goes_on,
];

const BOTH: &str = "--datapath ovs-dpdk,testpmd";

/// The cases of one repeat, of which there must be `count`.
#[track_caller]
fn run(flags: &str, count: usize) -> Vec<Value> {
    let cases = Hopbench::start(&format!("run --repeat 1 {flags}")).exits(0).cases();
    assert_eq!(cases.len(), count, "{flags}");
    cases
}

#[track_caller]
fn verify(flags: &str, frames: u64, count: usize) -> Vec<Value> {
    let cases = run(&format!("--test verify --count {frames} {flags}"), count);
    for case in &cases {
        assert_eq!(result_trial(case)["ledger"]["received"], frames, "{case}");
    }
    cases
}

fn every_ring_layout_is_verified_past_the_wrap_of_its_indices() {
    let plain = ["split", "packed", "split+in-order", "packed+in-order"].map(String::from);
    let merging = plain.clone().map(|layout| layout + "+mergeable");
    for (layouts, sizes) in [(plain, "64,1518"), (merging, "64,1518,9216")] {
        let flags = format!("{BOTH} --topology pvp --ring {} --size {sizes}", layouts.join(","));
        for case in verify(&flags, 70_000, 8 * sizes.split(',').count()) {
            assert_eq!(case["observed"]["ring"], case["case"]["ring"]);
        }
    }
}

fn every_topology_is_verified_on_both_wires() {
    for case in
        verify(&format!("{BOTH} --wire virtio,veth --topology p2p,pv,pvp --size imix"), 5000, 12)
    {
        let is_on_veth = case["case"]["wire"] == "veth";
        assert_eq!(case["observed"]["xdp_mode"] == "native", is_on_veth, "{case}");
        let has_no_virtio = is_on_veth && case["case"]["topology"] == "p2p";
        assert_eq!(case["observed"]["ring"] != "packed+in-order", has_no_virtio, "{case}");
    }
    verify("--datapath testpmd --forwarding mac,macswap --wire virtio,veth", 1000, 4);
    verify("--datapath testpmd --forwarding mac --queues 2 --flows l2:100", 10_000, 1);
    verify("--datapath testpmd --wire veth --topology pvp --mode packet", 1000, 1);
    verify("--datapath bridge,ovs-afxdp,ovs-dpdk --rules learning --flows l2:99 --vlan 7", 1000, 3);
}

fn queues_and_guests_share_the_load_and_reorder_nothing() {
    let flags = format!("{BOTH} --topology pvp --guest-ports 2 --queues 3 --flows l3:300");
    // With one PMD, three queues come in and one goes back: the guest must hold the sender back.
    let flood = run(&format!("{flags} --test max --duration 100ms"), 2);
    assert_eq!(result_trial(&flood[0])["ledger"]["drops"].get("tester.guest_ring"), None);
    let cases = verify(&flags, 30_000, 2);
    let queues = items(&result_trial(&cases[0])["ovs"]["queues"]);
    let packets = |port: u32| {
        queues
            .iter()
            .filter(move |queue| queue["port"] == port)
            .map(|queue| number(&queue["packets"]))
    };
    assert!(packets(0).filter(|&packets| packets > 5000.0).count() == 3, "{queues:?}");
    assert_eq!([0, 1, 2].map(|port| packets(port).sum::<f64>()), [30_000.0, 0.0, 30_000.0]);

    for case in
        verify("--datapath ovs-dpdk --topology pv --guests 3 --rules port,learning", 3000, 2)
    {
        assert_eq!(case["observed"]["datapath_flows"], 3, "{case}");
    }
}

/// Once the flows are in place, OVS learns only when it revalidates them, twice a second.
fn learning_makes_two_flows_a_mac_and_a_small_table_evicts() {
    let flags = "--datapath ovs-dpdk --topology pvp --rules learning,port --flows l2:50,l2:255 \
                 --other-config mac-table-size=100 --test max --duration 1500ms";
    let seen = |case: &Value| {
        let (trial, flows) = (result_trial(case), &case["observed"]["datapath_flows"]);
        let ovs = &trial["ovs"];
        assert_ledger_closes(&trial["ledger"]);
        // Each frame crosses the switch twice, and each time hits one cache or none.
        let hits: f64 = ovs["hits"].as_object().unwrap().values().map(number).sum();
        assert_eq!(hits + number(&ovs["upcalls"]), 2.0 * number(&trial["ledger"]["received"]));
        assert!(number(&ovs["busy_cycles_per_packet"]) > 10.0 && ovs["mac_table_size"] == 100);
        (number(flows), number(&ovs["mac_evictions"]) > 0.0)
    };
    let seen: Vec<_> = run(flags, 4).iter().map(seen).collect();
    // Past its limit on flows, OVS counts as lost the packets that it forwards without one.
    let limited = "--datapath ovs-dpdk --rules learning --flows l2:50 --other-config flow-limit=1";
    assert_ledger_closes(&result_trial(&verify(limited, 1000, 1)[0])["ledger"]);
    assert_eq!(seen, [(100.0, false), (510.0, true), (2.0, false), (2.0, false)]);
}

fn back_pressure_is_refusal_and_the_ledger_closes() {
    // Each of these frames costs the switch far more than it costs the tester.
    let flags =
        "--datapath ovs-dpdk --topology pvp --size 9018 --test cost --rate 50Mpps --duration 50ms";
    let case = run(flags, 1).remove(0);
    let ledger = &result_trial(&case)["ledger"];
    assert_ledger_closes(ledger);
    assert!(number(&ledger["refused"]) > 0.0 && has_fault(&case, "overload"), "{case}");
    assert!(case["metrics"].get("floor_ns_per_packet").is_none());
}

fn a_testpmd_guest_is_counted_and_on_two_cores_not_ranked() {
    let [tester, datapath] = [0, 1].map(|nth| allowed_cpus()[nth]);
    let cpus = format!("--tester-cpus {tester} --guest-cpus {tester} --datapath-cpus {datapath}");
    verify(&format!("{BOTH} --guest testpmd --topology pvp --guest-ports 2 {cpus}"), 1000, 2);

    let flags = format!("run {BOTH} --guest testpmd --topology pv,pvp --test max --duration 100ms");
    let run = Hopbench::start(&format!("{flags} --repeat 1 {cpus}")).exits(0);
    for case in run.cases() {
        items(&case["trials"]).iter().for_each(|trial| assert_ledger_closes(&trial["ledger"]));
        assert!(
            number(&case["trials"][0]["ledger"]["drops"]["guest.receive_ring"]) > 0.0,
            "{case}"
        );
        assert_eq!(case["observed"]["datapath_cpus"], json!([datapath]));
    }
    let output = run.output();
    assert!(output.contains("cannot be ranked") && output.contains("--topology loop"), "{output}");
}

fn each_virtio_path_is_read_from_the_log_and_a_fallback_skips() {
    let flags = "--topology loop --duration 100ms --virtio-path";
    let cases = run(&format!("{flags} mergeable,non-mergeable,vectorized,in-order,packed"), 5);
    let logged = ["mergeable buffer", "standard", "vectorized", "inorder", "packed ring"];
    for (case, path) in cases.iter().zip(logged) {
        assert!(case["observed"]["virtio_rx_path"].as_str().unwrap().starts_with(path), "{case}");
        assert!(number(&case["metrics"]["pps"]["median"]) > 0.0 && !has_fault(case, "shared-core"));
        assert!(result_trial(case).get("ledger").is_none());
    }

    let another = Programs::replacing(
        "dpdk-testpmd",
        r#"exec $real $(echo "$@" | sed s/in_order=0/in_order=1/)"#,
    );
    let binary = another.path().join("dpdk-testpmd");
    let run =
        Hopbench::start(&format!("run {flags} vectorised --binary {}", binary.display())).exits(3);
    let case = run.cases().remove(0);
    assert_eq!((&case["status"], &case["case"]["binary"]), (&json!("skipped"), &json!(binary)));
    assert_eq!(case["reason"], "testpmd took its inorder path, not the vectorised one");
}

fn ovs_is_tuned_as_asked() {
    let [first, second] = [0, 1].map(|nth| allowed_cpus()[nth]);
    let flags = format!(
        "--datapath ovs-dpdk --rules learning --flows l3:64 --queues 2 --pmd-cores 2 \
         --queue-affinity 0:1+1:0 --datapath-cpus {first}+{second} \
         --other-config smc-enable=true,false --other-config emc-enable=false"
    );
    for (case, tier) in verify(&flags, 2000, 2).iter().zip(["smc", "megaflow"]) {
        let ovs = &result_trial(case)["ovs"];
        assert!(number(&ovs["hits"][tier]) > 1900.0, "{case}");
        for queue in items(&ovs["queues"]) {
            assert_eq!(queue["cpu"], if queue["queue"] == 0 { second } else { first }, "{ovs}");
        }
        assert_eq!(
            items(&ovs["pmds"]).iter().filter(|pmd| number(&pmd["packets"]) > 0.0).count(),
            2
        );
    }
    let plain = "run --datapath ovs-dpdk --binary ovs-vswitchd --rules learning --test max";
    if !output_of("ovs-vswitchd --version").contains("DPDK") {
        assert!(Hopbench::start(plain).exits(3).output().contains("built without DPDK"));
    }
    let cramped =
        format!("run --datapath testpmd --pmd-cores 2 --datapath-cpus {second} --test max");
    assert!(Hopbench::start(&cramped).exits(3).output().contains("2 PMD cores do not fit"));
}

fn a_datapath_that_vanishes_fails_its_case_and_the_run_goes_on() {
    let run = Hopbench::start(
        "run --datapath testpmd --test latency --rate 1kpps,50kpps --count 60k --repeat 1",
    );
    run.wait_for_trial("testpmd latency");
    signal(run.wait_for_descendant("dpdk-testpmd").pid, Signal::KILL);
    let cases = run.exits(1).cases();
    let reason = cases[0]["reason"].as_str().unwrap();
    assert!(
        reason.contains("the other side has gone") && reason.contains("testpmd died"),
        "{reason}"
    );
    assert_eq!(cases[1]["status"], "ok");
}
