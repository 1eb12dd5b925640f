use crate::{load, load_whole};

#[track_caller]
fn check(lines: &[&str], expected: &[&str]) {
    assert_eq!(load(lines).unwrap_err().to_string(), expected.join("\n"));
}

#[test]
fn a_document_of_another_kind_gets_one_error() {
    let expected = "expected `apiVersion: llm-d.ai/v1` and `kind: EndpointPickerConfig`";
    for (text, error) in [
        ("# nothing\n", format!("p.yaml:1:1: the profile is empty; {expected}").as_str()),
        ("endpoints: []", &format!("p.yaml:1:1: this is not a profile; {expected}")),
        (
            "kind: ConfigMap\ndata: {}",
            "p.yaml:1:7: kind: unknown kind `ConfigMap`; expected `EndpointPickerConfig`",
        ),
        ("kind: EndpointPickerConfig", "p.yaml:1:1: missing field `apiVersion`"),
        (
            "kind: EndpointPickerConfig\napiVersion: llm-d.ai/v1alpha",
            "p.yaml:2:13: apiVersion: unknown version `llm-d.ai/v1alpha`; did you mean `llm-d.ai/v1alpha1`?",
        ),
        ("plugins:\n\t- type: a", "p.yaml:2:1: YAML does not allow a tab here; indent with spaces"),
    ] {
        assert_eq!(load_whole(text).unwrap_err().to_string(), error);
    }
}

#[test]
fn every_fault_of_shape_is_reported_in_the_order_of_the_text() {
    check(
        &[
            "schedulingProfiles:",
            "- name: a",
            "  plugins:",
            "  - {pluginRef: scorer, wieght: 2}",
            "  - {pluginRef: scorer, weight: .inf}",
            "  - {pluginRef: '', weight: heavy}",
            "  - pluginRef: untyped",
            "- name: a",
            "- plugins: scorer",
            "plugins:",
            "- type: scorer",
            "- type: scorer",
            "- name: untyped",
            "dataLayers: {}",
        ],
        &[
            "p.yaml:4:25: schedulingProfiles[0].plugins[0].wieght: unknown key `wieght`; did you mean `weight`?",
            "p.yaml:5:33: schedulingProfiles[0].plugins[1].weight: a weight must be a finite number",
            "p.yaml:6:5: schedulingProfiles[0].plugins[2]: missing field `pluginRef`",
            "p.yaml:6:29: schedulingProfiles[0].plugins[2].weight: expected a number, found `heavy`",
            "p.yaml:8:9: schedulingProfiles[1].name: the scheduling profile on line 2 is also named `a`; give each its own `name`",
            "p.yaml:9:3: schedulingProfiles[2]: missing field `name`",
            "p.yaml:9:12: schedulingProfiles[2].plugins: expected a list, found `scorer`",
            "p.yaml:12:9: plugins[1].type: the plugin on line 11 is also named `scorer`; give each its own `name`",
            "p.yaml:13:3: plugins[2]: missing field `type`",
            "p.yaml:14:1: dataLayers: unknown key `dataLayers`; did you mean `dataLayer`?",
        ],
    );
}

#[test]
fn a_list_has_a_limit() {
    check(
        &[&format!("featureGates: [{}]", "dataLayer,".repeat(1_001))],
        &["p.yaml:1:1: featureGates: the list is over the limit of 1000 items"],
    );
}

