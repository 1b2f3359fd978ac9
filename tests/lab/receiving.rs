//! `hopbench recv` and `send --recv`, on a veth pair in a namespace that has nothing else.

use std::net::UdpSocket;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::pair::*;
use crate::support::*;

crate::tests![
    every_mode_carries_every_kind_of_frame,
    recv_covers_every_queue_and_finds_no_false_reordering,
    recv_leaves_other_traffic_to_the_stack_and_nothing_behind,
    recv_sees_a_lost_tail_and_names_its_own_drops,
    a_hundred_reruns_all_bind_and_each_frame_leaves,
    send_with_recv_closes_the_ledger_and_times_the_frames,
    recv_names_what_is_wrong_with_its_port,
    an_outage_is_timed_and_ends_nothing,
    recv_stops_at_a_new_queue_and_l2_flows_can_spread,
    a_tag_that_a_bridge_has_taken_out_is_counted,
    a_script_s_rates_and_a_capture_s_frames_are_sent,
];

/// Slow enough for no ring to fill in any stall of the host.
const GENTLY: &str = "--count 1001 --rate 20kpps --verify";

fn listen(flags: &str) -> Hopbench {
    let recv = Hopbench::start(&format!("recv in --json {flags}"));
    wait_for("recv to listen", || recv.errors().contains('\n').then_some(()));
    assert!(recv.errors().starts_with("listening"), "{}", recv.errors());
    recv
}

fn send(flags: &str) -> Value {
    Hopbench::start(&format!("send out --json {flags}")).exits(0).summary()
}

fn every_mode_carries_every_kind_of_frame() {
    with_pair("mtu 9000", || {
        for (receiving, mode, xdp_mode) in [
            ("", "copy", json!("native")),
            ("--xdp-mode generic", "copy", json!("generic")),
            ("--mode packet", "packet", json!(null)),
        ] {
            for frames in [
                "--vlan 5 --mode packet",
                "--proto tcp --size 64x9+2052+2053+9018",
                "--ipv6 --proto tcp --vlan 5 --size 88+9018 --mode packet",
                "--ipv6 --dst-mac 02:00:00:00:00:77",
            ] {
                let recv = listen(&format!("--count 1001 --verify {receiving}"));
                let sent = send(&format!("{GENTLY} {frames}"));
                let heard = recv.exits(0).summary();
                assert_eq!(heard["ledger"]["received"], 1001, "{receiving} {frames}");
                assert_eq!(
                    (&heard["observed"]["mode"], &heard["observed"]["xdp_mode"]),
                    (&json!(mode), &xdp_mode)
                );
                assert_eq!(sent["observed"]["mode"] == "packet", frames.contains("packet"));
                assert!(
                    heard["latency"].is_null()
                        && heard["delay_variation"]["ipdv"]["samples"] == 1000
                );
            }
        }
    });
}

fn recv_covers_every_queue_and_finds_no_false_reordering() {
    with_pair("numtxqueues 4 numrxqueues 4", || {
        // A veth spreads AF_PACKET's frames over its peer's queues by their flows.
        for (threads, sending, streams) in
            [(1, "--queues 4", 4), (2, "--queues 3", 3), (3, "--mode packet", 1)]
        {
            let recv = listen(&format!("--count 1001 --verify --threads {threads}"));
            send(&format!("{GENTLY} --flows l3:64 --burst 32 {sending}"));
            let heard = recv.exits(0).summary();
            let counts =
                [&heard["ledger"]["received"], &heard["streams"], &heard["observed"]["queues"]];
            assert_eq!(counts.map(number), [1001.0, streams.into(), 4.0], "{sending}");
        }
        let refusal = Hopbench::start("send out --queues 5").exits(2).errors();
        assert!(refusal.contains("has 4 to send on"), "{refusal}");
    });
}

fn recv_leaves_other_traffic_to_the_stack_and_nothing_behind() {
    with_pair("", || {
        output_of("ip address add 198.19.0.1/15 dev in");
        output_of("ip link set in address 02:01:00:00:00:00");
        let socket = UdpSocket::bind("198.19.0.1:61000").unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        let before = output_of("ip -details link show in");

        // The second frame begins as a test frame does, and its check word is wrong.
        let made = Hopbench::start("send pcap:frames --count 3").exits(0);
        let path = made.folder.path().join("frames");
        let mut bytes = std::fs::read(&path).unwrap();
        let frame = &mut bytes[24 + 76 + 16..];
        frame[55] ^= 1;
        frame[40..42].fill(0);
        std::fs::write(&path, bytes).unwrap();

        let recv = listen("");
        assert!(output_of("ip -details link show in").contains("promiscuity 1"));
        send(&format!("--pcap {}", path.display()));
        assert_eq!(socket.recv(&mut [0; 99]).unwrap(), 18);
        wait_for("a line a second", || recv.errors().contains("(2)").then_some(()));
        signal(recv.pid(), Signal::INT);
        let ledger = &recv.exits(130).summary()["ledger"];
        assert_eq!(
            ["received", "lost", "foreign"].map(|name| number(&ledger[name])),
            [2.0, 1.0, 1.0]
        );
        socket.set_nonblocking(true).unwrap();
        assert!(socket.recv(&mut [0; 99]).is_err());
        assert_eq!(output_of("ip -details link show in"), before);

        drop(listen(""));
        wait_for("the kernel to undo a killed recv", || {
            (output_of("ip -details link show in") == before).then_some(())
        });
    });
}

