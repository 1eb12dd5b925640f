//! Asks an engine for a prompt's token ids.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Deserialize;
use warmlane_plugin::{
    Api, Bytes, Candidate, Counter, Error, Family, Histogram, Host, InferenceRequest, PodRequest,
    PodResponse, Setup, tracing,
};

pub(crate) const MAX_TIMEOUT: Duration = Duration::from_mins(1);

/// A larger body is mostly something other than text, and not worth sending twice.
const MAX_BODY_BYTES: usize = 8 << 20;

/// How long a server that has failed is left alone, so that not every request waits for it.
const SERVER_PAUSE: Duration = Duration::from_secs(5);

/// How long a path that was found missing is not tried, and a name not looked up again.
const MEMORY: Duration = Duration::from_mins(1);

const SECONDS_BOUNDS: &[f64] =
    &[0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0];

pub(crate) struct Settings {
    /// Without one, a pod of the pool is asked.
    pub(crate) server: Option<Server>,
    pub(crate) model: Option<String>,
    pub(crate) timeout: Duration,
    /// Whether to ask even if the tokens cannot change the pick.
    pub(crate) is_eager: bool,
}

pub(crate) struct Server {
    pub(crate) host: String,
    pub(crate) port: u16,
    /// What comes before each path.
    pub(crate) prefix: String,
}

pub(crate) struct Tokenizer {
    pub(crate) settings: Settings,
    host: Host,
    /// The address of [`Settings::server`], and until when it holds.
    resolved: Mutex<Option<(SocketAddr, Instant)>>,
    /// What is not to be tried, and until when.
    pauses: Mutex<BTreeMap<Paused, Instant>>,
    calls: Family<Counter, 1>,
    seconds: Histogram,
}

/// Each names a pod, or else the server of the settings.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Paused {
    Server(Option<SocketAddr>),
    Path(Option<SocketAddr>, &'static str),
}

/// The token ids of one sequence, as a prompt of token ids holds them.
pub(crate) type Tokens = Vec<u8>;

#[derive(Deserialize)]
struct Rendered {
    #[serde(alias = "tokens")]
    token_ids: Vec<u32>,
}

impl Tokenizer {
    pub(crate) fn new(settings: Settings, setup: &mut Setup<'_>) -> Self {
        let (calls, seconds) = ("warmlane_tokenize_requests", "warmlane_tokenize_duration_seconds");
        Self {
            settings,
            host: setup.host().clone(),
            resolved: Mutex::default(),
            pauses: Mutex::default(),
            calls: setup.counters(calls, "Prompts sent to be tokenized.", ["result"]),
            seconds: setup.histogram(
                seconds,
                "How long requests waited for their tokens.",
                SECONDS_BOUNDS,
            ),
        }
    }

    /// Whether an engine's tokens for `request` would be all that its cached blocks depend on.
    pub(crate) fn suits(request: &InferenceRequest) -> bool {
        !paths(request.api).is_empty()
            && request.prompt.sequences().len() > 0
            && !request.prompt.has_media()
            && request.body.len() <= MAX_BODY_BYTES
    }

