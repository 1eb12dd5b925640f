use std::collections::BTreeMap;

use super::*;

/// Blocks of 4 tokens, and round costs: 10 ms a step, 1 ms a prefilled token, 2 ms a decoded one.
fn small(kv_blocks: usize) -> EngineConfig {
    EngineConfig {
        block_tokens: 4,
        kv_blocks,
        max_batch_tokens: 64,
        max_sequences: 8,
        request_ms: 0.0,
        step_ms: 10.0,
        prefill_token_ms: 1.0,
        prefill_attention_ms: 0.0,
        decode_token_ms: 2.0,
        decode_attention_ms: 0.0,
    }
}

/// Drives an engine in virtual time, and notes what becomes of each job.
struct Run {
    engine: Engine,
    now: Duration,
    records: BTreeMap<JobId, Record>,
}

#[derive(Debug, Default, PartialEq)]
struct Record {
    cached_tokens: usize,
    token_times_ms: Vec<u128>,
    finished: bool,
}

impl Run {
    fn new(config: EngineConfig) -> Self {
        Self { engine: Engine::new(config).unwrap(), now: Duration::ZERO, records: BTreeMap::new() }
    }

    /// Jobs with the same `text` are prefixes of one another.
    fn submit(&mut self, text: u64, prompt_tokens: usize, output_tokens: usize) -> JobId {
        let blocks = (prompt_tokens + output_tokens) / self.engine.config.block_tokens;
        let block_hashes = (text << 32..).take(blocks).collect();
        let job = Job { prompt_tokens, output_tokens, block_hashes, ..Job::default() };
        let id = self.engine.submit(job, self.now).unwrap();
        self.records.insert(id, Record::default());
        id
    }

    fn step(&mut self) -> bool {
        let Some(duration) = self.engine.begin_step(self.now) else { return false };
        self.now += duration;
        self.end_step();
        true
    }

    fn end_step(&mut self) {
        for (id, event) in self.engine.end_step() {
            let record = self.records.get_mut(id).unwrap();
            assert!(!record.finished);
            let is_first = matches!(event, Event::FirstToken { .. });
            assert_eq!(is_first, record.token_times_ms.is_empty());
            match *event {
                Event::FirstToken { cached_tokens } => record.cached_tokens = cached_tokens,
                Event::Token => {}
                Event::Finished => record.finished = true,
            }
            if !record.finished {
                record.token_times_ms.push(self.now.as_millis());
            }
        }
    }

    fn drain(&mut self) {
        while self.step() {}
    }

    /// Runs a job to its end, and returns its cached tokens.
    fn serve(&mut self, text: u64, prompt_tokens: usize, output_tokens: usize) -> usize {
        let id = self.submit(text, prompt_tokens, output_tokens);
        self.drain();
        self.records[&id].cached_tokens
    }

    fn times(&self, id: JobId) -> &[u128] {
        &self.records[&id].token_times_ms
    }
}

#[test]
fn a_lone_job_pays_for_its_arrival_its_prefill_and_each_decode() {
    let mut run = Run::new(EngineConfig { request_ms: 5.0, ..small(100) });
    let id = run.submit(1, 20, 3);
    run.drain();
    assert_eq!(run.times(id), [35, 47, 59]);
    let counters = Counters {
        prompt_tokens: 20,
        generated_tokens: 3,
        queried_tokens: 20,
        ..Counters::default()
    };
    assert_eq!(run.engine.stats(), Stats { counters, ..Stats::default() });
}

#[test]
fn a_long_prefill_is_chunked_and_slows_a_running_decode() {
    let mut run = Run::new(small(100));
    let decoding = run.submit(1, 10, 4);
    run.step();
    let long = run.submit(2, 100, 1);
    run.drain();
    // Chunks of 63 and 37 tokens share their steps with the decode.
    assert_eq!(run.times(decoding), [20, 95, 144, 156]);
    assert_eq!(run.times(long), [144]);
}

#[test]
fn context_makes_prefill_and_decode_dearer_even_when_it_is_cached() {
    let config = EngineConfig { prefill_attention_ms: 0.25, decode_attention_ms: 1.0, ..small(99) };
    let mut run = Run::new(config);
    run.serve(1, 8, 1);
    assert_eq!(run.now.as_millis(), 10 + 8 + 16);
    let id = run.submit(1, 12, 2);
    run.drain();
    assert_eq!(run.times(id), [34 + (10 + 4 + 20), 68 + (10 + 2 + 13)]);
}

#[test]
fn generated_blocks_are_cached_except_for_the_last_token() {
    let mut run = Run::new(small(100));
    assert_eq!(run.serve(1, 10, 10), 0);
    assert_eq!(run.serve(1, 30, 1), 16);
}

#[test]
fn a_wholly_cached_prompt_still_computes_its_last_block() {
    let mut run = Run::new(small(100));
    run.serve(1, 16, 1);
    assert_eq!(run.serve(1, 16, 1), 12);
}

#[test]
fn running_jobs_share_a_prefix_from_the_step_that_prefills_it() {
    let mut run = Run::new(small(8));
    run.submit(1, 21, 2);
    let second = run.submit(1, 22, 2);
    run.step();
    assert_eq!(run.records[&second].cached_tokens, 20);
    assert_eq!(run.times(second), [10 + 21 + 2]);
    assert_eq!(run.engine.cache.free(), 1);
}

