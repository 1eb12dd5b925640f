//! A deterministic model of an inference engine. It has no clock and never sees text.

mod config;
mod job;
mod kv_cache;
mod sequence;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::time::Duration;

use config::duration_of;
pub use config::{EngineConfig, InvalidConfig};
pub use job::{Job, JobId};
pub use kv_cache::CacheEvent;
use kv_cache::KvCache;
use sequence::Sequence;

/// Continuous batching with chunked prefill over a paged prefix cache, scheduled as vLLM does.
///
/// The caller keeps the time, as a duration since any fixed moment. It calls [`Self::begin_step`],
/// lets the returned time pass, and calls [`Self::end_step`]. Jobs may be submitted and aborted at
/// any point. A step costs O(batch), plus O(1) for each block that it takes, fills or gives up.
#[derive(Debug)]
pub struct Engine {
    config: EngineConfig,
    cache: KvCache,
    /// Submitted, but not yet seen by the scheduler.
    arriving: VecDeque<Sequence>,
    waiting: VecDeque<Sequence>,
    /// Oldest first. Only the last can be in the middle of its prefill.
    running: Vec<Sequence>,
    events: Vec<(JobId, Event)>,
    counters: Counters,
    next_id: u64,
}

/// What a step did for a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// It generated its first token, having found this much of its prompt in the cache.
    FirstToken {
        /// The tokens found.
        cached_tokens: usize,
    },
    /// It generated a further token.
    Token,
    /// It left the engine. This follows its last token, in the same step.
    Finished,
}

/// Why a job can never run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// There is nothing to do.
    #[error("the prompt and the answer must each have at least one token")]
    Empty,
    /// It would not fit in the cache.
    #[error("the maximum context length is {limit} tokens, but prompt and answer need {tokens}")]
    TooLong {
        /// What it needs.
        tokens: usize,
        /// What there is.
        limit: usize,
    },
}

/// What an engine would show in its metrics.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stats {
    /// Jobs that the scheduler has seen and could not run.
    pub waiting: usize,
    /// Jobs in the batch.
    pub running: usize,
    /// The share of the KV cache that running jobs hold, from 0 to 1.
    pub kv_usage: f64,
    /// Its totals.
    pub counters: Counters,
}

/// Totals since the engine started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// The prompt tokens, cached or not, of jobs that reached their first token.
    pub prompt_tokens: usize,
    /// The tokens generated.
    pub generated_tokens: usize,
    /// The prompt tokens that were looked up in the cache. A preempted job counts once.
    pub queried_tokens: usize,
    /// Those of them that were found.
    pub cached_tokens: usize,
    /// How often a job was put back to make room.
    pub preemptions: usize,
}

/// The step that is being put together.
struct Batch {
    spare_tokens: usize,
    milliseconds: f64,
}

impl Engine {
    /// An idle engine with an empty cache.
    pub fn new(config: EngineConfig) -> Result<Self, InvalidConfig> {
        config.check()?;
        Ok(Self {
            cache: KvCache::new(config.kv_blocks),
            config,
            arriving: VecDeque::new(),
            waiting: VecDeque::new(),
            running: Vec::new(),
            events: Vec::new(),
            counters: Counters::default(),
            next_id: 0,
        })
    }

    /// Its size and speed.
    pub fn config(&self) -> &EngineConfig {
        &self.config
    }

    /// Accepts a job that arrives at `now`, unless it could not run even on its own.
    pub fn submit(&mut self, job: Job, now: Duration) -> Result<JobId, Refusal> {
        if job.prompt_tokens == 0 || job.output_tokens == 0 {
            return Err(Refusal::Empty);
        }
        let tokens = job.prompt_tokens.saturating_add(job.output_tokens);
        let limit = self.config.kv_tokens();
        if tokens > limit {
            return Err(Refusal::TooLong { tokens, limit });
        }
        let id = JobId(self.next_id);
        self.next_id += 1;
        let ready_at = now.saturating_add(duration_of(self.config.request_ms));
        self.arriving.push_back(Sequence::new(id, job, ready_at));
        Ok(id)
    }

