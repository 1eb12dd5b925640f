mod ledger;
mod metrics;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use warmlane_plugin::{
    Candidate, Departure, Endpoint, EndpointMetrics, EndpointWatcher, Error, FairnessPolicy, Host,
    InferenceRequest, InferenceResponse, InvalidParameter, Key, Load, Need, Outcome, Plugin,
    PostResponse, PreRequest, Preference, QueuedBand, QueuedFlow, ReleasePolicy, RequestState,
    Room, SaturationDetector, Scorer, Setup, Worker, async_trait, config, register,
};

use self::ledger::{Class, Ledger, Session};
use self::metrics::Metrics;
use crate::parameters::{check_not_negative, check_positive, check_share};
use crate::session::AgentSession;

register!(
    "thunder-agent",
    ThunderAgent: Scorer + ReleasePolicy + FairnessPolicy + SaturationDetector + PreRequest
        + PostResponse + EndpointWatcher + Worker,
);

const SHORTEST_SWEEP: Duration = Duration::from_millis(100);

/// Lets only as many agent sessions onto an endpoint as its KV cache holds, and keeps each there.
///
/// A session takes as much room as its last turn had tokens, between turns too. While it has room, its
/// turns go at once. A new session is held until an endpoint has room for it. Sessions that have been idle
/// for `idleLeaseSeconds` are paused when their room is needed, longest idle first. A paused session is
/// held until its own endpoint has room again. Requests without a session are not held or counted.
///
/// As a scorer it gives 1 to a session's endpoint, or for a new one to the emptiest that has room. As a
/// fairness policy it serves sessions that have room, then paused ones, smallest first, then new ones. As a
/// detector it never says that the pool is full, since only the sessions under way can free room.
///
/// It holds requests only if it is the first release policy in `plugins`, and not with separate prefill
/// endpoints. Each replica counts its own sessions, up to 100,000, beyond which the idlest is forgotten.
#[config]
struct Config {
    /// The size of the KV cache of an endpoint that does not report it.
    #[default(4_194_304)]
    capacity_tokens: u64,
    /// The share of a KV cache, up to 1, that sessions may fill.
    #[default(1.0)]
    util_threshold: f64,
    /// How long after a turn a session is sure of its room. Set it to how long a tool call takes.
    #[default(30.0)]
    idle_lease_seconds: f64,
    /// The longest hold, after which a request is sent without room; 0 is no limit. Any hold also ends
    /// at half of flow control's TTL.
    #[default(30_000.0)]
    head_wait_starvation_ms: f64,
    /// How long an idle session is remembered. It must be longer than `headWaitStarvationMs`.
    #[default(3600.0)]
    eviction_ttl_seconds: f64,
    /// How often such sessions are forgotten, at most ten times a second.
    #[default(10.0)]
    eviction_sweep_seconds: f64,
    /// The `agent-identity` that finds a request's session, if it has another name. If unset, one is
    /// added where the profile has none.
    agent_identity_name: Option<String>,
}

struct ThunderAgent {
    capacity_tokens: u64,
    util_threshold: f64,
    lease: Duration,
    longest_hold: Duration,
    ttl: Duration,
    sweep_interval: Duration,
    host: Host,
    ledger: Arc<Mutex<Ledger>>,
    session: Key<AgentSession>,
    /// The turn that the ledger has in flight for the request.
    booked: Key<Turn>,
    metrics: Metrics,
}

/// One request of a session.
#[derive(Clone, Copy)]
struct Turn {
    session: AgentSession,
    tokens: u64,
}

