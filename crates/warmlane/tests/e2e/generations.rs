//! Profiles in the spellings of upstream's releases, and the parsers that they list.

use std::fs;

use serde_json::json;

use crate::support::chat;
use crate::support::client::post;
use crate::support::front::{Front, Stack};
use crate::support::pods::MockPods;
use crate::support::warmlane::command;

/// Whether the profile loads, its outline, and its problems without their places.
fn check(profile: &str) -> (bool, String, Vec<String>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    let path = file.path().to_str().unwrap();
    let envelope = "apiVersion: llm-d.ai/v1alpha1\nkind: EndpointPickerConfig";
    fs::write(path, format!("{envelope}\n{profile}")).unwrap();
    let output = command(&["check", path]).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    let problems = stderr.lines().filter_map(|line| line.splitn(4, ": ").nth(3));
    (output.status.success(), stdout, problems.map(str::to_owned).collect())
}

/// `effects` are lines of the outline, in order and without their padding.
#[track_caller]
fn loads(profile: &str, warnings: &[&str], effects: &[&str]) {
    let (is_valid, outline, problems) = check(profile);
    assert_eq!(problems, warnings);
    assert!(is_valid);
    let mut lines = outline.lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" "));
    for effect in effects {
        assert!(lines.any(|line| line == *effect), "{effect:?} in\n{outline}");
    }
}

#[track_caller]
fn is_refused(type_name: &str, parameters: &str, alternative: &str) {
    let (is_valid, _, problems) =
        check(&format!("plugins: [{{type: {type_name}, parameters: {{{parameters}}}}}]"));
    let refusal = format!("the type `{type_name}` is not supported; ");
    assert!(!is_valid);
    assert!(
        matches!(&problems[..], [only] if only.starts_with(&refusal) && only.contains(alternative)),
        "{problems:?}"
    );
}

const HANDED: &str =
    "this is now a parameter of `approx-prefix-cache-producer`, and is handed to one";

#[test]
fn only_plugins_and_scheduling_profiles() {
    loads(
        "plugins: [type: queue-scorer]\n\
         schedulingProfiles: [{name: default, plugins: [{pluginRef: queue-scorer, weight: 2}]}]",
        &[],
        &["scorer queue-scorer, weight 2"],
    );
}

#[test]
fn the_fields_and_parameters_of_the_current_release() {
    loads(
        "featureGates: [flowControl]
plugins:
- type: strict-band-selection-policy
- type: inflight-load-producer
- type: utilization-detector
  parameters: {stalenessPolicy: ignore, inFlightLoadProducerName: inflight-load-producer}
- {type: concurrency-detector, parameters: {failOpen: true}}
- {type: program-aware-fairness, parameters: {strategy: turn-priority, turnPriorityTimeWeight: 0.5}}
- {type: metrics-data-source, parameters: {families: [up]}}
- {type: core-metrics-extractor, parameters: {defaultEngine: tokenspeed}}
requestHandler: {propagatePriority: false}
dataLayer: {crossReplica: {publishTimeout: 1s}}
flowControl:
  bandSelectionPolicyPluginRef: strict-band-selection-policy
  defaultPriorityBand: {fairnessPolicyRef: program-aware-fairness}",
        &["this has no effect, since replicas that have --state-url sync every 25ms"],
        &["stalenessPolicy: ignore", "failOpen: true", "strategy: turn-priority"],
    );
}

#[test]
fn the_old_saturation_detector() {
    const THRESHOLDS: &str =
        "saturationDetector: {queueDepthThreshold: 8, metricsStalenessThreshold: 1s}";
    loads(
        THRESHOLDS,
        &[
            "this is the old spelling of `- {type: utilization-detector, parameters: ...}` under `plugins`",
            "`utilization-detector`: metricsStalenessThreshold is ignored: --metrics-staleness-threshold decides",
        ],
        &["detector utilization-detector", "queueDepthThreshold: 8"],
    );
    loads(
        &format!("plugins: [type: utilization-detector]\n{THRESHOLDS}"),
        &["this has no effect, since `plugins` has `utilization-detector`"],
        &["queueDepthThreshold: 5"],
    );
    loads(
        "plugins: [type: concurrency-detector]\nsaturationDetector: {pluginRef: concurrency-detector}",
        &["this is the old spelling of `flowControl.saturationDetector`"],
        &["detector concurrency-detector"],
    );
}

