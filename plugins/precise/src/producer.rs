//! `precise-prefix-cache-producer`: the hooks that turn the engines' events into a prefix match.

mod config;
mod lookup;
mod metrics;
mod namespace;
mod subscriptions;
#[cfg(test)]
mod tests;
mod verification;

use std::sync::Arc;
use std::time::Duration;

use warmlane_plugin::{
    Candidate, DataProducer, Departure, Endpoint, EndpointKey, EndpointMetrics, EndpointWatcher,
    Error, HeaderEdits, Host, InferenceRequest, InferenceResponse, Key, Outcome, Pick, Plugin,
    PostResponse, PreRequest, PrefixMatch, RequestState, Setup, Stage, Usage, Worker, async_trait,
    register,
};
use warmlane_prefix_cache::{Certainty, Chain, Insertion};

use self::config::Config;
use self::lookup::Lookup;
use self::metrics::Metrics;
use self::subscriptions::Subscriptions;
use self::verification::{Check, RequestShape};
use crate::token_producer::RealTokens;
use crate::tokenizer::{MAX_TIMEOUT, Tokenized, Tokenizer};

register!(
    "precise-prefix-cache-producer",
    PreciseProducer: DataProducer + PreRequest + PostResponse + EndpointWatcher + Worker,
);

/// This much uncached text, in estimated tokens, fills a block of any engine and so must cause an
/// event.
const MIN_NEW_TOKENS: u64 = 512;

/// It is `None` if no pod gave the tokens.
type TokenizerAnswer = Option<Tokenized>;

struct PreciseProducer {
    host: Host,
    subscriptions: Arc<Subscriptions>,
    tokens: Key<RealTokens>,
    approximate: Key<PrefixMatch>,
    output: Key<PrefixMatch>,
    /// The tokenizer's answer, so that a request that waits and is picked for again asks only once.
    tokenized: Key<TokenizerAnswer>,
    lookup: Key<Lookup>,
    sent: Key<Sent>,
    metrics: Metrics,
}

/// The plugin's state for one request, from its pick to its end.
#[derive(Default)]
struct Sent {
    /// The speculative insertions for its picks, which stand in until their events arrive.
    speculative: Vec<(EndpointKey, Insertion)>,
    /// The picked endpoint, and the cached tokens that the index predicted, in the engine's tokens.
    prediction: Option<(EndpointKey, u64)>,
    /// The picks that should publish events for this prompt, each with its next sequence number.
    awaiting_events: Vec<(EndpointKey, u64)>,
    /// Whether the index was exact, so that the prompt is certainly not cached there.
    is_miss_certain: bool,
    check: Option<Check>,
}

impl Plugin for PreciseProducer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let tokens = setup.needs(config.token_producer_name.as_deref());
        let settings = config.check(setup)?;
        let (host, event_metrics) = (setup.host().clone(), crate::events::Metrics::new(setup));
        Ok(Self {
            subscriptions: setup.lasting_state_for(settings.clone(), || {
                Subscriptions::new(settings, &host, event_metrics)
            }),
            tokens,
            approximate: setup.needs(None),
            output: setup.produces(),
            tokenized: setup.request_state(),
            lookup: setup.request_state(),
            sent: setup.request_state(),
            metrics: Metrics::new(setup),
            host,
        })
    }
}

