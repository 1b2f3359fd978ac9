//! Which jobs, containers and expectations can go together with a case's other settings.

use hopbench_traffic::{Field, Flows, Share, Tunnel};

use super::{Case, Direction, Fate, Redirect, Rules, Setup, Test, Topology, Uplink, Wire};
use crate::error::first_fault;
use crate::modes::Mode;

/// Says why the case cannot exist, if one of those is the reason.
pub(super) fn fault(case: &Case) -> Option<&'static str> {
    let setup = &case.setup;
    job(setup).or(new_flows(case)).or(container(setup)).or(expectation(case)).or(tunnel(setup))
}

fn job(setup: &Setup) -> Option<&'static str> {
    let Setup { rules, shape, .. } = setup;
    let has_macs = matches!(shape.flows, Flows::L2(2..))
        || shape.fields.iter().any(|values| {
            matches!(values.field, Field::SrcMac | Field::DstMac)
                && (values.varies() || !shape.is_scripted)
        });
    first_fault([
        (!setup.is_between_two_ports(), "a firewall, NAT or a tunnel is measured in p2p, between two plain ports"),
        (shape.replay.is_some(), "a firewall, NAT or a tunnel is measured with frames of hopbench's own"),
        (shape.is_tagged(), "under firewall, nat or a tunnel's rules there is no VLAN"),
        (has_macs, "under firewall, nat or a tunnel's rules the MACs are the lab's own; use l3 flows"),
        (shape.tunnel.is_some() && shape.tunnel != rules.tunnel(), "these rules end no tunnel of that kind"),
        (*rules == Rules::Nat && shape.is_ipv6(), "nat translates IPv4"),
        (
            *rules == Rules::Nat && setup.direction == Direction::Both,
            "behind nat only the datapath knows the addresses for the other direction; the TCP tests go both ways",
        ),
    ])
    .filter(|_| rules.is_job())
}

fn new_flows(case: &Case) -> Option<&'static str> {
    let setup = &case.setup;
    first_fault([
        (
            case.test == Test::Connections && !(setup.may_track() && setup.is_answered()),
            "connections are opened between two ports, under firewall or nat rules, or through a tracker of your own",
        ),
        (
            setup.shape.churn.is_some()
                && setup.is_answered()
                && setup.direction == Direction::Both,
            "new connections are opened in one direction",
        ),
    ])
}

fn container(setup: &Setup) -> Option<&'static str> {
    if !setup.is_container {
        let needs_one = setup.datapath.needs_container() || setup.tuning.redirect == Redirect::Peer;
        return needs_one
            .then_some("macvlan, netkit and a redirect to the peer lead only into a container");
    }
    first_fault([
        (
            (setup.wire, setup.topology, setup.uplink)
                != (Wire::Veth, Topology::P2p, Uplink::Single),
            "a container is behind a plain lab of veths, in p2p",
        ),
        (
            setup.direction == Direction::Both,
            "frames go only into a container; the TCP tests go both ways",
        ),
        (
            !setup.tcp && setup.mode != Mode::Packet,
            "a container's frames are read through AF_PACKET",
        ),
    ])
}

fn expectation(case: &Case) -> Option<&'static str> {
    let (setup, expect) = (&case.setup, case.setup.expect);
    let is_in_pv = setup.topology == Topology::Pv && setup.wire.has_interfaces;
    first_fault([
        (
            expect.has(Fate::Return) && !(setup.is_between_two_ports() || is_in_pv),
            "returned frames are told from forwarded ones in p2p with two ports, and in pv on interfaces",
        ),
        (
            expect.has(Fate::Return) && setup.direction == Direction::Both,
            "frames that are returned are sent in one direction",
        ),
        (
            expect.has(Fate::Return) && setup.has_real_guest(),
            "returned frames are counted beside the built-in guest",
        ),
        (expect.has(Fate::Drop) && !setup.has_meters(), "drops are counted on the datapath's host"),
        (
            expect.share(Fate::Drop) == Share::ALL && case.test.times_delays,
            "a frame that is dropped has no latency",
        ),
    ])
}

fn tunnel(setup: &Setup) -> Option<&'static str> {
    let is_to_several = setup.guests.is_some_and(|guests| guests.count > 1);
    (setup.rules == Rules::L3 && (setup.shape.tunnel? == Tunnel::Mpls || is_to_several))
        .then_some("l3 rules route a tunnel by its one outer IP address")
}
