//! A request's whole life, through every role that one plugin has.

use futures_util::FutureExt;
use warmlane_parser::{Output, ResponseReader};
use warmlane_plugin::{
    Admitter, Answer, Api, Bytes, Candidate, DataProducer, Departure, Endpoint, EndpointWatcher,
    ErrorCode, Filter, HeaderEdits, Identifier, InferenceRequest, InferenceResponse, Outcome, Pick,
    Picker, Placement, PostResponse, PreRequest, Rejection, RequestState, Scorer, TokenCost,
};

use crate::{Harness, Pod, Reply, candidates};

/// What became of a request that [`Harness::serve`] played.
///
/// ```
/// # use warmlane_plugin::*;
/// # use warmlane_testkit::*;
/// # #[config]
/// # struct PodNamer {}
/// # impl Plugin for PodNamer {
/// #     type Config = Self;
/// #     fn build(config: Self, _: &mut Setup<'_>) -> Result<Self, Error> { Ok(config) }
/// # }
/// impl PreRequest for PodNamer {
///     fn pre_request(
///         &self,
///         _: &InferenceRequest,
///         _: &mut RequestState,
///         departure: &mut Departure<'_>,
///     ) -> Result<(), Error> {
///         let id = departure.primary().first().endpoint().id();
///         departure.headers_mut().set("x-pod", id.name());
///         Ok(())
///     }
/// }
///
/// register!("pod-namer", PodNamer: PreRequest);
///
/// let (mut namer, pods) = (Harness::new("pod-namer", ""), Pod::many(2));
/// let served = namer.serve(chat("Hi"), &pods, &Reply::whole("Hello"));
/// assert_eq!((served.pod, served.rejection), (Some(0), None));
/// assert_eq!(served.request_headers.iter().next(), Some(("x-pod", Some("pod-0"))));
///
/// // The one hook alone, on a pick of the test's choosing.
/// let mut departure = namer.pre_request(&request(), &pods, &[1]);
/// assert_eq!(departure.headers_mut().iter().next(), Some(("x-pod", Some("pod-1"))));
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Served {
    /// The position of the pod that was picked, if one was.
    pub pod: Option<usize>,
    /// Why the request was refused, if it was.
    pub rejection: Option<Rejection>,
    /// The plugin's changes to the request's headers.
    pub request_headers: HeaderEdits,
    /// The plugin's changes to the response's headers.
    pub response_headers: HeaderEdits,
}

impl Harness {
    /// Takes `request` through the plugin's roles in Warmlane's order, from `fairness_id` up to `on_end`.
    ///
    /// A watcher first hears of the pods that are new to it. A parser, a profile handler and the roles
    /// of the queue are not run, and a producer or an admitter must not wait: call those through
    /// [`Harness::role`].
    ///
    /// Unless the plugin is a picker, the first of the highest scores wins. That pod sends `reply`. The
    /// request's state is then cleared, so [`Harness::plant`] is for one request. A panic is not caught.
    #[track_caller]
    pub fn serve(&mut self, mut request: InferenceRequest, pods: &[Pod], reply: &Reply) -> Served {
        if let Some(watcher) = self.roles.get::<dyn EndpointWatcher>() {
            for pod in pods.iter().filter(|pod| self.known_pods.insert(pod.endpoint().key())) {
                watcher.on_added(pod.endpoint(), &pod.candidate(0).metrics());
            }
        }
        if let Some(identifier) = self.roles.get::<dyn Identifier>()
            && request.fairness_id.is_empty()
        {
            request.fairness_id = identifier.fairness_id(&request).unwrap_or_default();
        }
        let mut served = Served::default();
        let left_out = || Rejection::new(ErrorCode::ResourceExhausted, "no pod is left");
        let admitted = self.admit(&request, pods);
        match admitted.and_then(|()| self.schedule(&request, pods).ok_or_else(left_out)) {
            Ok(pick) => self.forward(request, pick, reply, &mut served),
            Err(rejection) => served.rejection = Some(rejection),
        }
        self.state = RequestState::default();
        served
    }

