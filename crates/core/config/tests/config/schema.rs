use serde_json::{Value, json};
use warmlane_config::catalogue;
use warmlane_plugin::runtime::Registration;

use crate::load_whole;

fn schema() -> Value {
    warmlane_config::schema(&[catalogue::find(&Registration::all(), "sized-scorer").unwrap()])
}

/// A value with every key that `schema` allows.
fn fullest(schema: &Value) -> Value {
    if let Some(properties) = schema["properties"].as_object() {
        properties.iter().map(|(key, inner)| (key.clone(), fullest(inner))).collect()
    } else if let Some(items) = schema.get("items") {
        json!([fullest(items)])
    } else {
        schema["const"].clone()
    }
}

#[test]
fn the_loader_knows_every_key_of_the_schema() {
    let mut profile = fullest(&schema());
    profile["dataLayer"]["sources"][0]["control"] = 1.into();
    let problems = load_whole(&profile.to_string()).unwrap_err().to_string();
    let unknown: Vec<_> = problems.lines().filter(|line| line.contains("unknown key")).collect();
    assert!(matches!(unknown[..], [only] if only.contains("`control`")), "{problems}");
}

#[test]
fn a_type_decides_its_parameters() {
    let rule = &schema()["properties"]["plugins"]["items"]["allOf"][0];
    assert_eq!(rule["if"]["properties"]["type"]["const"], "sized-scorer");
    assert_eq!(rule["then"]["required"], json!(["parameters"]));
    let parameters = &rule["then"]["properties"]["parameters"];
    assert_eq!(parameters["additionalProperties"], false);
    assert_eq!(parameters["properties"]["size"]["type"], "integer");
}

#[test]
fn a_contested_name_spoils_the_catalogue() {
    assert!(catalogue::all().unwrap_err().contains("`contested` is registered twice"));
}
