use warmlane_config::Loaded;

use crate::{load, load_whole};

fn warnings(loaded: &Loaded) -> Vec<String> {
    loaded.warnings.iter().map(ToString::to_string).collect()
}

#[track_caller]
fn check(lines: &[&str], expected: &[&str]) {
    assert_eq!(warnings(&load(lines).unwrap()), expected);
}

#[test]
fn a_profile_whose_every_setting_works_gets_none() {
    check(
        &[
            "featureGates: [flowControl, flowControl=F]",
            "requestHandler: {parsers: []}",
            "plugins: [type: match-scorer, type: tokenizer, type: picker, type: metrics-source, type: hook]",
            "schedulingProfiles: [{name: one, plugins: [pluginRef: tokenizer, pluginRef: match-scorer]}]",
        ],
        &[],
    );
}

#[test]
fn the_old_api_version_loads() {
    let text = "apiVersion: inference.networking.x-k8s.io/v1alpha1\nkind: EndpointPickerConfig";
    assert_eq!(
        warnings(&load_whole(text).unwrap()),
        ["p.yaml:1:13: apiVersion: this is the old name of `llm-d.ai/v1alpha1`"]
    );
}

#[test]
fn the_current_api_version_loads_without_a_warning() {
    let loaded = load_whole("apiVersion: llm-d.ai/v1\nkind: EndpointPickerConfig").unwrap();
    assert_eq!(warnings(&loaded), [""; 0]);
}

#[test]
fn discovery_is_named_in_either_place_and_the_nested_one_wins() {
    let discovery = |section: &str| {
        let section = format!("dataLayer: {{discovery: {{{section}}}}}");
        let loaded = crate::load(&["plugins: [type: discovery]", &section]).unwrap();
        assert_eq!(&*loaded.pipeline.data_layer.discovery.as_ref().unwrap().name, "discovery");
        loaded.warnings.len()
    };
    assert_eq!(discovery("pluginRef: discovery"), 0);
    assert_eq!(discovery("endpoints: {pluginRef: discovery}"), 0);
    assert_eq!(discovery("endpoints: {pluginRef: discovery}, pluginRef: other"), 1);
}

#[test]
fn plugins_that_never_run() {
    check(
        &[
            "plugins:",
            "- type: filter",
            "- type: scorer",
            "- type: picker",
            "- type: discovery",
            "- {type: metrics-source, name: source}",
            "- {type: metrics-extractor, name: extractor}",
            "- type: tokenizer",
            "- type: best-picker",
            "- type: page-source",
            "schedulingProfiles: [{name: one, plugins: [{pluginRef: best-picker, weight: 2}]}]",
            "dataLayer: {sources: [pluginRef: page-source]}",
        ],
        &[
            "p.yaml:2:3: plugins[0]: `filter` is an unused filter: no scheduling profile lists it",
            "p.yaml:3:3: plugins[1]: `scorer` is an unused scorer: no scheduling profile lists it",
            "p.yaml:4:3: plugins[2]: `picker` is an unused picker: no scheduling profile lists it",
            "p.yaml:5:3: plugins[3]: `discovery` is an unused discovery: `dataLayer.discovery` does not name it",
            "p.yaml:6:3: plugins[4]: `source` is an unused source: `dataLayer.sources` does not list it",
            "p.yaml:7:3: plugins[5]: `extractor` is an unused extractor: no source lists it under `extractors`",
            "p.yaml:8:3: plugins[6]: `tokenizer` is an unused producer: no plugin reads its data",
            "p.yaml:11:77: schedulingProfiles[0].plugins[0].weight: this has no effect, since `best-picker` is not a scorer",
            "p.yaml:12:34: dataLayer.sources[0].pluginRef: `page-source` has no `extractors`, so nothing reads its pages",
        ],
    );
}

#[test]
fn a_renamed_producer_that_a_default_shadows() {
    check(
        &["plugins:", "- {type: matcher, name: mine}", "- type: match-scorer"],
        &[
            "p.yaml:2:3: plugins[0]: `mine` produces Matches that no plugin reads, and `matcher` was added in its place; name it in its readers' parameters, or rename it `matcher`",
        ],
    );
    check(&["plugins: [{type: matcher, name: mine}]"], &[]);
}

#[test]
fn a_plugin_may_warn_and_knows_the_profiles() {
    let plugins = "plugins: [type: handler]";
    check(&[plugins], &["p.yaml:1:11: plugins[0]: `handler`: sees default"]);
    check(
        &[plugins, "schedulingProfiles: [name: z, name: a]"],
        &["p.yaml:1:11: plugins[0]: `handler`: sees z and a"],
    );
}

#[test]
fn settings_of_missing_features() {
    check(
        &[
            "featureGates: [enableLegacyMetrics, dataLayer=0]",
            "flowControl: {maxBytes: 1G}",
            "saturationDetector: {depth: 1}",
            "dataLayer: {crossReplicaSyncInterval: 1s}",
        ],
        &[
            "p.yaml:1:16: featureGates[0]: the gate `enableLegacyMetrics` has no effect",
            "p.yaml:1:37: featureGates[1]: the gate `dataLayer` has no effect",
            "p.yaml:2:25: flowControl.maxBytes: this has no effect without `featureGates: [flowControl]`",
            "p.yaml:3:1: saturationDetector: this has no effect, since there is no default detector",
            "p.yaml:4:39: dataLayer.crossReplicaSyncInterval: this has no effect, since replicas that have --state-url sync every 25ms",
        ],
    );
}

#[test]
fn a_migrated_value_is_reported_where_it_was_written() {
    let lines = ["plugins: [type: discovery]", "data:", "  discovery:", "    pluginRef: discovery"];
    check(&lines, &["p.yaml:2:1: data: this is the old spelling of `dataLayer`"]);
    assert_eq!(
        load(&[lines[0], lines[1], lines[2], "    pluginRef: discover"]).unwrap_err().to_string(),
        "p.yaml:4:16: data.discovery.pluginRef: unknown plugin `discover`; did you mean `discovery`?"
    );
}
