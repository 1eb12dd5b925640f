//! Turns a profile into a checked pipeline.
//!
//! A profile is an `EndpointPickerConfig` in YAML or JSON. This crate names no plugin: the types and
//! the defaults are whatever the binary has registered. Loading does no I/O, and the same text always
//! gives the same pipeline.

mod data_flow;
mod data_layer;
mod document;
mod fields;
mod instance;
mod instances;
mod problem;
mod scheduling;
mod unsupported;
mod unused;

use warmlane_plugin::Host;
use warmlane_plugin::runtime::{DataLayer, Pipeline, Slots};

pub use problem::{Problem, Problems};

use document::Document;
use instance::Factory;
use instances::Instances;
use problem::{Report, problems};

/// A profile that has loaded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded {
    /// Its plugins, built but not started.
    pub pipeline: Pipeline,
    /// The request state that they use. A hook that is added later takes its keys from here.
    pub slots: Slots,
    /// Its settings that may not do what their author expects, in the order of the text.
    pub warnings: Vec<Problem>,
}

/// Reads the profile `text`, builds its plugins and adds those that it implies.
///
/// `source_name`, such as the file's path, starts each problem's line. An empty text is an error.
pub fn load(source_name: &str, text: &[u8], host: &Host) -> Result<Loaded, Problems> {
    let mut report = Report::default();
    match assemble(text, host, &mut report) {
        Some((pipeline, slots)) if report.errors.is_empty() => {
            Ok(Loaded { pipeline, slots, warnings: problems(source_name, report.warnings) })
        }
        _ => Err(Problems(problems(source_name, report.errors))),
    }
}

/// Goes on past errors to find more, so the pipeline is whole only if `report` has none.
fn assemble(text: &[u8], host: &Host, report: &mut Report) -> Option<(Pipeline, Slots)> {
    let root = report.ok(warmlane_yaml::parse(text))?;
    let document = Document::read(&root, report)?;
    let factory = Factory::new(host, scheduling::profile_names(&document));
    let mut instances = Instances::declare(&document.plugins, factory, report);

    // Each step may add plugins. Producers come last, since any of the others may need data.
    let profiles = scheduling::profiles(&document, &mut instances, report);
    let handler = scheduling::handler(&document, &mut instances, report);
    let sources = data_layer::sources(&document, &mut instances, report);
    let producers = data_flow::producers(&mut instances, report);

    let discovery =
        document.data_layer.discovery.and_then(|name| instances.resolve_in_role(&name, report));
    let pipeline = Pipeline {
        producers,
        handler: handler?,
        profiles,
        pre_request: instances.in_role(),
        post_response: instances.in_role(),
        data_layer: DataLayer { discovery, sources, watchers: instances.in_role() },
    };
    unused::warn(&instances, &pipeline, report);
    Some((pipeline, instances.into_slots()))
}
