//! Firewalls, NAT and tunnels: the same job on each datapath that has it.

use serde_json::Value;

use crate::support::*;

crate::tests![
    a_tracker_s_connections_are_established_before_they_are_measured,
    new_flows_each_get_a_handshake,
    each_tunnel_is_begun_and_ended,
    each_job_closes_its_ledger_under_a_flood,
    tcp_crosses_each_job,
    the_connection_rate_comes_with_its_costs,
    a_job_that_is_not_done_fails,
    a_full_table_is_named,
    a_rule_set_of_the_user_s_gets_its_replies,
    a_guest_that_may_only_reply_does,
    tunnelled_frames_cross_every_datapath,
    memif_carries_frames_to_testpmd_and_open_vswitch,
    tcp_takes_streams_sizes_and_a_jumbo_mtu,
];

/// The bridge's tracker and kernel Open vSwitch need the second kernel.
const TRACKERS: &str = "--datapath route,ovs-afxdp,ovs-dpdk";
const VERIFY: &str = "--test verify --count 2000";

fn table(case: &Value) -> &Value {
    &result_trial(case)["connections"]
}

fn a_tracker_s_connections_are_established_before_they_are_measured() {
    for case in closing(
        12,
        &format!("{TRACKERS} --rules firewall,nat --proto udp,tcp --flows l3:500 {VERIFY}"),
    ) {
        assert_eq!(
            [&table(&case)["entries"], &table(&case)["added"], &ledger(&case)["received"]],
            [500, 0, 2000],
            "{case}"
        );
        let rewritten = if case["case"]["rules"] == "nat" { 2000.into() } else { Value::Null };
        assert_eq!(ledger(&case)["rewritten"], rewritten);
    }
    closing(
        3,
        &format!(
            "{TRACKERS} --rules firewall --acl-rules 3000 --ipv6 --direction both --flows l3:50 {VERIFY}"
        ),
    );

    // The kernel's own view. A rule that is ahead of the firewall's drops whatever is new but a SYN.
    let strict = "nft add table inet own; nft add chain inet own first '{ type filter hook forward priority -1; }'
        nft add rule inet own first ct state new tcp flags != syn drop";
    let flags = format!("--datapath route --rules firewall --proto tcp --flows l3:500 {VERIFY}");
    assert_eq!(
        median(&Hopbench::start_set_up(strict, &flags).exits(0).cases()[0], "verified_frames"),
        2000.0
    );
}

fn new_flows_each_get_a_handshake() {
    let flags = "--rules nat --proto udp,tcp --flows l3:100 --popularity zipf:1 --churn 1k --rate 10kpps --pacing poisson";
    for case in closing(6, &format!("{TRACKERS} {flags} --test verify --count 4000")) {
        assert_eq!(
            [&table(&case)["entries"], &table(&case)["added"], &ledger(&case)["received"]],
            [500, 400, 4000],
            "{case}"
        );
    }
}

fn each_tunnel_is_begun_and_ended() {
    let flags = format!("--flows l3:100 --size 114+1518 --direction one,both {VERIFY}");
    for tunnel in ["", "--tunnel vxlan"] {
        closing(
            8,
            &format!("--datapath bridge,route,ovs-afxdp,ovs-dpdk --rules vxlan {tunnel} {flags}"),
        );
    }
    closing(2, &format!("--datapath ovs-dpdk --rules geneve {flags}"));

    // tshark finds the same tunnel in what the kernel sent.
    let run = Hopbench::start(&format!(
        "run --repeat 1 --datapath bridge --rules vxlan --capture 1 {VERIFY}"
    ))
    .exits(0);
    let capture = run.results_folder().join("cases/01-bridge-verify/repeat-1/frames.pcapng");
    let seen =
        output_of(&format!("tshark -n -r {} -T fields -e vxlan.vni -e ip.dst", capture.display()));
    assert_eq!(seen, "\t198.19.0.1\n100\t198.19.255.1,198.19.0.1\n");
}

