//! `precise-prefix-cache-producer`: the hooks that turn the engines' events into a prefix match.

mod config;
mod lookup;
mod metrics;
mod namespace;
#[cfg(test)]
mod tests;
mod trust;
mod watch;

use std::sync::Arc;
use std::time::Duration;

use warmlane_plugin::{
    Candidate, DataProducer, Departure, Endpoint, EndpointKey, EndpointMetrics, EndpointWatcher,
    Error, HeaderEdits, Host, InferenceRequest, InferenceResponse, Key, Outcome, Pick, Plugin,
    PostResponse, PreRequest, PrefixMatch, RequestState, Setup, Stage, Usage, Worker, async_trait,
    register,
};
use warmlane_prefix_cache::{Certainty, Chain, Credit};

use self::config::Config;
use self::lookup::Lookup;
use self::metrics::Metrics;
use self::trust::{Form, Trial};
use self::watch::Watch;
use crate::token_producer::RealTokens;
use crate::tokenizer::{MAX_TIMEOUT, Tokenized, Tokenizer};

register!(
    "precise-prefix-cache-producer",
    PreciseProducer: DataProducer + PreRequest + PostResponse + EndpointWatcher + Worker,
);

/// This much new text, in estimated tokens, fills a block of any engine with any tokenizer.
const SURELY_A_BLOCK: u64 = 512;

struct PreciseProducer {
    host: Host,
    watch: Arc<Watch>,
    tokens: Key<RealTokens>,
    approximate: Key<PrefixMatch>,
    output: Key<PrefixMatch>,
    lookup: Key<Lookup>,
    sent: Key<Sent>,
    metrics: Metrics,
}

/// What is kept of a request from its pick to its end.
#[derive(Default)]
struct Sent {
    /// What its picks were credited with, ahead of their events.
    expected: Vec<(EndpointKey, Credit)>,
    /// The pick, and the engine's tokens that its events said it held.
    prediction: Option<(EndpointKey, u64)>,
    /// The picks that seem to lack much of the prompt, each with the number of its next batch.
    owing: Vec<(EndpointKey, u64)>,
    /// Whether that is by exact knowledge.
    is_owing_certain: bool,
    trial: Option<Trial>,
}

impl Plugin for PreciseProducer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let tokens = setup.needs(config.token_producer_name.as_deref());
        let settings = config.check(setup)?;
        let (host, event_metrics) = (setup.host().clone(), crate::events::Metrics::new(setup));
        Ok(Self {
            watch: setup
                .lasting_state_for(settings.clone(), || Watch::new(settings, &host, event_metrics)),
            tokens,
            approximate: setup.needs(None),
            output: setup.produces(),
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
        let tokenizer = state.get(self.tokens).map(|source| &*source.0);
        let looked_up = self.look_up(request, tokenizer, candidates).await;
        let approximate = state.get(self.approximate).cloned().unwrap_or_default();
        let basis = match looked_up {
            Ok(lookup) if !lookup.is_trusted => {
                state.insert(self.output, approximate);
                state.insert(self.lookup, lookup);
                "unconfirmed"
            }
            Ok(lookup) => {
                let is_exact = lookup.findings.iter().all(|it| it.is_some_and(|it| it.is_exact));
                state.insert(self.output, lookup.to_match(request, &approximate, candidates));
                state.insert(self.lookup, lookup);
                if is_exact { "exact" } else { "partial" }
            }
            Err(reason) => {
                state.insert(self.output, approximate);
                reason
            }
        };
        if !request.is_dry_run {
            self.metrics.matches.with([basis]).increment();
        }
        Ok(())
    }

    /// The tokenizer's own limit comes first, and leaves the approximate match in place.
    fn deadline(&self) -> Duration {
        2 * MAX_TIMEOUT
    }
}

impl PreciseProducer {
    /// What the events say of `request`, or why they are not asked.
    async fn look_up(
        &self,
        request: &InferenceRequest,
        tokenizer: Option<&Tokenizer>,
        candidates: &[Candidate<'_>],
    ) -> Result<Lookup, &'static str> {
        let caches = &self.watch.events.caches;
        let heard = || -> Vec<_> {
            let (caches, now) = (caches.read(), self.host.now());
            candidates.iter().map(|pod| lookup::heard(&caches, pod.endpoint().key(), now)).collect()
        };
        let sizes = heard().into_iter().flatten().map(|(block_tokens, _)| block_tokens);
        let smallest_block = sizes.min().ok_or("no_events")?;
        let (model, seed) =
            namespace::of(request, &caches.read(), candidates).ok_or("unsupported")?;
        if namespace::has_untold_field(&request.body) {
            return Err("unsupported");
        }
        let Tokenized { sequences, fields } = if request.prompt.is_token_ids() {
            let sequences = request.prompt.sequences().map(<[u8]>::to_vec).collect();
            Tokenized { sequences, fields: None }
        } else {
            let tokenizer = tokenizer.filter(|_| Tokenizer::suits(request)).ok_or("unsupported")?;
            let can_matter =
                candidates.len() > 1 && request.prompt.tokens() > smallest_block.get() as u64;
            if !can_matter && !tokenizer.settings.is_eager {
                return Err("skipped");
            }
            tokenizer.tokens(request, candidates).await.ok_or("no_tokens")?
        };

        let start = self.host.now();
        let form = Form::new(request, model, fields);
        let is_trusted = self.watch.trust.lock().covers(form);
        let mut lookup = Lookup::new(&sequences, seed, &heard(), form, is_trusted);
        lookup.find(&caches.read(), &self.watch.expected.read(), candidates);
        if !request.is_dry_run {
            let blocks =
                lookup.findings.iter().flatten().map(|it| it.tokens / it.block_tokens.get() as u64);
            self.metrics.count_lookup(blocks.max().unwrap_or(0), self.host.now() - start);
        }
        Ok(lookup)
    }