    /// Drops a job, if it is still here, with no further event. What it computed stays cached.
    pub fn abort(&mut self, id: JobId) {
        if let Some(index) = self.running.iter().position(|sequence| sequence.id == id) {
            self.running.remove(index).stop(&mut self.cache);
        } else {
            self.waiting.retain(|sequence| sequence.id != id);
            self.arriving.retain(|sequence| sequence.id != id);
        }
    }

    /// Starts a step at `now` and returns how long it lasts, or `None` if there are no jobs.
    ///
    /// If every job is still on its way to the queue, the step only waits for the first.
    pub fn begin_step(&mut self, now: Duration) -> Option<Duration> {
        while let Some(sequence) = self.arriving.pop_front_if(|next| next.ready_at <= now) {
            self.waiting.push_back(sequence);
        }
        let mut batch =
            Batch { spare_tokens: self.config.max_batch_tokens, milliseconds: self.config.step_ms };
        self.continue_running(&mut batch);
        self.start_waiting(&mut batch);
        if self.running.is_empty() {
            return self.arriving.front().map(|next| next.ready_at.saturating_sub(now));
        }
        Some(duration_of(batch.milliseconds))
    }

    /// Ends the current step, and returns its events.
    pub fn end_step(&mut self) -> &[(JobId, Event)] {
        self.events.clear();
        self.running.retain_mut(|sequence| {
            if sequence.backlog() > 0 {
                return true;
            }
            let event = if sequence.generated == 0 {
                self.counters.prompt_tokens += sequence.job.prompt_tokens;
                Event::FirstToken { cached_tokens: sequence.cached_tokens.unwrap_or(0) }
            } else {
                Event::Token
            };
            self.events.push((sequence.id, event));
            self.counters.generated_tokens += 1;
            sequence.generated += 1;
            if sequence.generated < sequence.job.output_tokens {
                return true;
            }
            self.events.push((sequence.id, Event::Finished));
            sequence.stop(&mut self.cache);
            false
        });
        &self.events
    }

    /// What has changed in its cache since the last call. Nothing is recorded before the first.
    pub fn take_cache_events(&mut self) -> Vec<CacheEvent> {
        self.cache.events.replace(Vec::new()).unwrap_or_default()
    }

    /// What it would show in its metrics now.
    pub fn stats(&self) -> Stats {
        let held_blocks = self.config.kv_blocks - self.cache.free();
        Stats {
            waiting: self.waiting.len(),
            running: self.running.len(),
            kv_usage: held_blocks as f64 / self.config.kv_blocks as f64,
            counters: self.counters,
        }
    }

    /// Advances each running job. If the cache is full, the youngest job is preempted.
    fn continue_running(&mut self, batch: &mut Batch) {
        let mut index = 0;
        while let Some(sequence) = self.running.get_mut(index) {
            if sequence.grow(&mut self.cache, self.config.block_tokens) {
                batch.add(sequence, &mut self.cache, &self.config);
                index += 1;
            } else if let Some(mut youngest) = self.running.pop() {
                youngest.stop(&mut self.cache);
                self.waiting.push_front(youngest);
                self.counters.preemptions += 1;
            }
        }
    }

    /// Starts jobs in order of arrival. None overtakes one that does not fit.
    fn start_waiting(&mut self, batch: &mut Batch) {
        while batch.spare_tokens > 0
            && self.running.len() < self.config.max_sequences
            && let Some(next) = self.waiting.front_mut()
            && let Some(cached_tokens) = next.start(&mut self.cache, self.config.block_tokens)
        {
            if next.cached_tokens.is_none() {
                next.cached_tokens = Some(cached_tokens);
                self.counters.queried_tokens += next.job.prompt_tokens;
                self.counters.cached_tokens += cached_tokens;
            }
            batch.add(next, &mut self.cache, &self.config);
            self.running.extend(self.waiting.pop_front());
        }
    }
}

impl Batch {
    fn add(&mut self, sequence: &mut Sequence, cache: &mut KvCache, config: &EngineConfig) {
        let tokens = sequence.backlog().min(self.spare_tokens);
        self.spare_tokens -= tokens;
        self.milliseconds += sequence.compute(tokens, cache, config);
    }
}
