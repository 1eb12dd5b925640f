//! What is polled on each endpoint.

use warmlane_plugin::runtime::{EndpointEvents, Kind, Named, Registration, Source};
use warmlane_plugin::{DataSource, Extractor};

use crate::document::{Document, SourceEntry};
use crate::instances::Instances;
use crate::problem::Report;

/// The listed sources, then the default one if the binary has one and the profile lacks its type.
pub(crate) fn sources<'a>(
    document: &Document<'a>,
    instances: &mut Instances<'a>,
    report: &mut Report,
) -> Vec<Source> {
    let section = &document.data_layer;
    let mut sources: Vec<_> =
        section.sources.iter().filter_map(|entry| listed(entry, instances, report)).collect();
    if section.inject_defaults
        && let Some(default) = Registration::default_of(Kind::of::<dyn DataSource>())
        && sources.iter().all(|listed| listed.source.type_name != default.type_name())
        && let Some(source) = instances.default_in_role(document.root, report)
        && let Some(extractor) = instances.default_in_role(document.root, report)
    {
        sources.push(described(source, vec![extractor], instances));
    }
    sources
}

fn listed(
    entry: &SourceEntry<'_>,
    instances: &Instances<'_>,
    report: &mut Report,
) -> Option<Source> {
    let SourceEntry { source, extractors } = entry;
    let produced = instances.get(&source.text).map(|it| &*it.declarations.produces);
    if produced.unwrap_or_default().iter().any(|datum| datum.kind == Kind::of::<EndpointEvents>()) {
        // Whoever watches endpoints is told of them, listed or not.
        for name in extractors {
            instances.resolve(name, report);
        }
        return None;
    }
    if extractors.is_empty() {
        report
            .warn(source.node, format!("{source} has no `extractors`, so nothing reads its pages"));
    }
    let extractors =
        extractors.iter().filter_map(|name| instances.resolve_in_role(name, report)).collect();
    Some(described(instances.resolve_in_role(source, report)?, extractors, instances))
}

fn described(
    source: Named<dyn DataSource>,
    extractors: Vec<Named<dyn Extractor>>,
    instances: &Instances<'_>,
) -> Source {
    let names = [&source.name].into_iter().chain(extractors.iter().map(|it| &it.name));
    let plugins = names.filter_map(|name| instances.get(name));
    let settings: Vec<_> = plugins
        .map(|it| format!("{} {}", it.registration.type_name(), it.declarations.parameters))
        .collect();
    Source { settings: settings.join("\n").into(), source, extractors }
}