    /// Takes back what was expected of every pick but `kept`.
    fn retract(&self, sent: &mut Sent, kept: Option<EndpointKey>) {
        for (_, credit) in sent.expected.extract_if(.., |(endpoint, _)| Some(*endpoint) != kept) {
            self.watch.expected.write().retract(credit);
        }
    }
}

impl PreRequest for PreciseProducer {
    /// Credits the picks at once, so that the next request with this prefix follows them.
    fn pre_request(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        let (lookup, mut sent) = (state.remove(self.lookup), Sent::default());
        let Some(prefix) = state.get(self.output) else { return Ok(()) };
        let keeps_prompt = |pick: &&Pick<'_>| pick.stage() != Some(Stage::Encode);
        for pod in departure.picks().filter(keeps_prompt).map(Pick::first) {
            let key = pod.endpoint().key();
            let new_tokens = request.prompt.tokens().saturating_sub(prefix.tokens(pod));
            if new_tokens >= SURELY_A_BLOCK && Tokenizer::suits(request) {
                sent.owing.push((key, self.watch.events.caches.read().next_sequence(key)));
            }
            let Some(lookup) = &lookup else { continue };
            let Some(finding) = lookup.findings.get(pod.index()).copied().flatten() else {
                continue;
            };
            // A decode pod reports what it was handed as cached.
            if finding.is_exact && departure.prefiller().stage().is_none() {
                sent.prediction = Some((key, finding.tokens));
                sent.is_owing_certain = lookup.is_trusted;
            }
            let chains = lookup.chains.get(&finding.block_tokens).map_or(&[][..], Vec::as_slice);
            if let Some(chain) = chains.first().map(Chain::hashes).filter(|it| !it.is_empty()) {
                let trial =
                    sent.trial.get_or_insert(Trial { form: lookup.form, chains: Vec::new() });
                trial.chains.push((key, chain.to_vec()));
            }
            for chain in chains.iter().filter(|_| self.watch.is_speculative()) {
                let credit =
                    self.watch.expected.write().insert(key, chain.hashes(), Certainty::Expected);
                sent.expected.push((key, credit));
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
    /// An engine keeps the blocks of a request that it is running. For any other pick, the events now tell.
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
        if let Some(trial) = sent.trial.filter(|_| outcome == Outcome::Completed)
            && trial.chains.iter().any(|&(pick, _)| pick == server)
        {
            let mut trust = self.watch.trust.lock();
            trust.hear(trial, &self.watch.events.caches.read(), self.host.now());
        }
        let Usage { input_tokens, cached_tokens, .. } = response.usage;
        let computed =
            input_tokens.zip(cached_tokens).map(|(all, cached)| all.saturating_sub(cached));
        for (endpoint, sequence) in sent.owing.into_iter().filter(|_| outcome == Outcome::Completed)
        {
            let computed = computed.filter(|_| endpoint == server);
            if computed.is_none_or(|tokens| tokens >= SURELY_A_BLOCK) {
                let is_certain = computed.is_some() || sent.is_owing_certain;
                let mut caches = self.watch.events.caches.write();
                caches.expect_batch(endpoint, sequence, is_certain, self.host.now());
            }
        }
    }
}

impl EndpointWatcher for PreciseProducer {
    fn on_added(&self, endpoint: &Endpoint, _: &EndpointMetrics) {
        self.watch.add(endpoint);
    }

    fn on_removed(&self, endpoint: &Endpoint) {
        self.watch.remove(endpoint.key());
    }
}

#[async_trait]
impl Worker for PreciseProducer {
    async fn run(&self) -> Result<(), Error> {
        self.watch.listen();
        loop {
            self.watch.trust.lock().review(&self.watch.events.caches.read(), self.host.now());
            self.watch.report(&self.metrics);
            self.host.sleep(Duration::from_secs(1)).await;
        }
    }
}