#[async_trait]
impl DataProducer for PreciseProducer {
    async fn produce(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Error> {
        let is_counted = !request.is_dry_run && state.get(self.output).is_none();
        let mut answer = state.remove(self.tokenized);
        let tokenizer = state.get(self.tokens).map(|source| &*source.0);
        let looked_up =
            self.look_up(request, (tokenizer, &mut answer), candidates, is_counted).await;
        if let Some(answer) = answer {
            state.insert(self.tokenized, answer);
        }
        let approximate = state.get(self.approximate).cloned().unwrap_or_default();
        // Only events can say that a block is in a tier.
        let approximate = approximate.with_tiers(Vec::new());
        let basis = match looked_up {
            Ok(lookup) if !lookup.is_verified => {
                state.insert(self.output, approximate);
                state.insert(self.lookup, lookup);
                "unconfirmed"
            }
            Ok(lookup) => {
                let is_exact = lookup.hits.iter().all(|it| it.is_some_and(|it| it.is_exact));
                state.insert(self.output, lookup.to_match(request, &approximate, candidates));
                state.insert(self.lookup, lookup);
                if is_exact { "exact" } else { "partial" }
            }
            Err(reason) => {
                state.insert(self.output, approximate);
                reason
            }
        };
        if is_counted {
            self.metrics.matches.with([basis]).increment();
        }
        Ok(())
    }

    /// Longer than the tokenizer's timeout, so that a timeout still falls back on the approximate
    /// match.
    fn deadline(&self) -> Duration {
        2 * MAX_TIMEOUT
    }
}

impl PreciseProducer {
    /// Looks `request` up in the precise index, or returns the reason why not as a metric label.
    async fn look_up(
        &self,
        request: &InferenceRequest,
        (tokenizer, answer): (Option<&Tokenizer>, &mut Option<TokenizerAnswer>),
        candidates: &[Candidate<'_>],
        is_counted: bool,
    ) -> Result<Lookup, &'static str> {
        let caches = &self.subscriptions.events.caches;
        let sources = || -> Vec<_> {
            let (caches, now) = (caches.read(), self.host.now());
            candidates
                .iter()
                .map(|pod| lookup::usable_events(&caches, pod.endpoint().key(), now))
                .collect()
        };
        let sizes = sources().into_iter().flatten().map(|(block_tokens, _)| block_tokens);
        let smallest_block = sizes.min().ok_or("no_events")?;
        let (model, seed) =
            namespace::of(request, &caches.read(), candidates).ok_or("unsupported")?;
        if namespace::has_unreported_field(&request.body) {
            return Err("unsupported");
        }
        let answer = if let Some(answer) = answer {
            answer
        } else if request.prompt.is_token_ids() {
            let sequences = request.prompt.sequences().map(<[u8]>::to_vec).collect();
            answer.insert(Some(Tokenized { sequences, fields: None }))
        } else {
            let tokenizer =
                tokenizer.filter(|_| Tokenizer::supports(request)).ok_or("unsupported")?;
            let can_matter =
                candidates.len() > 1 && request.prompt.tokens() > smallest_block.get() as u64;
            if !can_matter && !tokenizer.settings.is_eager {
                return Err("skipped");
            }
            answer.insert(tokenizer.tokens(request, candidates).await)
        };
        let Tokenized { sequences, fields } = answer.as_ref().ok_or("no_tokens")?;

        let start = self.host.now();
        let shape = RequestShape::new(request, model, *fields);
        let is_verified = self.subscriptions.verifier.lock().is_verified(shape);
        let mut lookup = Lookup::new(sequences, seed, &sources(), shape, is_verified);
        lookup.find(&caches.read(), &self.subscriptions.speculative.read(), candidates);
        if is_counted {
            let blocks =
                lookup.hits.iter().flatten().map(|it| it.tokens / it.block_tokens.get() as u64);
            self.metrics.count_lookup(blocks.max().unwrap_or(0), self.host.now() - start);
        }
        Ok(lookup)
    }

