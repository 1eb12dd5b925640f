use warmlane_plugin::runtime::{Named, Pipeline};

use crate::load;

#[track_caller]
fn pipeline(lines: &[&str]) -> Pipeline {
    load(lines).unwrap().pipeline
}

fn names<R: ?Sized>(plugins: &[Named<R>]) -> String {
    plugins.iter().map(|plugin| &*plugin.name).collect::<Vec<_>>().join(" ")
}

/// Each profile as `name: filters | scorers | picker`.
fn profiles(pipeline: &Pipeline) -> Vec<String> {
    let profiles = pipeline.profiles.iter().map(|profile| {
        let scorers: Vec<_> = profile
            .scorers
            .iter()
            .map(|(scorer, weight)| format!("{}*{weight}", scorer.name))
            .collect();
        let filters = names(&profile.filters);
        format!("{}: {filters} | {} | {}", profile.name, scorers.join(" "), profile.picker.name)
    });
    profiles.collect()
}

fn sources(lines: &[&str]) -> Vec<String> {
    let sources = pipeline(lines).data_layer.sources;
    sources
        .iter()
        .map(|source| format!("{:?}: {}", source.source, names(&source.extractors)))
        .collect()
}

#[test]
fn the_implied_profile_has_every_plugin_in_the_order_declared() {
    let pipeline = pipeline(&[
        "plugins:",
        "- {type: filter, name: z}",
        "- type: scorer",
        "- type: filter-scorer",
        "- {type: filter, name: ''}",
    ]);
    assert_eq!(
        profiles(&pipeline),
        ["default: z filter-scorer filter | scorer*1 filter-scorer*1 | best-picker"]
    );
    assert_eq!(&*pipeline.handler.name, "single-handler");
}

#[test]
fn listed_profiles_keep_their_order_and_fall_back_on_the_first_declared_picker() {
    let pipeline = pipeline(&[
        "plugins: [type: filter, type: filter-scorer, type: scorer, type: hook, type: handler,",
        "  {type: picker, name: z}, {type: picker, name: a}]",
        "schedulingProfiles:",
        "- name: one",
        "  plugins: [pluginRef: a, {pluginRef: filter-scorer, weight: '2.5'}, pluginRef: filter]",
        "- name: two",
        "  plugins: [pluginRef: hook, {pluginRef: scorer, weight: -1}, pluginRef: filter]",
    ]);
    assert_eq!(
        profiles(&pipeline),
        ["one: filter-scorer filter | filter-scorer*2.5 | a", "two: filter | scorer*-1 | z"]
    );
    assert_eq!(&*pipeline.handler.name, "handler");
}

#[test]
fn missing_producers_are_added_until_none_is_missing_and_their_hooks_run_last() {
    let pipeline = pipeline(&["plugins: [type: match-scorer, {type: hook, name: z}, type: hook]"]);
    assert_eq!(names(&pipeline.producers), "tokenizer matcher");
    assert_eq!(names(&pipeline.pre_request), "z hook");
    assert_eq!(names(&pipeline.post_response), "z hook matcher");
    assert_eq!(names(&pipeline.data_layer.watchers), "z hook");
}

#[test]
fn a_producer_that_is_named_replaces_the_default() {
    let pipeline = pipeline(&[
        "plugins:",
        "- {type: match-scorer, parameters: {from: mine}}",
        "- {type: matcher, name: mine}",
    ]);
    assert_eq!(names(&pipeline.producers), "tokenizer mine");
}

#[test]
fn an_optional_need_orders_producers_but_adds_none() {
    assert_eq!(names(&pipeline(&["plugins: [type: tokenizer]"]).producers), "tokenizer");
    let pipeline = pipeline(&[
        "plugins:",
        "- type: tokenizer",
        "- {type: session-producer, name: other, parameters: {size: 1}}",
        "- {type: session-producer, parameters: {size: 1}}",
    ]);
    assert_eq!(names(&pipeline.producers), "other session-producer tokenizer");
}

#[test]
fn the_default_source_is_added_unless_its_type_is_listed_or_it_is_declined() {
    let default = "metrics-source (metrics-source): metrics-extractor";
    assert_eq!(sources(&[]), [default]);
    assert_eq!(sources(&["dataLayer: {injectDefaults: false}"]), [""; 0]);
    let listed =
        "dataLayer: {sources: [{pluginRef: mine, extractors: [pluginRef: metrics-extractor]}]}";
    assert_eq!(
        sources(&["plugins: [{type: page-source, name: mine}, type: metrics-extractor]", listed]),
        ["mine (page-source): metrics-extractor", default]
    );
    assert_eq!(
        sources(&[
            "plugins: [{type: metrics-source, name: mine}, type: metrics-extractor]",
            listed
        ]),
        ["mine (metrics-source): metrics-extractor"]
    );
}

#[test]
fn an_instance_with_the_name_of_a_default_is_reused() {
    assert_eq!(
        sources(&["plugins: [{type: page-source, name: metrics-source}]"]),
        ["metrics-source (page-source): metrics-extractor"]
    );
}

#[test]
fn discovery_runs_only_if_it_is_named() {
    let plugins = "plugins: [type: discovery]";
    assert!(pipeline(&[plugins]).data_layer.discovery.is_none());
    let named = pipeline(&[plugins, "dataLayer: {discovery: {pluginRef: discovery}}"]);
    assert_eq!(names(named.data_layer.discovery.as_slice()), "discovery");
}
