//! The nic wire on one host.

use rustix::process::Signal;

use crate::hosts::{assert_unchanged, lay_cables, settings_of, shell};
use crate::pair::in_namespace;
use crate::support::*;

crate::tests![
    every_setting_is_put_back_however_a_run_ends,
    four_queues_count_every_frame_and_reorder_none,
    a_router_is_asked_for_its_mac_and_answered,
    one_port_is_used_both_ways,
    an_interface_that_the_host_needs_is_refused,
];

const PORTS: &str = "--tester-ports t0,t1 --datapath-ports d0,d1";

fn every_setting_is_put_back_however_a_run_ends() {
    in_namespace(|| {
        lay_cables();
        shell(
            "ip link set d0 mtu 1400 txqueuelen 77 address 02:aa:00:00:00:01
            ip address add 198.18.9.1/24 dev d0
            ip address add 198.18.9.2/24 dev d0 label d0:more
            ip route add 198.18.10.0/24 via 198.18.9.9
            ip neighbour add 198.18.9.9 lladdr 02:aa:00:00:00:09 dev d0
            ethtool --set-channels t1 rx 2 tx 3
            ethtool --features t0 sg off 2>&1
            echo 2 >/proc/sys/net/ipv4/conf/d0/rp_filter
            echo 1 >/sys/class/net/d1/queues/rx-3/rps_cpus",
        );
        let settings = || shell(&settings_of("t0 t1 d0 d1"));
        let before = settings();
        let start = |flags: &str| {
            Hopbench::start(&format!("run {PORTS} --tune all --test latency --repeat 1 {flags}"))
        };
        let in_trial = || {
            let run = start("--datapath xdp --duration 20s");
            run.wait_for_trial("xdp latency");
            assert!(!shell("ip link").contains("d0"));
            run
        };

        let run = start("--datapath ovs-afxdp --count 100").exits(0);
        let tuning = &run.cases()[0]["observed"]["tuning"]["datapath d1"];
        assert_eq!(
            *tuning,
            serde_json::json!([
                "channels",
                "affinity",
                "rps-off",
                "noqueue",
                "vlan-offload-off",
                "promiscuous"
            ])
        );
        assert_unchanged(&settings(), &before);

        let run = in_trial();
        let second = start("--datapath xdp").exits(2);
        assert!(second.errors().contains("another hopbench run has d0"), "{}", second.errors());
        signal(run.pid(), Signal::INT);
        run.exits(130);
        assert_unchanged(&settings(), &before);

        let run = in_trial();
        let started = run.descendants();
        signal(run.pid(), Signal::KILL);
        wait_until_gone(&started);
        assert_unchanged(&settings(), &before);

        // All are stopped first, so that none sees another go.
        let run = in_trial();
        let started = run.descendants();
        let all = || started.iter().map(|process| process.pid).chain([run.pid()]);
        all().for_each(|pid| signal(pid, Signal::STOP));
        for pid in all().flat_map(rustix::process::Pid::from_raw) {
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
        wait_until_gone(&started);
        let refused = start("--datapath xdp").exits(2);
        assert!(refused.errors().contains("sudo hopbench clean"), "{}", refused.errors());
        assert_eq!(Hopbench::start("clean").exits(0).output().matches("is as it was").count(), 4);
        assert_unchanged(&settings(), &before);
        assert!(Hopbench::start("clean").exits(0).output().contains("nothing to undo"));
    });
}

fn four_queues_count_every_frame_and_reorder_none() {
    in_namespace(|| {
        lay_cables();
        // The bridge spreads the flows over the far end's queues, and two workers send on two.
        let cpus = allowed_cpus();
        let two_workers =
            format!("--tester-cpus {}+{} --datapath-cpus {}", cpus[0], cpus[1], cpus[1]);
        let flags = format!("{PORTS} --flows l3:10k --queues 4 --count 100k");
        let alone = passing(2, &format!("{flags} --datapath bridge,af-xdp --test verify"));
        let crews =
            passing(2, &format!("{flags} --datapath bridge,af-xdp --test max {two_workers}"));
        assert!(alone.iter().all(|case| median(case, "verified_frames") == 100_000.0));
        assert!(crews.iter().all(|case| case["observed"]["workers"] == 2));
        for case in alone.iter().chain(&crews) {
            let observed = &case["observed"];
            assert_eq!([&observed["tester_queues"], &observed["datapath_queues"]], [4, 4]);
            for ledger in items(&case["trials"]).iter().map(|trial| &trial["ledger"]) {
                assert_ledger_closes(ledger);
                assert!(number(&ledger["received"]) > 0.0, "{ledger}");
                assert_eq!([&ledger["reordered"], &ledger["duplicated"]], [0, 0], "{ledger}");
            }
        }
    });
}

fn a_router_is_asked_for_its_mac_and_answered() {
    in_namespace(|| {
        lay_cables();
        shell(
            "echo 1 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding
            for n in 0 1; do
                echo 0 >/proc/sys/net/ipv6/conf/d$n/disable_ipv6
                ip address add 198.$((18 + n)).0.254/16 dev d$n
                ip address add 2001:2:0:$n::fe/64 dev d$n nodad
            done",
        );
        let flags =
            "--tester-ports t0,t1 --datapath external --test verify --count 2000 --direction both";
        for gateways in
            ["198.18.0.254,198.19.0.254 --flows l3:50", "2001:2::fe,2001:2:0:1::fe --ipv6"]
        {
            let case = &passing(1, &format!("{flags} --gateway {gateways}"))[0];
            assert_eq!(median(case, "verified_frames"), 2000.0);
        }
        let lost = Hopbench::start(&format!("run {flags}")).exits(1);
        assert!(lost.output().contains("a router needs --gateway"), "{}", lost.output());
    });
}

fn one_port_is_used_both_ways() {
    in_namespace(|| {
        lay_cables();
        let flags = "--tester-ports t0 --datapath-ports d0 --test verify --count 2000";
        for case in passing(2, &format!("{flags} --datapath xdp,af-xdp")) {
            assert_eq!(median(&case, "verified_frames"), 2000.0);
            assert_eq!(case["case"]["link_speed"], "10Gbps");
        }
    });
}

fn an_interface_that_the_host_needs_is_refused() {
    in_namespace(|| {
        lay_cables();
        shell(
            "ip address add 198.18.9.1/24 dev t1 && ip route add default via 198.18.9.9
            echo 1 >/sys/class/net/t1/queues/rx-0/rps_cpus",
        );
        let before = shell(&settings_of("t1"));
        let flags = format!("{PORTS} --datapath xdp --test verify --count 100");
        let refused = Hopbench::start(&format!("run {flags}")).exits(2);
        assert!(refused.errors().contains("t1 carries a default route"), "{}", refused.errors());

        let found = Hopbench::start("doctor t0 t1 --json").exits(0).summary();
        let is_ok = |port: usize, name: &str| {
            let checks = items(&found["ports"][port]["checks"]);
            checks.iter().find(|check| check["name"] == name).unwrap()["ok"] == true
        };
        assert_eq!([is_ok(0, "free"), is_ok(0, "rps"), is_ok(0, "link")], [true; 3]);
        assert_eq!([is_ok(1, "free"), is_ok(1, "rps"), is_ok(1, "zero-copy")], [false; 3]);

        passing(1, &format!("{flags} --force"));
        assert_unchanged(&shell(&settings_of("t1")), &before);
    });
}