    #[track_caller]
    fn admit(&mut self, request: &InferenceRequest, pods: &[Pod]) -> Result<(), Rejection> {
        if self.roles.get::<dyn DataProducer>().is_some() {
            self.produce(request, pods);
        }
        let Some(admitter) = self.roles.get::<dyn Admitter>() else { return Ok(()) };
        let verdict = admitter.admit(request, &self.state, &candidates(pods)).now_or_never();
        verdict.expect("an admitter that waits should be awaited through `role`")
    }

    fn schedule<'a>(&self, request: &InferenceRequest, pods: &'a [Pod]) -> Option<Candidate<'a>> {
        let mut candidates = candidates(pods);
        if let Some(filter) = self.roles.get::<dyn Filter>() {
            filter.filter(request, &self.state, &mut candidates);
        }
        candidates.first()?;
        let mut scores = vec![0.0; candidates.len()];
        if let Some(scorer) = self.roles.get::<dyn Scorer>() {
            scorer.score(request, &self.state, &candidates, &mut scores);
        }
        for score in &mut scores {
            *score = if score.is_nan() { 0.0 } else { score.clamp(0.0, 1.0) };
        }
        let position = match self.roles.get::<dyn Picker>() {
            Some(picker) => picker.pick(request, &candidates, &scores)[0],
            None => (0..scores.len()).min_by(|&a, &b| scores[b].total_cmp(&scores[a]))?,
        };
        Some(candidates[position])
    }

    fn forward(
        &mut self,
        mut request: InferenceRequest,
        pick: Candidate<'_>,
        reply: &Reply,
        served: &mut Served,
    ) {
        served.pod = Some(pick.index());
        self.depart(&request, pick, served);
        request.body = Bytes::new();
        request.prompt.release_text();
        let Some(hook) = self.roles.get::<dyn PostResponse>() else { return };
        let (state, endpoint) = (&mut self.state, pick.endpoint());
        if served.rejection.is_none() {
            served.response_headers = respond(&*hook, &request, state, endpoint, reply);
        } else {
            let response = InferenceResponse::pending(&request.id, endpoint);
            hook.on_end(&request, state, &response, Outcome::Rejected);
        }
    }

    fn depart(&mut self, request: &InferenceRequest, pick: Candidate<'_>, served: &mut Served) {
        let Some(hook) = self.roles.get::<dyn PreRequest>() else { return };
        let cost = TokenCost::new(request.prompt.tokens(), 0);
        let mut departure =
            Departure::new(Placement::new(Pick::new("default", pick, Vec::new(), cost)));
        served.rejection =
            hook.pre_request(request, &mut self.state, &mut departure).err().map(|error| {
                let failed = Rejection::new(ErrorCode::Internal, error.to_string());
                error.downcast().map_or(failed, |rejection| *rejection)
            });
        served.request_headers = departure.headers_mut().clone();
    }
}

/// Shows `hook` all of `reply`, and returns its changes to the headers.
fn respond(
    hook: &dyn PostResponse,
    request: &InferenceRequest,
    state: &mut RequestState,
    endpoint: &Endpoint,
    reply: &Reply,
) -> HeaderEdits {
    let (mut edits, head) = (HeaderEdits::default(), reply.head());
    let mut answer = hook.wants_answer().then(Answer::default);
    let mut response = InferenceResponse::pending(&request.id, endpoint);
    if let Some((status, headers)) = &head {
        let mut reader = ResponseReader::new(Api::Chat, 1, *status, headers);
        (response.status, response.headers) = (Some(*status), headers);
        response.is_streaming = reader.is_streaming();
        let mut view = response;
        view.answer = answer.as_ref();
        hook.on_headers(request, state, &view, &mut edits);
        for (chunk, is_last) in reply.chunks() {
            reader.read(chunk.as_bytes(), is_last);
            if let Some(answer) = &mut answer {
                reader.deltas().iter().for_each(|delta| answer.push(delta));
            }
            response.elapsed += reply.pause;
            if reader.output() != Output::Nothing {
                response.first_chunk.get_or_insert(response.elapsed);
            }
            (response.usage, response.end_of_stream) = (reader.usage(), is_last);
            let mut view = response;
            (view.body, view.deltas, view.answer) =
                (chunk.as_bytes(), reader.deltas(), answer.as_ref());
            if hook.wants_chunks() {
                hook.on_chunk(request, state, &view);
            }
        }
    }
    response.answer = answer.as_ref();
    hook.on_end(request, state, &response, reply.outcome());
    edits
}

