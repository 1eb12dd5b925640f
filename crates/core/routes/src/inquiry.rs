//! Asks one endpoint for its models, again and again.

use std::io::ErrorKind;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use warmlane_director::PodKey;
use warmlane_plugin::{Endpoint, Host, PodRequest, PodResponse};

use crate::card::Card;
use crate::serving::{Answer, Reason, Serving};

const TIMEOUT: Duration = Duration::from_secs(2);

/// Room for about 2,000 adapters.
const MAX_LIST_BYTES: usize = 1 << 20;

/// Each endpoint is asked once in this time × the fleet's size, within the next two limits.
const SPACING: Duration = Duration::from_millis(10);
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(10);

/// What all inquiries share.
#[derive(Debug)]
pub(crate) struct Inquirer {
    pub(crate) host: Host,
    pub(crate) pod_key: Option<PodKey>,
    pub(crate) endpoints: AtomicU32,
    pub(crate) changes: watch::Sender<()>,
}

/// What is known of one endpoint.
#[derive(Debug, Default)]
pub(crate) struct Record {
    pub(crate) serving: Mutex<Serving>,
    /// Notified to have it asked at once.
    pub(crate) doubt: Notify,
}

impl Inquirer {
    pub(crate) async fn follow(self: Arc<Self>, endpoint: Endpoint, record: Arc<Record>) {
        let mut has_warned = false;
        loop {
            let answer = self.ask(&endpoint, &mut has_warned).await;
            let before = record.serving.lock().clone();
            record.serving.lock().on_answer(answer);
            if *record.serving.lock() != before {
                self.changes.send_replace(());
            }
            let interval = SPACING.saturating_mul(self.endpoints.load(Relaxed));
            let interval = interval.clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
            _ = self.host.timeout(interval, record.doubt.notified()).await;
        }
    }

    async fn ask(&self, endpoint: &Endpoint, has_warned: &mut bool) -> Answer {
        let mut request = PodRequest::get(endpoint.address(), "/v1/models");
        request.max_response_bytes = MAX_LIST_BYTES;
        if let Some(key) = &self.pod_key {
            request.headers.append("authorization", key.authorization());
        }
        match self.host.timeout(TIMEOUT, self.host.call(request)).await {
            Ok(Ok(PodResponse { status: 200, body, .. })) => {
                Card::read_all(&body).map_or(Answer::Unclear, Answer::List)
            }
            Ok(Ok(PodResponse { status: 401 | 403, .. })) => {
                if !std::mem::replace(has_warned, true) {
                    tracing::warn!(
                        endpoint = %endpoint.id(),
                        "its list of models needs a key, so only its metrics say what it serves; \
                         give the right one in --pod-key-file"
                    );
                }
                Answer::Declined(Reason::NeedsKey)
            }
            Ok(Ok(PodResponse { status: 404 | 405, .. })) => Answer::Declined(Reason::HasNone),
            Ok(Ok(PodResponse { status: 429 | 502..=504, .. })) | Err(_) => Answer::Later,
            Ok(Ok(_)) => Answer::Unclear,
            Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => Answer::Down,
            Ok(Err(_)) => Answer::Later,
        }
    }
}
