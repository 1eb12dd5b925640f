//! One request of a known key.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use warmlane_plugin::{
    BYTES_PER_TOKEN, ErrorCode, Grant, Host, InferenceRequest, InferenceResponse, Rejection,
};

use crate::allowance::{Allowance, Reservation, Use};
use crate::keys_file::Terms;

#[derive(Debug)]
pub(crate) struct Key {
    pub(crate) terms: Terms,
    pub(crate) allowance: Arc<Mutex<Allowance>>,
}

pub(crate) struct KeyGrant {
    host: Host,
    key: Arc<Key>,
    reservation: OnceLock<Reservation>,
    /// The size of the answer so far, for a stream that ends without its usage.
    answer_bytes: AtomicU64,
}

impl KeyGrant {
    pub(crate) fn new(host: &Host, key: Arc<Key>) -> Self {
        Self { host: host.clone(), key, reservation: OnceLock::new(), answer_bytes: 0.into() }
    }
}

impl Grant for KeyGrant {
    fn tenant(&self) -> &str {
        &self.key.terms.tenant
    }

    fn objective(&self) -> Option<&str> {
        self.key.terms.objective.as_deref()
    }

    fn may_use(&self, model: &str) -> bool {
        self.key.terms.models.as_ref().is_none_or(|models| models.contains(model))
    }

    fn needs_usage(&self) -> bool {
        self.key.terms.tokens_per_minute.is_some()
    }

    fn admit(&self, request: &InferenceRequest) -> Result<(), Rejection> {
        if self.needs_usage() && request.headers.asks_for_websocket() {
            let message =
                "this API key has a limit on tokens, which cannot be counted on a WebSocket";
            return Err(Rejection::new(ErrorCode::Forbidden, message));
        }
        let mut allowance = self.key.allowance.lock();
        if let Some(reservation) = allowance.admit(&self.key.terms, request, self.host.now())? {
            self.reservation.get_or_init(|| reservation);
        }
        Ok(())
    }

    fn on_chunk(&self, response: &InferenceResponse<'_>) {
        let bytes: usize = response.deltas.iter().map(|delta| delta.text.len()).sum();
        self.answer_bytes.fetch_add(bytes as u64, Relaxed);
    }

    fn on_end(&self, request: &InferenceRequest, response: Option<&InferenceResponse<'_>>) {
        let Some(reservation) = self.reservation.get() else { return };
        // A client that leaves before any response has most likely had its prompt prefilled.
        let served = response.filter(|it| it.is_success() || it.status.is_none());
        let used = served.map_or(Use::Nothing, |response| {
            let read = self.answer_bytes.load(Relaxed).div_ceil(BYTES_PER_TOKEN as u64);
            Use::Served(response.usage, (response.is_streaming || read > 0).then_some(read))
        });
        let mut allowance = self.key.allowance.lock();
        allowance.settle(reservation, request, used, self.host.now());
    }
}
