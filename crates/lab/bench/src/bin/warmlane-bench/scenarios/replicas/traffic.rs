//! Endless chats, and what the pods make of them.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::{join_all, try_join_all};
use warmlane_sim::SimPod;
use warmlane_workload::{Conversation, Segment, Turn};

use crate::scenarios::live::client::Client;
use crate::scenarios::live::value;

pub(super) const USERS: u64 = 48;
pub(super) const TURNS: usize = 8;

pub(super) struct Traffic<'a> {
    pub(super) client: Client,
    pub(super) pods: &'a [SimPod],
    /// The chats that have broken off, each at one request.
    pub(super) failures: Cell<usize>,
}

/// What happened in some stretch of time.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub(super) requests: f64,
    pub(super) failures: usize,
    pub(super) hit_rate: f64,
    pub(super) mean_ttft_ms: f64,
}

impl Traffic<'_> {
    /// Has each user hold one chat after another, for ever.
    pub(super) async fn flow(&self) {
        let user = async |seed| {
            let mut rng = fastrand::Rng::with_seed(seed);
            // Users that started together would keep in step, and so would the hit rate.
            let mut turns = rng.usize(1..=TURNS);
            loop {
                if self.client.converse(&chat(&mut rng, turns), 1.0).await.is_err() {
                    self.failures.set(self.failures.get() + 1);
                }
                turns = TURNS;
            }
        };
        join_all((0..USERS).map(user)).await;
    }

    /// Watches for as long as `meanwhile` takes.
    pub(super) async fn watch<T>(
        &self,
        meanwhile: impl Future<Output = Result<T>>,
    ) -> Result<(Window, T)> {
        let (before, failures) = (self.totals().await?, self.failures.get());
        let output = meanwhile.await?;
        let after = self.totals().await?;
        let [hits, queries, seconds, requests] = std::array::from_fn(|at| after[at] - before[at]);
        let (hit_rate, mean_ttft_ms) = (hits / queries, 1e3 * seconds / requests);
        Ok((
            Window { requests, failures: self.failures.get() - failures, hit_rate, mean_ttft_ms },
            output,
        ))
    }

    async fn totals(&self) -> Result<Vec<f64>> {
        let pages =
            try_join_all(self.pods.iter().map(|pod| self.client.get(pod.address(), "/metrics")))
                .await?;
        let names = [
            "vllm:prefix_cache_hits_total",
            "vllm:prefix_cache_queries_total",
            "vllm:time_to_first_token_seconds_sum",
            "vllm:time_to_first_token_seconds_count",
        ];
        names.iter().map(|name| pages.iter().map(|page| value(page, name)).sum()).collect()
    }
}

/// It opens with a document of its own, and each turn adds a question to all that came before.
fn chat(rng: &mut fastrand::Rng, turns: usize) -> Conversation {
    let mut prompt = vec![Segment { id: rng.u64(..), tokens: 2000 }];
    let turn = |_| {
        prompt.push(Segment { id: rng.u64(..), tokens: 100 });
        let turn = Turn {
            think_time: Duration::from_millis(rng.u64(200..800)),
            prompt: prompt.clone(),
            answer: Segment { id: rng.u64(..), tokens: rng.u32(40..120) },
            is_streaming: true,
            asks_for_usage: true,
        };
        prompt.push(turn.answer);
        turn
    };
    Conversation { start: Duration::ZERO, turns: (0..turns).map(turn).collect() }
}