#[test]
fn a_plugin_that_cannot_be_built_is_reported_once_at_its_cause() {
    check(
        &[
            "plugins:",
            "- {name: a, type: scorrer}",
            "- {name: b, type: contested}",
            "- {name: c, type: sized-scorer, parameters: {size: 0}}",
            "- {name: d, type: sized-scorer, parameters: {size: 13}}",
            "- {name: e, type: sized-scorer, parameters: {size: big}}",
            "- {name: f, type: sized-scorer}",
            "- {name: g, type: scorer, parameters: [size]}",
            "- {name: h, type: session-scorer}",
            "- {name: i, type: session-scorer, parameters: {from: a}}",
            "schedulingProfiles: [{name: one, plugins: [pluginRef: a]}, name: two]",
        ],
        &[
            "p.yaml:2:19: plugins[0].type: unknown plugin type `scorrer`; did you mean `scorer`? (a plugin's crate is linked only if the binary says `use its_name as _;`)",
            "p.yaml:3:19: plugins[1].type: the type `contested` is registered twice, by `config::plugins` and by `config::plugins::rival`; rename one",
            "p.yaml:4:52: plugins[2].parameters.size: must be at least 1",
            "p.yaml:5:3: plugins[3]: `d` cannot be built: panicked: unlucky",
            "p.yaml:6:52: plugins[4].parameters.size: expected a whole number, found `big`",
            "p.yaml:7:3: plugins[5]: `f` cannot be built: parameters: missing field `size`",
            "p.yaml:8:27: plugins[6].parameters: expected a map, found a list",
            "p.yaml:9:3: plugins[7]: `session-producer`, which is added by default, cannot be built: parameters: missing field `size`",
        ],
    );
}

#[test]
fn every_fault_in_one_plugins_parameters_is_reported_and_none_that_follows_from_another() {
    check(
        &[
            "plugins:",
            "- {name: a, type: sized-scorer, parameters: {hue: 1, size: 0, shape: 2}}",
            "- {name: b, type: sized-scorer, parameters: {sise: 1}}",
        ],
        &[
            "p.yaml:2:46: plugins[0].parameters.hue: unknown key `hue`; expected `size`",
            "p.yaml:2:60: plugins[0].parameters.size: must be at least 1",
            "p.yaml:2:63: plugins[0].parameters.shape: unknown key `shape`; expected `size`",
            "p.yaml:3:46: plugins[1].parameters.sise: unknown key `sise`; did you mean `size`?",
        ],
    );
}

#[test]
fn a_reference_must_name_a_declared_plugin_in_the_right_role() {
    check(
        &[
            "plugins: [type: scorer, {type: filter, name: mine}, {type: hook, name: best-picker}]",
            "schedulingProfiles:",
            "- name: one",
            "  plugins: [pluginRef: scorre, pluginRef: filter, pluginRef: picker]",
            "dataLayer:",
            "  discovery: {pluginRef: scorer}",
            "  sources: [{pluginRef: mine, extractors: [pluginRef: scorer]}]",
        ],
        &[
            "p.yaml:1:53: plugins[2]: `best-picker` must have the role Picker, but has only PreRequest, PostResponse, EndpointWatcher",
            "p.yaml:4:24: schedulingProfiles[0].plugins[0].pluginRef: unknown plugin `scorre`; did you mean `scorer`?",
            "p.yaml:4:43: schedulingProfiles[0].plugins[1].pluginRef: `filter` is a type, and its instance is named `mine`",
            "p.yaml:4:62: schedulingProfiles[0].plugins[2].pluginRef: `picker` is not declared; add `- type: picker` to `plugins`",
            "p.yaml:6:26: dataLayer.discovery.pluginRef: `scorer` must have the role Discovery, but has only Scorer",
            "p.yaml:7:25: dataLayer.sources[0].pluginRef: `mine` must have the role DataSource, but has only Filter",
            "p.yaml:7:55: dataLayer.sources[0].extractors[0].pluginRef: `scorer` must have the role Extractor, but has only Scorer",
        ],
    );
}

#[test]
fn there_is_one_handler_and_one_picker_a_profile() {
    check(
        &[
            "plugins:",
            "- type: picker",
            "- type: best-picker",
            "- type: handler",
            "- type: single-handler",
        ],
        &[
            "p.yaml:3:3: plugins[1]: a scheduling profile takes one picker, and this one has `picker`",
            "p.yaml:5:3: plugins[3]: only one profile handler is allowed, and `handler` is one",
        ],
    );
    check(
        &["schedulingProfiles:", "- name: one", "- name: two"],
        &[
            "p.yaml:3:3: schedulingProfiles[1]: with several scheduling profiles, `plugins` must have a profile handler to choose among them",
        ],
    );
}

