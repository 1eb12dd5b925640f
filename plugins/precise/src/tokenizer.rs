//! Asks an engine for a prompt's token ids.

mod request;
mod response;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warmlane_parser::Fields;
use warmlane_plugin::{
    Api, Bytes, Candidate, Counter, Error, Family, Histogram, Host, InferenceRequest, PodRequest,
    PodResponse, Setup, tracing,
};
use warmlane_prefix_cache::Seed;

pub(crate) use self::response::Tokens;
pub(crate) use self::settings::{Server, Settings};
use crate::renderers::Renderers;

pub(crate) const MAX_TIMEOUT: Duration = Duration::from_mins(1);

/// A larger body is mostly something other than text, and not worth sending twice.
const MAX_BODY_BYTES: usize = 8 << 20;

/// How long a server is skipped after a failure, so that not every request waits for it.
const SERVER_PAUSE: Duration = Duration::from_secs(5);

/// How long a missing path, a resolved name and a checked context length are remembered.
const RECHECK_INTERVAL: Duration = Duration::from_mins(1);

const TOKENIZE: &str = "/tokenize";

const SECONDS_BOUNDS: &[f64] =
    &[0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0];

pub(crate) struct Tokenizer {
    pub(crate) settings: Settings,
    host: Host,
    /// The resolved address of [`Settings::server`], and when it expires.
    resolved: Mutex<Option<(SocketAddr, Instant)>>,
    /// What is not to be tried, and until when.
    pauses: Mutex<BTreeMap<Paused, Instant>>,
    calls: Family<Counter, 1>,
    seconds: Histogram,
}

/// Something not to try for a while. `None` is the configured server, and an address is a pod.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Paused {
    Server(Option<SocketAddr>),
    Path(Option<SocketAddr>, &'static str),
    /// The check of a pod's context length, which it has passed.
    LengthCheck(SocketAddr),
}

#[derive(Debug)]
pub(crate) struct Tokenized {
    pub(crate) sequences: Vec<Tokens>,
    /// A digest of the request's fields, unless the tokens came from a pool pod's render endpoint.
    pub(crate) fields: Option<Seed>,
}

struct TokenizeRequest<'a> {
    fields: Fields<'a>,
    paths: &'static [&'static str],
    body: Bytes,
}

impl Tokenizer {
    pub(crate) fn new(settings: Settings, setup: &mut Setup<'_>) -> Self {
        let (calls, seconds) = ("warmlane_tokenize_requests", "warmlane_tokenize_duration_seconds");
        Self {
            settings,
            host: setup.host().clone(),
            resolved: Mutex::default(),
            pauses: Mutex::default(),
            calls: setup.counters(
                calls,
                "Prompts sent to be tokenized, by `result`: `ok`, `refused` or `failed`.",
                ["result"],
            ),
            seconds: setup.histogram(
                seconds,
                "How long requests waited for their tokens.",
                SECONDS_BOUNDS,
            ),
        }
    }

    /// Whether `request` can be tokenized, and its cached blocks depend on its tokens alone.
    pub(crate) fn supports(request: &InferenceRequest) -> bool {
        !paths(request.api).is_empty()
            && request.prompt.sequences().len() > 0
            && !request.prompt.has_media()
            && request.body.len() <= MAX_BODY_BYTES
    }

