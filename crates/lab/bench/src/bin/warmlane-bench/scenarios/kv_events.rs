//! Decoding and applying the KV events of a set whose caches are full.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use warmlane_kv_events::{Batch, Caches, Tiers};
use warmlane_plugin::{Endpoint, EndpointId, EndpointKey, Labels};
use warmlane_sim::engine::CacheEvent;
use warmlane_sim::kv_events::{Batcher, Encoding};

use crate::options::Options;
use crate::table;

const PODS: u16 = 100;
const BLOCK_TOKENS: usize = 16;
const CACHE_BLOCKS: usize = 30_000;
const PROMPT_BLOCKS: usize = 250;
const PROMPTS_IN_A_ROUND: usize = 10;

pub(crate) fn run(options: &Options) -> Result<()> {
    table::start(
        &format!(
            "KV events on one core: {PODS} full caches of {CACHE_BLOCKS} blocks of {BLOCK_TOKENS} tokens"
        ),
        &["Encoding", "Blocks in a batch", "Million blocks a second"],
    );
    for (encoding, step) in
        [(Encoding::Maps, 1), (Encoding::Maps, PROMPT_BLOCKS), (Encoding::Arrays, 1)]
    {
        let tiers = Tiers::new([("gpu".to_owned(), 1.0)]).context("too many tiers")?;
        let mut caches = Caches::new(tiers, usize::MAX);
        let mut engines: Vec<_> = (1..=PODS).map(|port| Engine::new(port, encoding)).collect();
        for engine in &engines {
            caches.add(engine.key);
        }
        let mut round = |prompts: usize, step| {
            let batches: Vec<Vec<_>> = engines
                .iter_mut()
                .map(|engine| (0..prompts).flat_map(|_| engine.serve(step)).collect())
                .collect();
            let (start, mut blocks) = (Instant::now(), 0);
            // The pods take turns, as they would on the wire, so none finds its own blocks in the CPU's cache.
            for turn in 0..batches[0].len() {
                for (engine, batches) in engines.iter().zip(&batches) {
                    let sequence = caches.next_sequence(engine.key);
                    let stats = caches.apply(engine.key, sequence, &Batch::decode(&batches[turn])?);
                    ensure!(
                        stats.unknown_stores + stats.unknown_removals == 0,
                        "an event was skipped"
                    );
                    blocks += stats.stored + stats.removed;
                }
            }
            Ok(blocks as f64 / start.elapsed().as_secs_f64() / 1e6)
        };
        round(CACHE_BLOCKS / PROMPT_BLOCKS, PROMPT_BLOCKS)?;
        let rates = (0..options.rounds).map(|_| round(PROMPTS_IN_A_ROUND, step));
        let rate = table::median(rates.collect::<Result<Vec<_>>>()?);
        let blocks = format!("{step} stored, {step} removed");
        table::row(&[&format!("{encoding:?}"), &blocks, &format!("{rate:.2}")]);
    }
    Ok(())
}

/// Serves prompts that share nothing, and evicts the oldest from its tail.
struct Engine {
    key: EndpointKey,
    batcher: Batcher,
    held: VecDeque<Vec<u64>>,
}

impl Engine {
    fn new(port: u16, encoding: Encoding) -> Self {
        let address = ([127, 0, 0, 1], port).into();
        let key = Endpoint::new(EndpointId::new("bench", "pod"), address, Labels::new()).key();
        Self { key, batcher: Batcher::new(address, "model", encoding), held: VecDeque::new() }
    }

    /// The batches of one more prompt, each of which stores `step` blocks.
    fn serve(&mut self, step: usize) -> Vec<Bytes> {
        let is_full = self.held.len() == CACHE_BLOCKS / PROMPT_BLOCKS;
        let mut victims = self.held.pop_front_if(|_| is_full).unwrap_or_default();
        let prompt: Vec<_> = (0..PROMPT_BLOCKS).map(|_| fastrand::u64(..)).collect();
        let batch = |start: usize| {
            let removed = (0..step).map_while(|_| victims.pop()).collect();
            let stored = CacheEvent::Stored {
                hashes: prompt[start..][..step].to_vec(),
                parent: prompt[..start].last().copied(),
                token_ids: (0..step * BLOCK_TOKENS).map(|_| fastrand::u32(..128_000)).collect(),
                salt: String::new(),
            };
            let events = [CacheEvent::Removed { hashes: removed }, stored];
            self.batcher.message(Duration::ZERO, &events).swap_remove(2)
        };
        let batches = (0..PROMPT_BLOCKS).step_by(step).map(batch).collect();
        self.held.push_back(prompt);
        batches
    }
}
