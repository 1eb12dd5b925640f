//! The session tracking that the affinity scorer and filter share.

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use warmlane_plugin::{
    Candidate, DataProducer, Departure, Endpoint, EndpointId, EndpointKey, Error, HeaderEdits,
    Host, InferenceRequest, InferenceResponse, InvalidParameter, Key, PostResponse, PreRequest,
    RequestState, Setup, async_trait,
};

use crate::bindings::Bindings;
use crate::config::{Config, SessionIdConfig, SourceConfig, Strategy, check_header};
use crate::session_id_producer::SessionId;

const DEFAULT_ID_HEADER: &str = "x-session-id";
const ID_ATTRIBUTE: &str = "SessionIDDataKey";

/// `C` is the scorer's or the filter's config type, which makes them distinct plugin types.
pub(crate) struct Affinity<C> {
    storage: Storage,
    profile: Option<String>,
    session: Key<Session>,
    config: PhantomData<C>,
}

/// Where a session's endpoint is stored.
enum Storage {
    Client { header: String },
    Table(Table),
}

struct Table {
    sources: Vec<Source>,
    bindings: Arc<Mutex<Bindings>>,
    ttl: Duration,
    limit: usize,
    host: Host,
}

enum Source {
    Header(String),
    Producer(Key<SessionId>),
}

/// What is known of one request's session.
#[derive(Default)]
struct Session {
    id: Option<SessionId>,
    pinned: Option<EndpointKey>,
    /// Whether the pinned endpoint was still a candidate when this plugin ran.
    was_candidate: AtomicBool,
    /// The first pick of the plugin's profile.
    picked: Option<Endpoint>,
    /// Whether that profile is the primary one, so that the response shows which endpoint served.
    is_primary: bool,
}

impl<C> Affinity<C> {
    pub(crate) fn new(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let profile = config.profile_name.filter(|name| !name.is_empty());
        let is_known = profile.as_ref().is_none_or(|name| setup.profiles().contains(name));
        InvalidParameter::check("profileName", is_known, "must name a scheduling profile")?;
        let storage = match config.strategy {
            Strategy::EncodedEndpointHeader => {
                if !config.session_id_config.sources.is_empty() {
                    setup.warn("sessionIdConfig has no effect unless strategy is session_id");
                }
                let header = config.encoded_endpoint_header_config.header;
                Storage::Client {
                    header: check_header("encodedEndpointHeaderConfig.header", header)?,
                }
            }
            Strategy::SessionId => Storage::Table(Table::new(config.session_id_config, setup)?),
        };
        Ok(Self { storage, profile, session: setup.request_state(), config: PhantomData })
    }