#[test]
fn flow_control_with_and_without_its_gate() {
    const SECTION: &str = "flowControl: {maxBytes: 1G, defaultRequestTTL: 9s, \
                           priorityBands: [{priority: 1, maxRequests: 7}]}";
    loads(
        SECTION,
        &["this has no effect without `featureGates: [flowControl]`"; 3],
        &["detector utilization-detector (added)"],
    );
    loads(
        &format!("featureGates: [flowControl]\n{SECTION}"),
        &[],
        &[
            "queue unlimited requests, 1000000000 bytes",
            "wait 9s; for an empty pool, 9s",
            "usage limit static-usage-limit-policy (added)",
            "priority 1: 7 requests, 1000000000 bytes",
            "fairness global-strict-fairness-policy (added)",
            "ordering fcfs-ordering-policy (added)",
        ],
    );
}

#[test]
fn eviction_is_refused() {
    is_refused("sheddable-eviction-filter", "", "never evicted");
}

#[test]
fn a_single_parser() {
    loads(
        "plugins: [type: openai-parser]\nparser: {pluginRef: openai-parser}",
        &["this is the old spelling of `requestHandler.parsers`"],
        &["parser openai-parser"],
    );
    loads(
        "parser: {pluginRef: openai-parser}\n\
         requestHandler: {parsers: [pluginRef: sglanghttp-parser, pluginRef: passthrough-parser]}",
        &["this has no effect, since `requestHandler.parsers` replaces it"],
        &["parser sglanghttp-parser (added)", "parser passthrough-parser (added)"],
    );
}

#[test]
fn data_and_the_old_extractor() {
    loads(
        "plugins: [type: metrics-data-source, type: model-server-protocol-metrics]\n\
         data: {sources: [{pluginRef: metrics-data-source,\n  \
           extractors: [pluginRef: model-server-protocol-metrics]}]}",
        &[
            "this is the old name of `core-metrics-extractor`",
            "this is the old spelling of `dataLayer`",
        ],
        &[
            "source metrics-data-source",
            "extractor model-server-protocol-metrics (core-metrics-extractor)",
        ],
    );
}

#[test]
fn the_prefix_scorers_block_size_is_in_bytes() {
    for key in ["hashBlockSize", "blockSize"] {
        loads(
            &format!("plugins: [{{type: prefix-cache-scorer, parameters: {{{key}: 128}}}}]"),
            &["this is the old spelling of `blockSizeTokens: 32`", HANDED],
            &["approx-prefix-cache-producer:", "blockSizeTokens: 32"],
        );
    }
}

#[test]
fn the_prefix_scorers_other_parameters_go_to_its_producer() {
    loads(
        "plugins: [{type: prefix-cache-scorer, parameters: {autoTune: false, blockSizeTokens: 16,\n  \
           lruCapacityPerServer: 900, maxPrefixBlocksToMatch: 256, matchLengthWeight: 0.5}}]",
        &[HANDED; 4],
        &[
            "matchLengthWeight: 0.5",
            "approx-prefix-cache-producer:",
            "autoTune: false",
            "blockSizeTokens: 16",
            "lruCapacityPerServer: 900",
            "maxPrefixBlocksToMatch: 256",
            "maxPrefixTokensToMatch: 0",
        ],
    );
}

#[test]
fn a_declared_producer_keeps_its_own_parameters() {
    loads(
        "plugins: [type: approx-prefix-cache-producer,\n  \
           {type: prefix-cache-scorer, parameters: {maxPrefixTokensToMatch: 99}}]",
        &["this is now a parameter of `approx-prefix-cache-producer`, and has no effect here"],
        &["maxPrefixTokensToMatch: 131072"],
    );
}