fn each_job_closes_its_ledger_under_a_flood() {
    // A count makes it a flood, and not a self-clocked trial.
    closing(
        9,
        &format!(
            "{TRACKERS} --rules firewall,nat,vxlan --flows l3:200 --test max --duration 100ms --count 1G"
        ),
    );
}

fn tcp_crosses_each_job() {
    for case in passing(
        6,
        "--datapath route,ovs-afxdp --rules firewall,nat,vxlan --test tcp-crr --count 200 --response-size 5k",
    ) {
        assert_eq!(table(&case)["entries"].as_u64() >= Some(200), case["case"]["rules"] != "vxlan");
    }
}

fn the_connection_rate_comes_with_its_costs() {
    let flags = "--test connections --proto tcp --duration 50ms --width 25% --exceed-ratio 0";
    for case in closing(2, &format!("--datapath route,ovs-dpdk {flags}")) {
        let first = &case["trials"][0];
        assert!(
            number(&first["connections"]["added"]) >= number(&first["ledger"]["received"]),
            "{first}"
        );
        assert!((100.0..3000.0).contains(&median(&case, "bytes_per_connection")), "{case}");
        assert!(
            median(&case, "cpu_ns_per_connection") > 0.0
                && case["metrics"]["connections_per_second"].is_object()
        );
    }
}

fn a_job_that_is_not_done_fails() {
    // Each of these undoes what hopbench has set up.
    for (rules, script, reason) in [
        (
            "nat",
            "nft flush chain ip hopbench postrouting; nft add rule ip hopbench postrouting ct state new",
            "2000 of the 2000 frames that were checked did not have a source address of the pool",
        ),
        ("firewall", "nft flush ruleset", "the table of connections has 0 entries for 1 flows"),
        (
            "firewall",
            "nft insert rule inet hopbench forward iif $HOPBENCH_PORT1 drop",
            "their replies do not",
        ),
        (
            "vxlan",
            "ip link set tunnel0 type vxlan remote 198.19.255.9; ip neighbour add 198.19.255.9 lladdr 02:01:00:00:00:00 dev $HOPBENCH_PORT1; ip route add 198.19.255.9 dev $HOPBENCH_PORT1",
            "were not in the lab's tunnel",
        ),
    ] {
        let output =
            Hopbench::start_set_up(script, &format!("--datapath route --rules {rules} {VERIFY}"))
                .exits(1)
                .output();
        assert!(output.contains(reason), "{output}");
    }
    let programs = Programs::replacing("nft", "sed -i /dport/d /run/rules.nft; exec $real \"$@\"");
    let run = Hopbench::start_among(
        &programs,
        &format!("run --datapath route --rules firewall {VERIFY}"),
    )
    .exits(1);
    assert!(
        run.output().contains("let a flow through that its access list denies"),
        "{}",
        run.output()
    );
}

fn a_full_table_is_named() {
    let flags = "--datapath ovs-dpdk --rules firewall --flows l3:2000 --test cost --duration 100ms";
    let case =
        &Hopbench::start_set_up("ovs-appctl dpctl/ct-set-maxconns 1000", flags).exits(0).cases()[0];
    assert!(has_fault(case, "table-full") && table(case)["entries"] == 1000, "{case}");
    // The flows that have no entry come one after the other, for longer than the tester usually waits.
    let flags = "--datapath ovs-dpdk --rules firewall --flows l3:5000 --test cost --rate 1kpps --burst 8 --count 5000";
    let run = Hopbench::start_set_up("ovs-appctl dpctl/ct-set-maxconns 1000", flags).exits(0);
    assert!(has_fault(&run.cases()[0], "table-full"), "{}", run.output());
}

