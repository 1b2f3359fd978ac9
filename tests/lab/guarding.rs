//! A port is given back with all that depended on it, or is refused; and a live one is refused by every command.

use std::net::{TcpListener, TcpStream, UdpSocket};

use crate::hosts::{assert_unchanged, lay_cables, settings_of, shell};
use crate::pair::{Container, in_namespace};
use crate::support::*;

crate::tests![
    a_port_that_other_state_depends_on_is_refused,
    a_namespace_s_whole_state_is_the_same_after_a_run,
    every_command_refuses_a_port_that_carries_a_connection,
    what_a_port_cannot_be_given_is_not_left_out_in_silence,
];

const RUN: &str = "run --tester-ports t0,t1 --datapath-ports d0,d1 --datapath xdp --test verify --count 100 --repeat 1";

/// Two cables, an address on `d0`, and another interface, `lan`.
const HOST: &str = "ip link add lan up type veth peer name wall
    ip link set wall up
    ip address add 198.18.8.1/24 dev lan
    ip address add 198.18.9.1/24 dev d0";

/// All that can be read of the namespace's network, by other means than hopbench's.
fn whole_state() -> String {
    shell(&format!(
        "{}
        ip -oneline link show | cut -d : -f 1,2 | sort
        {{
            for family in -4 -6; do ip -oneline $family route show table all; ip $family rule show; done
            ip -oneline nexthop show
            ip neighbour show proxy
            ip neighbour show nud all | grep -e PERMANENT -e extern_learn -e 'lladdr 02.*NOARP'
            ip -oneline maddress show | tr '\\\\' '\\n'
            bridge fdb show
            ip token list
            tc actions list action mirred
            nft list ruleset
        }} | sort",
        settings_of("$(ls /sys/class/net)")
    ))
}

fn a_port_that_other_state_depends_on_is_refused() {
    for (state, reason) in [
        ("ip route add default via 198.18.8.9 dev lan src 198.18.9.1", "takes its source address"),
        ("ip route add 198.18.7.0/24 dev d1 src 198.18.9.1 table 7", "takes its source address"),
        ("ip nexthop add id 4 via 198.18.9.9 dev d0", "a nexthop object"),
        (
            "ip route add 198.18.7.0/24 nexthop via 198.18.8.9 nexthop via 198.18.9.9",
            "several next hops",
        ),
        (
            "ip route add 198.18.7.0/24 dev t1 && ip route append 198.18.7.0/24 dev lan",
            "precedence",
        ),
        ("ip neighbour add proxy 198.18.9.7 dev d0", "a proxy neighbour"),
        ("ip neighbour add 198.18.9.7 lladdr 02:00:00:00:00:07 nud noarp dev d0", "a neighbour"),
        (
            "ip neighbour add 198.18.9.7 lladdr 02:00:00:00:00:07 nud stale extern_learn dev d0",
            "a neighbour",
        ),
        ("ip maddress add 01:00:5e:01:02:03 dev t0", "a multicast address"),
        ("ip address add 239.1.2.3/32 dev d0 autojoin", "a multicast group"),
        ("bridge fdb add 02:00:00:00:00:07 dev d0 self", "a second MAC"),
        (
            "echo 0 >/proc/sys/net/ipv6/conf/d0/disable_ipv6 && ip token set ::7 dev d0",
            "an IPv6 token",
        ),
        ("ip link add vx type vxlan id 7 dev d0 dstport 4789", "has vx on top of it"),
        (
            "ip link add vx type vxlan id 7 dev d0 dstport 4789 && ip link set vx netns $container",
            "of another namespace",
        ),
        ("ip link add mv link d0 netns $container type macvlan", "of another namespace"),
        (
            "tc qdisc add dev lan clsact
            tc filter add dev lan ingress u32 match u32 0 0 action mirred egress mirror dev d0",
            "a tc action",
        ),
        (
            "nft 'add table netdev t; add chain netdev t c { type filter hook ingress device d0 priority 0; }'",
            "an nftables chain",
        ),
    ] {
        in_namespace(move || {
            let container = Container::start();
            lay_cables();
            shell(&format!("container={}\n{HOST}\n{state}", container.pid()));
            let run = Hopbench::start(&format!("{RUN} --force")).exits(2);
            assert!(run.errors().contains(reason), "{state}: {}", run.errors());
        });
    }
}

fn a_namespace_s_whole_state_is_the_same_after_a_run() {
    in_namespace(|| {
        lay_cables();
        shell(&format!(
            "{HOST}
            echo 0 | tee /proc/sys/net/ipv6/conf/d1/accept_dad /proc/sys/net/ipv6/conf/d1/disable_ipv6
            ip address add 2001:2::1/64 dev d1
            ip route add 2001:2:0:7::/64 via 2001:2::9 metric 7
            ip route add default via 198.18.8.9
            ip nexthop add id 4 via 198.18.8.9 dev lan
            ip neighbour add proxy 198.18.8.7 dev lan
            ip route add 198.18.7.0/24 via 198.18.9.9 src 198.18.9.1 mtu 1300 table 7
            ip route add 198.18.6.0/24 dev d0 proto kernel
            ip rule add iif d0 table 7
            ip address add 198.18.5.1/24 dev t1 && ip route delete 198.18.5.0/24
            ip link property add dev t0 altname first
            ip link set t0 alias 'the first' group 7"
        ));
        let before = whole_state();
        Hopbench::start(RUN).exits(0);
        assert_unchanged(&whole_state(), &before);
    });
}

fn every_command_refuses_a_port_that_carries_a_connection() {
    in_namespace(|| {
        let other = Container::start();
        lay_cables();
        shell(&format!(
            "ip link add live up type veth peer name far netns {}
            ip address add 198.18.9.1/24 dev live",
            other.pid()
        ));
        let _server = other.enter(|| {
            shell("ip link set far up && ip address add 198.18.9.2/24 dev far");
            TcpListener::bind("198.18.9.2:22").unwrap()
        });
        let all_refuse = || {
            for arguments in [
                "send live --count 1",
                "send t0 --recv live --count 1",
                "recv live --duration 1ms",
                "forward xdp live t0 --duration 1ms",
                "forward af-xdp live --reflect --duration 1ms",
                "run --tester-ports live,t0 --test verify --count 1",
            ] {
                let run = Hopbench::start(arguments).exits(2);
                assert!(
                    run.errors().contains("live carries a connection with 198.18.9.2"),
                    "{}",
                    run.errors()
                );
            }
        };
        let datagrams = UdpSocket::bind("198.18.9.1:0").unwrap();
        datagrams.connect("198.18.9.2:60001").unwrap();
        all_refuse();
        drop(datagrams);
        Hopbench::start("send live --count 1").exits(0);
        let _connection = TcpStream::connect("198.18.9.2:22").unwrap();
        all_refuse();
        Hopbench::start("send live --count 1 --force").exits(0);
    });
}

fn what_a_port_cannot_be_given_is_not_left_out_in_silence() {
    in_namespace(|| {
        lay_cables();
        let run = Hopbench::start(&format!("{RUN} --queues 8 --flows l3:64")).exits(3);
        assert!(run.output().contains("how many queues"), "{}", run.output());
        let tuning = |flags| {
            Hopbench::start(&format!("{RUN} {flags}")).exits(0).cases()[0]["observed"]["tuning"]["tester t0"].clone()
        };
        assert_eq!(
            [tuning(""), tuning("--tune none")],
            [serde_json::json!(["affinity"]), serde_json::json!([])]
        );
    });
}