    /// The tokens of each sequence of `request`, if an engine tells them in time.
    pub(crate) async fn tokens(
        &self,
        request: &InferenceRequest,
        candidates: &[Candidate<'_>],
    ) -> Option<Vec<Tokens>> {
        let start = self.host.now();
        let pod = match self.settings.server {
            Some(_) => None,
            None => Some(self.choose(candidates)?),
        };
        let paths =
            paths(request.api).iter().filter(|path| !self.is_paused(Paused::Path(pod, path)));
        let paths: Vec<_> = paths.copied().collect();
        if paths.is_empty() || self.is_paused(Paused::Server(pod)) {
            return None;
        }
        let asked = self.host.timeout(self.settings.timeout, self.ask(pod, &paths, request)).await;
        let (result, tokens) = match asked.unwrap_or_else(|late| Err(late.into())) {
            Ok(Some(tokens)) => ("ok", Some(tokens)),
            Ok(None) => ("refused", None),
            Err(error) => {
                if self.pause(Paused::Server(pod), SERVER_PAUSE) {
                    let pod = pod.map(|address| address.to_string());
                    tracing::warn!(%error, pod, "cannot get tokens; routing by the approximate index");
                }
                *self.resolved.lock() = None;
                ("failed", None)
            }
        };
        if !request.is_dry_run {
            self.calls.with([result]).increment();
            self.seconds.observe((self.host.now() - start).as_secs_f64());
        }
        tokens
    }

    /// A random pod that has not just failed, and one that answers scrapes if any does.
    fn choose(&self, candidates: &[Candidate<'_>]) -> Option<SocketAddr> {
        let (before, after) = candidates.split_at(self.host.rng().below(candidates.len()));
        let pods = after.iter().chain(before);
        let mut usable =
            pods.filter(|pod| !self.is_paused(Paused::Server(Some(pod.endpoint().address()))));
        let pod = usable.clone().find(|pod| pod.running().is_some()).or_else(|| usable.next());
        pod.map(|pod| pod.endpoint().address())
    }

    /// Tries `paths` in turn. `None` means that the server is sound, but will not do this request.
    async fn ask(
        &self,
        pod: Option<SocketAddr>,
        paths: &[&'static str],
        request: &InferenceRequest,
    ) -> Result<Option<Vec<Tokens>>, Error> {
        let (address, prefix) = match (pod, &self.settings.server) {
            (Some(pod), _) => (pod, ""),
            (None, Some(server)) => (self.resolve(server).await?, server.prefix.as_str()),
            (None, None) => return Ok(None),
        };
        let body = self.body(request);
        for (number, &path) in (1..).zip(paths) {
            let mut call = PodRequest::get(address, format!("{prefix}{path}"));
            // No token is shorter than a byte, and a template adds only so much.
            call.max_response_bytes = 8 * body.len() + (1 << 20);
            call.json = Some(body.clone());
            match self.host.call(call).await? {
                PodResponse { status: 200, body, .. } => return read(&body).map(Some),
                response if lacks_path(&response) => {
                    if self.pause(Paused::Path(pod, path), MEMORY) && number == paths.len() {
                        let status = response.status;
                        tracing::warn!(
                            path,
                            status,
                            "cannot get tokens; routing by the approximate index"
                        );
                    }
                }
                // The body may quote the prompt, so it goes nowhere. A 500 may be the request's doing too.
                PodResponse { status: 400..=500, .. } => return Ok(None),
                PodResponse { status, .. } => return Err(format!("the status is {status}").into()),
            }
        }
        Ok(None)
    }

    /// The body of `request`, naming the model of the settings.
    fn body(&self, request: &InferenceRequest) -> Bytes {
        let renamed = self.settings.model.as_ref().filter(|&model| *model != request.model);
        let spliced = renamed.and_then(|model| {
            let mut unread = InferenceRequest::default();
            unread.body = request.body.clone();
            Some(warmlane_parser::read_request(&mut unread).ok()??.splice(&request.body, model))
        });
        spliced.unwrap_or_else(|| request.body.clone())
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
        *self.resolved.lock() = Some((address, now + MEMORY));
        Ok(address)
    }

    fn is_paused(&self, what: Paused) -> bool {
        self.pauses.lock().get(&what).is_some_and(|&until| self.host.now() < until)
    }

    /// Returns whether it was not paused already.
    fn pause(&self, what: Paused, length: Duration) -> bool {
        let (now, mut pauses) = (self.host.now(), self.pauses.lock());
        pauses.retain(|_, until| now < *until);
        pauses.insert(what, now + length).is_none()
    }
}

/// The paths that tokenize a request of `api`, best first.
fn paths(api: Api) -> &'static [&'static str] {
    match api {
        Api::Chat => &["/v1/chat/completions/render", "/tokenize"],
        Api::Completions => &["/v1/completions/render", "/tokenize"],
        Api::Messages => &["/v1/messages/render"],
        Api::Responses => &["/v1/responses/render"],
        _ => &[],
    }
}

/// vLLM answers 403 without `--enable-scale-out`, and 401 if it wants a key. Its 404 for an unknown
/// model has an `error`, and that for an unknown path has not.
fn lacks_path(response: &PodResponse) -> bool {
    let has_error = || response.body.windows(7).take(64).any(|key| key == b"\"error\"");
    matches!(response.status, 401 | 403 | 405) || (response.status == 404 && !has_error())
}

fn read(body: &[u8]) -> Result<Vec<Tokens>, Error> {
    let rendered = match body.trim_ascii_start() {
        [b'[', ..] => serde_json::from_slice(body),
        _ => serde_json::from_slice(body).map(|one: Rendered| vec![one]),
    };
    // The parser's own message may quote the body.
    let rendered = rendered.map_err(|_| "the response has no token ids")?;
    let bytes = |it: Rendered| it.token_ids.into_iter().flat_map(u32::to_le_bytes).collect();
    Ok(rendered.into_iter().map(bytes).collect())
}
