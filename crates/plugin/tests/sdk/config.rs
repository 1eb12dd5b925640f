//! What `#[config]` makes of a type.

use serde::de::DeserializeOwned;
use serde_json::json;
use warmlane_plugin::config;

/// Prefers one zone.
///
/// Others score less.
#[config]
#[derive(Debug, PartialEq)]
struct Zone {
    /// The score of the other zones.
    #[default(0.25)]
    other_score: f64,
    #[default("zone")]
    label: String,
    #[default]
    neighbours: Vec<String>,
    #[default(Reach::SameRegion)]
    reach: Reach,
    #[serde(rename = "maxTTFT")]
    max_ttft: Option<u32>,
}

#[config]
#[derive(Debug, PartialEq)]
enum Reach {
    SameRegion,
    AnyRegion,
}

/// Avoids one zone.
#[config]
#[derive(Debug)]
struct Avoid(Zone);

fn read<T: DeserializeOwned>(yaml: &str) -> Result<T, String> {
    let node = warmlane_yaml::parse(yaml.as_bytes()).unwrap();
    node.deserialize().map_err(|error| error.to_string())
}

#[test]
fn a_profile_and_the_default_impl_give_the_same_defaults() {
    let defaults = Zone {
        other_score: 0.25,
        label: "zone".into(),
        neighbours: Vec::new(),
        reach: Reach::SameRegion,
        max_ttft: None,
    };
    assert_eq!(Zone::default(), defaults);
    assert_eq!(read(""), Ok(defaults));
}

#[test]
fn keys_and_variants_are_in_camel_case_unless_renamed() {
    let expected =
        Zone { other_score: 0.5, reach: Reach::AnyRegion, max_ttft: Some(9), ..Zone::default() };
    assert_eq!(read("{otherScore: 0.5, reach: anyRegion, maxTTFT: 9}"), Ok(expected));
    assert!(read::<Zone>("other_score: 0.5").unwrap_err().contains("other_score"));
    assert!(read::<Zone>("reach: nowhere").unwrap_err().contains("nowhere"));
}

#[test]
fn a_type_may_choose_its_own_case() {
    #[config]
    #[derive(Debug, PartialEq)]
    #[serde(rename_all = "PascalCase")]
    enum Operator {
        NotIn,
    }

    assert_eq!(read("NotIn"), Ok(Operator::NotIn));
}

#[test]
fn a_field_without_a_default_is_required() {
    #[config]
    #[derive(Debug)]
    struct File {
        file_path: String,
        limit: Option<u32>,
    }

    assert!(read::<File>("limit: 1").unwrap_err().contains("filePath"));
    assert_eq!(schemars::schema_for!(File).get("required"), Some(&json!(["filePath"])));
}

#[test]
fn the_schema_has_the_doc_comments_and_the_defaults() {
    let schema = schemars::schema_for!(Zone).to_value();
    assert_eq!(schema["description"], "Prefers one zone.\n\nOthers score less.");
    let properties = &schema["properties"];
    assert_eq!(properties["otherScore"]["description"], "The score of the other zones.");
    assert_eq!(properties["otherScore"]["default"], 0.25);
    assert_eq!(properties["reach"]["default"], "sameRegion");
}

#[test]
fn a_newtype_has_the_inner_parameters_and_its_own_description() {
    let Avoid(zone) = read("label: rack").unwrap();
    assert_eq!(zone, Zone { label: "rack".into(), ..Zone::default() });

    let settings = schemars::generate::SchemaSettings::default();
    let generator = settings.with(|it| it.inline_subschemas = true).into_generator();
    let schema = generator.into_root_schema_for::<Avoid>().to_value();
    assert_eq!(schema["description"], "Avoids one zone.");
    assert_eq!(schema["properties"]["label"]["default"], "zone");
}

#[test]
fn a_variants_fields_are_in_camel_case_and_default_may_be_derived() {
    #[config]
    #[derive(Debug, PartialEq)]
    enum Cap {
        FixedSize { max_tokens: u32 },
    }

    #[config]
    #[derive(Default)]
    struct Capped {
        cap: Option<Cap>,
    }

    let capped: Capped = read("cap: {fixedSize: {maxTokens: 3}}").unwrap();
    assert_eq!((capped.cap, Capped::default().cap), (Some(Cap::FixedSize { max_tokens: 3 }), None));
}