    /// The tokens of each sequence of `request`, if an engine returns them in time.
    pub(crate) async fn tokens(
        &self,
        request: &InferenceRequest,
        candidates: &[Candidate<'_>],
    ) -> Option<Tokenized> {
        let deadline = self.host.now() + self.settings.timeout;
        let fields = Fields::read(&request.body)?;
        let body = request::body(request, &fields, &self.settings);
        let query = TokenizeRequest { fields, paths: paths(request.api), body };
        // A server that fails is paused, so the second try goes to another pod or to none.
        for _ in 0..2 {
            let pod = match self.settings.server {
                Some(_) => None,
                None => Some(self.choose(candidates)?),
            };
            let (start, paths) = (self.host.now(), self.open_paths(pod, &query));
            if paths.is_empty() || self.is_paused(Paused::Server(pod)) || start >= deadline {
                return None;
            }
            let limit = self.settings.renderers.attempt_timeout.min(deadline - start);
            let asked = self.host.timeout(limit, self.ask(pod, &paths, &query)).await;
            let asked = asked.unwrap_or_else(|late| Err(late.into()));
            if !request.is_dry_run {
                let result = match asked {
                    Ok(Some(_)) => "ok",
                    Ok(None) => "refused",
                    Err(_) => "failed",
                };
                self.calls.with([result]).increment();
                self.seconds.observe((self.host.now() - start).as_secs_f64());
            }
            match asked {
                Ok(tokenized) => return tokenized,
                Err(error) => self.note_failure(pod, &error),
            }
        }
        None
    }

    /// A random pod that has not just failed, and one that answers scrapes if any does.
    fn choose(&self, candidates: &[Candidate<'_>]) -> Option<SocketAddr> {
        let (before, after) = candidates.split_at(self.host.rng().below(candidates.len()));
        let mut usable = after.iter().chain(before).filter_map(|pod| {
            let address = self.settings.renderers.address_of(pod.endpoint())?;
            (!self.is_paused(Paused::Server(Some(address)))).then_some((pod, address))
        });
        let found = usable.clone().find(|(pod, _)| pod.running().is_some());
        found.or_else(|| usable.next()).map(|(_, address)| address)
    }

    fn open_paths(
        &self,
        pod: Option<SocketAddr>,
        query: &TokenizeRequest<'_>,
    ) -> Vec<&'static str> {
        // `/tokenize` does not truncate, so its tokens would be wrong for a long prompt.
        let may_be_cut = query.fields.get(request::TRUNCATION).is_some();
        let paths = query.paths.iter().copied().filter(|&path| !may_be_cut || path != TOKENIZE);
        paths.filter(|path| !self.is_paused(Paused::Path(pod, path))).collect()
    }

    fn note_failure(&self, pod: Option<SocketAddr>, error: &Error) {
        if self.pause(Paused::Server(pod), SERVER_PAUSE) {
            let pod = pod.map(|address| address.to_string());
            tracing::warn!(%error, pod, "cannot get tokens; routing by the approximate index");
        }
        *self.resolved.lock() = None;
    }

    /// Tries `paths` in turn. `None` means that the server works, but refused this request.
    async fn ask(
        &self,
        pod: Option<SocketAddr>,
        paths: &[&'static str],
        query: &TokenizeRequest<'_>,
    ) -> Result<Option<Tokenized>, Error> {
        let (address, prefix, tls) = match (pod, &self.settings.server) {
            (Some(pod), _) => (self.check_length(pod).await.map(|()| pod)?, "", None),
            (None, Some(server)) => {
                (self.resolve(server).await?, server.prefix.as_str(), server.tls.as_ref())
            }
            (None, None) => return Ok(None),
        };
        for (number, &path) in (1..).zip(paths) {
            let mut call = PodRequest::get(address, format!("{prefix}{path}"));
            // At most one token for each byte, 8 bytes of JSON for each token, and 1 MiB for the
            // template.
            call.max_response_bytes = 8 * query.body.len() + (1 << 20);
            (call.json, call.tls) = (Some(query.body.clone()), tls.cloned());
            match self.host.call(call).await? {
                PodResponse { status: 200, body, .. } => {
                    let is_engines_own = pod.is_some() && path != TOKENIZE;
                    let fields = (!is_engines_own).then(|| request::digest(&query.fields));
                    return Ok(Some(Tokenized { sequences: response::sequences(&body)?, fields }));
                }
                response if response::lacks_path(&response) => {
                    if self.pause(Paused::Path(pod, path), RECHECK_INTERVAL)
                        && number == paths.len()
                    {
                        let status = response.status;
                        tracing::warn!(
                            path,
                            status,
                            "cannot get tokens; routing by the approximate index"
                        );
                    }
                }
                // The body may quote the prompt, so it is not logged. A bad request can cause a 500
                // too.
                PodResponse { status: 400..=500, .. } => return Ok(None),
                PodResponse { status, .. } => return Err(format!("the status is {status}").into()),
            }
        }
        Ok(None)
    }

    /// Fails, and skips `pod` for a while, if its context length is required and unknown or too
    /// short.
    async fn check_length(&self, pod: SocketAddr) -> Result<(), Error> {
        let Renderers { min_length, asks_length, model, .. } = &self.settings.renderers;
        if !asks_length || self.is_paused(Paused::LengthCheck(pod)) {
            return Ok(());
        }
        let models = self.host.call(PodRequest::get(pod, "/v1/models")).await?;
        let length = response::context_length(&models.body, model.as_deref());
        if length.is_some_and(|length| length >= *min_length) {
            self.pause(Paused::LengthCheck(pod), RECHECK_INTERVAL);
            return Ok(());
        }
        self.pause(Paused::Server(Some(pod)), RECHECK_INTERVAL);
        tracing::warn!(%pod, length, "it is not asked for tokens: its context is unknown or under minModelLen");
        Err("its context is too short".into())
    }

    async fn resolve(&self, server: &Server) -> Result<SocketAddr, Error> {
        let now = self.host.now();
        if let Some((address, _)) = self.resolved.lock().filter(|&(_, until)| now < until) {
            return Ok(address);
        }
        let found = match server.host.parse() {
            Ok(address) => Some(address),
            // Engines listen on IPv4 unless told otherwise, and IPv4 sorts first.
            Err(_) => self.host.resolve(&server.host).await?.into_iter().min(),
        };
        let address = SocketAddr::new(found.ok_or("the name has no address")?, server.port);
        *self.resolved.lock() = Some((address, now + RECHECK_INTERVAL));
        Ok(address)
    }

    fn is_paused(&self, what: Paused) -> bool {
        self.pauses.lock().get(&what).is_some_and(|&until| self.host.now() < until)
    }

    /// Returns whether it was not paused already. A pause is never cut short.
    fn pause(&self, what: Paused, length: Duration) -> bool {
        let (now, mut pauses) = (self.host.now(), self.pauses.lock());
        pauses.retain(|_, until| now < *until);
        let is_new = !pauses.contains_key(&what);
        pauses.entry(what).or_insert(now + length);
        is_new
    }
}

/// The paths that tokenize a request of `api`, best first.
fn paths(api: Api) -> &'static [&'static str] {
    match api {
        Api::Chat => &["/v1/chat/completions/render", TOKENIZE],
        Api::Completions => &["/v1/completions/render", TOKENIZE],
        Api::Messages => &["/v1/messages/render"],
        Api::Responses => &["/v1/responses/render"],
        _ => &[],
    }
}
