//! Gives servers turns under the same load, so that changes in the machine's speed affect all alike.

use std::fmt::Display;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::sleep;
use warmlane_bench::{Shape, Workload};

use crate::envoy_player::EnvoyPlayer;
use crate::http_client::HttpClient;
use crate::latencies::Latencies;
use crate::options::Options;
use crate::pods::EVENT_GAP;
use crate::servers::Server;
use crate::table;

/// How long past its turn a server may take to answer.
const TURN_TIMEOUT: Duration = Duration::from_mins(2);

const WARM_UP: Duration = Duration::from_secs(1);

const LARGE_PROMPT_INTERVAL: Duration = Duration::from_millis(100);

/// What is measured in each turn.
const FIGURES: [&str; 6] =
    ["CPU ms a request", "Request p50 ms", "p99", "Event p50 ms", "p99", "Peak MiB"];

/// The traffic of a turn.
pub(crate) struct Load {
    pub(crate) workload: Workload,
    /// A request that also arrives at a fixed rate. The figures for a request are then its own, and those
    /// for an event are the other streams'.
    large_prompt: Option<Bytes>,
}

/// A server, and the way that load reaches it.
pub(crate) struct Target {
    pub(crate) server: Server,
    pub(crate) client: Client,
}

pub(crate) enum Client {
    ExtProc(EnvoyPlayer),
    Http(Box<HttpClient>),
}

impl Load {
    pub(crate) fn of(shape: Shape) -> Self {
        Self { workload: Workload::new(shape), large_prompt: None }
    }

    /// Each shape alone, and then a few chats while prompts of 10 MB arrive.
    pub(crate) fn all() -> impl Iterator<Item = Self> {
        let large = Workload::new(Shape { prompt_bytes: 10_000_000, ..Shape::PROMPT });
        Shape::ALL.map(Self::of).into_iter().chain([Self {
            workload: Workload::new(Shape { name: "mixed", streams: 8, ..Shape::CHAT }),
            large_prompt: Some(large.next_request()),
        }])
    }

    /// Plays for `length`, and lets the last requests finish.
    async fn play(&self, client: &Client, length: Duration) -> Result<Latencies> {
        let (workload, events) = (&self.workload, self.workload.events());
        // Streams that sent as fast as they could would bury the delayed events among the quick ones.
        let gap = self.large_prompt.as_ref().map(|_| EVENT_GAP);
        let streams = keep_busy(workload, length, async |_, latencies| {
            client.play(workload.next_request(), events, gap, latencies).await
        });
        let Some(body) = &self.large_prompt else { return streams.await };
        let starts = (0..).map(|number| LARGE_PROMPT_INTERVAL * number);
        let large = starts.take_while(|&start| start < length).map(async |start| {
            sleep(start).await;
            let mut latencies = Latencies::default();
            client.play(body.clone(), events, gap, &mut latencies).await?;
            anyhow::Ok(latencies.requests)
        });
        let (streams, large) = tokio::try_join!(streams, try_join_all(large))?;
        Ok(Latencies { requests: large.concat(), events: streams.events })
    }
}

pub(crate) fn start_table(title: &str) {
    table::start(title, &[&["Shape", "Server"][..], &FIGURES].concat());
}

/// Prints each target's figures, and then the last one's divided by each other's.
pub(crate) async fn compare(options: &Options, load: &Load, targets: &[Target]) -> Result<()> {
    compare_each(options, targets.iter().map(|target| (load, target))).await
}

/// As [`compare`], with a load of its own for each target.
pub(crate) async fn compare_each(
    options: &Options,
    sides: impl Iterator<Item = (&Load, &Target)>,
) -> Result<()> {
    let mut sides: Vec<_> = sides.map(|side| (side, FIGURES.map(|_| Vec::new()))).collect();
    for ((load, target), _) in &sides {
        target.take_turn(load, WARM_UP).await?;
    }
    for _ in 0..options.rounds {
        for ((load, target), figures) in &mut sides {
            let turn = target.take_turn(load, options.turn()).await?;
            figures.iter_mut().zip(turn).for_each(|(rounds, value)| rounds.push(value));
        }
    }

    let (((load, last_target), last), others) = sides.split_last().context("there is no server")?;
    let row = |name: &dyn Display, cells: Vec<String>| {
        table::row(&[&load.workload.shape().name, name, &cells.join(" | ")]);
    };
    for ((_, target), figures) in &sides {
        let median = |rounds: &Vec<f64>| format!("{:.3}", table::median(rounds.iter().copied()));
        row(&target.server.name, figures.iter().map(median).collect());
    }
    for ((_, target), figures) in others {
        let ratios = last.iter().zip(figures).map(|(last, other)| table::ratio(last, other));
        row(&format!("{} / {}", last_target.server.name, target.server.name), ratios.collect());
    }
    Ok(())
}

impl Target {
    pub(crate) async fn over_ext_proc(server: Server) -> Result<Self> {
        Ok(Self { client: Client::ExtProc(EnvoyPlayer::connect(server.address).await?), server })
    }

    async fn take_turn(&self, load: &Load, length: Duration) -> Result<[f64; FIGURES.len()]> {
        let Server { name, process, .. } = &self.server;
        let cpu_before = process.cpu_time()?;
        let Latencies { requests, events } = (load.play(&self.client, length).await)
            .with_context(|| format!("{name} failed on {}", load.workload.shape().name))?;
        let cpu = process.cpu_time()?.saturating_sub(cpu_before);
        let milliseconds = |seconds: &[f64], share| table::quantile(seconds.to_vec(), share) * 1e3;
        Ok([
            cpu.as_secs_f64() * 1e3 / requests.len() as f64,
            milliseconds(&requests, 0.5),
            milliseconds(&requests, 0.99),
            milliseconds(&events, 0.5),
            milliseconds(&events, 0.99),
            process.peak_bytes()? as f64 / f64::from(1 << 20),
        ])
    }
}

/// Has each of the shape's streams `play` one request after another for `length`. They are numbered.
pub(crate) async fn keep_busy(
    workload: &Workload,
    length: Duration,
    play: impl AsyncFn(usize, &mut Latencies) -> Result<()>,
) -> Result<Latencies> {
    let (start, play) = (Instant::now(), &play);
    let stream = |mut number| async move {
        let mut latencies = Latencies::default();
        while start.elapsed() < length {
            play(number, &mut latencies).await?;
            number += 1;
        }
        anyhow::Ok(latencies)
    };
    let streams: FuturesUnordered<_> = (0..workload.shape().streams).map(stream).collect();
    let mut all = Latencies::default();
    for result in tokio::time::timeout(length + TURN_TIMEOUT, streams.collect::<Vec<_>>()).await? {
        all.append(result?);
    }
    Ok(all)
}

impl Client {
    /// Plays one request and its answer. Over HTTP the pods set the `gap` between events.
    pub(crate) async fn play(
        &self,
        body: Bytes,
        events: &[Bytes],
        gap: Option<Duration>,
        latencies: &mut Latencies,
    ) -> Result<()> {
        match self {
            Self::ExtProc(player) => player.play(body, events, gap, latencies).await,
            Self::Http(client) => client.play(body, events, latencies).await,
        }
    }
}
