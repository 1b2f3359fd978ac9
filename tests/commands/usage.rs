//! Bad usage, and what needs no lab.

use crate::support::Folder;

/// Runs hopbench in an empty folder, and checks that it stays empty.
fn hopbench(arguments: &str) -> (i32, String, String) {
    let folder = Folder::new();
    let outcome = folder.hopbench(arguments);
    assert_eq!(folder.0.path().read_dir().unwrap().count(), 0, "{arguments}");
    outcome
}

#[test]
fn bad_input_exits_2_with_its_reason() {
    for (arguments, reason) in [
        ("run --datapath xdp,brdige", "Did you mean `bridge`?"),
        ("run --test latncy", "Did you mean `latency`?"),
        ("run --datpath xdp", "--datapath"),
        ("run --size 60", "the smallest Ethernet frame is 64 bytes"),
        ("run --size 9217", "the largest frame is 9216 bytes"),
        ("run --size 9018 --datapath ovs-afxdp", "ovs-afxdp carries frames of up to 1668 bytes"),
        ("run --size 64 --ipv6", "the smallest size that does is 80"),
        ("run --rate 0", "more than zero"),
        ("run --rate=-5kpps", "more than zero"),
        ("run --rate 100MBps", "bytes or bits"),
        ("run --rate 50%", "--link-speed"),
        ("run --rate 1kpps,100bps", "too short for a single frame"),
        ("run --test cost --rate 2Gbps --link-speed 1Gbps", "does not fit in 1Gbps"),
        ("run --test cost --rate 1pps --duration 10ms", "too short for a single frame"),
        ("run --test cost --rate 1pps --count 1M", "over 24 hours"),
        ("run --duration 1m", "minutes or milliseconds"),
        ("run --count 1m", "million or milli"),
        ("run --flows 100", "l2:N"),
        ("run --kernel /no/such", "give an image, a .deb, a build tree"),
        ("run --kernel /etc", "has neither arch/x86/boot/bzImage"),
        ("run --kernel 6.1 --topology pv --guest qemu", "cannot have another inside it"),
        ("run --test instructions --datapath testpmd", "its instructions are not counted"),
        ("run --nic igb", "--nic applies to none of the cases"),
        ("kernels fetch ../sid", "neither a suite nor a package"),
        ("run --repeat 0", "1..=1000"),
        ("run --datapath bridge --xdp-mode generic", "--xdp-mode applies to none of the cases"),
        ("run --test max --rate 1kpps", "--rate applies to none of the cases"),
        ("run --datapath bridge --wire virtio", "bridge has no virtio wire"),
        ("run --datapath xdp --rules learning", "xdp has no learning rules"),
        ("run --datapath testpmd --topology pv --guests 2", "no way to tell several guests apart"),
        ("run --datapath testpmd --topology loop --test cost", "a loop has only the test max"),
        ("run --datapath ovs-dpdk --queue-affinity 0:1", "past --queues or --pmd-cores"),
        ("run --topology pv --guest testpmd --test latency", "only counts frames"),
        ("run --queues 2 --queue-affinity 0:0 --datapath ovs-dpdk", "leaves none for the other"),
        ("run --wire virtio --mode copy", "--mode applies to none of the cases"),
        ("run --guest testpmd", "--guest applies to none of the cases"),
        ("run --wire veth --ring split", "--ring applies to none of the cases"),
        ("run --ring in-order", "write split or packed"),
        ("run --other-config smc-enabel=true", "Did you mean `smc-enable`?"),
        ("run --binary /no/such", "there is no such program"),
        ("run --binary /bin/true", "cannot be both Open vSwitch and testpmd"),
        ("run --tester-cpus 1000", "CPU 1000 does not exist"),
        ("run --test ndr --loss-goal 0.5", "a ratio or a percentage"),
        ("run --test ndr --exceed-ratio 100%", "from 0% to 99%"),
        ("run --test loss --width 1%", "--width applies to none of the cases"),
        ("run --test ndr --count 9", "--count applies to none of the cases"),
        ("run --test tcp-rr --size 128", "TCP and --pcap have theirs"),
        ("run --test tcp-rr --wire virtio --datapath testpmd", "TCP needs p2p"),
        ("run --datapath command", "without --command"),
        ("run --datapath bridge --command true", "--command applies to none of the cases"),
        ("run --xdp-object /etc/passwd", "cannot read it as a BPF object"),
        ("run --rules l4", "Did you mean `l3`?"),
        ("run --rules no-such.flows", "there is no such file"),
        ("run --rules l3 --flows l2:9", "use l3 flows"),
        ("run --datapath route --topology pvp", "send each frame back to the guest"),
        ("run --datapath xdp --topology pv --guest testpmd", "no vhost-user port"),
        ("forward xpd a b", "Did you mean `xdp`?"),
        ("forward xdp no-such-port", "without a table, it joins two interfaces"),
        ("forward xdp no-such-port nor-this", "there is no interface named"),
        ("forward xdp a b --spin", "are for af-xdp"),
        ("run --resume", "which run is to be resumed?"),
        ("run no-such-plan.toml", "No such file"),
        ("run --out /", "it is not empty"),
        ("run --out /dev/null", "Not a directory"),
        ("send no-such-port", "there is no interface named"),
        ("recv tcp:no-such-port", "an interface's name, virtio:SOCKET, memif:SOCKET or pcap:FILE"),
        ("send pcap:out --size 64 --proto tcp --vlan 1", "the smallest size that does is 68"),
        ("send pcap:out --flows l3:9 --vary src-ip=198.18.0.1..198.18.0.2", "cannot vary too"),
        (
            "send pcap:out --src-ip 198.18.0.1 --dst-ip 2001:2::1",
            "is IPv4, and the frames are IPv6",
        ),
        ("send pcap:out --vlan 4096", "from 0 to 4095"),
        ("send pcap:out --order counting --seed 2", "--seed is for --order random"),
        ("send pcap:out --count 1 --burst 2", "need a rate"),
        ("send pcap:out --count 1 --mode copy", "--mode needs an interface"),
        ("send pcap:out --pcap in --size 64", "cannot be used with"),
    ] {
        let (status, output, errors) = hopbench(arguments);
        assert_eq!((status, output.as_str()), (2, ""), "{arguments}: {errors}");
        assert!(errors.contains(reason), "{arguments}: {errors}");
    }
}