    /// Retracts the speculative insertions of every pick but `kept`.
    fn retract(&self, sent: &mut Sent, kept: Option<EndpointKey>) {
        for (_, insertion) in
            sent.speculative.extract_if(.., |(endpoint, _)| Some(*endpoint) != kept)
        {
            self.subscriptions.speculative.write().retract(insertion);
        }
    }
}

impl PreRequest for PreciseProducer {
    /// Inserts the prompt speculatively, so that the next request with this prefix goes to the same
    /// pod.
    fn pre_request(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        state.remove(self.tokenized);
        let (lookup, mut sent) = (state.remove(self.lookup), Sent::default());
        let Some(prefix) = state.get(self.output) else { return Ok(()) };
        let keeps_prompt = |pick: &&Pick<'_>| pick.stage() != Some(Stage::Encode);
        for pod in departure.picks().filter(keeps_prompt).map(Pick::first) {
            let key = pod.endpoint().key();
            let new_tokens = request.prompt.tokens().saturating_sub(prefix.tokens(pod));
            if new_tokens >= MIN_NEW_TOKENS && Tokenizer::supports(request) {
                sent.awaiting_events
                    .push((key, self.subscriptions.events.caches.read().next_sequence(key)));
            }
            let Some(lookup) = &lookup else { continue };
            let Some(hit) = lookup.hits.get(pod.index()).copied().flatten() else {
                continue;
            };
            // A decode pod reports transferred tokens as cached, so its count cannot check a
            // prediction.
            if hit.is_exact && departure.prefiller().stage().is_none() {
                sent.prediction = Some((key, hit.tokens));
                sent.is_miss_certain = lookup.is_verified;
            }
            let chains = lookup.chains.get(&hit.block_tokens).map_or(&[][..], Vec::as_slice);
            if let Some(chain) = chains.first().map(Chain::hashes).filter(|it| !it.is_empty()) {
                let check =
                    sent.check.get_or_insert(Check { shape: lookup.shape, chains: Vec::new() });
                check.chains.push((key, chain.to_vec()));
            }
            for chain in chains.iter().filter(|_| self.subscriptions.is_speculative()) {
                let insertion = self.subscriptions.speculative.write().insert(
                    key,
                    chain.hashes(),
                    Certainty::Speculative,
                );
                sent.speculative.push((key, insertion));
            }
        }
        state.insert(self.sent, sent);
        Ok(())
    }

    fn on_attempt_failed(&self, _: &InferenceRequest, state: &mut RequestState, _: &Endpoint) {
        if let Some(mut sent) = state.remove(self.sent) {
            self.retract(&mut sent, None);
        }
    }
}

impl PostResponse for PreciseProducer {
    /// Keeps the speculative insertion only for the pod that runs the request, which pins its
    /// blocks.
    fn on_headers(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        _: &mut HeaderEdits,
    ) {
        if let Some(sent) = state.get_mut(self.sent) {
            self.retract(sent, response.is_success().then(|| response.endpoint.key()));
        }
    }

    fn on_end(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        outcome: Outcome,
    ) {
        let Some(mut sent) = state.remove(self.sent) else { return };
        self.retract(&mut sent, None);
        let server = response.endpoint.key();
        if let Some((picked, predicted)) = sent.prediction
            && let Some(reported) = response.usage.cached_tokens.filter(|_| picked == server)
        {
            self.metrics.count_prediction(predicted, reported);
        }
        if let Some(check) = sent.check.filter(|_| outcome == Outcome::Completed)
            && check.chains.iter().any(|&(pick, _)| pick == server)
        {
            let mut verifier = self.subscriptions.verifier.lock();
            verifier.add(check, &self.subscriptions.events.caches.read(), self.host.now());
        }
        let Usage { input_tokens, cached_tokens, .. } = response.usage;
        let computed =
            input_tokens.zip(cached_tokens).map(|(all, cached)| all.saturating_sub(cached));
        for (endpoint, sequence) in
            sent.awaiting_events.into_iter().filter(|_| outcome == Outcome::Completed)
        {
            let computed = computed.filter(|_| endpoint == server);
            if computed.is_none_or(|tokens| tokens >= MIN_NEW_TOKENS) {
                let is_certain = computed.is_some() || sent.is_miss_certain;
                let mut caches = self.subscriptions.events.caches.write();
                caches.expect_batch(endpoint, sequence, is_certain, self.host.now());
            }
        }
    }
}

impl EndpointWatcher for PreciseProducer {
    fn on_added(&self, endpoint: &Endpoint, _: &EndpointMetrics) {
        self.subscriptions.add(endpoint);
    }

    fn on_removed(&self, endpoint: &Endpoint) {
        self.subscriptions.remove(endpoint.key());
    }
}

#[async_trait]
impl Worker for PreciseProducer {
    async fn run(&self) -> Result<(), Error> {
        self.subscriptions.listen();
        loop {
            self.subscriptions
                .verifier
                .lock()
                .recheck(&self.subscriptions.events.caches.read(), self.host.now());
            self.subscriptions.report(&self.metrics);
            self.host.sleep(Duration::from_secs(1)).await;
        }
    }
}
