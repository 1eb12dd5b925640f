//! Generates `docs/metrics.md` from the metrics that the crates declare and the plugins ask for.

#![cfg(test)]
#![cfg(all(feature = "kv-events", feature = "shared-state"))]
#![expect(clippy::disallowed_methods, reason = "the page is a real file")]

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::{env, fs};

use warmlane as _;
use warmlane_metrics::{Declaration, Description};
use warmlane_plugin::runtime::Registration;
use warmlane_telemetry::metric_aliases;
use warmlane_testkit::{Harness, TestWorld};

const INTRODUCTION: &str = "\
# Metrics

<!-- Generated from the code: UPDATE_EXPECT=1 cargo test -p warmlane --test metrics_reference -->

Everything that `/metrics` can show. Names that start with `llm_d_epp_` are upstream's. A series appears when it is first used, and
an endpoint's series leave with it. Label values that clients choose are [limited](limits.md), and those past the limit become `other`.
`promtool check metrics` has one complaint: it reads the `d` of upstream's prefix as a unit, days.
";

/// Parameters for the plugins that cannot be built without any.
const PARAMETERS: &[(&str, &str)] = &[
    ("by-label", "{label: a, validValues: [b]}"),
    (
        "disaggregatedset-rollout-screener",
        "{scope: {labelSelector: a=b}, revisionGating: {mode: sum, requiredRoles: [a, b]}}",
    ),
    (
        "endpoint-attribute-filter",
        "{attribute: a, algorithm: {type: threshold, threshold: {operator: LessThan}}}",
    ),
    ("endpoint-attribute-scorer", "{attributeKey: a, algorithm: {type: linear_lower_is_better}}"),
    ("expression-filter", "require: 'true'"),
    ("expression-scorer", "score: '1.0'"),
    ("file-discovery", "path: pods.yaml"),
    ("header-label-affinity-scorer", "{headerName: x-a, labelKey: a}"),
    ("label-split-filter", "{label: a, percents: {b: 5}}"),
    ("max-saturation-detector", "detectors: [detector]"),
    ("priority-holdback-policy", "minCeiling: 0.5"),
    ("session-id-producer", "headerName: a"),
    ("utilization-filter", "conditions: [{metric: waiting-queue, maxValue: 4}]"),
];

#[tokio::test]
async fn the_reference_of_metrics_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/metrics.md");
    let page = page();
    if env::var_os("UPDATE_EXPECT").is_some() {
        fs::write(path, &page).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == page,
        "docs/metrics.md is stale: run `UPDATE_EXPECT=1 cargo test -p warmlane --test metrics_reference`"
    );
}

#[tokio::test]
async fn each_name_is_declared_once_and_each_alias_has_its_metric_and_labels() {
    let of_plugins = plugin_metrics().into_values().map(|(metric, _)| metric);
    let mut metrics = BTreeMap::new();
    for metric in Declaration::all().chain(of_plugins) {
        let earlier = metrics.insert(exported_name(&metric), metric.labels);
        assert!(earlier.is_none(), "{} is declared twice", metric.name);
    }
    for alias in metric_aliases() {
        let labels = metrics.get(alias.of).unwrap_or_else(|| panic!("no metric for {alias:?}"));
        assert!(alias.labels.iter().all(|(own, _)| labels.contains(own)), "{alias:?}");
    }
}

fn page() -> String {
    let mut page = INTRODUCTION.to_owned();
    let own: BTreeMap<_, _> = Declaration::all().map(|it| (exported_name(&it), it)).collect();
    page += "\n## The server's\n\n| Name | Type | Labels | Meaning |\n|---|---|---|---|\n";
    for (name, Description { kind, labels, help, .. }) in own {
        writeln!(page, "| `{name}` | {} | {} | {help} |", kind.as_str(), list(labels)).unwrap();
    }

    page += "\n## The built-in plugins'\n\nEach also has the labels `plugin_name` and `plugin_type`.\n\n\
             | Name | Type | Labels | Plugins | Meaning |\n|---|---|---|---|---|\n";
    for (name, (Description { kind, labels, help, .. }, plugins)) in plugin_metrics() {
        let labels = list(labels.into_iter().filter(|label| !label.starts_with("plugin_")));
        let (kind, plugins) = (kind.as_str(), list(plugins));
        writeln!(page, "| `{name}` | {kind} | {labels} | {plugins} | {help} |").unwrap();
    }

    page += "\n## Upstream's deprecated names\n\n\
             Each is the current metric, summed over the labels that it lacks.\n\n\
             | Name | Current name | Labels |\n|---|---|---|\n";
    let mut aliases = metric_aliases();
    aliases.sort_by_key(|alias| alias.name);
    for alias in aliases {
        let labels = list(alias.labels.iter().map(|&(_, renamed)| renamed));
        writeln!(page, "| `{}` | `{}` | {labels} |", alias.name, alias.of).unwrap();
    }
    page
}

/// Builds every plugin, and returns the metrics by name, each with the plugins that asked for it.
fn plugin_metrics() -> BTreeMap<String, (Description, BTreeSet<&'static str>)> {
    let (mut metrics, mut errors) = (BTreeMap::new(), Vec::new());
    for plugin in Registration::all().into_iter().map(Registration::type_name) {
        let world = TestWorld::new();
        let parameters = PARAMETERS.iter().find(|it| it.0 == plugin).map_or("", |it| it.1);
        let build = |profiles: &[&str]| Harness::build(&world, plugin, parameters, profiles);
        let result = build(&["decode", "prefill", "encode"]).or_else(|_| build(&["default"]));
        let result = result.or_else(|_| {
            let detector = Harness::in_world(&world, "concurrency-detector", "");
            Harness::among(&[("detector", &detector)], plugin, parameters)
        });
        errors.extend(result.err().map(|error| format!("{plugin}: {error}")));
        for metric in world.host().metrics().descriptions() {
            let entry = metrics.entry(exported_name(&metric));
            entry.or_insert((metric, BTreeSet::new())).1.insert(plugin);
        }
    }
    assert!(errors.is_empty(), "add to PARAMETERS what these plugins need: {errors:#?}");
    metrics
}

fn exported_name(metric: &Description) -> String {
    let suffix = if metric.kind.as_str() == "counter" { "_total" } else { "" };
    format!("{}{suffix}", metric.name)
}

fn list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}
