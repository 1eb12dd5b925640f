use std::time::Duration;

use warmlane_plugin::{ErrorCode, Rejection};

/// The longest that a client is asked to stay away.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(1);

/// Why a request got no ticket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueError {
    /// What turned it away.
    pub(crate) reason: Reason,
    pub(crate) is_pool_empty: bool,
    /// How long the oldest request had waited, which is about how long a new one would.
    pub(crate) backlog: Duration,
}

/// What turned a request away.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// There is no queue, and its priority is below 0.
    Shed,
    /// The queue is at the limit that this names.
    Full(String),
    /// It has waited for as long as this setting allows.
    Expired(&'static str, Duration),
    /// Warmlane is stopping.
    Stopping,
}

impl QueueError {
    /// The error of a request that has `waited` for the whole of its hold, and may not be sent on.
    pub(crate) fn over_share(waited: Duration) -> Self {
        let reason = Reason::Expired(
            "other tenants have their shares too",
            Duration::from_secs(waited.as_secs()),
        );
        Self { reason, is_pool_empty: false, backlog: waited }
    }

    /// Upstream's value for the metric label `outcome`.
    pub fn outcome(&self) -> &'static str {
        match (&self.reason, self.is_pool_empty) {
            (Reason::Shed | Reason::Full(_), false) => "RejectedCapacity",
            (Reason::Shed | Reason::Full(_), true) => "RejectedNoEndpoints",
            (Reason::Expired(..), false) => "EvictedTTL",
            (Reason::Expired(..), true) => "EvictedNoEndpoints",
            (Reason::Stopping, _) => "EvictedOther",
        }
    }
}

impl From<QueueError> for Rejection {
    fn from(QueueError { reason, is_pool_empty, backlog }: QueueError) -> Self {
        let (cause, dropped_reason) = match reason {
            Reason::Shed => ("a request of negative priority is shed".into(), "rejected-saturated"),
            Reason::Full(limit) => (format!("the queue is at {limit}"), "rejected-saturated"),
            Reason::Expired(setting, ttl) => {
                (format!("the request has waited for {ttl:?} ({setting})"), "rejected-ttl-expired")
            }
            Reason::Stopping => {
                let rejection = Self::new(ErrorCode::ServiceUnavailable, "the router is stopping");
                return rejection.with_dropped_reason("rejected-shutting-down");
            }
        };
        let (code, state, dropped_reason) = if is_pool_empty {
            (ErrorCode::ServiceUnavailable, "has no endpoints", "rejected-no-endpoints")
        } else {
            (ErrorCode::ResourceExhausted, "is saturated", dropped_reason)
        };
        let mut rejection = Self::new(code, format!("the pool {state}, and {cause}"));
        rejection.retry_after = Some(backlog.min(MAX_RETRY_AFTER));
        rejection.with_dropped_reason(dropped_reason)
    }
}
