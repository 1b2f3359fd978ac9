//! The settings that choose the datapath, and how it and the tester are attached.

use strum::VariantArray;

use crate::modes::{Mode, XdpMode};
use crate::plan::datapaths::DatapathId;
use crate::plan::names::{Behind, Uplink};
use crate::plan::setting::{Label, Plan, Setting, Value, stored};
use crate::plan::wires::Wire;

pub(super) fn all() -> Vec<Setting> {
    let described = |datapath: &DatapathId| match datapath.note {
        Some(note) => format!("{datapath} ({note})"),
        None => datapath.to_string(),
    };
    let datapaths: Vec<String> = DatapathId::VARIANTS.iter().map(described).collect();
    vec![
        Setting::named(
            "datapath",
            format!(
                "What to measure: {} [default: the first three, xdp, af-xdp, the three of OVS, and testpmd; external with \
                 --gateway, or with --tester-ports alone]",
                datapaths.join(", ")
            ),
            |case, datapath| case.setup.datapath = datapath,
            |case| Some(case.setup.datapath),
        )
        .swept_by_default(|plan| {
            let set = |datapath| Value::new(move |case| case.setup.datapath = datapath);
            default_datapaths(plan).into_iter().map(set).collect()
        })
        .basic()
        .labelled(Label::None),
        Setting::named(
            "uplink",
            "The first port: single, lacp (a bond of two veths) [default: single]",
            |case, uplink| {
                case.setup.uplink = uplink;
                // The tester's own bond chooses the member, and AF_XDP would go round it.
                if uplink == Uplink::Lacp && !case.setup.tcp {
                    case.setup.mode = Mode::Packet;
                }
            },
            |case| (case.setup.uplink == Uplink::Lacp).then_some(Uplink::Lacp),
        )
        .unspelt(|case| stored::<Wire>(case, "wire")?.takes_bond.then_some("single"))
        .usually("single"),
        Setting::named(
            "mode",
            "The tester's ports: auto, zerocopy or copy (AF_XDP), packet (AF_PACKET) [default: auto]",
            |case, mode| {
                if mode != Mode::Auto {
                    case.setup.mode = mode;
                }
            },
            |case| (!case.setup.tcp).then_some(case.setup.mode),
        )
        .only(
            |case| !case.setup.tcp && case.setup.wire.has_interfaces,
            "frames on the veth or the nic wire",
        )
        .usually("auto"),
        Setting::named(
            "xdp-mode",
            "The datapath's XDP mode: native, generic [default: native]",
            |case, mode| case.setup.xdp_mode = Some(mode),
            |case| case.setup.xdp_mode,
        )
        .only(|case| case.setup.has_xdp_program(), "a datapath that has an XDP program, such as xdp")
        .by_default(|case, _| case.setup.xdp_mode = Some(XdpMode::Native))
        .labelled(Label::Contender(""))
        .usually("native"),
        Setting::named(
            "bridge-netfilter",
            "Whether the bridge passes frames through netfilter: on, off [default: off]",
            |case, switch| case.setup.bridge_netfilter = Some(switch),
            |case| case.setup.bridge_netfilter,
        )
        .only(|case| case.setup.datapath == DatapathId::Bridge, "the datapath bridge")
        .labelled(Label::Contender("netfilter ")),
    ]
}

/// The user's own programs if there are any, and else all of hopbench's.
fn default_datapaths(plan: &Plan) -> Vec<DatapathId> {
    let implied = [
        ("command", DatapathId::Command),
        ("xdp-object", DatapathId::Xdp),
        ("tc-object", DatapathId::Tc),
    ];
    let implied: Vec<_> =
        implied.iter().filter(|(flag, _)| plan.has(flag)).map(|&(_, datapath)| datapath).collect();
    match &plan.testbed {
        _ if !implied.is_empty() => implied,
        None if plan.has_value("far-end", Behind::Container) => {
            let all = DatapathId::VARIANTS.iter().copied();
            all.filter(|datapath| datapath.is_own && datapath.container_link.is_some()).collect()
        }
        None => DatapathId::usual().collect(),
        Some(testbed) if !testbed.has_datapath_ports() || !testbed.gateways.is_empty() => {
            vec![DatapathId::External]
        }
        Some(_) => DatapathId::usual().filter(|&datapath| datapath != DatapathId::None).collect(),
    }
}
