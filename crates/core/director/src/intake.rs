use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use warmlane_types::{HeaderEdits, Headers, InferenceRequest, Outcome, Rejection};

use crate::decision::Notes;
use crate::director::{Plan, Shared};
use crate::{Decision, Dispatch, Lease, Refusal, Subset, Trace, Trust, identity, reading, routing};

const REQUEST_ID_HEADER: &str = "x-request-id";

/// What a header takes besides its name and value, as HTTP/2 counts it.
const HEADER_OVERHEAD_BYTES: usize = 32;

/// The room set aside for a body of declared length, as a multiple of what has come of it.
const TRUST_FACTOR: usize = 16;

/// A smaller chunk is copied, since it would keep the whole of the driver's read buffer alive.
const MIN_KEPT_CHUNK_BYTES: usize = 16 << 10;

/// A large body of unknown length is gathered in segments of this size. The allocator would keep every
/// buffer that it outgrew, which doubles its memory.
const SEGMENT_BYTES: usize = 1 << 20;

/// A request whose body is still arriving.
#[derive(Debug)]
pub struct Intake {
    arrival: Arrival,
    declared_bytes: usize,
    /// The body, unless it is one large chunk, which is kept as it came, in the request.
    joined: Vec<u8>,
    /// The segments that come before `joined`.
    segments: Vec<Vec<u8>>,
    received_bytes: usize,
}

/// A request with what is known of it from its first moment.
#[derive(Debug)]
pub(crate) struct Arrival {
    pub(crate) shared: Arc<Shared>,
    pub(crate) plan: Arc<Plan>,
    pub(crate) request: InferenceRequest,
    pub(crate) time: Instant,
    pub(crate) trace: Option<Box<dyn Trace>>,
    /// The memory of its body and prompt, and later of its response.
    pub(crate) memory: Lease,
    /// Whether the driver will try other endpoints if the picks cannot be reached.
    pub(crate) wants_spares: bool,
    pub(crate) trust: Trust,
    /// The headers that were not believed, which must not reach the pod either.
    pub(crate) removed_claims: Vec<String>,
    /// Whether the body to forward differs from the one that came.
    pub(crate) is_body_edited: bool,
    /// Its place among the open requests, if there was one.
    stream: Option<Lease>,
    /// The memory of its headers, if there was room.
    header_memory: Option<Lease>,
    has_generated_id: bool,
}

impl Intake {
    pub(crate) fn new(
        shared: Arc<Shared>,
        plan: Arc<Plan>,
        path: String,
        mut headers: Headers,
        trust: Trust,
        is_dry_run: bool,
    ) -> Self {
        let mut request = InferenceRequest::default();
        request.is_dry_run = is_dry_run;
        let removed_claims = trust.remove_claims(&mut headers);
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
        let (mut stream, mut header_memory) = (shared.streams.lease(), shared.memory.lease());
        let header_bytes = request
            .headers
            .iter()
            .map(|(name, value)| name.len() + value.len() + HEADER_OVERHEAD_BYTES);
        // The path and the id are copies of headers, and a driver may keep the originals.
        let has_room = header_memory.resize_roughly(2 * header_bytes.sum::<usize>());
        let mut arrival = Arrival {
            stream: stream.resize(1).then_some(stream),
            header_memory: has_room.then_some(header_memory),
            memory: shared.memory.lease(),
            wants_spares: false,
            trust,
            removed_claims,
            is_body_edited: false,
            time: shared.host.now(),
            shared,
            plan,
            request,
            trace: None,
            has_generated_id,
        };
        identity::identify(&mut arrival);
        Self {
            arrival,
            declared_bytes,
            joined: Vec::new(),
            segments: Vec::new(),
            received_bytes: 0,
        }
    }