fn a_rule_set_of_the_user_s_gets_its_replies() {
    let rules = format!(
        "nft --define inside=$HOPBENCH_PORT0 --file {}/examples/gateway.nft",
        env!("CARGO_MANIFEST_DIR")
    );
    let flags = format!("--proto udp,tcp --flows l3:300 --dst-port 443 {VERIFY}");
    for case in
        Hopbench::start_set_up(&rules, &format!("--datapath route {flags}")).exits(0).cases()
    {
        assert!(
            table(&case)["are_established"] == true && table(&case)["entries"] == 300,
            "{case}"
        );
        assert_eq!(ledger(&case)["rewritten"], 2000);
    }
    let denied = Hopbench::start_set_up(
        &rules,
        &format!("--datapath route --dst-port 25 --expect drop {VERIFY}"),
    )
    .exits(0);
    assert_eq!(ledger(&denied.cases()[0])["drops"]["datapath.filtered"], 2000);

    // A lab for a command has no way back until it is seen to track.
    let script = "ip link add br0 up type bridge mcast_snooping 0 nf_call_iptables 1
        for port in $HOPBENCH_PORT0 $HOPBENCH_PORT1; do ip link set $port master br0; done
        nft add table ip own; nft add chain ip own passing '{ type filter hook forward priority 0; }'
        nft add rule ip own passing ct state established accept";
    let case =
        &Hopbench::start_command(script, &format!("--flows l3:300 {VERIFY}")).exits(0).cases()[0];
    assert_eq!(table(case)["are_established"], true, "{case}");
}

fn a_guest_that_may_only_reply_does() {
    let flows = tempfile::NamedTempFile::new().unwrap();
    let rules = "in_port=port0,ip,actions=ct(commit),guest0
        in_port=guest0,ip,actions=ct(table=1)
        table=1,ct_state=+trk+est+rpl,actions=port0";
    std::fs::write(flows.path(), rules).unwrap();
    let flags = format!(
        "--topology pvp --proto udp,tcp --flows l3:100 {VERIFY} --rules {}",
        flows.path().display()
    );
    for case in closing(4, &format!("--datapath ovs-dpdk,ovs-afxdp {flags}")) {
        assert!(table(&case)["entries"] == 100 && !has_warning(&case, "not-established"), "{case}");
    }
}

fn tunnelled_frames_cross_every_datapath() {
    let flags = format!("--flows l3:100 --size imix {VERIFY}");
    closing(5, &format!("--datapath xdp --tunnel vxlan,geneve,gre,ipip,mpls --vlan 7 {flags}"));
    closing(
        DATAPATHS.len(),
        &format!("--datapath {} --tunnel geneve --direction both {flags}", DATAPATHS.join(",")),
    );
}

fn memif_carries_frames_to_testpmd_and_open_vswitch() {
    closing(
        8,
        &format!(
            "--wire memif --datapath testpmd,ovs-dpdk --size imix,9000 --direction one,both --flows l3:9 {VERIFY}"
        ),
    );
    closing(
        4,
        "--wire memif --datapath testpmd --topology p2p,pvp --test max,latency --duration 100ms",
    );
}

fn tcp_takes_streams_sizes_and_a_jumbo_mtu() {
    let run = Hopbench::start(
        "run --repeat 1 --datapath xdp --test tcp-stream --streams 4 --mtu 9000 --duration 1s",
    )
    .exits(0);
    let commands = std::fs::read_to_string(
        run.results_folder().join("cases/01-xdp-tcp-stream/repeat-1/commands.txt"),
    )
    .unwrap();
    assert!(commands.contains("--parallel 4") && commands.contains("mtu 9000"), "{commands}");

    let run = Hopbench::start("run --repeat 1 --datapath bridge --test tcp-rr --count 100 --request-size 20k --response-size 100k").exits(0);
    let counters =
        std::fs::read(run.results_folder().join("cases/01-bridge-tcp-rr/repeat-1/counters.json"))
            .unwrap();
    let counters: Value = serde_json::from_slice(&counters).unwrap();
    let frames_in =
        number(&counters[0]["after"]["passed"][0]) - number(&counters[0]["before"]["passed"][0]);
    assert!(frames_in >= 100.0 * 20e3 / 1448.0, "{frames_in}");
}
