//! `run` with users' captures, scripts and files of flows.

use std::fs;

use serde_json::Value;

use crate::support::*;

crate::tests![
    a_capture_crosses_every_datapath_with_a_closed_ledger,
    a_script_s_frames_cross_every_datapath,
    flows_are_taken_as_people_have_them,
    a_rule_that_drops_is_named,
    groups_meters_and_many_flows_are_loaded,
];

pub const INPUTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/inputs");

/// Fragments and bare ACKs, which have no room for a signature, among UDP and TCP of both IP versions.
fn mixed_capture() -> Hopbench {
    let made =
        Hopbench::start("send pcap:udp --count 40 --size imix --flows l3:7 --rate 10kpps").exits(0);
    let path = |name: &str| made.folder.path().join(name).display().to_string();
    Hopbench::start(&format!(
        "send pcap:{} --count 40 --proto tcp --ipv6 --size 84+200 --rate 7kpps",
        path("tcp")
    ))
    .exits(0);
    let own = ["mixed", "udp", "tcp"].map(path).join(" ");
    output_of(&format!(
        "mergecap -w {own} {INPUTS}/both-fragments.pcap {INPUTS}/raw-ip.pcap {INPUTS}/gro.pcap"
    ));
    made
}

fn a_capture_crosses_every_datapath_with_a_closed_ledger() {
    let made = mixed_capture();
    let pcap = format!("--pcap {}/mixed", made.folder.path().display());
    let all = DATAPATHS.join(",");
    for case in passing(16, &format!("{pcap} --datapath {all} --test verify,max --duration 100ms"))
    {
        items(&case["trials"]).iter().for_each(|trial| assert_ledger_closes(&trial["ledger"]));
        let warning = case["warnings"].to_string();
        assert!(
            warning.contains("22 of them have no room for a signature")
                && warning.contains("are cut into segments"),
            "{warning}"
        );
    }
    passing(
        4,
        &format!("{pcap} --datapath xdp,ovs-dpdk --topology pv,pvp --test verify --count 1000"),
    );

    let timed = &passing(
        1,
        &format!("--pcap {INPUTS}/gaps.pcap --timing 1 --datapath xdp --test latency --count 10"),
    )[0];
    let trial = result_trial(timed);
    assert!(
        trial["ledger"]["received"] == 10 && number(&trial["duration_ns"]) > 0.999e9,
        "{trial}"
    );
}

fn a_script_s_frames_cross_every_datapath() {
    let cases = passing(
        8,
        &format!(
            "--pktgen {INPUTS}/syn.pkt --datapath {} --test verify --count 1000",
            DATAPATHS.join(",")
        ),
    );
    assert!(cases.iter().all(|case| case["case"]["proto"] == "tcp"));
    let tagged = &passing(
        1,
        &format!("--pktgen {INPUTS}/tagged-tcp.pkt --datapath xdp --test verify --count 1000"),
    )[0];
    assert!(tagged["case"]["size"] == "68" && has_warning(tagged, "adapted-frames"), "{tagged}");
}

fn with_flows(file: &str, flags: &str, status: i32) -> Hopbench {
    Hopbench::start(&format!("run --repeat 1 --datapath ovs-afxdp --rules {file} {flags}"))
        .exits(status)
}

fn flows_are_taken_as_people_have_them() {
    const VERIFY: &str = "--test verify --count 1000";
    for file in ["add", "dumped", "mpls"] {
        with_flows(&format!("{INPUTS}/{file}.flows"), VERIFY, 0);
    }
    // The signature is not looked for behind multicast MPLS.
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "ip,actions=push_mpls:0x8848,set_mpls_label:77,output:port1").unwrap();
    let output = with_flows(&file.path().display().to_string(), VERIFY, 1).output();
    let output = output.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        output.contains("left as Ethernet, IPv4")
            && output.contains("came as Ethernet, MPLS label 77, IPv4"),
        "{output}"
    );
}

fn a_rule_that_drops_is_named() {
    let run = with_flows(
        &format!("{INPUTS}/drop.flows"),
        "--test cost --rate 20kpps --vary dst-port=2000..2001",
        0,
    );
    let case = &run.cases()[0];
    let ledger = &result_trial(case)["ledger"];
    assert_ledger_closes(ledger);
    let dropped =
        number(&ledger["drops"]["ovs.rule: table=0,priority=20,udp,in_port=port0,tp_dst=2001"]);
    assert!(
        (dropped / number(&ledger["sent"]) - 0.5).abs() < 0.05 && has_fault(case, "own-drops"),
        "{case}"
    );
}

fn groups_meters_and_many_flows_are_loaded() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let run = |flows: &str, flags: &str, status| {
        fs::write(file.path(), flows).unwrap();
        with_flows(&file.path().display().to_string(), flags, status)
    };
    let ledger = |run: Hopbench| -> Value { run.cases()[0]["trials"][0]["ledger"].clone() };
    let verify = "--test verify --count 1000 --vary dst-port=1..2";
    let many: String = (0..100_000)
        .map(|nth| {
            format!(
                "ip,nw_dst=198.{}.{}.{},actions=drop\n",
                20 + (nth >> 16),
                nth >> 8 & 255,
                nth & 255
            )
        })
        .collect();
    run(
        &format!(
            "{many}priority=1,in_port=port0,actions=group:1\ngroup_id=1,type=all,bucket=output:port1"
        ),
        verify,
        0,
    );
    // Only OpenFlow 1.0 lets a rule take off a tag that it has not matched.
    let missed = ledger(run("udp,tp_dst=1,actions=strip_vlan,output:port1", verify, 1));
    assert_eq!(missed["drops"]["ovs.rule: table=0, where no rule matched"], 500, "{missed}");

    let metered =
        "meter=3 pktps bands=type=drop rate=1000\nin_port=port0,actions=meter:3,output:port1";
    let metered = ledger(run(metered, "--test cost --rate 20kpps", 0));
    assert_ledger_closes(&metered);
    assert!(number(&metered["drops"]["ovs.meter: 3"]) > 0.0, "{metered}");
    for (flows, reason) in [
        ("\nactions=group:1", ":2: the file does not define `group:1`"),
        ("actions=drop\nmeter=1 pktps bands=type=drop rate=x", ":2: invalid numeric format"),
    ] {
        assert!(run(flows, "--dry-run", 2).errors().contains(reason), "{flows}");
    }
}
