//! The settings of the frames. `send` has those under the heading "Frames" too.

use hopbench_traffic::{Field, Flows, FrameSize, Popularity, Sizes, Tunnel};
use strum::VariantArray;

use crate::error::Error;
use crate::plan::case::Case;
use crate::plan::names::{Order, Proto, Standard};
use crate::plan::setting::{Form, Heading, Label, Setting, Value, parsed};
use crate::plan::test_kinds::Test;
use crate::plan::topology::Topology;

/// RFC 2544, section 9.1.
const STANDARD_SIZES: [u64; 7] = [64, 128, 256, 512, 1024, 1280, 1518];

pub(super) fn all() -> Vec<Setting> {
    let of_frames = |setting: Setting| {
        let setting = match setting.flag {
            "src-mac" | "dst-mac" => {
                setting.only(|case| !case.setup.tcp, "a test that sends frames; TCP makes its own")
            }
            "flows" | "vary" => setting.only(
                has_own_flows,
                "a test that sends flows of hopbench's own; TCP, connections, --pcap and --pktgen have theirs",
            ),
            _ => setting.only(
                has_own_frames,
                "a test that sends frames of hopbench's own; TCP and --pcap have theirs",
            ),
        };
        if setting.flag == "popularity" { setting } else { setting.labelled(Label::Traffic) }
    };
    let headers = headers().into_iter().map(|setting| setting.under(Heading::Frames).optional());
    swept().into_iter().chain(headers).map(of_frames).collect()
}

/// Whether hopbench makes its frames.
fn has_own_frames(case: &Case) -> bool {
    !case.setup.tcp && case.setup.shape.replay.is_none()
}

fn has_own_flows(case: &Case) -> bool {
    has_own_frames(case) && !case.setup.shape.is_scripted && case.test != Test::Connections
}

fn swept() -> Vec<Setting> {
    vec![
        Setting::new(
            "size",
            "Bytes in a frame with its FCS, 64 to 9216; or a mix: imix, imix:aaafg, \
             64x7+570x4+1518, 64..1518 [default: 64, or the least that the headers need]",
            parsed,
            |case, sizes| case.setup.shape.sizes = Some(sizes),
            |case| {
                let sent = || case.setup.try_traffic().ok().map(|traffic| traffic.sizes);
                let (shape, asked) = (&case.setup.shape, || case.setup.shape.sizes.clone());
                has_own_frames(case).then(|| if shape.is_scripted { sent().or_else(asked) } else { asked().or_else(sent) })?
            },
        )
        .swept_by_default(|plan| {
            if !plan.has_value("standard", Standard::Rfc2544) {
                return Vec::new();
            }
            // The smallest is the least that the headers need, as in RFC 5180, section 5.1.
            let set = |size| {
                Value::new(move |case| case.setup.shape.sizes = (size > FrameSize::MIN).then(|| Sizes::from(size)))
            };
            STANDARD_SIZES.into_iter().flat_map(FrameSize::new).map(set).collect()
        })
        .usually("64"),
        Setting::new(
            "flows",
            "l2:N for N source MACs, l3:N for N 5-tuples [default: l2:1; l3:256 with several --queues]",
            parsed,
            |case, flows| case.setup.shape.flows = flows,
            |case| has_own_flows(case).then_some(case.setup.shape.flows),
        )
        .by_default(|case, plan| {
            // A flow keeps to one queue. Every case gets the same flows, so that they can be compared.
            let mut queues = plan.given.get("queues").into_iter().flatten();
            let has_several = queues.any(|given| given.word.parse() != Ok(1));
            if has_several && !plan.has("vary") && case.setup.topology != Topology::Loop {
                case.setup.shape.flows = Flows::L3(256);
            }
        })
        .usually("l2:1"),
        Setting::named(
            "proto",
            "udp, tcp [default: udp]",
            |case, proto: Proto| case.setup.shape.proto = proto.into(),
            |case| (case.setup.shape.proto == Proto::Tcp.into()).then_some(Proto::Tcp),
        )
        .unspelt(|case| case.contains_key("size").then_some("udp"))
        .usually("udp"),
        Setting::new(
            "popularity",
            "How often each flow comes: even, or zipf:S for the k-th flow as often as 1/k^S [default: even]",
            parsed,
            |case, popularity| case.setup.shape.popularity = popularity,
            |case| Some(case.setup.shape.popularity).filter(|&own| own != Popularity::Even),
        )
        .unspelt(|case| case.contains_key("flows").then_some("even"))
        .usually("even"),
        Setting::new(
            "tunnel",
            "Send the frames inside vxlan, geneve, gre, ipip or mpls. Its headers are part of their size",
            parsed,
            |case, tunnel| case.setup.shape.tunnel = Some(tunnel),
            |case| case.setup.shape.tunnel,
        )
        .among(&Tunnel::ALL)
        .optional(),
    ]
}

