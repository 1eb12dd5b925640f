//! The scorer's parameters.

use std::time::Duration;

use warmlane_plugin::{GoDuration, InvalidParameter, config};

/// Prefers the endpoint where a request would wait least and delay other requests least, and holds the
/// request while no engine could start on it.
///
/// The score is the least cost / this candidate's cost, in seconds; `docs/routing.md` gives the
/// rule. It is the default profile's one scorer, and needs no tuning. The weights, each from 0 to
/// 1000000, are there for `warmlane tune`.
#[config]
#[derive(Clone, Debug)]
pub(crate) struct Config {
    /// The extra cost of each second spent prefilling text that another endpoint has cached.
    #[default(8.0)]
    pub(crate) recompute_weight: f64,
    /// The weight of decode speed, its own and that of the requests that it would slow.
    #[default(1.5)]
    pub(crate) decode_weight: f64,
    /// The weight of the share of the KV cache that is in use.
    #[default(5.0)]
    pub(crate) usage_weight: f64,
    /// The longest that a request is held while no engine could start on it. It is then sent anyway. Keep
    /// it below the timeouts of your gateway and clients. `0s` holds nothing.
    #[default(GoDuration(Duration::from_secs(50)))]
    pub(crate) max_hold: GoDuration,
    /// The producer of the prefix match. If unset it is `approx-prefix-cache-producer`, which is
    /// added to a profile that lacks it.
    pub(crate) prefix_match_info_producer_name: Option<String>,
}

impl Config {
    pub(crate) fn check(&self) -> Result<(), InvalidParameter> {
        [
            ("recomputeWeight", self.recompute_weight),
            ("decodeWeight", self.decode_weight),
            ("usageWeight", self.usage_weight),
        ]
        .into_iter()
        .try_for_each(|(name, weight)| {
            InvalidParameter::check(
                name,
                (0.0..=1e6).contains(&weight),
                "must be from 0 to 1000000",
            )
        })
    }
}
