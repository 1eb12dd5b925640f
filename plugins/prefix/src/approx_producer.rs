//! `approx-prefix-cache-producer`: infers what each endpoint has cached from what it was sent and
//! what it answered.

mod calibration;
mod config;
mod edits;
mod shared_index;
#[cfg(test)]
mod tests;
mod wire;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use warmlane_parser::AnswerRenderer;
use warmlane_plugin::runtime::Changes;
use warmlane_plugin::{
    BYTES_PER_TOKEN, CacheState, Candidate, DataProducer, Delta, DeltaKind, Departure, Endpoint,
    EndpointKey, EndpointMetrics, EndpointWatcher, Error, ErrorCode, HeaderEdits, Histogram, Host,
    InferenceRequest, InferenceResponse, Key, Miss, Outcome, Plugin, PostResponse, PreRequest,
    PrefixMatch, Rejection, Replicated, RequestState, Setup, async_trait, register,
};
use warmlane_prefix_cache::{Chain, FORMAT_VERSION, Index, Match, Seed};

use self::calibration::Calibration;
use self::config::{Config, Settings};
use self::edits::{Sample, Samples};
use self::shared_index::{SharedIndex, Speculation};

const RATIO_BOUNDS: &[f64] = &[0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0];
const BYTES_BOUNDS: &[f64] = &[
    0.0, 16.0, 32.0, 64.0, 128.0, 256.0, 512.0, 1024.0, 2048.0, 4096.0, 8192.0, 16384.0, 32768.0,
    65536.0,
];

/// A stream with fewer hashes than this keeps its own copy, which is quicker.
const MIN_SHARED_BLOCKS: usize = 128;

struct ApproxProducer {
    settings: Settings,
    host: Host,
    index: Arc<SharedIndex>,
    calibrations: Arc<Mutex<BTreeMap<EndpointKey, Calibration>>>,
    samples: Samples,
    output: Key<PrefixMatch>,
    tracked: Key<Tracked>,
    hit_ratio: Histogram,
    hit_bytes: Histogram,
}

/// The plugin's state for one request. It outlives the prompt's text.
#[derive(Default)]
struct Tracked {
    /// One for each sequence of the prompt.
    chains: Vec<Chain>,
    /// Whether they were made for a shortlist, and no attempt has begun since.
    is_of_shortlist: bool,
    sample: Option<Sample>,
    /// The prefill endpoint, if the request is disaggregated.
    prefiller: Option<EndpointKey>,
    /// The speculative insertions made at the pick, until it is known which endpoint served.
    speculations: Vec<Speculation>,
    /// The picked endpoint, and the tokens that the index predicted it to have cached.
    prediction: Option<(EndpointKey, u64)>,
    /// The answers under way, by choice.
    answers: Vec<Option<(AnswerRenderer, Chain)>>,
}

impl Plugin for ApproxProducer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let settings = config.check(setup)?;
        let size = setup.gauge(
            "llm_d_epp_prefix_indexer_size",
            "Blocks in the prefix index, over all endpoints.",
        );
        Ok(Self {
            host: setup.host().clone(),
            // Blocks of another size have other hashes.
            index: setup.lasting_state_for(settings.block_tokens, || {
                SharedIndex::new(settings.budget_bytes, size)
            }),
            calibrations: setup.lasting_state(Mutex::default),
            samples: Samples::default(),
            settings,
            output: setup.produces(),
            tracked: setup.request_state(),
            hit_ratio: setup.histogram(
                "llm_d_epp_prefix_indexer_hit_ratio",
                "The share of a prompt that the picked endpoint was believed to hold.",
                RATIO_BOUNDS,
            ),
            hit_bytes: setup.histogram(
                "llm_d_epp_prefix_indexer_hit_bytes",
                "The bytes of a prompt that the picked endpoint was believed to hold.",
                BYTES_BOUNDS,
            ),
        })
    }
}