#[test]
fn an_enormous_sweep_is_refused() {
    let list =
        |prefix: &str| (64..1000).map(|n| format!("{prefix}{n}")).collect::<Vec<_>>().join(",");
    let (status, _, errors) = hopbench(&format!("run --size {} --flows {}", list(""), list("l2:")));
    assert_eq!(status, 2);
    assert!(errors.contains("over 10000 cases"), "{errors}");
}

#[test]
fn a_dry_run_prints_the_cases_and_writes_nothing() {
    let (status, output, _) =
        hopbench("run --dry-run --out here --datapath Bridge,XDP --size 64,1518B --test max");
    assert_eq!((status, output.matches("# case: ").count()), (0, 4));
    assert!(output.contains("ip link add br0 type bridge"), "{output}");
}

#[test]
fn completions_and_man_pages_have_the_flags_and_no_hidden_command() {
    let folder = Folder::new();
    let (status, script, _) = folder.hopbench("completions bash");
    assert!(status == 0 && script.contains("--tester-ports") && !script.contains("internal"));
    folder.write("completions", script);
    assert_eq!(folder.run("bash", "-n completions").0, 0);

    assert_eq!(folder.hopbench("internal-manual .").0, 0);
    assert!(String::from_utf8(folder.read("hopbench-send.1")).unwrap().contains("pktgen"));
    assert!(folder.has("hopbench.1") && !folder.has("hopbench-internal-init.1"));
}

#[test]
fn tcp_on_a_dpdk_datapath_does_not_swap_the_xdp_mode() {
    let errors =
        Folder::new().refusal("run --datapath testpmd --test tcp-rr --xdp-mode generic --dry-run");
    assert!(errors.contains("no way to ask for generic XDP"), "{errors}");
}

#[test]
fn the_docs_have_today_s_table_of_what_runs_with_what() {
    let table = Folder::new().hopbench("datapaths").1;
    assert!(
        table.contains("| --rules nat |")
            && include_str!("../../docs/workloads.md").contains(&table),
        "{table}"
    );
}

#[test]
fn the_short_help_fits_a_screen_and_the_long_has_every_flag() {
    let folder = Folder::new();
    for command in ["run", "send"] {
        let [short, long] =
            ["-h", "--help"].map(|flag| folder.hopbench(&format!("{command} {flag}")).1);
        assert!(
            short.lines().count() <= 24 && short.lines().all(|line| line.chars().count() <= 80),
            "{short}"
        );
        assert!(
            short.contains("--flows")
                && !short.contains("--dst-port")
                && long.contains("--dst-port")
        );
    }
}