#[test]
fn eviction_takes_the_tail_of_the_least_recently_used() {
    let mut run = Run::new(small(9));
    run.serve(1, 16, 1);
    run.serve(2, 16, 1);
    assert_eq!(run.serve(1, 17, 1), 16);
    // One blank block, and two of text 2.
    run.serve(3, 11, 1);
    assert_eq!(run.serve(1, 17, 1), 16);
    assert_eq!(run.serve(2, 17, 1), 8);
}

#[test]
fn blocks_without_a_hash_are_not_reused() {
    let mut run = Run::new(small(100));
    let job =
        Job { prompt_tokens: 20, output_tokens: 20, block_hashes: vec![1 << 32], ..Job::default() };
    let id = run.engine.submit(job, run.now).unwrap();
    run.records.insert(id, Record::default());
    run.drain();
    assert_eq!(run.serve(1, 40, 1), 4);
}

#[test]
fn a_full_cache_queues_jobs_in_order() {
    let mut run = Run::new(small(8));
    let jobs = [run.submit(1, 21, 2), run.submit(2, 20, 1), run.submit(3, 2, 1)];
    run.step();
    let stats = run.engine.stats();
    assert_eq!((stats.running, stats.waiting, stats.kv_usage), (1, 2, 0.75));
    run.drain();
    assert_eq!(jobs.map(|id| run.times(id)[0]), [31, 75, 75]);
}

#[test]
fn no_more_than_the_most_sequences_run() {
    let mut run = Run::new(EngineConfig { max_sequences: 2, ..small(100) });
    let jobs = [1, 2, 3].map(|text| run.submit(text, 1, 2));
    run.drain();
    assert_eq!(jobs.map(|id| run.times(id)[0]), [12, 12, 37]);
}

#[test]
fn the_youngest_job_is_preempted_and_recomputes_what_was_evicted() {
    let mut run = Run::new(small(4));
    let (old, young) = (run.submit(1, 8, 3), run.submit(2, 8, 3));
    run.drain();
    assert_eq!(run.times(old), [26, 38, 50]);
    // It lost one block of its prompt, and prefills that with its first token.
    assert_eq!(run.times(young), [26, 50 + 10 + 5, 77]);
    let counters = run.engine.stats().counters;
    assert_eq!((counters.preemptions, counters.queried_tokens, counters.cached_tokens), (1, 16, 0));
}

#[test]
fn an_aborted_job_falls_silent_and_leaves_only_what_it_computed() {
    let mut run = Run::new(small(100));
    let (running, waiting) = (run.submit(1, 100, 5), run.submit(2, 8, 5));
    run.engine.begin_step(run.now);
    let arriving = run.submit(3, 8, 5);
    for id in [running, waiting, arriving] {
        run.engine.abort(id);
    }
    assert_eq!(run.engine.end_step(), []);
    assert!(!run.step());
    assert_eq!(run.engine.cache.free(), 100);
    assert_eq!(run.serve(1, 100, 1), 64);
}

#[test]
fn a_job_that_can_never_run_is_refused() {
    let mut run = Run::new(small(4));
    let mut refusal = |prompt_tokens, output_tokens| {
        let job = Job { prompt_tokens, output_tokens, ..Job::default() };
        run.engine.submit(job, Duration::ZERO).unwrap_err()
    };
    assert_eq!(refusal(10, 7), Refusal::TooLong { tokens: 17, limit: 16 });
    assert_eq!(refusal(0, 1), Refusal::Empty);
    assert_eq!(refusal(1, 0), Refusal::Empty);
    let largest = run.submit(1, 10, 6);
    run.drain();
    assert!(run.records[&largest].finished);
}

/// Overloads a small engine with jobs that share prefixes, and aborts some in mid-step.
fn churn(seed: u64) -> Run {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut run = Run::new(EngineConfig { max_batch_tokens: rng.usize(1..40), ..small(20) });
    let mut expected_tokens = BTreeMap::new();
    for _ in 0..100 {
        let output_tokens = rng.usize(1..40);
        let id = run.submit(rng.u64(..6), rng.usize(1..40), output_tokens);
        expected_tokens.insert(id, output_tokens);
        for _ in 0..rng.usize(..20) {
            run.now += run.engine.begin_step(run.now).unwrap_or_default();
            if rng.usize(..30) == 0 {
                let victim = JobId(id.0.saturating_sub(rng.u64(..10)));
                run.engine.abort(victim);
                expected_tokens.remove(&victim);
            }
            run.end_step();
        }
    }
    run.drain();
    for (id, tokens) in expected_tokens {
        assert!(run.records[&id].finished, "seed {seed}");
        assert_eq!(run.times(id).len(), tokens, "seed {seed}");
    }
    run
}

#[test]
fn under_churn_every_job_ends_no_block_leaks_and_a_seed_repeats() {
    let mut preemptions = 0;
    for seed in 0..40 {
        let run = churn(seed);
        assert_eq!(run.engine.cache.free(), 20, "seed {seed}");
        assert_eq!(run.records, churn(seed).records, "seed {seed}");
        preemptions += run.engine.stats().counters.preemptions;
    }
    assert!(preemptions > 100, "only {preemptions} preemptions");
}