#[async_trait]
impl DataProducer for ApproxProducer {
    async fn produce(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Error> {
        let seed = Seed::of(request);
        let mut tracked = self.take_tracked(request, state);
        let chains = &tracked.chains;

        let narrow = |blocks: usize| u32::try_from(blocks).unwrap_or(u32::MAX);
        let total = narrow(chains.iter().map(|chain| chain.hashes().len()).sum());
        let index = self.index.read();
        let all = index.matches(chains.iter().map(Chain::hashes));
        let on = |candidate: &Candidate<'_>| all.on(candidate.endpoint().key()).unwrap_or_default();
        let found: Vec<Match> = candidates.iter().map(on).collect();
        let longest = found.iter().map(|found| found.blocks).max().unwrap_or(0);
        // The matches of a batch are summed, so they do not say where each prompt's ends.
        let lone = chains.first().filter(|_| chains.len() == 1);
        let evicted = lone.and_then(|chain| Some(index.evicted(chain.hashes().get(longest..)?)));
        drop(index);

        let sample =
            request.prompt.sequences().zip(lone).find_map(|prompt| {
                Sample::of(seed, prompt, longest, self.settings.block_bytes.get())
            });
        let mut miss = Miss::default();
        miss.evicted_tokens = evicted.map(|it| it as u64 * u64::from(self.settings.block_tokens));
        miss.follows_edit = sample.is_some_and(|it| self.samples.has_with_other_start(it));
        let longest_idle =
            found.iter().map(|found| found.idle_for.unwrap_or(u64::MAX)).fold(1, u64::max);
        let cache = |found: &Match| {
            let capacity_tokens =
                (found.capacity as u64).saturating_mul(self.settings.block_tokens.into());
            CacheState::new(
                capacity_tokens,
                found.idle_for.map_or(1.0, |idle| idle as f64 / longest_idle as f64),
            )
        };
        let matched = found.iter().map(|found| narrow(found.blocks)).collect();
        let longest_id = longest
            .checked_sub(1)
            .and_then(|last| chains.iter().flat_map(Chain::hashes).nth(last))
            .map(|&hash| hash.into());
        let prefix = PrefixMatch::new(self.settings.block_tokens, total, matched)
            .with_longest_id(longest_id)
            .with_miss(miss);
        state.insert(self.output, prefix.with_caches(found.iter().map(cache).collect()));
        tracked.sample = sample;
        state.insert(self.tracked, tracked);
        Ok(())
    }

    fn favourites(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        count: usize,
    ) -> Option<Vec<EndpointKey>> {
        let tracked = self.take_tracked(request, state);
        let (chains, lot) =
            (tracked.chains.iter().map(Chain::hashes), self.host.rng().below(usize::MAX));
        let holders = self.index.read().matches(chains).longest(count, lot);
        state.insert(self.tracked, Tracked { is_of_shortlist: true, ..tracked });
        Some(holders)
    }
}

impl PreRequest for ApproxProducer {
    /// Inserts the prompt speculatively, so that the next request with this prefix goes to the same
    /// pod.
    fn pre_request(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        departure: &mut Departure<'_>,
    ) -> Result<(), Error> {
        let Some(prefix) = state.get(self.output) else { return Ok(()) };
        let picked = departure.primary().first();
        if prefix.tokens(picked) == 0 && wants_cached_only(request) {
            let message = "the request prefers \"if-available\", and none of its prompt is cached";
            return Err(Rejection::new(ErrorCode::PreconditionFailed, message).into());
        }
        let (ratio, tokens) = (prefix.ratio(picked), prefix.tokens(picked));

        let Some(tracked) =
            state.get_mut(self.tracked).filter(|tracked| !tracked.chains.is_empty())
        else {
            return Ok(());
        };
        tracked.is_of_shortlist = false;
        if !departure.is_retry() {
            self.hit_ratio.observe(ratio);
            self.hit_bytes.observe(tokens as f64 * BYTES_PER_TOKEN as f64);
        }
        if let Some(sample) = tracked.sample {
            self.samples.add(sample);
        }
        let prefiller = departure.prefiller();
        tracked.prefiller = prefiller.stage().map(|_| prefiller.first().endpoint().key());
        // A decode pod reports transferred tokens as cached, which would mislead the calibration.
        tracked.prediction = tracked.prefiller.is_none().then(|| (picked.endpoint().key(), tokens));
        let chains_by_endpoint = tracked.chains_by_endpoint(picked.endpoint().key());
        tracked.speculations = chains_by_endpoint
            .map(|(pod, chain)| self.index.speculate(pod, chain.hashes()))
            .collect();
        Ok(())
    }

