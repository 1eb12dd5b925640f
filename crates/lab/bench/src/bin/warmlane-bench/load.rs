//! Gives servers turns under the same load, so that the machine's moods fall on all alike.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use warmlane_bench::Workload;

use crate::Options;
use crate::envoy_player::EnvoyPlayer;
use crate::http_client::HttpClient;
use crate::servers::Server;
use crate::table;

/// How long past its turn a server may take to answer.
const PATIENCE: Duration = Duration::from_mins(2);

/// A server, and the way that load reaches it.
pub(crate) struct Contender {
    pub(crate) server: Server,
    pub(crate) client: Client,
}

pub(crate) enum Client {
    ExtProc(EnvoyPlayer),
    Http(Box<HttpClient>),
}

/// Round trips, in seconds.
#[derive(Default)]
pub(crate) struct Latencies {
    pub(crate) requests: Vec<f64>,
    pub(crate) events: Vec<f64>,
}

/// What one contender did over all rounds.
#[derive(Default)]
pub(crate) struct Record {
    /// CPU milliseconds a request, for each round.
    pub(crate) cpu: Vec<f64>,
    pub(crate) latencies: Latencies,
}

/// One record for each contender. Each first has a turn that does not count.
pub(crate) async fn compare(
    options: &Options,
    workload: &Workload,
    contenders: &[Contender],
) -> Result<Vec<Record>> {
    let mut records = Vec::new();
    for contender in contenders {
        contender.take_turn(workload, options.turn() / 2, &mut Record::default()).await?;
        records.push(Record::default());
    }
    for _ in 0..options.rounds {
        for (contender, record) in contenders.iter().zip(&mut records) {
            contender.take_turn(workload, options.turn(), record).await?;
        }
    }
    Ok(records)
}

impl Contender {
    pub(crate) async fn over_ext_proc(server: Server) -> Result<Self> {
        Ok(Self { client: Client::ExtProc(EnvoyPlayer::connect(server.address).await?), server })
    }

    /// Keeps the shape's streams busy for `length`, and lets the last requests finish.
    pub(crate) async fn take_turn(
        &self,
        workload: &Workload,
        length: Duration,
        record: &mut Record,
    ) -> Result<()> {
        let cpu_before = self.server.process.cpu_time()?;
        let play = async |_, latencies: &mut Latencies| self.client.play(workload, latencies).await;
        let latencies = keep_busy(workload, length, play).await;
        let cpu = self.server.process.cpu_time()?.saturating_sub(cpu_before);

        let latencies = latencies.with_context(|| {
            format!("{} failed on the {} shape", self.server.name, workload.shape().name)
        })?;
        record.cpu.push(cpu.as_secs_f64() * 1e3 / latencies.requests.len() as f64);
        record.latencies.append(latencies);
        Ok(())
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
    for result in tokio::time::timeout(length + PATIENCE, streams.collect::<Vec<_>>()).await? {
        all.append(result?);
    }
    Ok(all)
}

impl Latencies {
    fn append(&mut self, mut more: Self) {
        self.requests.append(&mut more.requests);
        self.events.append(&mut more.events);
    }
}

impl Client {
    pub(crate) async fn play(&self, workload: &Workload, latencies: &mut Latencies) -> Result<()> {
        match self {
            Self::ExtProc(player) => player.play(workload, latencies).await,
            Self::Http(client) => client.play(workload, latencies).await,
        }
    }
}

/// The median and the 99th percentile of `seconds`, in milliseconds.
pub(crate) fn spread(seconds: &[f64]) -> String {
    let milliseconds = |share| table::quantile(seconds.iter().copied(), share) * 1e3;
    format!("{:.2} / {:.2}", milliseconds(0.5), milliseconds(0.99))
}
