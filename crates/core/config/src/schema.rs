//! The JSON Schema of a profile, for editors.
//!
//! It has today's spellings only, so an editor marks what the loader merely tolerates.

use serde_json::{Value, json};
use warmlane_plugin::runtime::Registration;
use warmlane_plugin::runtime::schemars::JsonSchema;
use warmlane_plugin::runtime::schemars::generate::SchemaSettings;
use warmlane_plugin::runtime::{ModelRewrite, Objective};
use warmlane_yaml::GoDuration;

use crate::document::{API_VERSIONS, KIND};
use crate::flow_section::{BAND_CAPACITY, DEFAULT_TTL};

/// The schema of a profile whose plugins may be of these `types`.
pub fn schema(types: &[&Registration]) -> Value {
    let weight = json!({"type": "number", "default": 1, "description": "A scorer's share."});
    let member = map(json!({"pluginRef": plugin_name(), "weight": weight}), &["pluginRef"]);
    let profile = json!({
        "name": {"type": "string"},
        "plugins": list(&member, "Its filters, in the order that they run; scorers; and picker."),
    });
    let source = json!({
        "pluginRef": plugin_name(),
        "extractors": list(&reference(), "The plugins that read its pages, in order."),
    });
    let data_layer = json!({
        "discovery": map(json!({"endpoints": reference(), "pluginRef": plugin_name()}), &[]),
        "sources": list(&map(source, &["pluginRef"]), "What is polled on each endpoint."),
        "injectDefaults": {
            "type": "boolean",
            "default": true,
            "description": "Whether to add the default source.",
        },
    });
    let parsers = list(&reference(), "The first that claims a path reads its requests.");
    let root = json!({
        "apiVersion": {"enum": API_VERSIONS},
        "kind": {"const": KIND},
        "plugins": list(&plugin(types), "The plugin instances. Hooks run in this order."),
        "schedulingProfiles": list(&map(profile, &["name"]), "The ways to rank endpoints."),
        "dataLayer": map(data_layer, &[]),
        "flowControl": flow_control(),
        "requestHandler": map(json!({"parsers": parsers, "propagatePriority": {"const": false}}), &[]),
        "objectives": list(&derived::<Objective>(), "Priorities that requests ask for by name."),
        "modelRewrites": list(&derived::<ModelRewrite>(), "Changes to a request's model name."),
        "featureGates": list(&json!({"type": "string"}), "Each is NAME or NAME=BOOL."),
    });
    let mut schema = map(root, &["apiVersion", "kind"]);
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    schema["title"] = "A Warmlane profile".into();
    schema
}

fn flow_control() -> Value {
    let limit = |default: u64, description: &str| json!({"type": ["number", "string"], "minimum": 0, "default": default, "description": description});
    let ttl = |description: String| {
        let mut schema = derived::<GoDuration>();
        schema["description"] = description.into();
        schema
    };
    let band = json!({
        "priority": {"type": "integer", "default": 0, "description": "Higher is served first."},
        "maxRequests": limit(BAND_CAPACITY.requests, "How many of this priority may wait."),
        "maxBytes": limit(BAND_CAPACITY.bytes, "The size of their bodies, such as 512Mi."),
        "defaultRequestTTL": ttl("Its longest wait, if not the queue's. 0s is no limit.".into()),
        "fairnessPolicyRef": plugin_name(),
        "orderingPolicyRef": plugin_name(),
    });
    let band = map(band, &[]);
    let section = json!({
        "saturationDetector": reference(),
        "maxRequests": limit(0, "How many requests may wait in all. 0 is no limit."),
        "maxBytes": limit(0, "The size of their bodies, such as 2Gi. 0 is no limit."),
        "defaultRequestTTL": ttl(format!("The longest wait: {DEFAULT_TTL:?} if unset. 0s is no limit.")),
        "noEndpointRequestTTL": ttl("The same while the pool is empty, if that differs.".into()),
        "usageLimitPolicyPluginRef": plugin_name(),
        "bandSelectionPolicyPluginRef": plugin_name(),
        "priorityBands": list(&band, "The priorities that have settings of their own."),
        "defaultPriorityBand": band,
        "defaultNegativePriorityBand": band,
        "enableEviction": {"const": false},
    });
    map(section, &[])
}

fn plugin(types: &[&Registration]) -> Value {
    let (mut names, mut rules) = (Vec::new(), Vec::new());
    for registration in types {
        let (name, mut parameters) = (registration.type_name(), registration.schema().to_value());
        close(&mut parameters);
        let required: &[&str] = parameters.get("required").map_or(&[], |_| &["parameters"]);
        names.push(json!({"const": name, "description": parameters["description"].as_str().unwrap_or(name)}));
        rules.push(json!({
            "if": {"properties": {"type": {"const": name}}, "required": ["type"]},
            "then": {"properties": {"parameters": parameters}, "required": required},
        }));
    }
    let fields = json!({
        "type": {"oneOf": names},
        "name": {"type": "string", "description": "Unique. Without it, the type is the name."},
        "parameters": {"type": ["object", "null"]},
    });
    let mut plugin = map(fields, &["type"]);
    plugin["allOf"] = rules.into();
    plugin
}

fn derived<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::default().with(|it| it.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    close(&mut schema);
    schema
}

/// Makes a config's `schema` refuse unknown keys, as the loader does, and fit inside another.
fn close(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else { return };
    keywords.remove("$schema");
    keywords.remove("title");
    if keywords.get("type").is_some_and(|name| name == "object") {
        keywords.insert("type".into(), json!(["object", "null"]));
    }
    if keywords
        .get("type")
        .and_then(Value::as_array)
        .is_some_and(|it| it.contains(&json!("object")))
    {
        keywords.entry("additionalProperties").or_insert(false.into());
    }
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(close),
            ("anyOf" | "oneOf", Value::Array(choices)) => choices.iter_mut().for_each(close),
            ("items" | "additionalProperties", inner) => close(inner),
            _ => {}
        }
    }
}

fn map(properties: Value, required: &[&str]) -> Value {
    let mut map = json!({"type": "object", "required": required, "additionalProperties": false});
    map["properties"] = properties;
    map
}

fn list(items: &Value, description: &str) -> Value {
    json!({"type": ["array", "null"], "items": items, "description": description})
}

fn reference() -> Value {
    map(json!({"pluginRef": plugin_name()}), &["pluginRef"])
}

fn plugin_name() -> Value {
    json!({"type": "string", "description": "The name of an item of `plugins`."})
}