    fn on_attempt_failed(&self, _: &InferenceRequest, state: &mut RequestState, _: &Endpoint) {
        self.confirm_or_retract(state, None);
    }
}

impl PostResponse for ApproxProducer {
    fn wants_chunks(&self) -> bool {
        self.settings.index_responses
    }

    fn on_headers(
        &self,
        _: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        _: &mut HeaderEdits,
    ) {
        self.confirm_or_retract(state, response.is_success().then(|| response.endpoint.key()));
    }

    fn on_chunk(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
    ) {
        let Some(tracked) = state.get_mut(self.tracked).filter(|_| request.prompt.is_continuable())
        else {
            return;
        };
        for delta in response.deltas.iter() {
            self.index_delta(tracked, request.choices, response.endpoint, delta);
        }
    }

    fn on_end(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        response: &InferenceResponse<'_>,
        outcome: Outcome,
    ) {
        // A cancelled request has most likely been prefilled.
        let was_served = !matches!(outcome, Outcome::EngineError | Outcome::Rejected);
        self.confirm_or_retract(state, was_served.then(|| response.endpoint.key()));

        // Beyond the limit on matching, the engine may well hold more than was predicted.
        let is_matched_whole = |tracked: &&Tracked| !tracked.chains.iter().any(Chain::is_full);
        if let Some((picked, predicted)) =
            state.get(self.tracked).filter(is_matched_whole).and_then(|tracked| tracked.prediction)
            && picked == response.endpoint.key()
            && let Some(calibration) = self.calibrations.lock().get_mut(&picked)
        {
            let has_evicted = self.index.read().has_evicted(picked);
            calibration.observe(request.prompt.tokens(), predicted, response.usage, has_evicted);
        }
    }
}

impl EndpointWatcher for ApproxProducer {
    fn on_added(&self, endpoint: &Endpoint, metrics: &EndpointMetrics) {
        if self.settings.learn_from_usage {
            self.calibrations.lock().entry(endpoint.key()).or_default();
        } else {
            self.calibrations.lock().remove(&endpoint.key());
        }
        let capacity =
            self.reported_capacity(endpoint, metrics).unwrap_or(self.settings.capacity_blocks);
        self.index.update(|index| {
            // Set here and not in `build`, since a reloaded profile may still be refused after
            // that.
            index.set_budget(self.settings.budget_bytes);
            index.set_capacity(endpoint.key(), capacity);
        });
    }

    fn on_scraped(&self, endpoint: &Endpoint, metrics: &EndpointMetrics) {
        let Some(capacity) = self.reported_capacity(endpoint, metrics) else { return };
        // Checked again under the write lock, so that a late scrape cannot re-add a removed
        // endpoint.
        let has_changed = |index: &Index| {
            index
                .capacity(endpoint.key())
                .is_some_and(|known| known.abs_diff(capacity) > known / 100)
        };
        if has_changed(&self.index.read()) {
            self.index.update(|index| {
                if has_changed(index) {
                    index.set_capacity(endpoint.key(), capacity);
                }
            });
        }
    }

    fn on_restarted(&self, endpoint: &Endpoint) {
        self.index.clear(endpoint.key());
    }

    fn on_removed(&self, endpoint: &Endpoint) {
        self.calibrations.lock().remove(&endpoint.key());
        self.index.remove(endpoint.key());
    }
}

impl ApproxProducer {
    /// The request's state with its prompt hashed, which is not done again after a shortlist or a wait.
    fn take_tracked(&self, request: &InferenceRequest, state: &mut RequestState) -> Tracked {
        // A stream that is resumed goes on with the answer that it has.
        let answers = match state.remove(self.tracked) {
            Some(tracked)
                if tracked.is_of_shortlist || (request.has_waited && !request.is_retry) =>
            {
                return tracked;
            }
            earlier => earlier.map(|it| it.answers).unwrap_or_default(),
        };
        let seed = Seed::of(request);
        let hash = |sequence| {
            let mut chain = Chain::new(seed, self.settings.block_bytes, self.settings.max_blocks);
            chain.extend(sequence);
            chain
        };
        let chains = request.prompt.sequences().map(hash).collect();
        Tracked { chains, answers, ..Tracked::default() }
    }

