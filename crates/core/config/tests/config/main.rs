//! Profiles in; pipelines, warnings and errors out.

#![cfg(test)]

mod defaulting;
mod errors;
mod flow_control;
mod plugins;
mod references;
mod schema;
mod warnings;

use warmlane_config::{Loaded, Problems};
use warmlane_testkit::TestWorld;

/// It goes after a test's text, which so starts on line 1.
const ENVELOPE: &str = "apiVersion: llm-d.ai/v1alpha1\nkind: EndpointPickerConfig\n";

fn load_whole(text: &str) -> Result<Loaded, Problems> {
    warmlane_config::load("p.yaml", text.as_bytes(), &TestWorld::new().host())
}

fn load(lines: &[&str]) -> Result<Loaded, Problems> {
    load_whole(&format!("{}\n{ENVELOPE}", lines.join("\n")))
}
