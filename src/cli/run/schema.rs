//! The JSON Schema of plans, for editors. It is made from the flags, so it cannot lag behind them.

use clap::Arg;
use hopbench_model::plan::Setting;
use hopbench_model::testbed::Tune;
use serde_json::{Map, Value, json};
use strum::VariantArray;

use super::plan_file::takes_pairs;
use super::request::{PROSE, flags, is_list, is_switch, makes_cases};

fn choices(flag: &str) -> Option<Vec<String>> {
    match flag {
        "tune" => Some(Tune::VARIANTS.iter().map(Tune::to_string).collect()),
        _ => Setting::of_flag(flag)?.choices.clone(),
    }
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