fn headers() -> Vec<Setting> {
    macro_rules! fixed {
        ($flag:literal, $field:ident, $value:literal, $help:literal) => {
            Setting::new(
                $flag,
                $help,
                |text| Field::$field.fixed(text).map_err(|error| error.to_string()),
                |case, values| case.setup.shape.set(values),
                |case| case.setup.shape.unusual(Field::$field).map(|values| values.text()),
            )
            .written(Form::One($value))
        };
    }
    vec![
        fixed!("src-mac", SrcMac, "MAC", "The source MAC of the first flow [default: 02:00:00:00:00:00]"),
        fixed!("dst-mac", DstMac, "MAC", "Its destination MAC [default: 02:01:00:00:00:00]"),
        fixed!("vlan", Vlan, "ID", "Tag the frames. The tag is part of their size"),
        fixed!("src-ip", SrcIp, "IP", "The source address of the first flow [default: 198.18.0.1]"),
        fixed!("dst-ip", DstIp, "IP", "Its destination address [default: 198.19.0.1]"),
        fixed!("src-port", SrcPort, "PORT", "Its UDP or TCP source port [default: 61000]"),
        fixed!("dst-port", DstPort, "PORT", "Its destination port [default: 61000]"),
        Setting::new(
            "ipv6",
            "Send IPv6, from 2001:2::1 to 2001:2:0:1::1. Giving an IPv6 address does the same",
            parsed,
            |case, is_ipv6| case.setup.shape.ipv6 = is_ipv6,
            |case| case.setup.shape.is_ipv6().then_some("ipv6"),
        )
        .written(Form::Switch)
        .stored_as("ip"),
        Setting::new(
            "vary",
            "Count through a field, as in dst-port=1000..1999 or dst-ip=198.19.0.0/24. Ranges multiply. The fields are \
             src-mac, dst-mac, vlan, src-ip, dst-ip, src-port and dst-port",
            parsed,
            |case, values| case.setup.shape.set(values),
            |case| {
                let ranges = case.setup.shape.fields.iter().filter(|values| values.varies());
                ranges.map(ToString::to_string).reduce(|all, next| all + " " + &next)
            },
        )
        .written(Form::TogetherByFlag("FIELD=FIRST..LAST")),
        Setting::new(
            "seed",
            "The seed of a random order. It implies --order random [default: 1]",
            parsed,
            |case, seed| case.setup.shape.seed = Some(seed),
            |case| case.setup.shape.seed,
        )
        .written(Form::One("N")),
        Setting::read_by(
            "order",
            "The order of the flows: counting, random [default: counting]",
            |text, _| text.parse().map(|order| vec![Value::fallible(move |case| set(case, order))]),
            // The seed shows it.
            |_| None::<Order>,
        )
        .among(Order::VARIANTS)
        .written(Form::One("ORDER")),
    ]
}

fn set(case: &mut Case, order: Order) -> Result<(), Error> {
    match (order, &mut case.setup.shape.seed) {
        (Order::Counting, Some(_)) => {
            return Err(Error::usage("--seed is for --order random, and the order is counting"));
        }
        (Order::Random, seed @ None) => *seed = Some(1),
        (Order::Counting, None) | (Order::Random, Some(_)) => {}
    }
    Ok(())
}
