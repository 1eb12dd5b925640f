//! Roles that run for every request, whether or not a scheduling profile lists them.

use std::time::Duration;

use async_trait::async_trait;
use warmlane_types::{
    Api, Endpoint, EndpointKey, HeaderEdits, InferenceRequest, InferenceResponse, Outcome,
};

use crate::{Candidate, Departure, Error, RequestState};

/// Says which API a path speaks, and so how its requests and responses are read.
///
/// A request that no listed parser claims is routed on load, unless its body is a chat.
///
/// ```
/// use warmlane_plugin::{Api, Parser};
///
/// struct SageMakerParser;
///
/// impl Parser for SageMakerParser {
///     fn api_of(&self, path: &str) -> Option<Api> {
///         path.ends_with("/invocations").then_some(Api::Chat)
///     }
/// }
///
/// assert_eq!(SageMakerParser.api_of("/endpoints/llama/invocations"), Some(Api::Chat));
/// ```
pub trait Parser: Send + Sync {
    /// The API of `path`, which has no query and no final slash, or `None` to leave it to the next.
    fn api_of(&self, path: &str) -> Option<Api>;
}

/// Works out something about a request for filters and scorers to read.
///
/// ```
/// use warmlane_plugin::*;
/// use warmlane_testkit::{Harness, Pod, RequestBuilder, request};
///
/// /// Who sent the request. Another plugin reads it with `setup.needs::<Tenant>(None)`.
/// #[derive(Debug, PartialEq)]
/// pub struct Tenant(String);
///
/// /// Tells other plugins who sent each request.
/// #[config]
/// struct Config {}
///
/// struct TenantProducer(Key<Tenant>);
///
/// impl Plugin for TenantProducer {
///     type Config = Config;
///
///     fn build(_: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
///         Ok(Self(setup.produces()))
///     }
/// }
///
/// #[async_trait]
/// impl DataProducer for TenantProducer {
///     async fn produce(
///         &self,
///         request: &InferenceRequest,
///         state: &mut RequestState,
///         _: &[Candidate<'_>],
///     ) -> Result<(), Error> {
///         if let Some(name) = request.headers.get("x-tenant") {
///             state.insert(self.0, Tenant(name.to_lowercase()));
///         }
///         Ok(())
///     }
/// }
///
/// register!("tenant-producer", TenantProducer: DataProducer, default for Tenant);
///
/// let mut producer = Harness::new("tenant-producer", "");
/// producer.produce(&request().with_header("x-tenant", "Blue"), &Pod::many(1));
/// assert_eq!(producer.produced(), Some(&Tenant("blue".into())));
/// ```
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

    /// Up to `count` endpoints that a [shortlist](crate#large-pools) for `request` must have. It runs before
    /// [`DataProducer::produce`], and only in a large pool. `None` says that this producer needs every endpoint.
    ///
    /// ```
    /// # use warmlane_plugin::*;
    /// # struct TenantProducer;
    /// # #[async_trait]
    /// impl DataProducer for TenantProducer {
    /// #   async fn produce(&self, _: &InferenceRequest, _: &mut RequestState, _: &[Candidate<'_>]) -> Result<(), Error> { Ok(()) }
    ///     // What it produces is about the request alone.
    ///     fn favourites(&self, _: &InferenceRequest, _: &mut RequestState, _: usize) -> Option<Vec<EndpointKey>> {
    ///         Some(Vec::new())
    ///     }
    /// }
    /// ```
    #[expect(unused_variables, reason = "it names its parameters for the docs")]
    fn favourites(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        count: usize,
    ) -> Option<Vec<EndpointKey>> {
        None
    }

    /// Removes the `candidates` that no scheduling profile may pick. It runs before each pick, after
    /// all producers. If it leaves none, or panics, the request gets 503.
    ///
    /// ```
    /// # use warmlane_plugin::*;
    /// # struct ReleaseProducer(Key<String>);
    /// # #[async_trait]
    /// impl DataProducer for ReleaseProducer {
    /// #   async fn produce(&self, _: &InferenceRequest, _: &mut RequestState, _: &[Candidate<'_>]) -> Result<(), Error> { Ok(()) }
    ///     // Keeps prefill and decode on the release that `produce` chose.
    ///     fn screen(&self, _: &InferenceRequest, state: &RequestState, pods: &mut Vec<Candidate<'_>>) {
    ///         let release = state.get(self.0).map(String::as_str);
    ///         pods.retain(|pod| pod.endpoint().label("release") == release);
    ///     }
    /// }
    /// ```
    #[expect(unused_variables, reason = "it names its parameters for the docs")]
    fn screen(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &mut Vec<Candidate<'_>>,
    ) {
    }
}

