//! The ways into a container. netkit needs the second kernel.

use crate::support::*;

crate::tests![
    each_way_into_a_container_closes_its_ledger,
    a_container_s_socket_is_filled_by_the_datapath,
    tc_forwards_between_ports_and_to_guests
];

const WAYS: &str = "--datapath bridge,route,tc,macvlan --redirect device,peer";

fn each_way_into_a_container_closes_its_ledger() {
    for case in closing(15, &format!("{WAYS} --test verify,max,tcp-rr --count 3000")) {
        assert_eq!(case["case"]["far_end"], "container");
    }
}

fn a_container_s_socket_is_filled_by_the_datapath() {
    let cases = passing(
        2,
        "--datapath tc --far-end wire,container --mode packet --test cost --duration 100ms --profile",
    );
    let fills = |nth: usize| cases[nth]["profile"].to_string().contains("tpacket_rcv");
    assert_eq!([fills(0), fills(1)], [false, true]);
}

fn tc_forwards_between_ports_and_to_guests() {
    closing(
        4,
        "--datapath tc --topology p2p,pv,pvp --direction one,both --test verify --count 2000",
    );
}
