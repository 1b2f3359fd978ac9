//! Routing, files of flows, and guests behind taps.

use std::fs;

use crate::support::*;

crate::tests![
    l3_rules_route_frames_and_tcp,
    a_file_of_flows_is_checked_and_then_obeyed,
    guests_behind_taps_get_their_frames,
    a_guest_sees_no_tag_and_the_uplink_does,
    the_ledger_closes_when_taps_are_flooded,
];

const ROUTERS: &str = "--datapath route,xdp,af-xdp,ovs-afxdp,ovs-dpdk --rules l3";

/// A stack takes only frames that have its own MAC, so TCP shows that they were rewritten.
fn l3_rules_route_frames_and_tcp() {
    let verify = format!("{ROUTERS} --test verify --count 5000");
    let cases =
        passing(5, &format!("{verify} --direction both --vary dst-ip=198.19.0.1..198.19.0.200"));
    assert_eq!(cases[1]["observed"]["table_entries"], 201);
    passing(5, &format!("{verify} --ipv6 --topology pv --guests 2"));
    passing(15, &format!("{ROUTERS} --test tcp-stream,tcp-rr,tcp-crr --duration 200ms"));
}

fn a_file_of_flows_is_checked_and_then_obeyed() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let run = |flows: &str, status| {
        fs::write(file.path(), flows).unwrap();
        let flags =
            "--datapath ovs-afxdp --test verify --count 1000 --repeat 1 --vary dst-port=1..4";
        Hopbench::start(&format!("run --rules {} {flags}", file.path().display())).exits(status)
    };
    run(
        "\u{feff}# both ways\r\nin_port=port0,actions=port1\r\nin_port=\"port1\",actions=output:port0\r\n",
        0,
    );
    let dropping =
        run("priority=2,udp,tp_dst=3,actions=drop\npriority=1,in_port=port0,actions=port1", 1);
    assert!(dropping.output().contains("of 1000 frames: 250 lost"), "{}", dropping.output());

    let bad = run("in_port=port0,actions=port1\n\nin_prot=port1,actions=port0\n", 2);
    let place = format!("{}:3: unknown keyword in_prot", file.path().display());
    assert!(
        bad.errors().contains(&place) && bad.folder.path().read_dir().unwrap().count() == 0,
        "{}",
        bad.errors()
    );
}

fn guests_behind_taps_get_their_frames() {
    let flags = "--datapath bridge,xdp,af-xdp,ovs-afxdp --test verify --count 6000 --size imix";
    passing(8, &format!("{flags} --topology pv,pvp --guests 3 --guest-ports 2"));
    for case in
        passing(2, "--datapath bridge,xdp --test cost --rate 20kpps --topology pvp --flows l2:50")
    {
        assert!(
            result_trial(&case)["cpu"]["threads"].to_string().contains("(tap writes)"),
            "{case}"
        );
    }
}

fn a_guest_sees_no_tag_and_the_uplink_does() {
    let flags = "--datapath xdp,af-xdp,ovs-afxdp --test verify --count 1000 --vlan 100 --size 100";
    passing(6, &format!("{flags} --topology pv,pvp --guests 2"));

    let held = "run --repeat 1 --datapath xdp --test verify --count 1000 --vlan 100 --size 100 --topology pvp --hold";
    let run = Hopbench::start(held);
    wait_for("the lab", || run.output().contains("Ctrl-C").then_some(()));
    let init =
        run.output().split("--target ").nth(1).unwrap().split(' ').next().unwrap().to_owned();
    let links = output_of(&format!("nsenter --target {init} --net ip -json -statistics link show"));
    let links: serde_json::Value = serde_json::from_str(&links).unwrap();
    let bytes_each = |prefix: &str| {
        let link = items(&links)
            .iter()
            .find(|link| link["ifname"].as_str().unwrap().starts_with(prefix))
            .unwrap();
        number(&link["stats64"]["tx"]["bytes"]) / number(&link["stats64"]["tx"]["packets"])
    };
    assert_eq!(["g0", "d0"].map(bytes_each), [92.0, 96.0]);
}

fn the_ledger_closes_when_taps_are_flooded() {
    for case in passing(
        8,
        "--datapath bridge,xdp,af-xdp,ovs-afxdp --test max --duration 200ms --topology pv,pvp",
    ) {
        items(&case["trials"]).iter().for_each(|trial| assert_ledger_closes(&trial["ledger"]));
    }
}
