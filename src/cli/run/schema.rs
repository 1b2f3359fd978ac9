//! The JSON Schema of plans, for editors. It is made from the flags, so it cannot lag behind them.

use clap::Arg;
use serde_json::{Map, Value, json};

use super::plan_file::takes_pairs;
use super::request::{PROSE, flags, is_list, is_switch, makes_cases};
use crate::datapath::DatapathId;
use crate::plan::*;

fn names<T: ToString>(all: &[T]) -> Vec<String> {
    all.iter().map(T::to_string).collect()
}

fn choices(flag: &str) -> Option<Vec<String>> {
    Some(match flag {
        "datapath" => names(DatapathId::ALL),
        "test" => names(Test::ALL),
        "wire" => names(Wire::ALL),
        "topology" => names(Topology::ALL),
        "direction" => names(Direction::ALL),
        "proto" => names(Proto::ALL),
        "pacing" => names(Pacing::ALL),
        "mode" => names(Mode::ALL),
        "xdp-mode" => names(XdpMode::ALL),
        "bridge-netfilter" => names(Switch::ALL),
        "standard" => names(Standard::ALL),
        "order" => names(Order::ALL),
        "guest" => names(Guest::ALL),
        "guest-app" => names(GuestApp::ALL),
        "accel" => names(Accel::ALL),
        "uplink" => names(Uplink::ALL),
        "virtio-path" => names(VirtioPath::ALL),
        "tune" => names(Tune::ALL),
        "forwarding" => names(Forwarding::ALL),
        _ => return None,
    })
}

fn property((name, flag): (&str, &Arg)) -> (String, Value) {
    let one = match choices(name) {
        _ if is_switch(flag) => json!({ "type": "boolean" }),
        Some(choices) => json!({ "enum": choices }),
        None => json!({ "type": ["string", "number"] }),
    };
    let list = is_list(flag).then(|| json!({ "type": "array", "minItems": 1, "items": one }));
    let table = takes_pairs(flag).then(|| json!({ "type": "object" }));
    let forms: Vec<Value> = [Some(one), list, table].into_iter().flatten().collect();
    (
        name.into(),
        json!({ "description": flag.get_help().map(ToString::to_string), "anyOf": forms }),
    )
}

pub fn plan_schema() -> Value {
    let table = |properties: Map<String, Value>| json!({ "type": "object", "additionalProperties": false, "properties": properties });
    let sweep = table(flags().filter(|flag| makes_cases(flag.0)).map(property).collect());
    let mut properties: Map<_, _> = flags().map(property).collect();
    properties.extend(
        PROSE.map(|(key, what)| (key.into(), json!({ "description": what, "type": "string" }))),
    );
    properties.insert(
        "sweep".into(),
        json!({
            "description": "Each makes cases of its own, and takes from the top what it does not say",
            "type": "array",
            "items": sweep,
        }),
    );
    let mut schema = table(properties);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "A hopbench plan".into();
    schema
}
