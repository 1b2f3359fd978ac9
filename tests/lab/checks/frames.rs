//! The frames came whole, and to the right place.

use super::*;

crate::tests![
    damage_fails_every_test,
    frames_must_come_to_their_own_guest,
    a_tag_must_be_right_or_gone,
    a_rule_s_drops_leave_the_ledger_open_and_rank_nothing
];

fn damage_fails_every_test() {
    for (program, tests, fault) in [
        ("checksum", "cost,max,latency,ndr,loss", "corrupted"),
        ("address", "cost", "corrupted"),
        ("payload", "cost", "corrupted"),
        ("fragments", "cost", "fragmented"),
    ] {
        for case in faulty(program, &format!("--test {tests} --duration 200ms"), 1).cases() {
            let reason = case["reason"].as_str().unwrap();
            assert!(
                reason.starts_with("the frames check failed") && reason.contains(fault),
                "{reason}"
            );
        }
    }
    // Open vSwitch mends the checksums. A datapath that translates does so from its first frames on.
    let rules =
        "priority=2,udp,tp_dst=0x200/0x200,actions=mod_tp_dst:7,port1\npriority=1,actions=port1";
    let flags = "--datapath ovs-dpdk --test verify --count 1000 --vary dst-port=";
    assert_says(&with_rules(rules, &format!("{flags}1..1000"), 1), "489 corrupted");
    assert!(has_warning(
        &with_rules(rules, &format!("{flags}500..600"), 0).cases()[0],
        "rewritten"
    ));
    assert_says(
        &with_rules("actions=port1,port1", "--datapath ovs-dpdk --test cost", 1),
        "duplicated",
    );
}

fn frames_must_come_to_their_own_guest() {
    let flags = "--datapath ovs-dpdk,ovs-afxdp --topology pv --guests 4 --test verify --count 1000";
    for case in with_rules("in_port=port0,actions=output:guest0", flags, 1).cases() {
        let reason = case["reason"].as_str().unwrap();
        assert!(
            reason.contains("750 of the 1000 frames that were checked came to the wrong guest"),
            "{reason}"
        );
    }
    // Each guest gets its share, and sees its own MAC.
    let swapped = "dl_dst=02:01:00:00:00:00,actions=mod_dl_dst:02:01:00:00:00:01,guest1
        dl_dst=02:01:00:00:00:01,actions=mod_dl_dst:02:01:00:00:00:00,guest0";
    let run = with_rules(swapped, "--datapath ovs-dpdk --topology pv --guests 2 --test max", 1);
    assert_says(&run, "came to the wrong guest");
}

fn a_tag_must_be_right_or_gone() {
    for (flows, flags) in [
        ("actions=guest0", "--topology pv --test verify --count 1000"),
        ("actions=mod_vlan_vid:101,port1", "--test verify --count 1000"),
        ("dl_vlan=100,actions=strip_vlan,port1", "--test cost"),
        (
            "in_port=port0,actions=guest0\nin_port=guest0,actions=port0",
            "--topology pvp --test cost",
        ),
    ] {
        let run =
            with_rules(flows, &format!("--datapath ovs-dpdk --vlan 100 --size 100 {flags}"), 1);
        assert_says(&run, "came in the wrong VLAN, or with a tag that should be gone");
    }
}

fn a_rule_s_drops_leave_the_ledger_open_and_rank_nothing() {
    // Open vSwitch drops a frame that is output to the port that it came from, and no rule says so.
    let flows = "priority=2,udp,tp_dst=2,actions=port0\npriority=1,actions=port1";
    let run = with_rules(flows, "--datapath ovs-dpdk --test cost --vary dst-port=1..2", 0);
    assert!(has_fault(&run.cases()[0], "open-ledger") && !has_fault(&run.cases()[0], "overload"));
    assert_says(&run, "cannot be ranked");
}
