//! What there is to say of one plugin type, read from its schema.

use serde_json::Value;
use warmlane_plugin::runtime::Registration;

/// The headings, by the role that a type lists first.
const SECTIONS: &[(&str, &[&str])] = &[
    ("Scorers", &["Scorer"]),
    ("Filters", &["Filter"]),
    ("Pickers", &["Picker"]),
    ("Profile handlers", &["ProfileHandler"]),
    ("Producers", &["DataProducer"]),
    ("Access", &["Authenticator"]),
    ("Parsers", &["Parser"]),
    ("Saturation and admission", &["SaturationDetector", "Admitter"]),
    (
        "Queueing",
        &["Identifier", "FairnessPolicy", "OrderingPolicy", "UsageLimitPolicy", "ReleasePolicy"],
    ),
    ("Hooks", &["PreRequest", "PostResponse", "Estimator", "Worker"]),
    ("Discovery and scraping", &["Discovery", "DataSource", "Extractor", "EndpointWatcher"]),
];

pub(super) struct Entry {
    pub(super) type_name: &'static str,
    /// The place of its heading among the others, and that heading.
    pub(super) section: (usize, &'static str),
    /// Its roles, and what it is the default for.
    pub(super) roles: String,
    /// Markdown.
    pub(super) description: String,
    /// The required ones first, and each followed by its parts.
    pub(super) parameters: Vec<Parameter>,
}

pub(super) struct Parameter {
    /// As in `engineConfigs[].name`.
    pub(super) path: String,
    pub(super) shape: String,
    pub(super) is_required: bool,
    /// As YAML. It is `None` if the default is nothing: unset or empty.
    pub(super) default: Option<String>,
    /// Markdown, on one line.
    pub(super) description: String,
}

impl Entry {
    pub(super) fn of(registration: &Registration) -> Self {
        let (schema, mut roles) = (registration.schema().to_value(), registration.roles().to_vec());
        // It is not a role that others' plugins can have.
        roles.retain(|&role| role != "Replicated");
        let has_role =
            |(_, section): &(_, &[&str])| roles.first().is_some_and(|it| section.contains(it));
        let section = SECTIONS.iter().position(has_role);
        let default = registration.default_kind().map(|kind| format!("; the default for {kind}"));
        let mut parameters = Vec::new();
        collect(&schema, "", &mut parameters);
        Self {
            type_name: registration.type_name(),
            section: section.map_or((SECTIONS.len(), "Others"), |index| (index, SECTIONS[index].0)),
            roles: roles.join(", ") + &default.unwrap_or_default(),
            description: description(&schema).to_owned(),
            parameters,
        }
    }

    /// The first sentence of its description.
    pub(super) fn summary(&self) -> String {
        let paragraph = one_line(self.description.split("\n\n").next().unwrap_or_default());
        paragraph.split_inclusive(". ").next().unwrap_or_default().trim_end().to_owned()
    }
}

impl Parameter {
    /// Whether it is accepted only so that upstream's profiles load.
    pub(super) fn is_ignored(&self) -> bool {
        self.description.starts_with("Ignored")
    }
}

fn collect(schema: &Value, prefix: &str, parameters: &mut Vec<Parameter>) {
    let is_required = |name: &str| {
        schema["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name))
    };
    let mut properties: Vec<_> = schema["properties"].as_object().into_iter().flatten().collect();
    properties
        .sort_by_key(|(name, it)| (!is_required(name), description(it).starts_with("Ignored")));
    for (name, property) in properties {
        let (path, inner) = (format!("{prefix}{name}"), without_null(property));
        parameters.push(Parameter {
            shape: shape(inner),
            is_required: is_required(name),
            default: default(&property["default"]).filter(|_| inner.get("properties").is_none()),
            description: one_line(description(property)),
            path: path.clone(),
        });
        collect(inner, &format!("{path}."), parameters);
        collect(&inner["items"], &format!("{path}[]."), parameters);
    }
}

/// The `T` of an `Option<T>`, where the schema spells that as a choice.
fn without_null(schema: &Value) -> &Value {
    match schema["anyOf"].as_array().map(Vec::as_slice) {
        Some([inner, null]) if null["type"] == "null" => inner,
        _ => schema,
    }
}

fn shape(schema: &Value) -> String {
    let all = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
    let variants = all("oneOf").flat_map(|variant| {
        variant["enum"].as_array().into_iter().flatten().chain(variant.get("const"))
    });
    let names: Vec<&str> = all("enum").chain(variants).filter_map(Value::as_str).collect();
    if !names.is_empty() {
        return format!("`{}`", names.join("`, `"));
    }
    match schema["type"].as_str().or_else(|| schema["type"][0].as_str()).unwrap_or_default() {
        "string" if schema["pattern"].as_str().is_some_and(|it| it.contains("|ms|")) => "duration",
        "string" => "text",
        "integer" => "whole number",
        "array" => "list",
        "object" => "map",
        "" => "any",
        other => other,
    }
    .to_owned()
}

fn default(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => (!text.is_empty()).then(|| text.clone()),
        Value::Array(items) if items.is_empty() => None,
        Value::Object(entries) if entries.is_empty() => None,
        other => Some(other.to_string().trim_end_matches(".0").to_owned()),
    }
}

fn description(schema: &Value) -> &str {
    schema["description"].as_str().unwrap_or_default()
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
