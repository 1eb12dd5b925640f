//! What a plugin can ask of `Setup`, and what it is refused.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use warmlane_plugin::{Error, Plugin, PostResponse, Setup, config, register};
use warmlane_testkit::Harness;

register!("heir", Heir: PostResponse);
register!("exporter", Exporter: PostResponse);

/// Exports how many instances have had its lasting state.
#[config]
struct Heir {
    #[default]
    block_size: u32,
    #[default]
    weight: u32,
    #[default]
    asks_twice: bool,
}

impl Plugin for Heir {
    type Config = Self;

    fn build(config: Self, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let owners = setup.lasting_state_for(config.block_size, AtomicU32::default);
        if config.asks_twice {
            setup.lasting_state(AtomicU32::default);
        }
        setup.gauge("owners", "").set((owners.fetch_add(1, Relaxed) + 1).into());
        Ok(config)
    }
}

impl PostResponse for Heir {}

/// Exports the histogram that its parameters describe.
#[config]
struct Exporter {
    #[default("wait_seconds")]
    name: String,
    #[default(["model".into(), "zone".into()])]
    labels: [String; 2],
    #[default(vec!["0.1".into(), "1".into()])]
    bounds: Vec<String>,
}

impl Plugin for Exporter {
    type Config = Self;

    fn build(config: Self, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let bounds = config.bounds.iter().map(|bound| bound.parse().unwrap());
        let labels = config.labels.clone().map(|label| &*label.leak());
        let family =
            setup.histograms(config.name.clone().leak(), "", Vec::leak(bounds.collect()), labels);
        family.with(["llama", "west"]).observe(0.5);
        Ok(config)
    }
}

impl PostResponse for Exporter {}

#[test]
fn lasting_state_is_kept_only_while_its_settings_stay_the_same() {
    let mut heir = Harness::new("heir", "blockSize: 64");
    for (parameters, owners) in [
        ("blockSize: 64", "2"),
        ("{blockSize: 64, weight: 5}", "3"),
        ("blockSize: 16", "1"),
        // The first state has missed what happened meanwhile, so it must not return.
        ("blockSize: 64", "1"),
    ] {
        heir = heir.reload(parameters);
        assert_eq!(heir.metric("owners", &[]).to_string(), owners, "{parameters}");
    }
}

#[test]
fn a_metric_has_its_own_labels_and_the_plugins() {
    let labels = [("plugin_name", "exporter"), ("plugin_type", "exporter"), ("zone", "west")];
    assert_eq!(Harness::new("exporter", "").metric("wait_seconds_sum", &labels).to_string(), "0.5");
}

#[test]
fn a_name_that_prometheus_would_refuse_fails_the_build() {
    for parameters in [
        "name: ''",
        "name: 9lives",
        "name: wait-seconds",
        "labels: [model, 'a zone']",
        "labels: [model, model]",
        "labels: [model, le]",
        "labels: [model, plugin_name]",
        "labels: [model, plugin_type]",
    ] {
        let refusal = Harness::refusal("exporter", parameters);
        assert!(refusal.contains("must be named with letters"), "{parameters}: {refusal}");
    }
}

#[test]
fn bounds_that_are_not_finite_and_rising_fail_the_build() {
    for bounds in ["['2', '1']", "['1', '1']", "['1', inf]", "['1', NaN]"] {
        let refusal = Harness::refusal("exporter", &format!("bounds: {bounds}"));
        assert_eq!(refusal, "the bounds of `wait_seconds` must be finite and rise", "{bounds}");
    }
}

#[test]
fn two_lasting_states_of_one_type_are_refused_since_a_reload_would_merge_them() {
    assert!(Harness::refusal("heir", "asksTwice: true").contains("two lasting states"));
}

#[test]
#[should_panic(expected = "there is no series `owner`")]
fn a_misspelt_metric_does_not_read_as_zero() {
    Harness::new("heir", "").metric("owner", &[]);
}