    /// Refuses a request that is past a limit by its headers alone. Call it before waiting for the body.
    pub fn check_limits(&self) -> Result<(), Refusal> {
        let Shared { settings, memory, .. } = &*self.arrival.shared;
        let (limits, bytes) = (&settings.limits, self.declared_bytes);
        let rejection = if self.arrival.stream.is_none() {
            limits.too_many_streams()
        } else if bytes > limits.largest_body() {
            limits.body_too_large()
        } else if self.arrival.header_memory.is_none()
            || 2 * bytes > limits.max_buffered_bytes.saturating_sub(memory.used())
        {
            // Nothing is set aside on a client's word, or saying so would be enough to keep others out.
            limits.out_of_memory()
        } else {
            return Ok(());
        };
        Err(self.refuse(&rejection))
    }

    /// Has [`Dispatch::fallbacks`] end with the next best endpoints, whatever the picker lists.
    pub fn ask_for_spares(&mut self) {
        self.arrival.wants_spares = true;
    }

    /// Adds the next chunk of the body.
    pub fn push(&mut self, chunk: Bytes) -> Result<(), Refusal> {
        self.gather(chunk).map_err(|rejection| self.refuse(&rejection))
    }

    pub(crate) fn gather(&mut self, chunk: Bytes) -> Result<(), Rejection> {
        let received = self.received_bytes;
        let (limits, size) = (self.arrival.shared.settings.limits, received + chunk.len());
        if size > limits.largest_body() {
            return Err(limits.body_too_large());
        }
        if chunk.is_empty() {
            return Ok(());
        }
        let is_kept = received == 0 && size >= MIN_KEPT_CHUNK_BYTES;
        self.received_bytes = size;
        let room = if is_kept { size } else { self.room_for(chunk.len()) };
        if !self.arrival.memory.resize(room.max(2 * size)) {
            return Err(limits.out_of_memory());
        }
        let first = &mut self.arrival.request.body;
        if is_kept {
            *first = chunk;
        } else {
            self.joined.reserve_exact(room - self.joined.len());
            self.joined.extend_from_slice(&std::mem::take(first));
            self.joined.extend_from_slice(&chunk);
        }
        Ok(())
    }

    /// The capacity that `joined` needs for the latest chunk, for which this may start a segment.
    fn room_for(&mut self, chunk_bytes: usize) -> usize {
        let needed = self.arrival.request.body.len() + self.joined.len() + chunk_bytes;
        if needed <= self.joined.capacity() {
            self.joined.capacity()
        } else if self.received_bytes <= self.declared_bytes {
            self.declared_bytes.min(needed.saturating_mul(TRUST_FACTOR))
        } else if self.joined.len() < SEGMENT_BYTES / 2 {
            needed.max(2 * self.joined.capacity())
        } else {
            self.segments.push(std::mem::take(&mut self.joined));
            chunk_bytes.max(SEGMENT_BYTES)
        }
    }

    /// Refuses the request before it is whole, as a driver may for a reason of its own.
    pub fn refuse(&self, rejection: &Rejection) -> Refusal {
        let Arrival { shared, request, time, .. } = &self.arrival;
        if let Some(log) = &shared.settings.log {
            let (members, result) = (shared.pool.snapshot(), Err(rejection.clone()));
            let decision = Decision::new(request, *time, members, Notes::default(), result);
            log.on_decided(Arc::new(decision));
        }
        let unread_bytes = self.declared_bytes.max(self.received_bytes);
        self.arrival.log_unsent(Outcome::Rejected, Some(rejection), unread_bytes);
        self.arrival.refuse(rejection)
    }

    /// Picks an endpoint for the whole request, within `subset` if the proxy gave one.
    pub async fn route(self, subset: Option<Subset>) -> Result<Dispatch, Refusal> {
        routing::route(self.into_arrival(), subset).await
    }

    pub(crate) fn into_arrival(mut self) -> Arrival {
        if !self.segments.is_empty() {
            self.segments.push(self.joined);
            self.arrival.request.body = self.segments.concat().into();
        } else if !self.joined.is_empty() {
            self.arrival.request.body = self.joined.into();
        }
        self.arrival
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
