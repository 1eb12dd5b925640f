use warmlane_metrics::{Counter, Gauge, Histogram, Registry, metrics};

const SECONDS_BOUNDS: &[f64] =
    &[0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0];

metrics! {
    /// 1 while state is being shared, and 0 while this replica goes on alone. Alert on it.
    CONNECTED: Gauge = "warmlane_state_connected", [];
    /// Other replicas that have recently written to the store.
    PEERS: Gauge = "warmlane_state_peers", [];
    /// Requests that the other replicas have in flight. `llm_d_epp_inflight_requests` leaves them out, so
    /// that it can be summed over replicas.
    PEER_REQUESTS: Gauge = "warmlane_state_peer_requests", [];
    /// Times that the store could not be reached, or refused a write.
    ERRORS: Counter = "warmlane_state_errors_total", [];
    /// Bytes written to the store.
    SENT_BYTES: Counter = "warmlane_state_sent_bytes_total", [];
    /// Bytes read from the store.
    RECEIVED_BYTES: Counter = "warmlane_state_received_bytes_total", [];
    /// Changes that were never shared, because too many were waiting to be written.
    DROPPED_CHANGES: Counter = "warmlane_state_dropped_changes_total", [];
    /// Time of one round trip to the store.
    ROUND_TRIP: Histogram = "warmlane_state_round_trip_seconds", [], SECONDS_BOUNDS;
    /// Entries of the store that were ignored, by `reason`: another `version`, `secret` or `kind` of index,
    /// or `malformed`.
    IGNORED: Counter = "warmlane_state_ignored_total", ["reason"];
}

#[derive(Clone)]
pub(crate) struct Metrics {
    pub(crate) connected: Gauge,
    pub(crate) peers: Gauge,
    pub(crate) peer_requests: Gauge,
    pub(crate) errors: Counter,
    pub(crate) sent_bytes: Counter,
    pub(crate) received_bytes: Counter,
    pub(crate) dropped_changes: Counter,
    pub(crate) round_trip: Histogram,
    registry: Registry,
}

impl Metrics {
    pub(crate) fn new(registry: &Registry) -> Self {
        Self {
            connected: registry.series(&CONNECTED, []),
            peers: registry.series(&PEERS, []),
            peer_requests: registry.series(&PEER_REQUESTS, []),
            errors: registry.series(&ERRORS, []),
            sent_bytes: registry.series(&SENT_BYTES, []),
            received_bytes: registry.series(&RECEIVED_BYTES, []),
            dropped_changes: registry.series(&DROPPED_CHANGES, []),
            round_trip: registry.series(&ROUND_TRIP, []),
            registry: registry.clone(),
        }
    }

    pub(crate) fn count_ignored(&self, reason: &str) {
        self.registry.series(&IGNORED, [reason]).increment();
    }
}