    /// The capacity of `endpoint` in blocks, if auto-tuning is on and its `metrics` give one.
    fn reported_capacity(&self, endpoint: &Endpoint, metrics: &EndpointMetrics) -> Option<usize> {
        let tokens =
            metrics.cache_tokens.filter(|&tokens| self.settings.auto_tune && tokens > 0)?;
        let calibrations = self.calibrations.lock();
        let tokens = calibrations.get(&endpoint.key()).map_or(tokens, |it| it.capacity(tokens));
        Some(usize::try_from(tokens / u64::from(self.settings.block_tokens)).unwrap_or(usize::MAX))
    }

    /// Retracts the speculative insertions, and confirms the prompt on `server` if a pod took the
    /// request.
    fn confirm_or_retract(&self, state: &mut RequestState, server: Option<EndpointKey>) {
        let Some(tracked) = state.get_mut(self.tracked) else { return };
        let speculations = std::mem::take(&mut tracked.speculations);
        if speculations.is_empty() {
            return;
        }
        for (pod, chain) in server.into_iter().flat_map(|server| tracked.chains_by_endpoint(server))
        {
            self.index.confirm(pod, chain.hashes());
        }
        for speculation in speculations {
            self.index.retract(speculation);
        }
        for chain in tracked.chains.iter_mut().filter(|it| it.hashes().len() >= MIN_SHARED_BLOCKS) {
            self.index.read().share(chain);
        }
    }

    /// Extends a choice's chain by `delta`, and inserts it for `server` once the choice has
    /// finished.
    fn index_delta(
        &self,
        tracked: &mut Tracked,
        choices: u32,
        server: &Endpoint,
        delta: Delta<'_>,
    ) {
        // Engines number the choices of a batch sequence by sequence.
        let Some(prompt) = tracked.chains.get((delta.choice / choices.max(1)) as usize) else {
            return;
        };
        let choice = delta.choice as usize;
        if tracked.answers.len() <= choice {
            tracked.answers.resize_with(choice + 1, || None);
        }
        let (renderer, answer) = tracked.answers[choice]
            .get_or_insert_with(|| (AnswerRenderer::default(), prompt.branch()));
        renderer.push(delta, |bytes| answer.extend(bytes));
        if delta.kind == DeltaKind::Finish {
            self.index.confirm(server.key(), &prompt.followed_by(answer));
            tracked.answers[choice] = None;
        }
    }
}

impl Replicated for ApproxProducer {
    fn kind(&self) -> String {
        format!("prefix-index:hash={FORMAT_VERSION}:block-tokens={}", self.settings.block_tokens)
    }

    fn weight(&self) -> usize {
        10
    }

    fn take_changes(&self, max_bytes: usize) -> Changes {
        self.index.take_changes(max_bytes, &self.host)
    }

    fn snapshot(&self, endpoints: &[EndpointKey], max_bytes: usize) -> Vec<u8> {
        self.index.snapshot(endpoints, max_bytes)
    }

    fn apply(&self, changes: &[u8]) -> Result<(), Error> {
        self.index.apply(changes)
    }
}

impl Tracked {
    /// Each sequence of the prompt, on `server` and on the prefiller.
    fn chains_by_endpoint(
        &self,
        server: EndpointKey,
    ) -> impl Iterator<Item = (EndpointKey, &Chain)> {
        let endpoints = [server].into_iter().chain(self.prefiller);
        endpoints.flat_map(|endpoint| self.chains.iter().map(move |chain| (endpoint, chain)))
    }
}

/// Whether the client prefers a 412 to an endpoint that has none of the prompt cached.
fn wants_cached_only(request: &InferenceRequest) -> bool {
    let mut preferences = request.headers.get("prefer").unwrap_or_default().split([',', ';']);
    preferences.any(|preference| preference.trim().eq_ignore_ascii_case("if-available"))
}

register!(
    "approx-prefix-cache-producer",
    ApproxProducer: DataProducer + PreRequest + PostResponse + EndpointWatcher + Replicated,
    default for PrefixMatch
);