impl Plugin for ThunderAgent {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        check_positive("capacityTokens", config.capacity_tokens as f64)?;
        check_share("utilThreshold", config.util_threshold)?;
        check_not_negative("idleLeaseSeconds", config.idle_lease_seconds)?;
        check_not_negative("headWaitStarvationMs", config.head_wait_starvation_ms)?;
        check_positive("evictionTtlSeconds", config.eviction_ttl_seconds)?;
        check_positive("evictionSweepSeconds", config.eviction_sweep_seconds)?;
        let hold_seconds = config.head_wait_starvation_ms / 1000.0;
        InvalidParameter::check(
            "evictionTtlSeconds",
            config.eviction_ttl_seconds > hold_seconds,
            "must be longer than `headWaitStarvationMs`, or a session is forgotten while it is held",
        )?;
        let duration = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX);
        Ok(Self {
            capacity_tokens: config.capacity_tokens,
            util_threshold: config.util_threshold,
            lease: duration(config.idle_lease_seconds),
            longest_hold: if hold_seconds > 0.0 { duration(hold_seconds) } else { Duration::MAX },
            ttl: duration(config.eviction_ttl_seconds),
            sweep_interval: duration(config.eviction_sweep_seconds).max(SHORTEST_SWEEP),
            host: setup.host().clone(),
            ledger: setup.lasting_state(Mutex::default),
            session: setup.needs(config.agent_identity_name.as_deref()),
            booked: setup.request_state(),
            metrics: Metrics::new(setup),
        })
    }
}

impl Scorer for ThunderAgent {
    fn score(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        scores: &mut [f64],
    ) {
        let Some(turn) = self.turn(request, state) else { return };
        let mut ledger = self.ledger.lock();
        let session = ledger.get(turn.session);
        if let Some(position) = position_of_home(session, candidates) {
            scores[position] = 1.0;
            return;
        }
        let appeal = |candidate: &Candidate<'_>| {
            let ceiling = self.ceiling(candidate);
            let fits = needed(session, turn, ceiling) <= self.room_in(&mut ledger, candidate);
            (fits, i128::from(ceiling) - i128::from(ledger.tokens(candidate.endpoint().key())))
        };
        let appeals: Vec<_> = candidates.iter().map(appeal).collect();
        let best = appeals.iter().max();
        for (score, appeal) in scores.iter_mut().zip(&appeals) {
            *score = f64::from(Some(appeal) == best);
        }
    }
}

impl ReleasePolicy for ThunderAgent {
    fn room(&self, candidate: &Candidate<'_>) -> Room {
        let tokens = self.room_in(&mut self.ledger.lock(), candidate);
        Room::new(Duration::ZERO, tokens, tokens)
    }

    fn need(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidate: &Candidate<'_>,
        waited: Duration,
    ) -> Option<Need> {
        let turn = self.turn(request, state)?;
        let session = self.ledger.lock().get(turn.session);
        let mut need =
            Need::until(self.longest_hold, waited).filter(|_| class(session) != Class::Admitted)?;
        need.tokens = needed(session, turn, self.ceiling(candidate));
        // A paused session starts anew too, so one that does not fit holds up none that does.
        need.is_new = true;
        Some(need)
    }

    fn preference(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        candidates: &[Candidate<'_>],
        _: &Candidate<'_>,
    ) -> Preference {
        let session = self.turn(request, state).and_then(|it| self.ledger.lock().get(it.session));
        position_of_home(session, candidates).map_or_else(Preference::default, |position| {
            Preference::new(vec![candidates[position].index()], Duration::MAX)
        })
    }
}

impl FairnessPolicy for ThunderAgent {
    fn next(&self, &QueuedBand { flows, .. }: &QueuedBand<'_>) -> usize {
        let ledger = self.ledger.lock();
        let order = |flow: &QueuedFlow<'_>| {
            let session = ledger.get(AgentSession::of(flow.id));
            let starved_for = flow.waited.checked_sub(self.longest_hold);
            (Reverse(starved_for), class(session), session.map(|it| it.size_with(0)), flow.rank)
        };
        (0..flows.len()).min_by_key(|&position| order(&flows[position])).unwrap_or(0)
    }
}

