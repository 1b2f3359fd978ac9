//! The frames that `send` makes, as tshark reads them.

use std::collections::HashSet;

use crate::support::Folder;

#[test]
fn tshark_finds_no_bad_checksum_and_recv_no_fault() {
    let folder = Folder::new();
    for (flags, good_checksums) in [
        ("--flows l3:5000", "1 1"),
        ("--proto tcp --flows l3:1M --order random", "1 1"),
        ("--vlan 7 --vary dst-port=49152..50000 --verify", "1 1"),
        ("--proto tcp --vary vlan=1..99 --size 69+570+9018 --verify", "1 1"),
        ("--ipv6 --flows l3:5000 --size 81", "1"),
        ("--vary dst-ip=2001:2::..2001:2::1:0 --proto tcp --vlan 1 --verify", "1"),
    ] {
        folder.summary(&format!("send pcap:out --count 3000 {flags}"));
        let statuses =
            folder.dissect("out", "ip.checksum.status udp.checksum.status tcp.checksum.status");
        assert!(statuses == vec![good_checksums; 3000], "{flags}");
        assert_eq!(folder.summary("recv pcap:out --verify")["ledger"]["received"], 3000, "{flags}");
    }
}

#[test]
fn tshark_agrees_with_the_tunnels() {
    let folder = Folder::new();
    for (tunnel, layers, id) in [
        ("vxlan", "ip:udp:vxlan:eth:ethertype:ip", " 100"),
        ("geneve", "ip:udp:geneve:eth:ethertype:ip", " 0x000064"),
        ("gre", "ip:gre:ip", ""),
        ("ipip", "ip:ip", ""),
        ("mpls", "mpls:ip", " 100"),
    ] {
        for flags in ["--flows l3:300", "--flows l3:1M --popularity zipf:1.1 --size imix --verify"]
        {
            folder.summary(&format!("send pcap:out --count 1000 --tunnel {tunnel} {flags}"));
            let seen = folder.dissect(
                "out",
                "frame.protocols vxlan.vni geneve.vni mpls.label _ws.expert.severity",
            );
            assert!(
                seen == vec![format!("eth:ethertype:{layers}:udp:data{id}"); 1000],
                "{tunnel} {flags}: {}",
                seen[0]
            );
            assert_eq!(
                folder.summary("recv pcap:out --verify")["ledger"]["received"],
                1000,
                "{tunnel} {flags}"
            );
        }
    }
}

#[test]
fn new_flows_come_at_their_rate() {
    let folder = Folder::new();
    folder.summary(
        "send pcap:out --rate 10kpps --duration 1s --flows l3:100 --churn 500 --pacing poisson",
    );
    assert_eq!(folder.dissect("out", "ip.src").into_iter().collect::<HashSet<_>>().len(), 600);
}

#[test]
fn frames_have_what_the_flags_say() {
    let folder = Folder::new();
    folder.summary(
        "send pcap:out --count 3 --size imix:aag --rate 1kpps --vlan 9 --src-mac 02-00-00-00-00-0A \
         --dst-mac 02:00:00:00:00:0b --src-ip 198.18.9.9 --src-port 50001 \
         --vary dst-ip=198.19.0.255..198.19.1.0",
    );
    let fields = "frame.time_relative frame.len eth.src eth.dst vlan.id ip.src udp.srcport ip.dst";
    let same = "02:00:00:00:00:0a 02:00:00:00:00:0b 9 198.18.9.9 50001";
    let expected = [
        format!("0.000000000 60 {same} 198.19.0.255"),
        format!("0.001000000 60 {same} 198.19.1.0"),
        format!("0.002000000 1514 {same} 198.19.0.255"),
    ];
    assert_eq!(folder.dissect("out", fields), expected);
}

#[test]
fn the_flow_count_is_true_and_the_seed_decides_the_order() {
    let folder = Folder::new();
    let flags = "--count 900 --flows l2:7 --vary src-port=50000..50040 --order random";
    let summaries = [("one", 1), ("again", 1), ("other", 2)]
        .map(|(file, seed)| folder.summary(&format!("send pcap:{file} {flags} --seed {seed}")));
    let flows: HashSet<String> = folder.dissect("one", "eth.src udp.srcport").into_iter().collect();
    assert_eq!((flows.len(), &summaries[0]["flow_count"]), (287, &287.into()));
    assert!(
        folder.read("one") == folder.read("again") && folder.read("one") != folder.read("other")
    );
}

#[test]
fn a_bit_rate_counts_the_wire_s_bytes_of_a_mix() {
    let sent = Folder::new().summary("send pcap:out --size imix --rate 1% --duration 1s");
    assert_eq!(sent["ledger"]["sent"], 100_000_000 * 12 / (8 * (7 * 84 + 4 * 590 + 1538)));
    assert!((sent["gbps"].as_f64().unwrap() - 0.1).abs() < 1e-4);
}

#[test]
fn bursts_leave_together_and_jitter_moves_them() {
    let folder = Folder::new();
    let times = |pacing| {
        folder
            .summary(&format!("send pcap:out --count 6 --rate 1kpps --burst 3 --pacing {pacing}"));
        let mut times = folder.dissect("out", "frame.time_relative");
        times.dedup();
        times.iter().map(|time| time.parse().unwrap()).collect::<Vec<f64>>()
    };
    assert_eq!(times("smooth"), [0.0, 0.003]);
    assert!(matches!(times("jittered")[..], [0.0, second] if second > 0.003 && second <= 0.0045));
}

#[test]
fn a_rate_may_be_a_fraction_of_a_frame_a_second() {
    let folder = Folder::new();
    assert_eq!(
        folder.summary("send pcap:out --rate 24kbps --size 1518 --duration 100s")["ledger"]["sent"],
        195
    );
    assert_eq!(folder.summary("send pcap:out --rate 0.5pps")["asked_pps"], 0.5);
    assert!(
        folder.refusal("run --link-speed 10000 --dry-run").contains("is that bit/s or Mbit/s?")
    );
}

#[test]
fn a_mix_is_raised_to_what_its_headers_need() {
    let folder = Folder::new();
    let (status, _, errors) =
        folder.hopbench("send pcap:out --count 3 --ipv6 --size 7x64+4x570+1x1518");
    assert!(status == 0 && errors.contains("size 80 is sent in place of 64"), "{errors}");
    assert_eq!(folder.dissect("out", "frame.len"), ["76", "566", "76"]);
}
