//! The headers that tell Envoy's router when to try a request's fallbacks. Envoy removes them.

use std::fmt::Write;

use warmlane_director::ProxyRetries;
use warmlane_types::{Failure, HeaderEdits};

/// The shipped Envoy file has clusters for this many fallbacks.
const MAX_RETRIES: usize = 2;

/// Each is set or removed, so that a client's own value never counts.
pub(crate) fn set_headers(retries: &ProxyRetries, headers: &mut HeaderEdits) {
    let mut statuses = String::new();
    for failure in &retries.failures {
        if let Failure::Status(status) = failure {
            _ = write!(statuses, "{status},");
        }
    }
    statuses.pop();
    let retry_on = if retries.failures.contains(&Failure::Broken) {
        "retriable-status-codes,reset"
    } else {
        "retriable-status-codes"
    };
    headers.set("x-envoy-retry-on", retry_on);
    headers.set("x-envoy-max-retries", retries.count.min(MAX_RETRIES).to_string());
    if statuses.is_empty() {
        headers.remove("x-envoy-retriable-status-codes");
    } else {
        headers.set("x-envoy-retriable-status-codes", statuses);
    }
}
