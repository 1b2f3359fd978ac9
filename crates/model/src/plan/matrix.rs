//! The table of what runs with what. It is worked out from the rules by which cases are left out.

use strum::VariantArray;

use super::{DatapathId, Plan};

/// Each with the plan that shows whether a datapath has it.
const FEATURES: [(&str, &str); 21] = [
    ("--wire veth", "wire=veth"),
    ("--wire virtio", "wire=virtio"),
    ("--wire memif", "wire=memif"),
    ("--topology pv", "topology=pv"),
    ("--topology pvp", "topology=pvp"),
    ("--topology loop", "topology=loop"),
    ("--far-end container", "far-end=container"),
    ("--uplink lacp", "uplink=lacp"),
    ("--rules port", "rules=port"),
    ("--rules learning", "rules=learning"),
    ("--rules l3", "rules=l3"),
    ("--rules firewall", "rules=firewall"),
    ("--rules nat", "rules=nat"),
    ("--rules vxlan", "rules=vxlan"),
    ("--rules geneve", "rules=geneve"),
    ("--size 9000", "size=9000"),
    ("--test tcp-stream", "test=tcp-stream"),
    ("the same with --mtu 9000", "test=tcp-stream mtu=9000"),
    ("--test connections", "test=connections"),
    ("--test instructions", "test=instructions"),
    ("--test program", "test=program"),
];

/// In Markdown. `external` is whatever the user has there, and is left out.
pub fn matrix() -> String {
    let datapaths =
        || DatapathId::VARIANTS.iter().filter(|datapath| !datapath.default_wire.needs_testbed);
    let row = |name: &str, cell: &dyn Fn(DatapathId) -> String| {
        datapaths()
            .fold(format!("| {name} |"), |row, &datapath| format!("{row} {} |", cell(datapath)))
            + "\n"
    };
    let has = |datapath, plan| {
        let expansion = Plan::of(&format!("datapath={datapath} command=true {plan}")).expand();
        if expansion.is_ok_and(|all| !all.cases.is_empty()) { "yes" } else { "" }.to_owned()
    };
    let rows = FEATURES.map(|(name, plan)| row(name, &|datapath| has(datapath, plan)));
    row("", &|datapath| datapath.to_string()) + &row("---", &|_| "---".into()) + &rows.concat()
}
