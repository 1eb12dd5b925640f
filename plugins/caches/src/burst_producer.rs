use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use warmlane_plugin::{
    BYTES_PER_TOKEN, Candidate, DataProducer, EndpointKey, Error, Host, InferenceRequest,
    InvalidParameter, Key, Plugin, PrefixMatch, RequestState, Setup, async_trait, config, register,
};
use warmlane_prefix_cache::{BlockHash, Seed};

use crate::burst_plan::Rules;

register!("burst-prefix-cache-producer", BurstProducer: DataProducer);

const DEFAULT_MAX_BLOCKS: usize = 2048;
const MAX_BATCH_SIZE: usize = 10_000;

/// How much longer than its window a request may take to wake.
const WAKING_TIME: Duration = Duration::from_millis(300);

struct BurstProducer {
    host: Host,
    window: Duration,
    block_tokens: u32,
    max_blocks: usize,
    max_batch_size: usize,
    rules: Rules,
    /// Its requests own a batch, so none outlasts them.
    open: Mutex<Weak<Batch>>,
    output: Key<PrefixMatch>,
    /// Kept so that a request that is picked for again does not wait again.
    assignment: Key<Assignment>,
}

#[derive(Clone, Copy)]
struct Assignment {
    blocks: u32,
    replica: Option<EndpointKey>,
}

struct Batch {
    closes_at: Instant,
    /// The first request's candidates, the least busy first.
    replicas: Vec<EndpointKey>,
    /// A request that is cancelled takes its prompt with it.
    prompts: Mutex<Vec<Weak<[BlockHash]>>>,
    plan: OnceLock<Vec<Option<usize>>>,
}

/// Holds requests for a moment, so that those with one prompt can go to one endpoint.
///
/// This suits bursts on a cold cache, such as the samples of a rollout. The first request opens a
/// window. When it closes, each group of equal prompts is assigned the endpoint that has been given
/// the least so far. A `prefix-cache-scorer` that names this producer then sees a full match there and
/// none elsewhere. A request without company matches nowhere, and nothing is kept between windows.
#[config]
struct Config {
    /// The length of a window, from 1 to 10000. It is the most that a request waits.
    #[default(100)]
    window_duration_ms: u64,
    /// How many requests of a group one endpoint takes before the next is used, or -1 for all.
    #[default(-1)]
    max_per_replica: i64,
    /// The size of the blocks in which prompts are compared.
    #[default(64)]
    block_size_tokens: u32,
    /// Prompts that agree for this many tokens count as equal. 0 means 2048 blocks.
    #[default(0)]
    max_prefix_tokens_to_match: usize,
    /// If above 0, different prompts that share this many leading blocks are put together too, until
    /// the endpoint has its even share of the window.
    #[default(0)]
    min_colocate_blocks: usize,
    /// The most requests in one window, or -1 for 10000. Later ones go on at once with no match, and
    /// count as failures of this plugin.
    #[default(1000)]
    max_batch_size: i64,
    /// What is spread evenly over the endpoints.
    #[default(Balance::Requests)]
    balance_by: Balance,
}

#[config]
enum Balance {
    /// The number of requests.
    #[serde(alias = "")]
    Requests,
    /// The blocks to prefill. A prefix counts once on each endpoint.
    Tokens,
}

impl Plugin for BurstProducer {
    type Config = Config;

    fn build(config: Config, setup: &mut Setup<'_>) -> Result<Self, Error> {
        let is_in_range = (1..=10_000).contains(&config.window_duration_ms);
        InvalidParameter::check("windowDurationMs", is_in_range, "must be from 1 to 10000")?;
        let block_tokens = config.block_size_tokens;
        InvalidParameter::check("blockSizeTokens", block_tokens > 0, "must be at least 1")?;
        let max_blocks = match config.max_prefix_tokens_to_match {
            0 => DEFAULT_MAX_BLOCKS,
            tokens => tokens / block_tokens as usize,
        };
        let rule = "must be 0, or at least blockSizeTokens";
        InvalidParameter::check("maxPrefixTokensToMatch", max_blocks > 0, rule)?;
        Ok(Self {
            host: setup.host().clone(),
            window: Duration::from_millis(config.window_duration_ms),
            block_tokens,
            max_blocks,
            max_batch_size: limit("maxBatchSize", config.max_batch_size)?.unwrap_or(MAX_BATCH_SIZE),
            rules: Rules {
                max_per_replica: limit("maxPerReplica", config.max_per_replica)?
                    .unwrap_or(usize::MAX),
                min_shared_blocks: config.min_colocate_blocks,
                balances_blocks: matches!(config.balance_by, Balance::Tokens),
            },
            open: Mutex::default(),
            output: setup.produces(),
            assignment: setup.request_state(),
        })
    }
}

