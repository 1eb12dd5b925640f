//! Plugins that admit, filter and score by a `LatencyPrediction`, whoever produces it.

mod headroom_tier_filter;
mod latency_scorer;
#[cfg(test)]
mod predictions;
mod slo_admitter;