    /// The position of the session's endpoint among `candidates`.
    pub(crate) fn find(&self, state: &RequestState, candidates: &[Candidate<'_>]) -> Option<usize> {
        let session = state.get(self.session)?;
        let pinned = session.pinned?;
        let position = candidates.iter().position(|it| it.endpoint().key() == pinned)?;
        session.was_candidate.store(true, Relaxed);
        Some(position)
    }
}

#[async_trait]
impl<C: Send + Sync> DataProducer for Affinity<C> {
    async fn produce(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Error> {
        let (id, pinned) = match &self.storage {
            Storage::Client { header } => {
                let named = request.headers.get(header).and_then(decode);
                let mut endpoints = candidates.iter().map(Candidate::endpoint);
                (None, named.and_then(|id| endpoints.find(|it| *it.id() == id)).map(Endpoint::key))
            }
            Storage::Table(table) => {
                let id = table.id_of(request, state);
                (id, id.and_then(|id| table.bindings.lock().get(id, table.host.now(), table.ttl)))
            }
        };
        state.insert(self.session, Session { id, pinned, ..Session::default() });
        Ok(())
    }
}

impl<C: Send + Sync> PreRequest for Affinity<C> {
    fn pre_request(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        let pick = match &self.profile {
            Some(name) => departure.picks().find(|pick| pick.profile() == name),
            None => Some(departure.primary()),
        };
        if let Some((pick, session)) = pick.zip(state.get_mut(self.session)) {
            let endpoint = pick.first().endpoint();
            session.picked = Some(endpoint.clone());
            session.is_primary = pick.profile() == departure.primary().profile();
            if let Storage::Table(table) = &self.storage {
                table.record(session, endpoint.key());
            }
        }
        Ok(())
    }
}

impl<C: Send + Sync> PostResponse for Affinity<C> {
    fn on_headers(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        edits: &mut HeaderEdits,
    ) {
        let session = state.get(self.session);
        let served = if self.profile.is_none() || session.is_some_and(|it| it.is_primary) {
            Some(response.endpoint)
        } else {
            session.and_then(|session| session.picked.as_ref())
        };
        let Some(served) = served else { return };
        match (&self.storage, session) {
            (Storage::Client { header }, _) => {
                edits.set(header, BASE64_STANDARD.encode(served.id().to_string()));
            }
            (Storage::Table(table), Some(session)) => table.correct(session, served.key()),
            (Storage::Table(_), None) => {}
        }
    }
}

fn decode(token: &str) -> Option<EndpointId> {
    let text = String::from_utf8(BASE64_STANDARD.decode(token).ok()?).ok()?;
    text.split_once('/').map(|(namespace, name)| EndpointId::new(namespace, name))
}

impl Table {
    fn new(config: SessionIdConfig, setup: &mut Setup<'_>) -> Result<Self, InvalidParameter> {
        let ttl = Duration::try_from_secs_f64(config.eviction_ttl_seconds).unwrap_or_default();
        let (limit, rule) = (config.max_sessions, "must be above 0");
        InvalidParameter::check("sessionIdConfig.evictionTtlSeconds", !ttl.is_zero(), rule)?;
        InvalidParameter::check("sessionIdConfig.maxSessions", limit > 0, rule)?;
        if config.eviction_sweep_seconds.is_some() {
            setup.warn("evictionSweepSeconds is ignored: a session expires on time, with no sweep");
        }
        let sources = config.sources.into_iter().map(|source| Source::new(source, setup));
        let mut sources = sources.collect::<Result<Vec<_>, _>>()?;
        if sources.is_empty() {
            sources.push(Source::Header(DEFAULT_ID_HEADER.into()));
        }
        let bindings = setup.lasting_state(Mutex::default);
        Ok(Self { sources, bindings, ttl, limit, host: setup.host().clone() })
    }

    fn id_of(&self, request: &InferenceRequest, state: &RequestState) -> Option<SessionId> {
        self.sources.iter().find_map(|source| match source {
            Source::Header(name) => SessionId::of(request.headers.get(name)?),
            Source::Producer(key) => state.get(*key).copied(),
        })
    }

    /// A session moves only if its endpoint was not a candidate, not because another scored better.
    fn record(&self, session: &Session, picked: EndpointKey) {
        let Some(id) = session.id else { return };
        let (now, mut bindings) = (self.host.now(), self.bindings.lock());
        let lost = session.pinned.filter(|_| !session.was_candidate.load(Relaxed));
        let kept = bindings.get(id, now, self.ttl).filter(|&bound| Some(bound) != lost);
        bindings.bind(id, kept.unwrap_or(picked), now, self.limit);
    }

    /// If a fallback served in place of the session's endpoint, the session moves to the fallback.
    fn correct(&self, session: &Session, served: EndpointKey) {
        let failed = session.picked.as_ref().map(Endpoint::key).filter(|&it| it != served);
        let Some((id, failed)) = session.id.zip(failed) else { return };
        let (now, mut bindings) = (self.host.now(), self.bindings.lock());
        if bindings.get(id, now, self.ttl) == Some(failed) {
            bindings.bind(id, served, now, self.limit);
        }
    }
}

impl Source {
    fn new(config: SourceConfig, setup: &mut Setup<'_>) -> Result<Self, InvalidParameter> {
        const PARAMETER: &str = "sessionIdConfig.sources";
        let problem = match (config.header, config.attribute.as_deref()) {
            (Some(header), None) => return check_header(PARAMETER, header).map(Self::Header),
            (None, Some(ID_ATTRIBUTE)) => {
                return Ok(Self::Producer(setup.needs(config.producer.as_deref())));
            }
            (None, Some(other)) => {
                format!(
                    "the attribute {other:?} is not supported; use `{ID_ATTRIBUTE}` or a header"
                )
            }
            _ => "each needs exactly one of `header` and `attribute`".to_owned(),
        };
        Err(InvalidParameter::new(PARAMETER, problem))
    }
}
