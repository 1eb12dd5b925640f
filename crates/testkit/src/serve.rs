//! Runs one request through the real director, on a pipeline that has one plugin.

use std::mem;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use warmlane_director::{Director, DirectorSettings, Request};
use warmlane_parser::ResponseReader;
use warmlane_plugin::runtime::{Named, Pipeline, Profile, Role};
use warmlane_plugin::{
    Api, Candidate, Departure, EndpointWatcher, Error, ErrorCode, HeaderEdits, InferenceRequest,
    Picker, Placement, PreRequest, ProfileHandler, Profiles, Rejection, RequestState,
};
use warmlane_pool::Pool;

use crate::{Harness, Pod, Reply, TestWorld, candidates};

const PROFILE: &str = "default";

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
    /// Has Warmlane's director take `request` through the plugin's roles, from `fairness_id` up to `on_end`.
    ///
    /// A watcher first hears of the pods that are new to it. A parser, a profile handler and the roles
    /// of the queue are not run, and a producer or an admitter must not wait: call those through
    /// [`Harness::role`].
    ///
    /// Unless the plugin is a picker, the first of the highest scores wins. That pod sends `reply`. The
    /// request's state is then cleared, so [`Harness::plant`] is for one request. A panic in the plugin
    /// fails the test, and so does a producer's error.
    #[track_caller]
    pub fn serve(&mut self, request: InferenceRequest, pods: &[Pod], reply: &Reply) -> Served {
        if let Some(watcher) = self.roles.get::<dyn EndpointWatcher>() {
            for pod in pods.iter().filter(|pod| self.known_pods.insert(pod.endpoint().key())) {
                watcher.on_added(pod.endpoint(), &pod.candidate(0).metrics());
            }
        }
        // The director has its own world, so the plugin's clock, random numbers and metrics are untouched.
        let world = TestWorld::new();
        let host = world.host();
        world.set_time(host.now());
        let members = candidates(pods).into_iter();
        let pool =
            Pool::fixed(&host, members.map(|it| (it.endpoint().clone(), it.metrics(), it.load())));
        let kit = Arc::new(Kit { hook: self.roles.get(), served: Mutex::default() });
        let director = Director::new(&host, self.pipeline(&kit), pool, DirectorSettings::default());

        let mut request = director.begin_parsed(request, mem::take(&mut self.state));
        let dispatch = request.dispatch_parsed().now_or_never();
        let dispatch = dispatch.expect("a plugin that waits should be awaited through `role`");
        let mut served = mem::take(&mut *kit.served.lock());
        served.rejection = request.rejection().cloned();
        match dispatch {
            Ok(_) => served.response_headers = respond(request, reply, &world),
            Err(_) => drop(request),
        }
        // The director contains a plugin's failure, and only counts it.
        let page = host.metrics().render();
        if let Some(failure) = page.lines().find(|it| it.starts_with("warmlane_plugin_failures")) {
            panic!("the plugin failed or panicked: {failure}");
        }
        served
    }

    fn pipeline(&self, kit: &Arc<Kit>) -> Pipeline {
        let profile = Profile {
            name: PROFILE.into(),
            filters: self.in_role(),
            scorers: self.in_role().into_iter().map(|scorer| (scorer, 1.0)).collect(),
            picker: self.in_role().pop().unwrap_or_else(|| self.named(kit.clone() as _)),
        };
        Pipeline {
            identifiers: self.in_role(),
            producers: self.in_role(),
            admitters: self.in_role(),
            pre_request: vec![self.named(kit.clone() as _)],
            post_response: self.in_role(),
            ..Pipeline::new(self.named(kit.clone() as _), vec![profile])
        }
    }

    /// The plugin if it has the role `R`, or else nothing.
    fn in_role<R: Role + ?Sized>(&self) -> Vec<Named<R>> {
        self.roles.get().map(|plugin| self.named(plugin)).into_iter().collect()
    }

    fn named<R: ?Sized>(&self, plugin: Arc<R>) -> Named<R> {
        Named { name: self.type_name.into(), type_name: self.type_name, plugin }
    }
}

