//! Whether the chains that we make of a form of request are those that the engines then store.
//!
//! They are not if `/tokenize` passes over a field, a tokenizer has another template, or events come from
//! only one of the ranks behind a port. A miss then means nothing, so the approximate index decides.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use warmlane_kv_events::{Caches, Knowledge};
use warmlane_plugin::{Api, EndpointKey, InferenceRequest};
use warmlane_prefix_cache::{BlockHash, Seed};

use super::namespace::Model;

/// A form is trusted while its score is above 0. A miss costs two hits, so a third may miss.
const BEST_SCORE: i8 = 4;
const HIT: i8 = 1;
const MISS: i8 = -2;

/// How long the events of a request may lag behind its end.
const LONGEST_LAG: Duration = Duration::from_secs(2);

const MAX_FORMS: usize = 4096;
/// What the trials that await events may hold, in blocks, of which each trial counts for 16 more.
const MAX_WAITING_BLOCKS: usize = 1 << 20;

/// Requests that differ only in what cannot decide whether their chains are right.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Form {
    api: Api,
    name: Seed,
    model: Model,
    is_salted: bool,
    /// The request's fields, if its tokens are not the engine's own.
    fields: Option<Seed>,
}

/// A request's chain on each of its picks. Once it is served, one of them should hold that.
pub(super) struct Trial {
    pub(super) form: Form,
    pub(super) chains: Vec<(EndpointKey, Vec<BlockHash>)>,
}

#[derive(Default)]
pub(super) struct Trust {
    scores: HashMap<Form, i8>,
    /// The trials that await events, each with its deadline.
    waiting: Vec<(Trial, Instant)>,
    waiting_blocks: usize,
}

impl Form {
    pub(super) fn new(request: &InferenceRequest, model: Model, fields: Option<Seed>) -> Self {
        let name = Seed::new(&[request.model.as_bytes()]);
        Self { api: request.api, name, model, is_salted: !request.cache_salt.is_empty(), fields }
    }

    fn first_score(self) -> i8 {
        if self.fields.is_none() && self.model != Model::Unknown { BEST_SCORE } else { 0 }
    }
}

impl Trial {
    /// The last blocks may differ, as with the opening of the answer, and change no pick.
    fn is_borne_out(&self, caches: &Caches) -> bool {
        let mirror = caches.mirror();
        self.chains.iter().any(|(pod, chain)| 10 * mirror.held(*pod, chain) >= 9 * chain.len())
    }

    fn blocks(&self) -> usize {
        self.chains.iter().map(|(_, chain)| chain.len() + 16).sum()
    }
}

impl Trust {
    pub(super) fn covers(&self, form: Form) -> bool {
        self.scores.get(&form).copied().unwrap_or(form.first_score()) > 0
    }

    /// Takes the trial of a request that has just been served.
    pub(super) fn hear(&mut self, trial: Trial, caches: &Caches, now: Instant) {
        let has_room = self.waiting_blocks + trial.blocks() <= MAX_WAITING_BLOCKS;
        self.judge(trial, if has_room { now + LONGEST_LAG } else { now }, caches, now);
    }

    /// Looks again at the trials that await events.
    pub(super) fn review(&mut self, caches: &Caches, now: Instant) {
        self.waiting_blocks = 0;
        for (trial, deadline) in std::mem::take(&mut self.waiting) {
            self.judge(trial, deadline, caches, now);
        }
    }

    fn judge(&mut self, trial: Trial, deadline: Instant, caches: &Caches, now: Instant) {
        let is_known = |(pod, _): &(_, _)| caches.knowledge(*pod, now) == Knowledge::Exact;
        if trial.is_borne_out(caches) {
            self.score(trial.form, HIT);
        } else if now < deadline {
            self.waiting_blocks += trial.blocks();
            self.waiting.push((trial, deadline));
        } else if trial.chains.iter().all(is_known) {
            self.score(trial.form, MISS);
        }
    }

    fn score(&mut self, form: Form, change: i8) {
        if self.scores.len() >= MAX_FORMS && !self.scores.contains_key(&form) {
            self.scores.clear();
        }
        let score = self.scores.entry(form).or_insert(form.first_score());
        *score = (*score + change).clamp(-BEST_SCORE, BEST_SCORE);
    }
}