fn recv_sees_a_lost_tail_and_names_its_own_drops() {
    with_pair("", || {
        for mode in ["copy", "packet"] {
            let recv = listen(&format!("--count 30_000 --mode {mode}"));
            signal(recv.pid(), Signal::STOP);
            assert_eq!(send("--count 30_000")["ledger"]["sent"], 30_000);
            signal(recv.pid(), Signal::CONT);
            let ledger = &recv.exits(0).summary()["ledger"];
            assert!(number(&ledger["lost"]) > 10_000.0, "{ledger}");
            assert_eq!(ledger["lost"], ledger["drops"]["tester.socket_ring"], "{ledger}");
        }
    });
}

fn a_hundred_reruns_all_bind_and_each_frame_leaves() {
    with_pair("", || {
        let recv = listen("--count 3300 --verify --duration 10min");
        for count in [1, 65].repeat(50) {
            assert_eq!(send(&format!("--count {count} --mode copy"))["ledger"]["sent"], count);
        }
        let heard = recv.exits(0).summary();
        assert_eq!((&heard["ledger"]["received"], &heard["streams"]), (&json!(3300), &json!(100)));
        for _ in 0..10 {
            Hopbench::start("recv in --duration 1ms --mode copy").exits(0);
        }
    });
}

fn send_with_recv_closes_the_ledger_and_times_the_frames() {
    with_pair("", || {
        let summary = send(&format!("{GENTLY} --recv in --size imix"));
        assert_ledger_closes(&summary["ledger"]);
        assert_eq!(summary["recv"]["latency"]["samples"], 1001);
        assert_eq!(summary["recv"]["delay_variation"]["pdv"]["percentiles"][0]["ns"], 0);
    });
}

fn recv_names_what_is_wrong_with_its_port() {
    with_pair("", || {
        let errors = |flags: &str, status| {
            Hopbench::start(&format!("recv in --duration 1ms {flags}")).exits(status).errors()
        };
        assert!(errors("--mode zerocopy", 3).contains("in cannot do zero-copy"));
        let first = listen("");
        assert!(errors("", 1).contains("in already has an XDP program"));
        drop(first);

        output_of("ip route add default dev in");
        assert!(errors("", 2).contains("in carries a default route"));
        assert!(Hopbench::start("send out --recv in").exits(2).errors().contains("default route"));
        errors("--force", 0);
        output_of("ip link set out down");
        assert!(errors("--force", 2).contains("the link of in is down"));
    });
}

/// Joins `out` to `in` by a bridge and two pairs.
fn bridged() {
    for command in [
        "add br0 up type bridge mcast_snooping 0",
        "add out up type veth peer name left",
        "add in up type veth peer name right",
        "set left master br0 up",
        "set right master br0 up",
    ] {
        output_of(&format!("ip link {command}"));
    }
    wait_for("the bridge", || {
        (output_of("bridge link").matches("forwarding").count() == 2).then_some(())
    });
}

fn an_outage_is_timed_and_ends_nothing() {
    in_namespace(|| {
        bridged();
        let send = Hopbench::start("send out --recv in --rate 1kpps --duration 7s --json");
        wait_for("a second", || send.errors().contains(" 1 s ").then_some(()));
        output_of("ip link set right nomaster");
        std::thread::sleep(Duration::from_millis(3300));
        output_of("ip link set right master br0");
        let summary = send.exits(0).summary();
        let outage = items(&summary["recv"]["outages"])
            .iter()
            .max_by_key(|outage| outage["length_ns"].as_u64())
            .unwrap();
        let (ms, missing) = (number(&outage["length_ns"]) / 1e6, number(&outage["missing"]));
        assert!(
            ms > 3290.0 && (ms - missing).abs() < 200.0 && outage["ended"] == true,
            "{summary}"
        );
        assert!(
            number(&summary["ledger"]["offered"]) > 6500.0 && number(&outage["start_ns"]) > 0.9e9,
            "{summary}"
        );
    });
}

fn recv_stops_at_a_new_queue_and_l2_flows_can_spread() {
    with_pair("numtxqueues 4 numrxqueues 4", || {
        output_of("ethtool -L out tx 1");
        output_of("ethtool -L in rx 1");
        let recv = listen("");
        output_of("ethtool -L in rx 4");
        output_of("ethtool -L out tx 4");
        let sent = Hopbench::start("send out --count 1000 --rate 20kpps --flows l2:100 --queues 4")
            .exits(0);
        assert!(sent.errors().contains("198.18.0.1..198.18.0.100"), "{}", sent.errors());
        let recv = recv.exits(1);
        let ledger = &recv.summary()["ledger"];
        assert!(recv.errors().contains("was given a new queue"), "{}", recv.errors());
        assert!(number(&ledger["drops"]["tester.new_queue"]) > 0.0, "{ledger}");
        assert_eq!(ledger["unattributed"], 0, "{ledger}");
    });
}

fn a_tag_that_a_bridge_has_taken_out_is_counted() {
    in_namespace(|| {
        bridged();
        let before = output_of("ethtool -k right");
        let heard = &send("--recv in --count 1000 --rate 20kpps --vlan 5 --size 88")["recv"];
        assert_eq!(
            (number(&heard["gbps"]) * 1e9 / number(&heard["pps"]) / 8.0).round(),
            88.0 + 20.0,
            "{heard}"
        );
        assert_eq!(output_of("ethtool -k right"), before);
    });
}

fn a_script_s_rates_and_a_capture_s_frames_are_sent() {
    with_pair("", || {
        let inputs = crate::users_files::INPUTS;
        let ramp = send(&format!("--recv in --pktgen {inputs}/ramp.pkt --verify"));
        assert!((4300.0..=4464.0).contains(&number(&ramp["ledger"]["received"])), "{ramp}");
        let gro = Hopbench::start(&format!("send out --json --pcap {inputs}/gro.pcap")).exits(0);
        assert!(
            gro.summary()["ledger"]["sent"] == 20 && gro.errors().contains("1 too long"),
            "{}",
            gro.errors()
        );
    });
}
