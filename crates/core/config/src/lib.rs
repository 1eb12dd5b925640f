//! Turns a profile into a checked pipeline.
//!
//! A profile is an `EndpointPickerConfig` in YAML or JSON. The types and the defaults are whatever the
//! binary has registered: only `migration` and `missing_types` name plugins. Loading does no I/O, and the
//! same text always gives the same pipeline.

pub mod catalogue;
mod data_flow;
mod data_layer;
mod document;
mod fields;
mod flow_control;
mod flow_section;
mod gates;
mod instance;
mod instances;
mod migration;
mod missing_types;
mod parsers;
mod policies;
mod problem;
mod scheduling;
mod schema;
mod unsupported;
mod unused;

use warmlane_plugin::Host;
use warmlane_plugin::runtime::{Assembly, DataLayer, LastingState, Pipeline};

pub use gates::FeatureGate;
pub use problem::{Problem, Problems};
pub use schema::schema;
pub use warmlane_yaml::MAX_BYTES as MAX_PROFILE_BYTES;

use document::Document;
use instance::{Factory, Instance};
use instances::Instances;
use problem::{Report, problems};

/// A profile that has loaded.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded {
    /// Its plugins, built but not started.
    pub pipeline: Pipeline,
    /// Its settings that may not do what their author expects, in the order of the text.
    pub warnings: Vec<Problem>,
}

/// Reads the profile `text`, builds its plugins and adds those that it implies.
///
/// `source_name`, such as the file's path, starts each problem's line. An empty text is an error.
pub fn load(source_name: &str, text: &[u8], host: &Host) -> Result<Loaded, Problems> {
    reload(source_name, text, host, LastingState::default())
}

/// As [`load`], for a pipeline that is to replace the one whose state is `inherited`.
pub fn reload(
    source_name: &str,
    text: &[u8],
    host: &Host,
    inherited: LastingState,
) -> Result<Loaded, Problems> {
    reload_with_gates(source_name, text, host, inherited, &[])
}

/// As [`reload`], with `gates` that override the profile's own.
pub fn reload_with_gates(
    source_name: &str,
    text: &[u8],
    host: &Host,
    inherited: LastingState,
    gates: &[FeatureGate],
) -> Result<Loaded, Problems> {
    let mut report = Report::default();
    match assemble(text, host, inherited, gates, &mut report) {
        Some(pipeline) if report.errors.is_empty() => {
            Ok(Loaded { pipeline, warnings: problems(source_name, report.warnings) })
        }
        _ => Err(Problems(problems(source_name, report.errors))),
    }
}

/// Goes on past errors to find more, so the pipeline is whole only if `report` has none.
fn assemble(
    text: &[u8],
    host: &Host,
    inherited: LastingState,
    gates: &[FeatureGate],
    report: &mut Report,
) -> Option<Pipeline> {
    let mut root = report.ok(warmlane_yaml::parse(text))?;
    let detector_parameters = migration::migrate(&mut root, report);
    let document = Document::read(&root, gates, report)?;
    let mut assembly = Assembly::new(host, scheduling::profile_names(&document), inherited);
    assembly.priorities.extend(flow_control::priorities(&document));
    let mut instances = Instances::declare(&document.plugins, Factory::new(assembly), report);

    // Each step may add plugins. Producers come last, since any of the others may need data.
    let profiles = scheduling::profiles(&document, &mut instances, report);
    let handler = scheduling::handler(&document, &mut instances, report);
    let sources = data_layer::sources(&document, &mut instances, report);
    let parsers = parsers::listed(&document, &mut instances, report);
    let flow_control =
        flow_control::settings(&document, detector_parameters.as_ref(), &mut instances, report);
    let authenticator = instances.sole_in_role(document.root, report);
    let retry_policy = instances.sole_in_role(document.root, report);
    let health_policy = instances.sole_in_role(document.root, report);
    let producers = data_flow::producers(&mut instances, report);

    let discovery =
        document.data_layer.discovery.and_then(|name| instances.resolve_in_role(&name, report));
    // A plugin that was added for its data must not let clients name their tenant.
    let declared = instances.all().iter().filter(|it| it.origin.is_declared());
    let pipeline = Pipeline {
        authenticator,
        parsers,
        policies: document.policies,
        producers,
        identifiers: declared.filter_map(Instance::in_role).collect(),
        flow_control,
        admitters: instances.in_role(),
        estimator: instances.in_role().into_iter().next(),
        pre_request: instances.in_role(),
        retry_policy,
        health_policy,
        post_response: instances.in_role(),
        data_layer: DataLayer {
            discovery,
            sources,
            watchers: instances.in_role(),
            workers: instances.in_role(),
        },
        replicated: instances.in_role(),
        plugins: instances.all().iter().map(Instance::listing).collect(),
        ..Pipeline::new(handler?, profiles)
    };
    unused::warn(&instances, &pipeline, report);
    let prefix_producer = data_flow::prefix_producer(&instances);
    let Assembly { mut slots, lasting, .. } = instances.into_assembly();
    let prefix_match = prefix_producer.map(|name| slots.key(&name));
    Some(Pipeline { prefix_match, lasting, ..pipeline })
}
