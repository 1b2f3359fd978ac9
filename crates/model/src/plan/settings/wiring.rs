//! The settings of the wire, and of the frames' way through the datapath.

use crate::modes::Mode;
use crate::plan::case::Case;
use crate::plan::datapaths::DatapathId;
use crate::plan::jobs::{MOST_ACL_RULES, USUAL_ACL_RULES};
use crate::plan::names::{Behind, Direction, Redirect, Rules, Standard};
use crate::plan::setting::{FileReaders, PathKind, Setting, Value, parsed, stored};
use crate::plan::test_kinds::Test;
use crate::plan::topology::Topology;
use crate::plan::wires::Wire;
use hopbench_traffic::Count;
use strum::VariantArray;

pub(super) fn all() -> Vec<Setting> {
    let wires: Vec<String> = Wire::VARIANTS.iter().map(Wire::to_string).collect();
    vec![
        Setting::named(
            "wire",
            format!(
                "What joins tester and datapath: {} [default: nic with --tester-ports, virtio for \
                 ovs-dpdk and testpmd, else veth]",
                wires.join(", ")
            ),
            |case, wire| case.setup.wire = wire,
            |case| Some(case.setup.wire),
        )
        .by_default(|case, plan| {
            case.setup.wire = match case.setup.datapath.default_wire {
                _ if plan.testbed.is_some() => Wire::Nic,
                // TCP needs ends that have network stacks.
                wire if case.setup.tcp && !wire.has_interfaces => Wire::Veth,
                wire => wire,
            }
        })
        .usually("veth"),
        Setting::named(
            "topology",
            "The way through the datapath: p2p (port to port), pv (port to guests), pvp (port, \
             guest, port), loop (between two testpmds) [default: p2p]",
            |case, topology| case.setup.set_topology(topology),
            |case| Some(case.setup.topology),
        )
        .basic()
        .usually("p2p"),
        Setting::read_by(
            "rules",
            "How the datapath forwards: port (in on one, out on another), learning (by MAC), l3 (by \
             address), firewall, nat, vxlan, geneve, or a file of flows for Open vSwitch [default: port; l3 for route]",
            rules,
            |case| {
                let path = case.setup.rules_file.as_ref().map(|file| file.path.clone());
                Some(path.unwrap_or(case.setup.rules.to_string()))
            },
        )
        .by_default(|case, plan| {
            let setup = &mut case.setup;
            setup.rules = match setup.datapath {
                DatapathId::External if setup.has_gateways() => Rules::L3,
                own if case.test == Test::Connections && own.is_own && !plan.has("setup") => Rules::Firewall,
                other => other.default_rules,
            };
        })
        .naming(PathKind::File)
        .usually("port"),
        Setting::new(
            "acl-rules",
            "The rules in the firewall's access list, up to 30,000 [default: 100]",
            |text| match parsed(text)? {
                Count(rules) if rules <= MOST_ACL_RULES.into() => Ok(rules as u32),
                _ => Err(format!("the limit is {MOST_ACL_RULES} rules")),
            },
            |case, rules| case.setup.acl_rules = rules,
            |case| Some(case.setup.acl_rules).filter(|&rules| rules > 0),
        )
        .only(|case| case.setup.rules == Rules::Firewall, "--rules firewall")
        .by_default(|case, _| case.setup.acl_rules = USUAL_ACL_RULES),
        Setting::named(
            "far-end",
            "What is behind the second port: wire, or container, whose socket the datapath's CPU then fills \
             [default: container if macvlan, netkit or --redirect peer is asked for]",
            set_far_end,
            |case| case.setup.is_container.then_some(Behind::Container),
        )
        // Every case gets the same, so that they can be compared.
        .by_default(|case, plan| {
            let needs_one = |&datapath: &DatapathId| datapath.needs_container() && plan.has_value("datapath", datapath);
            if DatapathId::VARIANTS.iter().any(needs_one) || plan.has_value("redirect", Redirect::Peer) {
                set_far_end(case, Behind::Container);
            }
        })
        .unspelt(|case| stored::<Wire>(case, "wire").and(Some("wire")))
        .usually("wire"),
        Setting::named(
            "direction",
            "In p2p: one, both. Rates are then totals of the two [default: one]",
            |case, direction| case.setup.direction = direction,
            |case| (case.setup.direction == Direction::Both).then_some(Direction::Both),
        )
        .only(
            |case| !case.setup.tcp && case.setup.topology == Topology::P2p,
            "a test that sends frames, in p2p",
        )
        .by_default(|case, plan| {
            if plan.has_value("standard", Standard::Rfc2544) && case.setup.uplinks() == 2 {
                case.setup.direction = Direction::Both;
            }
        })
        .unspelt(|case| case.contains_key("size").then_some("one"))
        .usually("one"),
    ]
}

fn set_far_end(case: &mut Case, behind: Behind) {
    case.setup.is_container = behind == Behind::Container;
    // A container's device has no XDP of its own.
    if case.setup.is_container && !case.setup.tcp {
        case.setup.mode = Mode::Packet;
    }
}

fn rules(text: &str, files: &FileReaders) -> Result<Vec<Value>, String> {
    let (rules, file) = match text.parse() {
        Ok(Rules::File) => return Err("give the path of the file".into()),
        Ok(rules) => (rules, None),
        Err(_) if std::path::Path::new(text).exists() => (Rules::File, Some((files.flows)(text)?)),
        Err(_) if text.contains('.') => return Err("there is no such file".into()),
        // In a plan, a name that was mistyped has become a path.
        Err(error) => {
            let name = text.rsplit('/').next().unwrap_or(text);
            return Err(name.parse::<Rules>().err().unwrap_or(error));
        }
    };
    Ok(vec![Value::new(move |case| {
        (case.setup.rules, case.setup.rules_file) = (rules, file.clone())
    })])
}
