use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use warmlane_types::{ErrorCode, HeaderEdits, Headers, InferenceRequest, Rejection};

use crate::director::{Plan, Shared};
use crate::{Decision, Dispatch, Refusal, Subset, Trace, reading, routing};

const REQUEST_ID_HEADER: &str = "x-request-id";

/// The most that is set aside on a client's word about its body's length.
const MAX_RESERVED_BYTES: usize = 4 << 20;

/// A request whose body is still arriving.
#[derive(Debug)]
pub struct Intake {
    arrival: Arrival,
    declared_bytes: usize,
    /// The body, if it has come in several chunks. A single one is kept as it came, in the request.
    joined: Vec<u8>,
}

/// A request with what is known of it from its first moment.
#[derive(Debug)]
pub(crate) struct Arrival {
    pub(crate) shared: Arc<Shared>,
    pub(crate) plan: Arc<Plan>,
    pub(crate) request: InferenceRequest,
    pub(crate) time: Instant,
    pub(crate) trace: Option<Box<dyn Trace>>,
    has_generated_id: bool,
}

impl Intake {
    pub(crate) fn new(
        shared: Arc<Shared>,
        plan: Arc<Plan>,
        path: String,
        mut headers: Headers,
    ) -> Self {
        let mut request = InferenceRequest::default();
        let given_id =
            headers.get(REQUEST_ID_HEADER).filter(|id| !id.is_empty()).map(str::to_owned);
        let has_generated_id = given_id.is_none();
        request.id = given_id.unwrap_or_else(|| {
            let mut rng = shared.host.rng();
            let bits = u128::from(rng.bits()) << 64 | u128::from(rng.bits());
            let id = uuid::Builder::from_random_bytes(bits.to_le_bytes()).into_uuid().to_string();
            headers.append(REQUEST_ID_HEADER, &id);
            id
        });
        let declared_bytes =
            headers.get("content-length").and_then(|length| length.parse().ok()).unwrap_or(0);
        request.api = reading::api_of(&shared.host, &plan.pipeline, &path);
        request.path = path;
        request.headers = headers;
        let arrival = Arrival {
            time: shared.host.now(),
            shared,
            plan,
            request,
            trace: None,
            has_generated_id,
        };
        Self { arrival, declared_bytes, joined: Vec::new() }
    }

    /// Refuses a request that has declared a body over the limit, without waiting for it.
    pub fn check_length(&self) -> Result<(), Refusal> {
        self.check_size(self.declared_bytes)
    }

    /// Adds the next chunk of the body.
    pub fn push(&mut self, chunk: Bytes) -> Result<(), Refusal> {
        let received = self.arrival.request.body.len() + self.joined.len();
        self.check_size(received.saturating_add(chunk.len()))?;
        let first = &mut self.arrival.request.body;
        if received == 0 {
            *first = chunk;
        } else if !chunk.is_empty() {
            if self.joined.is_empty() {
                self.joined.reserve(self.declared_bytes.min(MAX_RESERVED_BYTES));
                self.joined.extend_from_slice(&std::mem::take(first));
            }
            self.joined.extend_from_slice(&chunk);
        }
        Ok(())
    }

    /// Refuses the request for a reason of the driver's own.
    pub fn refuse(&self, rejection: &Rejection) -> Refusal {
        self.arrival.refuse(rejection)
    }

    /// Picks an endpoint for the whole request, within `subset` if the proxy gave one.
    pub async fn route(self, subset: Option<Subset>) -> Result<Dispatch, Refusal> {
        routing::route(self.into_arrival(), subset).await
    }

    /// Says where the whole request would go. Nothing is booked, counted, indexed or logged.
    pub async fn dry_run(self) -> Decision {
        routing::dry_run(self.into_arrival()).await
    }

    fn into_arrival(mut self) -> Arrival {
        if !self.joined.is_empty() {
            self.arrival.request.body = self.joined.into();
        }
        self.arrival
    }

    fn check_size(&self, bytes: usize) -> Result<(), Refusal> {
        let limit = self.arrival.shared.settings.max_body_bytes;
        if bytes <= limit {
            return Ok(());
        }
        let message =
            format!("the request body is larger than the limit of {limit} bytes (--max-body-size)");
        Err(self.refuse(&Rejection::new(ErrorCode::PayloadTooLarge, message)))
    }
}

impl Arrival {
    /// Counts an error, and makes the response that tells of it.
    pub(crate) fn refuse(&self, rejection: &Rejection) -> Refusal {
        self.shared.metrics.count_refusal(&self.request, rejection.code.as_str());
        Refusal::new(self, rejection)
    }

    /// Passes the request's id on, if the client did not choose it.
    pub(crate) fn announce_id(&self, edits: &mut HeaderEdits) {
        if self.has_generated_id {
            edits.set(REQUEST_ID_HEADER, self.request.id.as_str());
        }
    }
}
