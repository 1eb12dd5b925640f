use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::RwLock;
use warmlane_plugin::{
    Api, AttemptReport, EndpointKey, Error, Failure, GoDuration, HealthPolicy, Host,
    InferenceRequest, Key, Plugin, RequestState, Setup, Verdict, config, register,
};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::recent::Recent;

/// A fingerprint covers this much of each end of the body, and of the end of the prompt. All of a large
/// body would cost as much again as the prefix index's hashes.
const SAMPLE_BYTES: usize = 4096;

/// A prompt of this many tokens adds a second to the stall limit.
const TOKENS_PER_SECOND: u64 = 10_000;

/// An endpoint that has made progress this recently is working for someone.
const WORKING_TIME: Duration = Duration::from_secs(1);

/// How long the stall limit stays raised after a request that was slow everywhere.
const RAISED_TIME: Duration = Duration::from_hours(1);

/// Blames an endpoint for failing a request that another then serves, or for making no progress.
///
/// A request that fails everywhere blames nobody. An endpoint that lacks a model or a path is avoided for a
/// minute, for that only. `docs/failures.md` gives the rule.
#[config]
struct Config {
    /// How long an endpoint may make no progress on any request. Each 10,000 tokens of the prompt add a
    /// second, and it rises by itself if a request is that slow everywhere. With 0, none ever stalls.
    #[default(Duration::from_secs(10).into())]
    stall_limit: GoDuration,
}

struct ProgressHealth {
    stall_limit: Duration,
    host: Host,
    memory: Arc<RwLock<Memory>>,
    hashes: Key<Hashes>,
}

#[derive(Default)]
struct Memory {
    /// By fingerprint, the failures that no success elsewhere has confirmed yet.
    suspects: Recent<Suspicion>,
    /// By kind, the endpoints that lack its model or path.
    unsupported: Recent<()>,
    /// The kinds of which one request has failed on several endpoints.
    poisonous: Recent<()>,
    /// A stall limit that was needed, and when.
    raised_limit: Option<(Duration, Instant)>,
}

#[derive(Clone, Copy)]
struct Suspicion {
    failure: Failure,
    /// Whether other endpoints worked on the attempt, so that the fault may be theirs.
    is_shared: bool,
    has_strike: bool,
}

#[derive(Clone, Copy)]
struct Hashes {
    /// Of the method, the path and the model.
    kind: u64,
    /// The same for a request that its client sends again.
    fingerprint: u64,
}

impl Plugin for ProgressHealth {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        Ok(Self {
            stall_limit: config.stall_limit.into(),
            host: setup.host().clone(),
            memory: setup.lasting_state(RwLock::default),
            hashes: setup.request_state(),
        })
    }
}

impl HealthPolicy for ProgressHealth {
    fn avoid(&self, request: &InferenceRequest, state: &mut RequestState) -> Vec<EndpointKey> {
        let hashes = Hashes::of(request);
        state.insert(self.hashes, hashes);
        let (memory, now) = (self.memory.read(), self.host.now());
        let suspects = memory.suspects.get(hashes.fingerprint, now).map(|it| it.endpoint);
        suspects.chain(memory.unsupported.get(hashes.kind, now).map(|it| it.endpoint)).collect()
    }

    fn stall_limit(&self, request: &InferenceRequest) -> Option<Duration> {
        // Nothing shows the progress of other calls, such as for an image.
        if request.api == Api::Other || self.stall_limit.is_zero() {
            return None;
        }
        let for_prompt =
            Duration::from_millis(request.prompt.tokens() / (TOKENS_PER_SECOND / 1000));
        let raised = self.memory.read().raised_limit;
        let raised = raised.filter(|&(_, since)| self.host.now() < since + RAISED_TIME);
        Some(
            self.stall_limit
                .max(raised.map_or(Duration::ZERO, |it| it.0))
                .saturating_add(for_prompt),
        )
    }

    fn judge(
        &self,
        request: &InferenceRequest,
        state: &RequestState,
        attempt: &AttemptReport<'_>,
    ) -> Vec<Verdict> {
        let (Some(&hashes), Some(&endpoint)) = (state.get(self.hashes), attempt.endpoints.first())
        else {
            return Vec::new();
        };
        match attempt.failure {
            None => self.on_output(hashes, attempt),
            Some(Failure::Unreachable) => vec![Verdict::Strike(endpoint)],
            Some(Failure::Broken) if attempt.has_output => vec![Verdict::Strike(endpoint)],
            Some(failure) if failure.is_unsupported() => {
                let (mut memory, now) = (self.memory.write(), self.host.now());
                // Elsewhere a request's own content can cause these, so another pod must serve it first.
                if failure == Failure::Status(404)
                    && !matches!(request.api, Api::Responses | Api::Other)
                {
                    memory.unsupported.insert(hashes.kind, endpoint, (), now);
                } else {
                    let suspicion = Suspicion { failure, is_shared: false, has_strike: false };
                    memory.suspects.insert(hashes.fingerprint, endpoint, suspicion, now);
                }
                Vec::new()
            }
            Some(Failure::Status(status)) if status < 500 && status != 429 => Vec::new(),
            // A pod can list its models and be unable to serve them, or the reverse.
            Some(_) if request.prompt.tokens() == 0 => Vec::new(),
            Some(failure) => self.on_failure(hashes, attempt, failure),
        }
    }
}