#[test]
fn two_prefix_scorers_keep_an_index_each() {
    loads(
        "plugins: [{type: prefix-cache-scorer, name: gpu},\n  \
           {type: prefix-cache-scorer, name: cpu, parameters: {lruCapacityPerServer: 900}}]",
        &[HANDED],
        &[
            "producer cpu-producer (approx-prefix-cache-producer)",
            "producer approx-prefix-cache-producer (added)",
            "prefixMatchInfoProducerName: cpu-producer",
            "cpu-producer:",
            "lruCapacityPerServer: 900",
        ],
    );
}

#[test]
fn the_prefix_producers_block_size_is_in_tokens() {
    let profile = |parameters: &str| {
        format!("plugins: [{{type: approx-prefix-cache-producer, parameters: {{{parameters}}}}}]")
    };
    loads(
        &profile("blockSize: 128"),
        &["this is the old spelling of `blockSizeTokens: 128`"],
        &["blockSizeTokens: 128"],
    );
    loads(
        &profile("blockSize: 128, blockSizeTokens: 32"),
        &["this has no effect, since `blockSizeTokens` replaces it"],
        &["blockSizeTokens: 32"],
    );
}

#[test]
fn old_label_filters() {
    loads(
        "plugins: [{type: by-label, parameters: {label: gpu, validValues: [a]}},\n  \
           {type: by-label-selector, parameters: {matchLabels: {zone: west}}}]",
        &[
            "`by-label`: this type is deprecated for `label-selector-filter`",
            "this is the old name of `label-selector-filter`",
        ],
        &["filter by-label", "filter by-label-selector (label-selector-filter)", "zone: west"],
    );
}

#[test]
fn the_old_tokenizer() {
    loads(
        "plugins: [type: tokenizer]",
        &[
            "`tokenizer` is an unused producer: no plugin reads its data",
            "this is the old name of `token-producer`",
        ],
        &["producer tokenizer (token-producer)"],
    );
}

#[test]
fn the_old_types_for_latency_are_refused() {
    for (type_name, parameters) in [
        ("slo-aware-routing", ""),
        ("slo-aware-profile-handler", ""),
        ("predicted-latency-scorer", "samplingMean: 100"),
    ] {
        is_refused(type_name, parameters, "`time-cost-scorer`");
    }
}

#[test]
fn the_old_handlers_of_prefill_and_decode() {
    loads(
        "plugins:\n\
         - type: prefill-header-handler\n\
         - {type: pd-profile-handler, parameters: {threshold: 10, hashBlockSize: 5}}\n\
         schedulingProfiles: [name: prefill, name: decode]",
        &[
            "this is the old name of `disagg-headers-handler`",
            "this has no effect, since the producer knows its block size",
        ],
        &["handler pd-profile-handler", "threshold: 10"],
    );
}

#[test]
fn the_flat_stages_load_but_not_beside_the_nested_ones() {
    let profile = |parameters: &str| {
        format!(
            "plugins: [{{type: always-disagg-pd-decider, name: a}},\n  \
               {{type: disagg-profile-handler, parameters: {{decodeProfile: d, {parameters}}}}}]\n\
             schedulingProfiles: [name: prefill, name: d]"
        )
    };
    loads(
        &profile("deciderPluginName: a"),
        &[
            "this is the old spelling of `profiles.decode`",
            "this is the old spelling of `deciders.prefill`",
        ],
        &["prefill: a", "decode: d"],
    );
    let (is_valid, _, problems) = check(&profile("deciders: {}"));
    assert!(!is_valid);
    assert_eq!(problems, ["cannot be mixed with `profiles` or `deciders`; write profiles.decode"]);
}

