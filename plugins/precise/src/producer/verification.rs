//! Checks against later events that our tokens for a shape of request are those that engines store.
//!
//! They are not if `/tokenize` ignores a field, the tokenizer has another template, or only one of
//! the ranks behind a port publishes. A miss then means nothing, so the approximate index is used.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use warmlane_kv_events::{Caches, Knowledge};
use warmlane_plugin::{Api, EndpointKey, InferenceRequest};
use warmlane_prefix_cache::{BlockHash, Seed};

use super::namespace::Model;

/// A shape is verified while its score is above 0. A miss costs two hits, so one in three may miss.
const BEST_SCORE: i8 = 4;
const HIT: i8 = 1;
const MISS: i8 = -2;

/// How long the events of a request may lag behind its end.
const MAX_EVENT_LAG: Duration = Duration::from_secs(2);

const MAX_SHAPES: usize = 4096;
/// Bounds the memory of waiting checks, in blocks. Each chain counts for 16 more than its length.
const MAX_WAITING_BLOCKS: usize = 1 << 20;

/// The properties of a request that decide whether our tokens match the engine's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RequestShape {
    api: Api,
    name: Seed,
    model: Model,
    is_salted: bool,
    /// A digest of the request's fields, unless the tokens came from the engine's render endpoint.
    fields: Option<Seed>,
}

/// A request's chain on each of its picks. Once it is served, events should show it on one of them.
pub(super) struct Check {
    pub(super) shape: RequestShape,
    pub(super) chains: Vec<(EndpointKey, Vec<BlockHash>)>,
}

#[derive(Default)]
pub(super) struct Verifier {
    scores: HashMap<RequestShape, i8>,
    /// The checks that await events, each with its deadline.
    waiting: Vec<(Check, Instant)>,
    waiting_blocks: usize,
}

impl RequestShape {
    pub(super) fn new(request: &InferenceRequest, model: Model, fields: Option<Seed>) -> Self {
        let name = Seed::new(&[request.model.as_bytes()]);
        Self { api: request.api, name, model, is_salted: !request.cache_salt.is_empty(), fields }
    }

    fn first_score(self) -> i8 {
        if self.fields.is_none() && self.model != Model::Unknown { BEST_SCORE } else { 0 }
    }
}

impl Check {
    /// 90% is enough: the last blocks may differ, as at the start of the answer, and change no
    /// pick.
    fn is_confirmed(&self, caches: &Caches) -> bool {
        let index = caches.index();
        self.chains.iter().any(|(pod, chain)| 10 * index.held(*pod, chain) >= 9 * chain.len())
    }

    fn blocks(&self) -> usize {
        self.chains.iter().map(|(_, chain)| chain.len() + 16).sum()
    }
}

impl Verifier {
    pub(super) fn is_verified(&self, shape: RequestShape) -> bool {
        self.scores.get(&shape).copied().unwrap_or(shape.first_score()) > 0
    }

    /// Adds the check of a request that has just been served.
    pub(super) fn add(&mut self, check: Check, caches: &Caches, now: Instant) {
        let has_room = self.waiting_blocks + check.blocks() <= MAX_WAITING_BLOCKS;
        self.evaluate(check, if has_room { now + MAX_EVENT_LAG } else { now }, caches, now);
    }

    /// Evaluates the waiting checks again.
    pub(super) fn recheck(&mut self, caches: &Caches, now: Instant) {
        self.waiting_blocks = 0;
        for (check, deadline) in std::mem::take(&mut self.waiting) {
            self.evaluate(check, deadline, caches, now);
        }
    }

    fn evaluate(&mut self, check: Check, deadline: Instant, caches: &Caches, now: Instant) {
        let is_known = |(pod, _): &(_, _)| caches.knowledge(*pod, now) == Knowledge::Exact;
        if check.is_confirmed(caches) {
            self.score(check.shape, HIT);
        } else if now < deadline {
            self.waiting_blocks += check.blocks();
            self.waiting.push((check, deadline));
        } else if check.chains.iter().all(is_known) {
            self.score(check.shape, MISS);
        }
    }

    fn score(&mut self, shape: RequestShape, change: i8) {
        if self.scores.len() >= MAX_SHAPES && !self.scores.contains_key(&shape) {
            self.scores.clear();
        }
        let score = self.scores.entry(shape).or_insert(shape.first_score());
        *score = (*score + change).clamp(-BEST_SCORE, BEST_SCORE);
    }
}
