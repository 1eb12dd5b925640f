//! The options that a proxy sets in the gRPC metadata of its call.

use http::HeaderMap;
use warmlane_director::Trust;

use crate::settings::ExtProcSettings;

/// The proxy passes requests on as its clients sent them. A Gateway does not set this, and is trusted
/// to remove the headers that clients may not send.
const UNTRUSTED_CLIENTS: &str = "x-warmlane-untrusted-clients";

/// The proxy takes one address as the destination, and each fallback under a metadata key of its own.
const FALLBACK_KEYS: &str = "x-warmlane-fallback-keys";

#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    pub(crate) trust: Trust,
    pub(crate) reads_fallback_keys: bool,
    pub(crate) may_see_pod_key: bool,
}

impl Caller {
    pub(crate) fn of(metadata: &HeaderMap, settings: &ExtProcSettings) -> Self {
        let says = |key: &str| metadata.get(key).is_some_and(|value| value == "true");
        Self {
            trust: if says(UNTRUSTED_CLIENTS) { Trust::Untrusted } else { Trust::Trusted },
            reads_fallback_keys: says(FALLBACK_KEYS),
            may_see_pod_key: settings.reveals_pod_key,
        }
    }
}