impl SaturationDetector for ThunderAgent {
    fn saturation(&self, _: &[Candidate<'_>], _: Load) -> f64 {
        0.0
    }
}

impl PreRequest for ThunderAgent {
    fn pre_request(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        let Some(turn) = self.turn(request, state) else { return Ok(()) };
        let candidate = departure.primary().first();
        let (endpoint, ceiling) = (candidate.endpoint().key(), self.ceiling(candidate));
        let (mut ledger, now) = (self.ledger.lock(), self.host.now());
        let (session, room) = (ledger.get(turn.session), self.room_in(&mut ledger, candidate));
        if let Some(failed) = state.remove(self.booked) {
            ledger.end_turn(failed.session, failed.tokens, None, now);
        } else {
            self.metrics.count_release(class(session));
            if class(session) != Class::Admitted && needed(session, turn, ceiling) > room {
                self.metrics.promotions.increment();
            }
        }
        ledger.begin_turn(turn.session, endpoint, turn.tokens, now);
        state.insert(self.booked, turn);
        self.metrics.pauses.add(ledger.make_room(endpoint, ceiling));
        Ok(())
    }
}

impl PostResponse for ThunderAgent {
    fn on_end(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        _: Outcome,
    ) {
        let Some(Turn { session, tokens }) = state.remove(self.booked) else { return };
        let input = response.usage.input_tokens.filter(|&tokens| tokens > 0);
        let total = input.map(|it| it.saturating_add(response.usage.output_tokens.unwrap_or(0)));
        self.ledger.lock().end_turn(session, tokens, total, self.host.now());
    }
}

impl EndpointWatcher for ThunderAgent {
    fn on_scraped(&self, endpoint: &Endpoint, metrics: &EndpointMetrics) {
        let tokens = self.ledger.lock().tokens(endpoint.key());
        self.metrics.show_endpoint(endpoint, tokens, self.capacity(metrics));
    }

    fn on_removed(&self, endpoint: &Endpoint) {
        self.ledger.lock().remove_endpoint(endpoint.key());
        self.metrics.show_endpoint(endpoint, 0, 0);
    }
}

#[async_trait]
impl Worker for ThunderAgent {
    async fn run(&self) -> Result<(), Error> {
        loop {
            self.sweep();
            self.host.sleep(self.sweep_interval).await;
        }
    }
}

impl ThunderAgent {
    /// A request without a prompt is no turn, or listing the models would admit a session.
    fn turn(&self, request: &InferenceRequest, state: &RequestState) -> Option<Turn> {
        let (&session, tokens) = (state.get(self.session)?, request.prompt.tokens());
        (tokens > 0).then_some(Turn { session, tokens })
    }

    fn capacity(&self, metrics: &EndpointMetrics) -> u64 {
        metrics.cache_tokens.filter(|&tokens| tokens > 0).unwrap_or(self.capacity_tokens)
    }

    #[expect(
        clippy::cast_possible_truncation,
        clippy::cast_sign_loss,
        reason = "it is a share of a u64"
    )]
    fn ceiling(&self, candidate: &Candidate<'_>) -> u64 {
        (self.capacity(&candidate.metrics()) as f64 * self.util_threshold).ceil() as u64
    }

    /// The tokens that are free on `candidate`, or would be if sessions were paused.
    fn room_in(&self, ledger: &mut Ledger, candidate: &Candidate<'_>) -> u64 {
        let firm = ledger.firm_tokens(candidate.endpoint().key(), self.host.now(), self.lease);
        self.ceiling(candidate).saturating_sub(firm)
    }

    fn sweep(&self) {
        let mut ledger = self.ledger.lock();
        ledger.sweep(self.host.now(), self.ttl);
        self.metrics.show_sessions(ledger.census());
    }
}

fn class(session: Option<Session>) -> Class {
    session.map_or(Class::New, Session::class)
}

/// The room that `turn` calls for. A session that is larger than the `ceiling` fits where it would be alone.
fn needed(session: Option<Session>, turn: Turn, ceiling: u64) -> u64 {
    session.map_or(turn.tokens, |it| it.size_with(turn.tokens)).min(ceiling)
}

fn position_of_home(session: Option<Session>, candidates: &[Candidate<'_>]) -> Option<usize> {
    let home = session?.home?;
    candidates.iter().position(|candidate| candidate.endpoint().key() == home)
}
