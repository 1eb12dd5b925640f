use std::collections::BTreeMap;

/// The metrics last scraped from a model server. `None` means that it has not reported the value.
///
/// ```
/// # use warmlane_types::*;
/// fn free_tokens(metrics: &EndpointMetrics) -> Option<f64> {
///     Some(metrics.cache_tokens? as f64 * (1.0 - metrics.kv_usage?))
/// }
///
/// let mut metrics = EndpointMetrics::default();
/// assert_eq!(free_tokens(&metrics), None);
/// (metrics.cache_tokens, metrics.kv_usage) = (Some(1000), Some(0.75));
/// assert_eq!(free_tokens(&metrics), Some(250.0));
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct EndpointMetrics {
    /// Requests queued in the engine.
    pub waiting: Option<u32>,
    /// Requests in the running batch.
    pub running: Option<u32>,
    /// The share of the KV cache that running requests hold, from 0 to 1.
    pub kv_usage: Option<f64>,
    /// How many tokens the prefix cache can hold.
    pub cache_tokens: Option<u64>,
    /// Its LoRA adapters.
    pub adapters: Option<Adapters>,
    /// The base model that it serves.
    pub model: Option<String>,
    /// When its process started. A change means a restart, and so an empty cache.
    pub start_time: Option<f64>,
    /// A counter of work done since the start, such as prompt tokens. A decrease means a restart.
    pub work_done: Option<f64>,
    /// A counter that rises with every step of the engine, such as generated tokens.
    pub progress: Option<f64>,
    /// Whether the engine has been put to sleep, and so serves nothing.
    pub is_asleep: bool,
    /// Further values that the profile asked for, by their key there.
    pub custom: BTreeMap<String, f64>,
}

/// The LoRA adapters of a model server.
///
/// ```
/// # use warmlane_types::*;
/// fn has_free_slot(adapters: &Adapters) -> bool {
///     adapters.running.len() + adapters.waiting.len() < adapters.slots
/// }
///
/// let mut adapters = Adapters::default();
/// (adapters.running, adapters.slots) = (vec!["sql".into()], 2);
/// assert!(has_free_slot(&adapters));
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Adapters {
    /// Adapters in the running batch.
    pub running: Vec<String>,
    /// Other adapters, which only queued requests need.
    pub waiting: Vec<String>,
    /// How many adapters can run at once.
    pub slots: usize,
}

/// What Warmlane itself has in flight on an endpoint. It is exact and never stale.
///
/// ```
/// # use warmlane_types::*;
/// let loads = [Load::new(1, 9000), Load::new(3, 200)];
/// let soonest_free = loads.iter().min_by_key(|load| load.tokens);
/// assert_eq!(soonest_free.map(|load| load.requests), Some(3));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Load {
    /// Requests picked and not yet ended.
    pub requests: u32,
    /// The tokens that those requests still count for. See [`TokenCost`].
    pub tokens: u64,
}

impl Load {
    /// A load of `requests` that have `tokens` booked.
    pub fn new(requests: u32, tokens: u64) -> Self {
        Self { requests, tokens }
    }
}

/// The tokens that one request adds to an endpoint's [`Load`], by when they are released.
///
/// ```
/// # use warmlane_types::*;
/// // 900 tokens to prefill, and an answer of about 100.
/// let cost = TokenCost::new(900, 100);
/// assert_eq!((cost.until_end, cost.total()), (100, 1000));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TokenCost {
    /// Released by the first chunk of the response, which shows that prefill is over.
    pub until_first_chunk: u64,
    /// Released when the request ends.
    pub until_end: u64,
}

impl TokenCost {
    /// A cost with both parts given.
    pub fn new(until_first_chunk: u64, until_end: u64) -> Self {
        Self { until_first_chunk, until_end }
    }

    /// Both parts together.
    pub fn total(self) -> u64 {
        self.until_first_chunk.saturating_add(self.until_end)
    }
}
