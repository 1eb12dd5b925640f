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
        let hits = "Blocks of the prompt that the best endpoint held, summed over look-ups.";
        Self {
            matches: setup.counters(
                "warmlane_kv_matches",
                "Requests, by the `basis` of their prefix match. It used KV events for every \
                 candidate (`exact`) or for some (`partial`). Or it used the approximate index: \
                 no candidate had events (`no_events`), the tokens of such requests are not \
                 trusted (`unconfirmed`), the tokenizer failed, refused or was late \
                 (`no_tokens`), tokens could not have changed the pick (`skipped`), or the prompt \
                 cannot be tokenized or matched, as with media (`unsupported`).",
                ["basis"],
            ),
            endpoints: setup.gauges(
                "warmlane_kv_endpoints",
                "Endpoints, by how much of their cache is known from KV events: all of it \
                 (`exact`), part of it (`partial`), nothing yet (`unheard`), or nothing although \
                 the engine is working (`silent`). Alert on `silent`.",
                ["knowledge"],
            ),
            blocks: setup
                .gauge("warmlane_kv_index_blocks", "Blocks known from events, over all endpoints."),
            lookups: setup.counter(
                "llm_d_epp_kv_cache_index_lookup_requests",
                "Prompts looked up in the KV index.",
            ),
            hits: [
                setup.counter("llm_d_epp_kv_cache_index_lookup_hits", hits),
                setup.counter("llm_d_epp_kv_cache_index_max_pod_hit_count", hits),
            ],
            latency: setup.histogram(
                "llm_d_epp_kv_cache_index_lookup_latency_seconds",
                "Time of one look-up in the KV index.",
                LATENCY_BOUNDS,
            ),
            predicted: setup.counter(
                "warmlane_kv_predicted_tokens",
                "Cached tokens predicted from KV events, for picks of `exact` endpoints whose \
                 usage has `cached_tokens`.",
            ),
            reported: setup.counter(
                "warmlane_kv_reported_tokens",
                "Cached tokens that the engines reported, for the requests in \
                 `warmlane_kv_predicted_tokens_total`.",
            ),
            error: setup.counter(
                "warmlane_kv_mispredicted_tokens",
                "Sum of the absolute differences between predicted and reported cached tokens. It \
                 should stay near 0.",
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