#[test]
fn every_need_must_be_met() {
    check(
        &[
            "plugins:",
            "- {name: a, type: match-scorer, parameters: {from: mien}}",
            "- {name: b, type: match-scorer, parameters: {from: a}}",
            "- {name: c, type: session-scorer, parameters: {from: nobody}}",
            "- {name: d, type: orphan-scorer}",
            "- {name: e, type: tokenizer, parameters: {from: late-tokenizer}}",
            "- {name: mine, type: matcher}",
            "- type: late-tokenizer",
        ],
        &[
            "p.yaml:2:52: plugins[0].parameters.from: `a` needs Matches: unknown producer `mien`; did you mean `mine`?",
            "p.yaml:3:52: plugins[1].parameters.from: `b` needs Matches: `a` does not produce it",
            "p.yaml:4:54: plugins[2].parameters.from: `c` needs Session: `plugins` has no `nobody`",
            "p.yaml:5:3: plugins[3]: `d` needs Orphan: it has no default producer, so one must be named",
            "p.yaml:6:49: plugins[4].parameters.from: `e` needs Tokens: `late-tokenizer` produces it later in the request",
        ],
    );
}

#[test]
fn a_cycle_is_spelt_out_without_those_that_only_wait_for_it() {
    check(
        &[
            "plugins:",
            "- {name: a, type: tokenizer, parameters: {from: b}}",
            "- {name: b, type: tokenizer, parameters: {from: c}}",
            "- {name: c, type: tokenizer, parameters: {from: b}}",
        ],
        &["p.yaml:3:3: plugins[1]: producers form a cycle: `b` needs `c` needs `b`"],
    );
}

#[test]
fn missing_features_are_refused_by_name() {
    check(
        &[
            "featureGates: [flowContrl, dataLayer=maybe]",
            "dataLayer:",
            "  peerDiscovery: {pluginRef: c}",
            "  crossReplicaSyncerPluginRef: d",
            "flowControl: {enableEviction: true}",
            "requestHandler: {propagatePriority: true}",
        ],
        &[
            "p.yaml:1:16: featureGates[0]: unknown gate `flowContrl`; did you mean `flowControl`?",
            "p.yaml:1:28: featureGates[1]: expected `dataLayer=true` or `dataLayer=false`",
            "p.yaml:3:3: dataLayer.peerDiscovery: peer discovery is not supported; replicas find each other through --state-url",
            "p.yaml:4:32: dataLayer.crossReplicaSyncerPluginRef: there are no syncer plugins; replicas share their state through --state-url",
            "p.yaml:5:31: flowControl.enableEviction: evicting running requests is not supported; remove `enableEviction`",
            "p.yaml:6:37: requestHandler.propagatePriority: handing priorities on to the engine is not supported; remove `propagatePriority`",
        ],
    );
}

#[test]
fn objectives_and_rewrites_have_names_of_their_own() {
    check(
        &[
            "objectives: [name: a, {name: a, priority: 1}, name: '']",
            "modelRewrites: [name: a, name: a, {name: b, rules: [targets: []]}]",
        ],
        &[
            "p.yaml:1:30: objectives[1].name: the objective on line 1 is also named `a`; give each its own `name`",
            "p.yaml:1:47: objectives[2]: missing field `name`",
            "p.yaml:2:32: modelRewrites[1].name: the rewrite on line 2 is also named `a`; give each its own `name`",
            "p.yaml:2:53: modelRewrites[2].rules[0].targets: a rule needs a target, and each target a `modelRewrite`",
        ],
    );
}

#[test]
fn a_type_of_upstreams_is_refused_with_advice_unless_it_is_registered() {
    check(
        &[
            "plugins: [type: slo-aware-routing, type: redis-syncer]",
            "requestHandler: {parsers: [pluginRef: vertexai-parser]}",
        ],
        &[
            "p.yaml:1:42: plugins[1].type: the type `redis-syncer` is not supported; remove it: replicas share their state through --state-url",
            "p.yaml:2:39: requestHandler.parsers[0].pluginRef: the type `vertexai-parser` is not supported; use `passthrough-parser`, which routes on load",
        ],
    );
}
