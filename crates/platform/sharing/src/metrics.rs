use warmlane_metrics::{Counter, Gauge, Histogram, Registry};

const SECONDS_BOUNDS: &[f64] =
    &[0.0005, 0.001, 0.002, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0];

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
        let (gauge, counter) = (
            |name, help| registry.gauge(name, help, &[]),
            |name, help| registry.counter(name, help, &[]),
        );
        Self {
            connected: gauge(
                "warmlane_state_connected",
                "1 while state is being shared, and 0 while this replica goes on alone.",
            ),
            peers: gauge("warmlane_state_peers", "Other replicas that have been heard lately."),
            peer_requests: gauge(
                "warmlane_state_peer_requests",
                "Requests that those have in flight.",
            ),
            errors: counter(
                "warmlane_state_errors",
                "Times that the store could not be reached, or refused a write.",
            ),
            sent_bytes: counter("warmlane_state_sent_bytes", "Bytes written to the store."),
            received_bytes: counter("warmlane_state_received_bytes", "Bytes read from the store."),
            dropped_changes: counter(
                "warmlane_state_dropped_changes",
                "Changes that were never shared, since too many waited.",
            ),
            round_trip: registry.histogram(
                "warmlane_state_round_trip_seconds",
                "The time of one trade with the store.",
                SECONDS_BOUNDS,
                &[],
            ),
            registry: registry.clone(),
        }
    }

    pub(crate) fn count_ignored(&self, reason: &str) {
        let help = "Entries of the store that were of no use.";
        self.registry.counter("warmlane_state_ignored", help, &[("reason", reason)]).increment();
    }
}