/// Runs after the pick, before the request is forwarded.
///
/// ```
/// use warmlane_plugin::*;
/// use warmlane_testkit::{Harness, Pod, Reply, request};
///
/// /// Refuses a request if even the best endpoint has a long queue.
/// #[config]
/// struct Shedder {
///     /// The longest queue that a request may join.
///     max_waiting: u32,
/// }
///
/// impl Plugin for Shedder {
///     type Config = Self;
///
///     fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> {
///         Ok(config)
///     }
/// }
///
/// impl PreRequest for Shedder {
///     fn pre_request(
///         &self,
///         _: &InferenceRequest,
///         _: &mut RequestState,
///         departure: &mut Departure<'_>,
///     ) -> Result<(), Error> {
///         if departure.primary().first().waiting() > Some(self.max_waiting) {
///             return Err(Rejection::new(ErrorCode::ResourceExhausted, "the pool is busy").into());
///         }
///         Ok(())
///     }
/// }
///
/// register!("shedder", Shedder: PreRequest);
///
/// let mut shedder = Harness::new("shedder", "maxWaiting: 8");
/// let served = shedder.serve(request(), &[Pod::new("a").waiting(9)], &Reply::whole("Hello"));
/// assert_eq!(served.rejection.map(|rejection| rejection.code.status()), Some(429));
/// ```
#[expect(unused_variables, reason = "the default method names its parameters for the docs")]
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

    /// The attempt on `endpoint` has failed, and the request is to be picked for again. With
    /// `--resume-streams`, that may be in mid-answer.
    ///
    /// Take back what [`PreRequest::pre_request`] did for that endpoint. The producers and `pre_request`
    /// then run again on the same `state`, and `on_end` still runs once.
    fn on_attempt_failed(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        endpoint: &Endpoint,
    ) {
    }
}

/// Watches responses.
///
/// The hooks run on the stream's own task, before what they see is forwarded. Hand slow work to
/// [`Host::spawn`](crate::Host::spawn).
///
/// ```
/// use warmlane_plugin::*;
/// use warmlane_testkit::{Harness, Pod, Reply, chat};
///
/// /// Names the endpoint to the client, and counts the tokens generated for each model.
/// #[config]
/// struct Config {}
///
/// struct TokenMeter(Family<Counter, 1>);
///
/// impl Plugin for TokenMeter {
///     type Config = Config;
///
///     fn build(_: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
///         Ok(Self(setup.counters("metered_tokens", "Tokens generated.", ["model"])))
///     }
/// }
///
/// impl PostResponse for TokenMeter {
///     fn on_headers(
///         &self,
///         _: &InferenceRequest,
///         _: &mut RequestState,
///         response: &InferenceResponse<'_>,
///         edits: &mut HeaderEdits,
///     ) {
///         edits.set("x-served-by", response.endpoint.id().name());
///     }
///
///     fn on_end(
///         &self,
///         request: &InferenceRequest,
///         _: &mut RequestState,
///         response: &InferenceResponse<'_>,
///         _: Outcome,
///     ) {
///         self.0.with([&request.model]).add(response.usage.output_tokens.unwrap_or(0));
///     }
/// }
///
/// register!("token-meter", TokenMeter: PostResponse);
///
/// let mut meter = Harness::new("token-meter", "");
/// let reply = Reply::streamed(["Hel", "lo"]).usage(9, 2);
/// let served = meter.serve(chat("Hi"), &[Pod::new("a")], &reply);
/// assert_eq!(served.response_headers.iter().next(), Some(("x-served-by", Some("a"))));
/// assert_eq!(meter.metric("metered_tokens_total", &[("model", "test-model")]), 2.0);
/// ```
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
