//! What users type. The input is YAML, a profile, a list of endpoints, and each line a flag's value.
//!
//! What is written must read back the same, and a host has only the characters of a name or an address.

#![no_main]

// The file alone, since its crate would bring a Kubernetes client.
#[expect(dead_code, reason = "only its parser is used")]
#[path = "../../crates/platform/kubernetes/src/selector.rs"]
mod selector;

use futures_util::FutureExt;
use libfuzzer_sys::fuzz_target;
use serde_json::Value;
use warmlane_plugin::{Discovery, EndpointSink, EndpointSpec};
use warmlane_testkit::{Harness, TestWorld};
use warmlane_yaml::{GoDuration, Node};
use {
    warmlane_baselines as _, warmlane_compat as _, warmlane_cost as _, warmlane_discovery as _,
    warmlane_labels as _, warmlane_load as _, warmlane_logging as _, warmlane_parsers as _,
    warmlane_pickers as _, warmlane_precise as _, warmlane_prefix as _, warmlane_profiles as _,
    warmlane_scraping as _, warmlane_sessions as _,
};

use self::selector::Selector;

fuzz_target!(|input: &[u8]| {
    String::from_utf8_lossy(input).lines().for_each(check_flag);
    match warmlane_yaml::parse(input) {
        Ok(document) => {
            check_writer(&document);
            check_profile(input);
            if document.get("endpoints").is_some() || !document.items().is_empty() {
                check_endpoints(input);
            }
        }
        Err(error) => assert!(!error.cause().is_empty()),
    }
});

fn check_flag(text: &str) {
    if let Ok(duration) = text.parse::<GoDuration>() {
        assert_eq!(duration.to_string().parse(), Ok(duration));
    }
    if let Ok(selector) = text.parse::<Selector>() {
        assert_eq!(selector.to_string().parse(), Ok(selector));
    }
    if let Ok(endpoint) = text.parse::<EndpointSpec>() {
        check_endpoint(&endpoint);
    }
}

fn check_writer(document: &Node) {
    let written = document.to_yaml();
    // Aliases are written out.
    if written.len() > warmlane_yaml::MAX_BYTES {
        return;
    }
    let read = warmlane_yaml::parse(written.as_bytes())
        .unwrap_or_else(|error| panic!("{error}, in what was written:\n{written}"));
    assert_eq!(read.to_yaml(), written);
    let meaning = |node: &Node| node.deserialize().ok().map(with_floats);
    assert_eq!(meaning(&read), meaning(document), "{written}");
}

/// Tags are not written, so `!!float 1` comes back as a whole number.
fn with_floats(value: Value) -> Value {
    match value {
        Value::Number(number) => number.as_f64().into(),
        Value::Array(items) => items.into_iter().map(with_floats).collect(),
        Value::Object(map) => map.into_iter().map(|(key, it)| (key, with_floats(it))).collect(),
        other => other,
    }
}

fn check_profile(text: &[u8]) {
    if let Err(problems) = warmlane_config::load("profile", text, &TestWorld::new().host()) {
        assert!(!problems.to_string().is_empty(), "a refusal gives its reason");
    }
}

fn check_endpoints(text: &[u8]) {
    let world = TestWorld::new();
    world.write_file("pods.yaml", text);
    let harness = Harness::in_world(&world, "file-discovery", "path: pods.yaml");
    let sink = EndpointSink::new(|endpoints| endpoints.iter().for_each(check_endpoint));
    let _ = harness.role::<dyn Discovery>().run(sink).now_or_never().expect("nothing to wait for");
}

/// A host goes into headers and URLs as it is.
fn check_endpoint(endpoint: &EndpointSpec) {
    let is_plain = |next: char| next.is_ascii_alphanumeric() || "-_.:".contains(next);
    assert!(!endpoint.host.is_empty() && endpoint.host.chars().all(is_plain), "{endpoint:?}");
    assert_ne!(endpoint.port, 0);
}
