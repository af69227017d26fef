//! JSON Schemas, from the types that a report is written from and that a config is read into.

use anyhow::Result;
use cvs_model::config::ConfigFile;
use cvs_suites::Overrides;
use serde_json::{Value, json};

/// It opens every section, so that the loaders ask for each of its keys.
const OUTLINE: &str = r#"{
    "host": {"site_checks": [{"command": "true"}]}, "health": {}, "agfhc": {}, "transferbench": {"results": {}},
    "rvs": {"tests": [{"name": "gst_single"}]}, "fabric": {}, "ibperf": {}, "rccl": {"mpi_params": {}, "rccl_test_params": {}, "cvs_params": {}},
    "config": {}, "waivers": [{"check": "fabric", "reason": "r"}],
    "baseline": {"format": 1, "limits": [{"suite": "s", "test": "t", "metric": "m", "size_bytes": 0, "limit": 1}]},
    "sign_off": {"hosts": [{"nodes": "n"}], "required": [{"case": "fabric"}]}
}"#;

/// Any scalar may be written as a string, and a list of one as its value.
fn of_type(name: &str) -> Value {
    match name.strip_prefix("alloc::vec::Vec<").and_then(|rest| rest.strip_suffix('>')) {
        Some(item) if item.contains("::Section") => {
            json!({"type": ["array", "object"], "items": of_type(item)})
        }
        Some(_) => json!({"type": ["array", "string", "number"]}),
        None if name.contains("::Section") => json!({"type": "object"}),
        None if name == "bool" => json!({"type": ["boolean", "string", "integer"]}),
        None => json!({"type": ["string", "number"]}),
    }
}

fn of_configs() -> Result<Value> {
    let file = ConfigFile::parse("the outline", OUTLINE)?;
    Overrides::load(&file)?;
    let mut schema = json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Config", "type": "object"});
    for (path, type_name) in file.asked() {
        let own = path.split('.').fold(&mut schema, |parent, key| {
            let parent = if parent.get("items").is_some() { &mut parent["items"] } else { parent };
            &mut parent["properties"][key]
        });
        *own = of_type(type_name);
    }
    Ok(schema)
}

pub fn of(what: &str) -> Result<String> {
    let schema =
        if what == "config" { of_configs()? } else { schemars::schema_for!(crate::json::Report).into() };
    Ok(serde_json::to_string_pretty(&schema)?)
}
