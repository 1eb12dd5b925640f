use warmlane_kv_events::BatchStats;
use warmlane_plugin::{Counter, Family, Gauge, Setup};

pub(crate) struct Metrics {
    pub(super) messages: Counter,
    pub(super) subscribers: Gauge,
    pub(super) reconnections: Counter,
    pub(super) socket_errors: Counter,
    pub(super) skipped: Family<Counter, 1>,
    pub(super) replays: Family<Counter, 1>,
    admissions: Counter,
    evictions: Counter,
    skipped_stores: Family<Counter, 1>,
    skipped_removals: Family<Counter, 1>,
    resets: Family<Counter, 1>,
}

impl Metrics {
    pub(crate) fn new(setup: &mut Setup<'_>) -> Self {
        Self {
            messages: setup.counter(
                "llm_d_epp_kv_cache_events_messages_received",
                "Batches of KV events received.",
            ),
            subscribers: setup.gauge(
                "llm_d_epp_kv_cache_events_active_subscribers",
                "Open connections to the engines' KV event sockets.",
            ),
            reconnections: setup.counter(
                "llm_d_epp_kv_cache_events_subscriber_reconnections",
                "Connections to KV event sockets that were lost.",
            ),
            socket_errors: setup.counter(
                "llm_d_epp_kv_cache_events_zmq_errors",
                "Event sockets that failed or ended.",
            ),
            skipped: setup.counters(
                "warmlane_kv_events_skipped",
                "KV events and whole batches that were not applied, by `reason`: `unreadable`, \
                 `repeated` or `unknown_endpoint`.",
                ["reason"],
            ),
            replays: setup.counters(
                "warmlane_kv_replays",
                "Requests to replay missed KV events, by `result`: `ok` or `failed`.",
                ["result"],
            ),
            admissions: setup.counter(
                "llm_d_epp_kv_cache_index_admissions",
                "Blocks that KV events added to the index.",
            ),
            evictions: setup.counter(
                "llm_d_epp_kv_cache_index_evictions",
                "Blocks that KV events removed from the index.",
            ),
            skipped_stores: setup.counters(
                "llm_d_epp_kv_cache_events_stores_skipped",
                "Blocks that an engine stored and the index did not, by `reason`: `unknown_block` \
                 or `windowed_attention`.",
                ["reason"],
            ),
            skipped_removals: setup.counters(
                "llm_d_epp_kv_cache_events_removals_skipped",
                "Blocks that an engine removed and the index did not have.",
                ["reason"],
            ),
            resets: setup.counters(
                "warmlane_kv_index_resets",
                "Times that all of an endpoint's blocks were forgotten, by `reason`: `gap`, \
                 `restart`, `cleared` or `memory`.",
                ["reason"],
            ),
        }
    }

    pub(super) fn count(&self, stats: &BatchStats) {
        self.admissions.add(stats.stored as u64);
        self.evictions.add(stats.removed as u64);
        for (family, reason, count) in [
            (&self.skipped_stores, "unknown_block", stats.unknown_stores),
            (&self.skipped_stores, "windowed_attention", stats.windowed_stores),
            (&self.skipped_removals, "unknown_block", stats.unknown_removals),
            (&self.skipped, "unreadable", stats.unreadable),
            (&self.skipped, "repeated", stats.is_repeat.into()),
        ] {
            if count > 0 {
                family.with([reason]).add(count as u64);
            }
        }
        if let Some(reset) = stats.reset {
            self.resets.with([reset.as_str()]).increment();
        }
    }
}
