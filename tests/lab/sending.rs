//! `hopbench send`, on a veth pair in a namespace that has nothing else.

use rustix::process::Signal;
use serde_json::Value;

use crate::pair::with_pair;
use crate::support::*;

crate::tests![
    send_sends_exactly_what_its_ledger_says,
    send_reports_on_ctrl_c,
    send_refuses_an_interface_with_a_default_route,
    send_names_what_is_wrong_with_its_port,
    a_low_memlock_limit_is_named_and_auto_goes_round_it,
];

/// The frames and bytes that have arrived.
fn arrived() -> (f64, f64) {
    let links: Value =
        serde_json::from_str(&output_of("ip -json -statistics link show in")).unwrap();
    let received = &links[0]["stats64"]["rx"];
    (number(&received["packets"]), number(&received["bytes"]))
}

fn ledger(send: &Hopbench) -> [f64; 3] {
    let summary = send.summary();
    ["offered", "refused", "sent"].map(|name| number(&summary["ledger"][name]))
}

fn send_sends_exactly_what_its_ledger_says() {
    with_pair("", || {
        for (flags, count, bytes) in [
            ("--count 1", 1.0, 60.0),
            ("--count 100_001 --size 1518 --flows l3:1M", 100_001.0, 1514.0),
            ("--count 1000 --size 200 --mode packet", 1000.0, 196.0),
            ("--count 777 --rate 1% --size 65", 777.0, 61.0),
        ] {
            let before = arrived();
            let [offered, refused, sent] =
                ledger(&Hopbench::start(&format!("send out --json {flags}")).exits(0));
            assert_eq!((offered, sent + refused), (count, count), "{flags}");
            assert_eq!(arrived(), (before.0 + sent, before.1 + sent * bytes), "{flags}");
        }
    });
}

fn send_reports_on_ctrl_c() {
    with_pair("", || {
        let send = Hopbench::start("send out --json --rate 1kpps --duration 1min");
        wait_for("frames", || (arrived().0 > 0.0).then_some(()));
        let busy = Hopbench::start("send out --count 1").exits(1).errors();
        assert!(busy.contains("queue 0 of out is in use") && busy.contains("ss --xdp"), "{busy}");
        signal(send.pid(), Signal::INT);
        assert_eq!(ledger(&send.exits(130))[2], arrived().0);
    });
}

fn send_refuses_an_interface_with_a_default_route() {
    with_pair("", || {
        let refusal = || Hopbench::start("send out --count 1").exits(2).errors();
        output_of("ip route add default dev out table 7");
        assert!(refusal().contains("out carries a default route:"));
        output_of("ip route flush table 7");

        for command in [
            "link add up0 type bridge mcast_snooping 0",
            "link set out master up0",
            "link set up0 up",
            "route add default dev up0",
        ] {
            output_of(&format!("ip {command}"));
        }
        assert!(refusal().contains("default route, through up0"));
        assert_eq!(arrived().0, 0.0);
        Hopbench::start("send out --count 1 --force").exits(0);
        // A veth does not rest on its peer.
        Hopbench::start("send in --count 1").exits(0);

        output_of("ip route del default");
        std::fs::write("/proc/sys/net/ipv6/conf/up0/disable_ipv6", "0").unwrap();
        output_of("ip -6 route add default dev up0");
        assert!(refusal().contains("default route, through up0"));
    });
}

fn send_names_what_is_wrong_with_its_port() {
    with_pair("", || {
        let errors = |flags: &str, status| {
            Hopbench::start(&format!("send out --count 1 {flags}")).exits(status).errors()
        };
        assert!(errors("--mode zerocopy", 3).contains("out cannot do zero-copy"));
        output_of("ip link set out mtu 1000");
        assert!(errors("--size 1019", 2).contains("ip link set out mtu 1001"));
        output_of("ip link set in down");
        assert!(errors("", 2).contains("the link of out is down"));
    });
}

fn a_low_memlock_limit_is_named_and_auto_goes_round_it() {
    with_pair("", || {
        let send = |mode, status| {
            let limited = format!("--memlock=65536 setpriv --bounding-set=-ipc_lock {BINARY}");
            let arguments = format!("{limited} send out --count 1 --mode {mode}");
            Hopbench::start_with("prlimit", &arguments, |_| ()).exits(status).errors()
        };
        assert!(send("copy", 3).contains("ulimit -l"));
        let errors = send("auto", 0);
        assert!(errors.contains("memlock") && errors.contains("mode: packet"), "{errors}");
        assert_eq!(arrived().0, 1.0);
    });
}
