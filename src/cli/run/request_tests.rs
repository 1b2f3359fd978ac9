//! What is asked for by name is got or refused.

use super::*;

/// Each flag that makes cases, with a value that is not its default, and the setting that then shows it. A flag
/// that is missing here fails the test.
const ASKED: &str = "
    datapath route datapath=route; test verify test=verify; size 128 size=128; flows l3:7 flows=l3:7;
    proto tcp proto=tcp; rate 7kpps rate=7kpps; burst 7 burst=7; pacing smooth pacing=smooth;
    mode copy mode=copy; mode packet mode=packet; mode zerocopy mode=zerocopy;
    xdp-mode generic xdp_mode=generic; bridge-netfilter on bridge_netfilter=on;
    wire veth wire=veth; wire virtio wire=virtio; topology pvp topology=pvp; uplink lacp uplink=lacp;
    direction both direction=both; rules learning rules=learning; rules l3 rules=l3;
    duration 3s duration=3s; count 77 count=77; link-speed 7Gbps link_speed=7Gbps; spinner true spinner=on;
    cpu-idle sleep cpu_idle=sleep; floor skb floor=skb;
    command true command=true; standard rfc2544 standard=rfc2544; loss-goal 7% loss_goals=7%;
    latency-at 7% latency_at=7%; exceed-ratio 7% exceed_ratio=7%; duration-sum 7s duration_sum=7s;
    width 7% width=7%; vary dst-port=1..7 vary=dst-port=1..7; order random seed=1; seed 7 seed=7;
    vlan 7 vlan=7; ipv6 true ip=ipv6; src-mac 02:00:00:00:00:07 src_mac=02:00:00:00:00:07;
    dst-mac 02:00:00:00:00:07 dst_mac=02:00:00:00:00:07; src-ip 198.18.0.7 src_ip=198.18.0.7;
    dst-ip 198.19.0.7 dst_ip=198.19.0.7; src-port 7 src_port=7; dst-port 7 dst_port=7;
    guest testpmd guest=testpmd; guests 2 guests=2; guest-ports 2 guest_ports=2;
    virtio-path packed virtio_path=packed; ring split ring=split; queues 2 queues=2; pmd-cores 2 pmd_cores=2;
    queue-affinity 0:0 queue_affinity=0:0; other-config smc-enable=true other_config=smc-enable=true;
    forwarding mac forwarding=mac; binary dut:/b binary=/b; guest-app testpmd guest_app=testpmd; vcpus 2 vcpus=2;
    guest-ring packed guest_ring=packed; ring-size 512 ring_size=512; accel tcg accel=tcg;
    release dut:/r release=/r; guest-kernel dut:/k guest_kernel=/k; kernel 0.1 kernel=0.1; nic igb nic=igb;
    rules nat rules=nat; acl-rules 7 acl_rules=7; far-end container far_end=container; redirect peer redirect=peer;
    setup true setup=true; expect drop expect=drop; popularity zipf:2 popularity=zipf:2; tunnel gre tunnel=gre;
    churn 7 churn=7; mtu 1400 mtu=1400; streams 7 streams=7; request-size 7 request_size=7;
    response-size 7 response_size=7; wire memif wire=memif; pacing poisson pacing=poisson";

/// `None` if they are refused. A later flag takes the place of an earlier one.
fn cases(flags: &[(&str, &str)]) -> Option<Vec<Case>> {
    let mut request = Request::default();
    flags.iter().for_each(|(name, value)| request.set(name, value).unwrap());
    request.cases(None).ok().map(|(cases, _)| cases)
}

#[test]
fn every_setting_that_is_asked_for_is_got_or_refused() {
    let asked: Vec<Vec<&str>> =
        ASKED.split(';').map(|row| row.split_whitespace().collect()).collect();
    // These need files, and have tests of their own in the lab.
    let untried = flags()
        .map(|flag| flag.0)
        .filter(|&name| makes_cases(name) && asked.iter().all(|row| row[0] != name));
    assert_eq!(
        untried.collect::<Vec<_>>(),
        ["xdp-object", "tc-object", "pcap", "timing", "pktgen"]
    );

    let labs: [&[(&str, &str)]; 7] = [
        &[],
        &[("setup", "true")],
        &[("rules", "firewall"), ("flows", "l3:9")],
        &[("kernel", "0.1"), ("wire", "nic")],
        &[("topology", "pv"), ("guest", "testpmd")],
        &[("topology", "pvp"), ("guest", "qemu")],
        &[("topology", "loop")],
    ];
    for row in asked {
        let ([flag, value, shown], mut got) = (row[..].try_into().unwrap(), 0);
        let (setting, spelt): (&str, &str) = str::split_once(shown, '=').unwrap();
        for datapath in [
            "none",
            "bridge",
            "tc",
            "xdp",
            "ovs-kernel",
            "ovs-afxdp",
            "ovs-dpdk",
            "testpmd",
            "command",
        ] {
            for (test, lab) in ["max", "cost", "latency", "ndr", "tcp-rr", "tcp-stream"]
                .into_iter()
                .flat_map(|test| labs.map(|lab| (test, lab)))
            {
                // On NICs the spinner always runs, and is not spelt.
                if flag == "spinner" && lab.contains(&("wire", "nic")) {
                    continue;
                }
                let flags =
                    [&[("datapath", datapath), ("test", test)], lab, &[(flag, value)]].concat();
                for case in cases(&flags).unwrap_or_default() {
                    let stored = hopbench_model::results::CaseResult {
                        case: case.settings(),
                        ..Default::default()
                    };
                    assert_eq!(stored.setting(setting), spelt, "{flags:?}");
                    got += 1;
                }
            }
        }
        assert!(got > 0, "--{flag} is always refused");
    }
}
