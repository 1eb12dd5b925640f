use warmlane_kv_events::Tally;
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
                "Open connections to publishers.",
            ),
            reconnections: setup.counter(
                "llm_d_epp_kv_cache_events_subscriber_reconnections",
                "Connections to publishers that were lost.",
            ),
            socket_errors: setup
                .counter("llm_d_epp_kv_cache_events_zmq_errors", "Sockets that failed or ended."),
            skipped: setup.counters(
                "warmlane_kv_events_skipped",
                "Events and whole batches that were not applied.",
                ["reason"],
            ),
            replays: setup.counters(
                "warmlane_kv_replays",
                "Requests for missed batches.",
                ["result"],
            ),
            admissions: setup.counter("llm_d_epp_kv_cache_index_admissions", "Blocks stored."),
            evictions: setup.counter("llm_d_epp_kv_cache_index_evictions", "Blocks removed."),
            skipped_stores: setup.counters(
                "llm_d_epp_kv_cache_events_stores_skipped",
                "Stored blocks that were not indexed.",
                ["reason"],
            ),
            skipped_removals: setup.counters(
                "llm_d_epp_kv_cache_events_removals_skipped",
                "Removed blocks that were not in the index.",
                ["reason"],
            ),
            resets: setup.counters(
                "warmlane_kv_index_resets",
                "Times that all of an endpoint's blocks were forgotten.",
                ["reason"],
            ),
        }
    }

    pub(super) fn count(&self, tally: &Tally) {
        self.admissions.add(tally.stored as u64);
        self.evictions.add(tally.removed as u64);
        for (family, reason, count) in [
            (&self.skipped_stores, "unknown_block", tally.unknown_stores),
            (&self.skipped_stores, "windowed_attention", tally.windowed_stores),
            (&self.skipped_removals, "unknown_block", tally.unknown_removals),
            (&self.skipped, "unreadable", tally.unreadable),
            (&self.skipped, "repeated", tally.is_repeat.into()),
        ] {
            if count > 0 {
                family.with([reason]).add(count as u64);
            }
        }
        if let Some(reset) = tally.reset {
            self.resets.with([reset.as_str()]).increment();
        }
    }
}