fn limit(name: &'static str, value: i64) -> Result<Option<usize>, InvalidParameter> {
    InvalidParameter::check(name, value == -1 || value > 0, "must be -1, or at least 1")?;
    Ok(usize::try_from(value).ok())
}

#[async_trait]
impl DataProducer for BurstProducer {
    async fn produce(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<(), Error> {
        let Assignment { blocks, replica } = match state.get(self.assignment).copied() {
            Some(assignment) => assignment,
            None => self.assign(request, state, candidates).await?,
        };
        let matched = |pod: &Candidate<'_>| {
            if replica == Some(pod.endpoint().key()) { blocks } else { 0 }
        };
        let matched = candidates.iter().map(matched).collect();
        state.insert(self.output, PrefixMatch::new(self.block_tokens, blocks, matched));
        Ok(())
    }

    fn deadline(&self) -> Duration {
        self.window + WAKING_TIME
    }
}

impl BurstProducer {
    async fn assign(
        &self,
        request: &InferenceRequest,
        state: &mut RequestState,
        candidates: &[Candidate<'_>],
    ) -> Result<Assignment, Error> {
        let prompt = self.hash(request);
        let blocks = u32::try_from(prompt.len()).unwrap_or(u32::MAX);
        let mut assignment = Assignment { blocks, replica: None };
        // This stands if the batch is full, or the wait is cut short.
        state.insert(self.assignment, assignment);
        if blocks > 0 && candidates.len() > 1 && !request.is_dry_run {
            assignment.replica = self.wait_for_replica(&prompt, candidates).await?;
            state.insert(self.assignment, assignment);
        }
        Ok(assignment)
    }

    /// One chain for all sequences. Their last, partial blocks count, since they tell prompts apart.
    fn hash(&self, request: &InferenceRequest) -> Arc<[BlockHash]> {
        let block_bytes = (self.block_tokens as usize).saturating_mul(BYTES_PER_TOKEN);
        let blocks = request.prompt.sequences().flat_map(|sequence| sequence.chunks(block_bytes));
        let mut last = Seed::of(request).hash(&[]);
        let link = |block| {
            last = Seed::new(&[&last.to_le_bytes()]).hash(block);
            BlockHash::from(last)
        };
        blocks.take(self.max_blocks).map(link).collect()
    }

    async fn wait_for_replica(
        &self,
        prompt: &Arc<[BlockHash]>,
        candidates: &[Candidate<'_>],
    ) -> Result<Option<EndpointKey>, Error> {
        let (batch, position) = self.join(prompt, candidates)?;
        self.host.sleep(batch.closes_at.saturating_duration_since(self.host.now())).await;
        // The first to wake plans for all.
        let plan = batch.plan.get_or_init(|| {
            let prompts: Vec<_> = batch.prompts.lock().iter().map(Weak::upgrade).collect();
            let prompts: Vec<_> = prompts.iter().map(|it| it.as_deref().unwrap_or(&[])).collect();
            self.rules.plan(&prompts, batch.replicas.len())
        });
        Ok(plan.get(position).and_then(|&replica| batch.replicas.get(replica?)).copied())
    }

    /// Adds `prompt` to the open batch or a new one, and returns that and its position there.
    fn join(
        &self,
        prompt: &Arc<[BlockHash]>,
        candidates: &[Candidate<'_>],
    ) -> Result<(Arc<Batch>, usize), Error> {
        let mut open = self.open.lock();
        let now = self.host.now();
        let batch = open.upgrade().filter(|batch| now < batch.closes_at);
        let batch = batch.unwrap_or_else(|| Arc::new(Batch::new(now + self.window, candidates)));
        *open = Arc::downgrade(&batch);
        let mut prompts = batch.prompts.lock();
        let position = prompts.len();
        if position >= self.max_batch_size {
            return Err(
                format!("the window already has {position} requests; see maxBatchSize").into()
            );
        }
        prompts.push(Arc::downgrade(prompt));
        drop(prompts);
        Ok((batch, position))
    }
}

impl Batch {
    fn new(closes_at: Instant, candidates: &[Candidate<'_>]) -> Self {
        let mut pods: Vec<_> = candidates.iter().collect();
        pods.sort_by_key(|pod| (pod.running().unwrap_or(pod.load().requests), pod.endpoint().id()));
        let replicas = pods.iter().map(|pod| pod.endpoint().key()).collect();
        Self { closes_at, replicas, prompts: Mutex::default(), plan: OnceLock::new() }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use futures_util::future::join_all;
    use warmlane_testkit::{
        Harness, Pod, RequestBuilder, TestWorld, candidates, chat, request_with_prompt,
    };

    use super::*;

    const TYPE: &str = "burst-prefix-cache-producer";

    /// Sends each request at its millisecond. Returns when each went on, and the pod that it matched.
    async fn burst(
        parameters: &str,
        pods: &[Pod],
        requests: &[(u64, InferenceRequest)],
    ) -> Vec<(u128, Option<usize>)> {
        let world = TestWorld::new();
        let (host, pods) = (world.host(), candidates(pods));
        let mut harness = Harness::in_world(&world, TYPE, parameters);
        let (producer, start) = (harness.role::<dyn DataProducer>(), host.now());
        let send = async |(at, request): &(u64, InferenceRequest)| {
            host.sleep(Duration::from_millis(*at)).await;
            let mut state = RequestState::default();
            let _ = producer.produce(request, &mut state, &pods).await;
            ((host.now() - start).as_millis(), state)
        };
        let mut results = Vec::new();
        for ((ended, state), (_, request)) in
            join_all(requests.iter().map(send)).await.into_iter().zip(requests)
        {
            *harness.state() = state;
            // A second pick does not wait.
            producer.produce(request, harness.state(), &pods).now_or_never().unwrap().unwrap();
            let prefix = harness.produced::<PrefixMatch>().unwrap();
            results.push((ended, pods.iter().position(|pod| prefix.ratio(pod) >= 1.0)));
        }
        results
    }

    #[tokio::test(start_paused = true)]
    async fn equal_prompts_of_one_window_match_one_pod() {
        let requests = [(0, "a"), (10, "b"), (20, "a"), (30, "c"), (99, "b"), (101, "a")];
        assert_eq!(
            burst("", &Pod::many(2), &requests.map(|(at, text)| (at, chat(text)))).await,
            [
                (100, Some(0)),
                (100, Some(1)),
                (100, Some(0)),
                (100, None),
                (100, Some(1)),
                (201, None)
            ]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn the_least_busy_pod_goes_first_and_an_unknown_one_is_not_idle() {
        let pods = [Pod::new("a").load(9, 0), Pod::new("b").running(4), Pod::new("c").running(2)];
        let requests = [(0, chat("a")), (1, chat("a"))];
        let parameters = "{maxPerReplica: 1, windowDurationMs: 5, balanceBy: ''}";
        assert_eq!(burst(parameters, &pods, &requests).await, [(5, Some(2)), (5, Some(1))]);
    }

    #[tokio::test(start_paused = true)]
    async fn prompts_are_compared_up_to_the_limit_and_within_one_model() {
        let requests = [
            (0, request_with_prompt("same-one")),
            (1, request_with_prompt("same-two")),
            (2, request_with_prompt("same-one").with_model("other")),
        ];
        let parameters = "{blockSizeTokens: 1, maxPrefixTokensToMatch: 1}";
        let results = burst(parameters, &Pod::many(2), &requests).await;
        assert_eq!(results, [(100, Some(0)), (100, Some(0)), (100, None)]);
    }

    #[tokio::test(start_paused = true)]
    async fn no_request_waits_in_vain() {
        let mut dry_run = chat("a");
        dry_run.is_dry_run = true;
        let requests = [(0, dry_run), (1, request_with_prompt("")), (2, chat("a")), (3, chat("a"))];
        let results = burst("maxBatchSize: 1", &Pod::many(2), &requests).await;
        assert_eq!(results, [(0, None), (1, None), (102, None), (3, None)]);
        assert_eq!(burst("", &Pod::many(1), &[(0, chat("a"))]).await, [(0, None)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_cancelled_request_is_no_company_and_the_window_still_closes() {
        let (mut harness, pods, request) = (Harness::new(TYPE, ""), Pod::many(2), chat("a"));
        let (producer, pods) = (harness.role::<dyn DataProducer>(), candidates(&pods));
        let mut state = RequestState::default();
        let mut first = producer.produce(&request, &mut state, &pods);
        let mut second = producer.produce(&request, harness.state(), &pods);
        assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
        drop(first);
        second.await.unwrap();
        assert_eq!(harness.produced::<PrefixMatch>().unwrap().most_tokens(), 0);
        assert_eq!(producer.deadline(), Duration::from_millis(400));
    }

    #[test]
    fn refuses_parameters_out_of_range() {
        for (name, value, rule) in [
            ("windowDurationMs", 0, "must be from 1 to 10000"),
            ("windowDurationMs", 10_001, "must be from 1 to 10000"),
            ("blockSizeTokens", 0, "must be at least 1"),
            ("maxPrefixTokensToMatch", 63, "must be 0, or at least blockSizeTokens"),
            ("maxPerReplica", 0, "must be -1, or at least 1"),
            ("maxBatchSize", -2, "must be -1, or at least 1"),
        ] {
            assert_eq!(
                Harness::refusal(TYPE, &format!("{name}: {value}")),
                format!("{name}: {rule}")
            );
        }
    }
}