/// Plays `reply` as a driver would, ends `request`, and returns the changes to the response's headers.
fn respond(mut request: Request, reply: &Reply, world: &TestWorld) -> HeaderEdits {
    let edits = reply.head().map(|(status, headers)| {
        // A reply is one choice in the chat format, whatever the request asked for.
        let reader = ResponseReader::new(Api::Chat, 1, status, &headers);
        request.on_headers_with(reader, status, headers, None)
    });
    for (chunk, is_last) in reply.chunks() {
        world.set_time(world.host().now() + reply.pause);
        request.on_chunk(chunk.as_bytes(), is_last);
    }
    if reply.is_broken() {
        request.fail("the test says so");
    }
    edits.unwrap_or_default()
}

/// The roles that the test kit fills: it runs the one profile, picks, and notes what is sent.
struct Kit {
    /// The plugin's own.
    hook: Option<Arc<dyn PreRequest>>,
    served: Mutex<Served>,
}

impl ProfileHandler for Kit {
    fn place<'a>(
        &self,
        _: &InferenceRequest,
        _: &RequestState,
        profiles: &mut dyn Profiles<'a>,
    ) -> Result<Placement<'a>, Rejection> {
        profiles.run(PROFILE).map(Placement::new)
    }
}

impl Picker for Kit {
    fn pick(&self, _: &InferenceRequest, _: &[Candidate<'_>], scores: &[f64]) -> Vec<usize> {
        (0..scores.len()).min_by(|&a, &b| scores[b].total_cmp(&scores[a])).into_iter().collect()
    }
}

impl PreRequest for Kit {
    fn pre_request(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        let result = self.hook.iter().try_for_each(|it| it.pre_request(request, state, departure));
        let mut served = self.served.lock();
        served.pod = Some(departure.primary().first().index());
        served.request_headers = departure.headers_mut().clone();
        // The director keeps an error's text from the client, but a test wants to see it.
        result.map_err(|error| {
            let rejection = Rejection::new(ErrorCode::Internal, error.to_string());
            if error.is::<Rejection>() { error } else { rejection.into() }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use warmlane_plugin::*;

    use super::*;
    use crate::{RequestBuilder, chat, post, request};

    register!("call-counter", CallCounter: Identifier + Admitter + PreRequest + PostResponse);

    /// Counts each hook call under what it saw.
    struct CallCounter(Family<Counter, 1>);

    #[config]
    struct Config {}

    impl Plugin for CallCounter {
        type Config = Config;

        fn build(_: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
            Ok(Self(setup.counters("calls", "Calls.", ["saw"])))
        }
    }

    impl Identifier for CallCounter {
        fn fairness_id(&self, request: &InferenceRequest) -> Option<String> {
            request.headers.get("team").map(str::to_owned)
        }
    }

    #[warmlane_plugin::async_trait]
    impl Admitter for CallCounter {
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

    impl PreRequest for CallCounter {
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

    impl PostResponse for CallCounter {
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
        let with_usage = |reply: Reply| reply.usage(9, 2).cached(4);
        for (request, reply, saw) in [
            (chat("?"), with_usage(Reply::streamed(["Hel", "lo"])), "completed 200 2 4 Hello"),
            (chat("?"), with_usage(Reply::whole("Hello")), "completed 200 2 4 Hello"),
            (chat("?"), with_usage(Reply::streamed(["Hel"])).abandoned(), "cancelled 200 0 0 Hel"),
            (chat("?"), Reply::whole("Hello").cut_short(), "engine_error 200 0 0 "),
            (chat("?"), Reply::error(503), "engine_error 503 0 0 "),
            (chat("?"), Reply::unreachable(), "engine_error 0 0 0 "),
            (chat("?").with_header("refuse", "no"), Reply::whole("Hello"), "rejected 0 0 0 "),
        ] {
            let mut counter = Harness::new("call-counter", "");
            let served = counter.serve(request, &Pod::many(2), &reply);
            assert_eq!(served.rejection.is_some(), saw.starts_with("rejected"));
            let calls = [&[][..], &[("saw", saw)]].map(|only| counter.metric("calls_total", only));
            assert_eq!(calls.to_vec(), [1.0, 1.0], "{saw}");
        }
    }

    #[test]
    fn a_reply_is_read_whatever_the_api_and_the_choices_of_the_request() {
        for (path, body) in
            [("/v1/messages", "{}"), ("/v1/completions", r#"{"n":2}"#), ("/x", "{}")]
        {
            let mut counter = Harness::new("call-counter", "");
            counter.serve(post(path, body), &Pod::many(1), &Reply::streamed(["Hi"]));
            let calls = counter.metric("calls_total", &[("saw", "completed 200 0 0 Hi")]);
            assert_eq!(calls.to_string(), "1", "{path}");
        }
    }

    register!("probe", Probe: Filter + Scorer + PostResponse);

    /// Drops the pods that have a queue, prefers the most loaded, and counts what `on_end` is shown.
    struct Probe(Family<Counter, 1>);

    impl Plugin for Probe {
        type Config = Config;

        fn build(_: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
            Ok(Self(setup.counters("ends", "Ends.", ["saw"])))
        }
    }

    impl Filter for Probe {
        fn filter(&self, _: &InferenceRequest, _: &RequestState, pods: &mut Vec<Candidate<'_>>) {
            pods.retain(|pod| pod.waiting().unwrap_or(0) == 0);
        }
    }

    impl Scorer for Probe {
        fn score(
            &self,
            request: &InferenceRequest,
            _: &RequestState,
            pods: &[Candidate<'_>],
            scores: &mut [f64],
        ) {
            assert_ne!(request.model, "bug");
            for (pod, score) in pods.iter().zip(scores) {
                *score = f64::from(pod.load().requests + pod.running().unwrap_or(0)) / 10.0;
            }
        }
    }

    impl PostResponse for Probe {
        fn on_end(
            &self,
            request: &InferenceRequest,
            _: &mut RequestState,
            response: &InferenceResponse<'_>,
            _: Outcome,
        ) {
            let InferenceResponse { first_chunk, elapsed, .. } = response;
            let (id, flow) = (&request.id, &request.fairness_id);
            self.0.with([&format!("{id} {flow} {first_chunk:?} {elapsed:?}")]).increment();
        }
    }

    #[test]
    fn pods_keep_their_positions_gauges_and_loads() {
        let pick =
            |pods: &[Pod]| Harness::new("probe", "").serve(request(), pods, &Reply::whole("")).pod;
        let [queued, loaded] = [Pod::new("c").waiting(1).load(9, 0), Pod::new("b").load(3, 0)];
        assert_eq!(pick(&[queued, loaded, Pod::new("a").running(2)]), Some(1));
        // A load is not added to the gauges, as it would be for requests that were sent since a scrape.
        assert_eq!(pick(&[Pod::new("b").load(2, 0).running(2), Pod::new("a").running(5)]), Some(1));
        assert_eq!(pick(&[Pod::new("z"), Pod::new("a")]), Some(0));
        assert_eq!(pick(&[Pod::new("a").waiting(1)]), None);
    }

    #[test]
    fn the_ids_and_the_pace_are_those_of_the_test() {
        let (mut probe, mut named) = (Harness::new("probe", ""), request());
        named.fairness_id = "blue".to_owned();
        let reply = Reply::streamed(["Hel", "lo"]).paced(Duration::from_secs(2));
        probe.serve(named, &Pod::many(1), &reply);
        let ends = probe.metric("ends_total", &[("saw", "test-request blue Some(2s) 6s")]);
        assert_eq!(ends.to_string(), "1");
    }

    #[test]
    #[should_panic(expected = r#"extension_point="score""#)]
    fn a_panic_in_the_plugin_fails_the_test() {
        Harness::new("probe", "").serve(
            request().with_model("bug"),
            &Pod::many(1),
            &Reply::whole(""),
        );
    }

    #[test]
    fn a_request_that_is_not_admitted_gets_no_pod_and_no_hook() {
        let mut counter = Harness::new("call-counter", "");
        let served =
            counter.serve(chat("?").with_header("team", "red"), &Pod::many(2), &Reply::whole("Hi"));
        assert_eq!(
            (served.pod, served.rejection),
            (None, Some(Rejection::new(ErrorCode::Forbidden, "not red")))
        );
        assert_eq!(counter.metric("calls_total", &[]).to_string(), "0");
    }
}