#[test]
fn old_parameters_of_the_precise_plugins() {
    let profile = |index: &str, tokens: &str| {
        format!(
            "plugins: [{{type: precise-prefix-cache-producer, name: kv, parameters: {{{index}}}}},\n  \
               {{type: token-producer, parameters: {{{tokens}}}}},\n  \
               {{type: prefix-cache-scorer, parameters: {{prefixMatchInfoProducerName: kv}}}}]"
        )
    };
    loads(
        &profile(
            "indexerConfig: {tokenizersPoolConfig: {hf: {}}}",
            "vllm: {http: 'http://render'}",
        ),
        &[
            "this has no effect, since `token-producer` asks an engine for tokens",
            "this is the old spelling of `vllm.url`",
        ],
        &["url: \"http://render\""],
    );
    // With `modelName` left, it would ask a sidecar and not the pool's pods.
    let (_, outline, problems) = check(&profile("", "modelName: m, udsTokenizerConfig: {}"));
    assert_eq!(problems, ["this has no effect, since an engine is asked for tokens"]);
    let plugins = |outline: &str| outline.trim_end().rsplit_once('\n').unwrap().0.to_owned();
    assert_eq!(plugins(&outline), plugins(&check(&profile("", "")).1));
}

#[test]
fn old_names_of_the_prefix_plugin_have_no_effect() {
    loads(
        "plugins: [{type: no-hit-lru-scorer, parameters: {prefixPluginType: a, prefixPluginName: b}}]",
        &["this has no effect, since `prefixMatchInfoProducerName` names the producer"; 2],
        &["producer approx-prefix-cache-producer (added)"],
    );
}

#[test]
fn the_precise_scorer_that_was_its_own_producer() {
    const RENAMED: &str = "this is the old name of `prefix-cache-scorer`";
    loads(
        "plugins: [{type: precise-prefix-cache-scorer, parameters: {speculativeIndexing: false}}]",
        &[
            RENAMED,
            "this is now a parameter of `precise-prefix-cache-producer`, and is handed to one",
        ],
        &[
            "prefixMatchInfoProducerName: precise-prefix-cache-producer",
            "speculativeIndexing: false",
        ],
    );
    loads(
        "plugins: [type: precise-prefix-cache-scorer]",
        &[RENAMED],
        &["producer precise-prefix-cache-producer"],
    );
    loads(
        "plugins: [{type: precise-prefix-cache-producer, name: kv}, type: precise-prefix-cache-scorer]",
        &[RENAMED],
        &["prefixMatchInfoProducerName: kv"],
    );
}

#[test]
fn parameters_of_a_type_that_has_none() {
    loads(
        "plugins: [{type: queue-scorer, parameters: {threshold: 3}}]",
        &["this has no effect, since `queue-scorer` takes none"],
        &["scorer queue-scorer, weight 1"],
    );
}

#[test]
fn endpoint_notifications_as_a_source() {
    loads(
        "plugins: [type: endpoint-notification-source, type: inflight-load-producer]\n\
         dataLayer: {sources: [{pluginRef: endpoint-notification-source,\n  \
           extractors: [pluginRef: inflight-load-producer]}]}",
        &[],
        &["source metrics-data-source (added)"],
    );
}

#[test]
fn objectives_and_rewrites_are_shown() {
    loads(
        "objectives: [{name: batch, priority: -1}]\n\
         modelRewrites: [{name: canary, rules: [{matches: [model: {value: chat}],\n  \
           targets: [{modelRewrite: v2, weight: 9}]}]}]",
        &[],
        &["objective batch, priority -1", "rewrite chat (canary)", "to v2, weight 9"],
    );
}

#[tokio::test]
async fn the_engines_own_apis_route_by_prefix() {
    let mut pods = MockPods::start(8).await;
    let profile = "--config-text={apiVersion: llm-d.ai/v1alpha1, kind: EndpointPickerConfig, \
                   plugins: [type: prefix-cache-scorer], requestHandler: \
                   {parsers: [pluginRef: vllmhttp-parser, pluginRef: sglanghttp-parser]}}";
    let stack = Stack::start(Front::HttpPort, &pods.addresses, &[profile]).await;
    for (path, key, id) in
        [("/inference/v1/generate", "token_ids", 1), ("/generate", "input_ids", 2)]
    {
        let mut served = Vec::new();
        for length in 200..205 {
            let body = json!({key: vec![id; length]}).to_string();
            served.push(chat::complete(&stack, &mut pods, post(path, body)).await);
        }
        assert_eq!(served, [served[0]; 5], "{path}");
    }
}