#[cfg(test)]
mod tests {
    use warmlane_plugin::{Counter, Error, Family, Plugin, Setup, config, register};

    use super::*;
    use crate::{RequestBuilder, chat};

    register!("witness", Witness: Identifier + Admitter + PreRequest + PostResponse);

    /// Counts each hook call under what it saw.
    struct Witness(Family<Counter, 1>);

    #[config]
    struct Config {}

    impl Plugin for Witness {
        type Config = Config;

        fn build(_: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
            Ok(Self(setup.counters("calls", "Calls.", ["saw"])))
        }
    }

    impl Identifier for Witness {
        fn fairness_id(&self, request: &InferenceRequest) -> Option<String> {
            request.headers.get("team").map(str::to_owned)
        }
    }

    #[warmlane_plugin::async_trait]
    impl Admitter for Witness {
        async fn admit(
            &self,
            request: &InferenceRequest,
            _: &RequestState,
            _: &[Candidate<'_>],
        ) -> Result<(), Rejection> {
            let refusal = Rejection::new(ErrorCode::Forbidden, "not red");
            if request.fairness_id == "red" { Err(refusal) } else { Ok(()) }
        }
    }

    impl PreRequest for Witness {
        fn pre_request(
            &self,
            request: &InferenceRequest,
            _: &mut RequestState,
            _: &mut Departure<'_>,
        ) -> Result<(), Error> {
            let refusal = |cause| Err(Rejection::new(ErrorCode::Forbidden, cause).into());
            request.headers.get("refuse").map_or(Ok(()), refusal)
        }
    }

    impl PostResponse for Witness {
        fn wants_answer(&self) -> bool {
            true
        }

        fn on_end(
            &self,
            _: &InferenceRequest,
            _: &mut RequestState,
            response: &InferenceResponse<'_>,
            outcome: Outcome,
        ) {
            let (text, usage) = (response.answer.map_or("", Answer::text), response.usage);
            let [status, output, cached] =
                [response.status.map(u64::from), usage.output_tokens, usage.cached_tokens]
                    .map(Option::unwrap_or_default);
            self.0.with([&format!("{outcome} {status} {output} {cached} {text}")]).increment();
        }
    }

    #[test]
    fn each_reply_ends_once_as_it_would_in_production() {
        let counted = |reply: Reply| reply.usage(9, 2).cached(4);
        for (request, reply, saw) in [
            (chat("?"), counted(Reply::streamed(["Hel", "lo"])), "completed 200 2 4 Hello"),
            (chat("?"), counted(Reply::whole("Hello")), "completed 200 2 4 Hello"),
            (chat("?"), counted(Reply::streamed(["Hel"])).abandoned(), "cancelled 200 0 0 Hel"),
            (chat("?"), Reply::whole("Hello").cut_short(), "engine_error 200 0 0 "),
            (chat("?"), Reply::error(503), "engine_error 503 0 0 "),
            (chat("?"), Reply::unreachable(), "engine_error 0 0 0 "),
            (chat("?").with_header("refuse", "no"), Reply::whole("Hello"), "rejected 0 0 0 "),
        ] {
            let mut witness = Harness::new("witness", "");
            let served = witness.serve(request, &Pod::many(2), &reply);
            assert_eq!(served.rejection.is_some(), saw.starts_with("rejected"));
            let calls = [&[][..], &[("saw", saw)]].map(|only| witness.metric("calls_total", only));
            assert_eq!(calls.to_vec(), [1.0, 1.0], "{saw}");
        }
    }

    #[test]
    fn a_request_that_is_not_admitted_gets_no_pod_and_no_hook() {
        let mut witness = Harness::new("witness", "");
        let served =
            witness.serve(chat("?").with_header("team", "red"), &Pod::many(2), &Reply::whole("Hi"));
        assert_eq!(
            (served.pod, served.rejection),
            (None, Some(Rejection::new(ErrorCode::Forbidden, "not red")))
        );
        assert_eq!(witness.metric("calls_total", &[]).to_string(), "0");
    }
}
