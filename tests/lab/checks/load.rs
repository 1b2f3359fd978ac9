//! The load was the one asked for.

use super::*;

crate::tests![
    every_flow_is_sent_or_the_case_is_refused,
    a_row_shows_the_load_that_it_carried,
    tcp_frames_stay_valid_to_a_connection_tracker,
    every_queue_gets_flows,
    a_percentile_needs_its_samples,
    a_program_s_own_drops_and_stalls_are_its_own
];

fn every_flow_is_sent_or_the_case_is_refused() {
    for case in passing(
        2,
        "--datapath xdp --test cost,max --flows l3:100k --direction both --duration 100ms",
    ) {
        assert!(number(&result_trial(&case)["ledger"]["offered"]) >= 200e3, "{case}");
    }
    for flags in ["--count 1000 --flows l3:2000", "--flows l3:1M --test latency"] {
        let errors = Hopbench::start(&format!("run --datapath xdp {flags}")).exits(2).errors();
        assert!(errors.contains("frames to send every flow"), "{errors}");
    }
}

fn a_row_shows_the_load_that_it_carried() {
    let run = Hopbench::start(
        "run --repeat 1 --datapath bridge,xdp --test cost --rate 50Mpps --duration 100ms",
    )
    .exits(0);
    for case in run.cases() {
        let (name, output) = (case["case"]["datapath"].as_str().unwrap(), run.output());
        let row = output
            .lines()
            .find(|line| line.trim_start().starts_with(&format!("{name} (!)")))
            .unwrap();
        assert!(row.contains(&hopbench_model::units::pps(median(&case, "pps"))), "{output}");
        let message = case["faults"][0]["message"].as_str().unwrap();
        let says_own =
            |line: &str| line.contains(&format!("{name} cost")) && line.ends_with(message);
        assert!(output.lines().any(says_own), "{output}");
    }
}

fn tcp_frames_stay_valid_to_a_connection_tracker() {
    let flags = "--datapath ovs-dpdk --proto tcp --test verify --count 400k";
    let tenant = format!("{flags} --topology pv --vlan 100 --size 128 --flows l3:100");
    with_rules(include_str!("../../data/inputs/conntrack.flows"), &tenant, 0);
    let both_ways = "table=0,ip,actions=ct(commit,table=1)
        table=1,ct_state=+trk-inv,in_port=port0,actions=port1
        table=1,ct_state=+trk-inv,in_port=port1,actions=port0";
    with_rules(both_ways, &format!("{flags} --direction both --size 64,1518"), 0);
    // Linux's tracker, told to be strict.
    let strict = "ip addr add 198.18.0.2/24 dev $HOPBENCH_PORT0; ip addr add 198.19.0.2/24 dev $HOPBENCH_PORT1
        ip link set $HOPBENCH_PORT0 address 02:01:00:00:00:00; ip link set $HOPBENCH_PORT1 address 02:00:00:00:00:00
        ip neigh add 198.18.0.1 lladdr 02:00:00:00:00:07 dev $HOPBENCH_PORT0
        ip neigh add 198.19.0.1 lladdr 02:00:00:00:00:08 dev $HOPBENCH_PORT1
        nft 'add table t; add chain t c { type filter hook forward priority 0; }; add rule t c ct state invalid drop' &&
        echo 1 > /proc/sys/net/ipv4/ip_forward";
    Hopbench::start_command(strict, "--proto tcp --test verify --count 200k --direction both")
        .exits(0);
}

fn every_queue_gets_flows() {
    let flags = "--datapath ovs-dpdk --test cost --queues 4";
    let case = &passing(1, flags)[0];
    let queues =
        items(&result_trial(case)["ovs"]["queues"]).iter().filter(|queue| queue["port"] == 0);
    assert_eq!(queues.filter(|queue| number(&queue["packets"]) > 0.0).count(), 4, "{case}");
    assert!(has_fault(&passing(1, &format!("{flags} --flows l3:2"))[0], "idle-queues"));
}

fn a_percentile_needs_its_samples() {
    let cases = passing(2, "--datapath xdp --test latency,tcp-rr --count 2000");
    for (case, kind) in cases.iter().zip(["latency", "rtt"]) {
        let has = |percentile| !case["metrics"][format!("{kind}_{percentile}_ns")].is_null();
        assert_eq!(["p99", "p999", "p9999", "max"].map(has), [true, true, false, true], "{case}");
    }
}

fn a_program_s_own_drops_and_stalls_are_its_own() {
    let run = faulty("filter", "--test cost --rate 20kpps", 0);
    assert_says(&run, "its XDP program dropped 25.0% of the frames itself");
    assert!(!has_fault(&run.cases()[0], "overload"));

    let case = &faulty("stall", "--test cost", 0).cases()[0];
    assert!(has_fault(case, "overload") && case["limited_by"] == "datapath", "{case}");
}
