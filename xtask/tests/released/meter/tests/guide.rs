//! The three examples of `docs/writing-plugins.md`, with just enough around them to run.

use meter as _;
use warmlane_plugin::{Error, GoDuration, Plugin, PostResponse, Setup, config, register};
use warmlane_testkit::{Harness, Pod, Reply, RequestBuilder, chat};

/// Keeps requests in one zone.
#[config]
struct Config {
    /// Required.
    zone: String,
    /// `maxRequests` in YAML.
    #[default(32)]
    max_requests: u32,
    /// Optional, and written as `200ms`.
    patience: Option<GoDuration>,
}

register!("guide", Config: PostResponse);

impl Plugin for Config {
    type Config = Self;

    fn build(config: Self, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let tokens = setup.counters("tenant_tokens", "Tokens used.", ["tenant", "kind"]);
        tokens.with(["blue", "input"]).add(120);
        setup.histogram("first_token_seconds", "Time to the first token.", &[0.1, 0.5, 2.0]).observe(0.3);
        Ok(config)
    }
}

impl PostResponse for Config {}

#[test]
fn config_and_metrics() {
    let plugin = Harness::new("guide", "{zone: a, maxRequests: 8, patience: 200ms}");
    assert_eq!(plugin.metric("tenant_tokens_total", &[("tenant", "blue")]), 120.0);
    assert_eq!(plugin.metric("first_token_seconds_count", &[]), 1.0);
    assert!(Harness::refusal("guide", "").contains("zone"));
}

#[test]
fn serving() {
    let mut meter = Harness::new("meter", "header: x-team");
    let request = chat("Hello").with_header("x-team", "blue");
    meter.serve(request, &Pod::many(2), &Reply::streamed(["Hi ", "there"]).usage(9, 2));
    assert_eq!(meter.metric("tenant_tokens_total", &[("kind", "output")]), 2.0);
}
