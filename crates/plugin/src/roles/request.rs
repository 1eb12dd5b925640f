//! Roles that run for every request, whether or not a scheduling profile lists them.

use std::time::Duration;

use async_trait::async_trait;
use warmlane_types::{HeaderEdits, InferenceRequest, InferenceResponse, Outcome};

use crate::{Candidate, Departure, Error, RequestState};

/// Works out something about a request for filters and scorers to read.
#[async_trait]
pub trait DataProducer: Send + Sync {
    /// Puts what it declared with [`Setup::produces`](crate::Setup::produces) into `state`.
    async fn produce(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Error>;

    /// How long [`DataProducer::produce`] may wait before the request goes on without it.
    fn deadline(&self) -> Duration {
        Duration::from_millis(400)
    }
}

/// Runs after the pick, before the request is forwarded.
pub trait PreRequest: Send + Sync {
    /// May edit the request's headers and the tokens booked.
    ///
    /// An error refuses the request: with its own status if it is a [`Rejection`](crate::Rejection),
    /// and otherwise with 500.
    fn pre_request(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error>;
}

/// Watches responses.
///
/// The hooks run on the stream's own task, before what they see is forwarded. Hand slow work to
/// [`Host::spawn`](crate::Host::spawn).
#[expect(unused_variables, reason = "the default methods name their parameters for the docs")]
pub trait PostResponse: Send + Sync {
    /// Whether to call [`PostResponse::on_chunk`]. It is asked once, when the pipeline starts.
    fn wants_chunks(&self) -> bool {
        false
    }

    /// Whether to assemble [`InferenceResponse::answer`]. It is asked once, when the pipeline starts.
    fn wants_answer(&self) -> bool {
        false
    }

    /// The response's headers have come. `edits` changes what the client gets.
    fn on_headers(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        edits: &mut HeaderEdits,
    ) {
    }

    /// A chunk of the body has come. This runs only if [`PostResponse::wants_chunks`].
    fn on_chunk(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
    ) {
    }

    /// The request is over. This runs exactly once for each request that was given an endpoint,
    /// however it ended, and so may run with no [`PostResponse::on_headers`] before it.
    fn on_end(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        outcome: Outcome,
    ) {
    }
}
