//! What a case asks for that its datapath does not have.

use strum::VariantArray;

use super::datapaths::{DatapathId, one_buffer};
use super::names::{Guest, Rules, Uplink};
use super::setup::Setup;
use super::topology::Topology;
use crate::error::first_fault;
use crate::modes::XdpMode;

/// The first such thing, as in "topology pvp".
pub(super) fn lacks(setup: &Setup) -> Option<String> {
    let Setup { topology, rules, tuning, .. } = setup;
    if setup.is_container && setup.datapath.container_link.is_none() {
        return Some("way into a container".into());
    }
    match setup.datapath {
        DatapathId::None if *topology != Topology::P2p => Some(format!("topology {topology}")),
        DatapathId::None => on_interfaces(&[Rules::Port], setup),
        DatapathId::Bridge => on_interfaces(
            &[Rules::Port, Rules::Learning, Rules::Firewall, Rules::Vxlan, Rules::Geneve],
            setup,
        ),
        DatapathId::Route => on_interfaces(
            &[Rules::L3, Rules::Firewall, Rules::Nat, Rules::Vxlan, Rules::Geneve],
            setup,
        ),
        DatapathId::Tc if tuning.tc_object.is_some() => {
            on_interfaces(&[Rules::Port, Rules::L3], setup)
        }
        DatapathId::Tc | DatapathId::Macvlan | DatapathId::Netkit => {
            let has_one_way = setup.graph().ports.len() <= 2;
            on_interfaces(&[Rules::Port], setup)
                .or(first([(!has_one_way, "way to tell several guests' ports apart")]))
        }
        DatapathId::Xdp | DatapathId::AfXdp => {
            on_interfaces(&[Rules::Port, Rules::L3], setup).or_else(|| forwarder(setup))
        }
        DatapathId::OvsKernel if tuning.pmd_cores > 1 || tuning.queue_affinity.is_some() => {
            Some("PMDs".into())
        }
        DatapathId::OvsKernel | DatapathId::OvsAfxdp => on_interfaces(Rules::VARIANTS, setup),
        DatapathId::OvsDpdk if *topology == Topology::Loop => Some("topology loop".into()),
        DatapathId::OvsDpdk => dpdk(setup),
        DatapathId::Testpmd => testpmd(setup).or(dpdk(setup)),
        DatapathId::Command => first([
            (tuning.command.is_none(), "program to run without --command"),
            (*topology != Topology::P2p, "topology but p2p"),
            (*rules != Rules::Port, "rules but its own"),
        ]),
        DatapathId::External => first([
            (!setup.wire.needs_testbed, "wire but nic"),
            (*topology != Topology::P2p, "topology but p2p"),
            (setup.queues > 1, "queues for hopbench to set"),
            (setup.has_gateways() && *rules != Rules::L3, "rules but l3 with a --gateway"),
            (!setup.has_gateways() && *rules == Rules::L3, "l3 rules without a --gateway"),
            (*rules == Rules::File, "rules but its own"),
        ]),
    }
}

fn first<const N: usize>(lacks: [(bool, &str); N]) -> Option<String> {
    first_fault(lacks).map(String::from)
}

/// For a datapath that has those `rules`, and no vhost-user ports.
fn on_interfaces(rules: &[Rules], setup: &Setup) -> Option<String> {
    first([
        (!setup.wire.has_interfaces, &format!("{} wire", setup.wire)),
        (setup.topology == Topology::Loop, "topology loop"),
        (setup.has_guest(Guest::Testpmd), "vhost-user port for a testpmd guest"),
        (setup.rules == Rules::File && !rules.contains(&Rules::File), "use for a file of flows"),
        (!rules.contains(&setup.rules), &format!("{} rules", setup.rules)),
    ])
}

fn forwarder(setup: &Setup) -> Option<String> {
    first([
        (
            setup.queues > 1 && setup.has_taps(),
            "way to spread frames over a tap's queues from one CPU",
        ),
        (
            setup.tuning.xdp_object.is_some() && setup.uplink != Uplink::Single,
            "bond for a program of yours",
        ),
        (
            setup.has_taps() && setup.traffic().sizes.largest() > one_buffer(),
            "jumbo frames on a tap",
        ),
    ])
}

/// What net_af_xdp lacks.
fn dpdk(setup: &Setup) -> Option<String> {
    first([(setup.xdp_mode == Some(XdpMode::Generic), "way to ask for generic XDP")])
}

fn testpmd(setup: &Setup) -> Option<String> {
    let streams = setup.queues * (setup.uplinks() + setup.guests.map_or(0, |guests| guests.ports));
    first([
        (setup.rules != Rules::Port, "rules but port"),
        (!setup.wire.has_queues && setup.queues > 1, "way to give only some ports several queues"),
        (setup.guests.is_some_and(|guests| guests.count > 1), "way to tell several guests apart"),
        (setup.tuning.pmd_cores > streams, "work for more cores than its ports have queues"),
    ])
}
