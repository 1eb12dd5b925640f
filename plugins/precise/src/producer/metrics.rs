use std::time::Duration;

use warmlane_plugin::{Counter, Family, Gauge, Histogram, Setup};

const LATENCY_BOUNDS: &[f64] = &[0.000_01, 0.000_05, 0.000_1, 0.000_5, 0.001, 0.005, 0.01, 0.05];

pub(super) struct Metrics {
    pub(super) matches: Family<Counter, 1>,
    pub(super) endpoints: Family<Gauge, 1>,
    pub(super) blocks: Gauge,
    lookups: Counter,
    hits: [Counter; 2],
    latency: Histogram,
    predicted: Counter,
    reported: Counter,
    error: Counter,
}

impl Metrics {
    pub(super) fn new(setup: &mut Setup<'_>) -> Self {
        let hits = "Blocks that the best endpoint held, over all look-ups.";
        Self {
            matches: setup.counters(
                "warmlane_kv_matches",
                "Requests, by what their prefix match went by.",
                ["basis"],
            ),
            endpoints: setup.gauges(
                "warmlane_kv_endpoints",
                "Endpoints, by what their events tell of their caches.",
                ["knowledge"],
            ),
            blocks: setup
                .gauge("warmlane_kv_index_blocks", "Blocks known from events, over all endpoints."),
            lookups: setup
                .counter("llm_d_epp_kv_cache_index_lookup_requests", "Prompts looked up."),
            hits: [
                setup.counter("llm_d_epp_kv_cache_index_lookup_hits", hits),
                setup.counter("llm_d_epp_kv_cache_index_max_pod_hit_count", hits),
            ],
            latency: setup.histogram(
                "llm_d_epp_kv_cache_index_lookup_latency_seconds",
                "The time of a look-up.",
                LATENCY_BOUNDS,
            ),
            predicted: setup.counter(
                "warmlane_kv_predicted_tokens",
                "Cached tokens predicted from events, where the engine reported its own count.",
            ),
            reported: setup
                .counter("warmlane_kv_reported_tokens", "The engines' counts for those requests."),
            error: setup.counter(
                "warmlane_kv_mispredicted_tokens",
                "The differences between the two, each taken as positive.",
            ),
        }
    }

    pub(super) fn count_lookup(&self, best_blocks: u64, time: Duration) {
        self.lookups.increment();
        self.hits.iter().for_each(|counter| counter.add(best_blocks));
        self.latency.observe(time.as_secs_f64());
    }

    pub(super) fn count_prediction(&self, predicted: u64, reported: u64) {
        self.predicted.add(predicted);
        self.reported.add(reported);
        self.error.add(predicted.abs_diff(reported));
    }
}