impl ProgressHealth {
    /// The request can be served, so its earlier failures were their endpoints' fault.
    fn on_output(&self, hashes: Hashes, attempt: &AttemptReport<'_>) -> Vec<Verdict> {
        let memory = self.memory.read();
        if !memory.suspects.contains(hashes.fingerprint)
            && !memory.unsupported.contains(hashes.kind)
        {
            return Vec::new();
        }
        drop(memory);
        let (mut memory, now) = (self.memory.write(), self.host.now());
        let suspects: Vec<_> = memory.suspects.get(hashes.fingerprint, now).collect();
        memory.suspects.remove(hashes.fingerprint, |_| true);
        // An adapter that one pod has gained has probably come to the others too.
        if memory
            .unsupported
            .get(hashes.kind, now)
            .any(|it| attempt.endpoints.contains(&it.endpoint))
        {
            memory.unsupported.remove(hashes.kind, |_| true);
        }

        let mut verdicts = Vec::new();
        for suspect in suspects.iter().filter(|it| !attempt.endpoints.contains(&it.endpoint)) {
            match suspect.value {
                Suspicion { failure, .. } if failure.is_unsupported() => {
                    memory.unsupported.insert(hashes.kind, suspect.endpoint, (), now);
                }
                // It was nearly as slow here, so the limit is too short for these engines.
                Suspicion { failure: Failure::Stalled, .. }
                    if attempt.stalled_for >= self.stall_limit / 2 =>
                {
                    memory.raised_limit = Some((attempt.stalled_for * 2, now));
                }
                Suspicion { failure: Failure::Stalled, is_shared: false, .. } => {
                    verdicts.push(Verdict::Demote(suspect.endpoint));
                }
                Suspicion { has_strike: true, .. } => {}
                _ => verdicts.push(Verdict::Strike(suspect.endpoint)),
            }
        }
        verdicts
    }

    /// The fault may be the request's. Where no retry will tell, an endpoint is blamed only if it serves
    /// nobody while others do.
    fn on_failure(
        &self,
        hashes: Hashes,
        attempt: &AttemptReport<'_>,
        failure: Failure,
    ) -> Vec<Verdict> {
        let (mut memory, now, endpoints) =
            (self.memory.write(), self.host.now(), attempt.endpoints);
        let has_failed_elsewhere = (memory.suspects.get(hashes.fingerprint, now))
            .any(|suspect| !endpoints.contains(&suspect.endpoint));
        if has_failed_elsewhere && !attempt.is_retried {
            memory.poisonous.insert(hashes.kind, endpoints[0], (), now);
        }
        let may_blame =
            !attempt.is_retried && memory.poisonous.get(hashes.kind, now).next().is_none();
        let serves_nobody = attempt.do_others_serve
            && attempt.since_progress.is_none_or(|time| time >= WORKING_TIME);
        let mut verdicts = Vec::new();
        for (position, &endpoint) in endpoints.iter().enumerate() {
            // That is a sidecar's answer when it cannot reach a stage.
            let is_unreachable_stage = position > 0 && failure == Failure::Status(502);
            let has_strike = may_blame && (serves_nobody || is_unreachable_stage);
            let suspicion = Suspicion { failure, is_shared: endpoints.len() > 1, has_strike };
            memory.suspects.insert(hashes.fingerprint, endpoint, suspicion, now);
            verdicts.extend(has_strike.then_some(Verdict::Strike(endpoint)));
        }
        verdicts
    }
}

impl Hashes {
    fn of(request: &InferenceRequest) -> Self {
        let InferenceRequest { path, headers, model, body, .. } = request;
        let path = path.split('?').next().unwrap_or_default();
        let kind = [headers.get(":method").unwrap_or_default(), path, model]
            .into_iter()
            .fold(0, |seed, part| xxh3_64_with_seed(part.as_bytes(), seed));
        let prompt = request.prompt.sequences().last().unwrap_or_default();
        let tails = [&body[..], prompt].map(|all| &all[all.len().saturating_sub(SAMPLE_BYTES)..]);
        let samples = tails.into_iter().chain([&body[..body.len().min(SAMPLE_BYTES)]]);
        let fingerprint =
            samples.fold(kind ^ body.len() as u64, |seed, it| xxh3_64_with_seed(it, seed));
        Self { kind, fingerprint }
    }
}

register!("progress-health-policy", ProgressHealth: HealthPolicy, default for dyn HealthPolicy);
