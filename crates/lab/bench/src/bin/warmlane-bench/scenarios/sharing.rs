//! What sharing state costs: three replicas that do, beside three that do not.

use std::time::Duration;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;
use warmlane_bench::{SHORT_METRICS_PAGE, Shape, Workload};

use crate::envoy_player::EnvoyPlayer;
use crate::latencies::Latencies;
use crate::load;
use crate::options::Options;
use crate::pods::Pods;
use crate::servers::{Launcher, Server, free_address};
use crate::table;

const REPLICAS: usize = 3;

struct ReplicaSet {
    replicas: Vec<Server>,
    players: Vec<EnvoyPlayer>,
    /// CPU milliseconds of all replicas for a request, in each round.
    cpu: Vec<f64>,
    requests: usize,
}

pub(crate) async fn run(options: &Options, launcher: &Launcher<'_>) -> Result<()> {
    table::start(
        &format!("{REPLICAS} replicas that take requests in turn, with 8 pods"),
        &[
            "Shape",
            "CPU ms a request, alone",
            "Sharing",
            "Times",
            "Valkey's CPU ms a request",
            "KB into Valkey",
            "KB out",
        ],
    );
    for shape in Shape::ALL {
        let (pods, store) =
            (Pods::start(8, SHORT_METRICS_PAGE, &[]).await?, launcher.valkey().await?);
        let (mut alone, mut sharing) = (
            ReplicaSet::start(launcher, &pods, None).await?,
            ReplicaSet::start(launcher, &pods, Some(&store)).await?,
        );
        let workload = Workload::new(shape);
        for set in [&mut alone, &mut sharing] {
            set.take_turn(&workload, options.turn() / 2).await?;
            (set.cpu, set.requests) = (Vec::new(), 0);
        }
        let mut spent = [0.0; 3];
        for _ in 0..options.rounds {
            alone.take_turn(&workload, options.turn()).await?;
            let before = totals(&store)?;
            sharing.take_turn(&workload, options.turn()).await?;
            for ((spent, after), before) in spent.iter_mut().zip(totals(&store)?).zip(before) {
                *spent += after - before;
            }
        }
        let [cpu, into, out] = spent.map(|total| total / sharing.requests as f64);
        table::row(&[
            &shape.name,
            &format!("{:.3}", table::median(alone.cpu.iter().copied())),
            &format!("{:.3}", table::median(sharing.cpu.iter().copied())),
            &table::ratio(&sharing.cpu, &alone.cpu),
            &format!("{cpu:.3}"),
            &format!("{into:.2}"),
            &format!("{out:.2}"),
        ]);
    }
    Ok(())
}

/// The milliseconds of CPU that `store` has used, and the kilobytes that it has read and written.
fn totals(store: &Server) -> Result<[f64; 3]> {
    let mut connection = redis::Client::open(format!("redis://{}", store.address))?;
    let info: redis::InfoDict = redis::cmd("INFO").query(&mut connection)?;
    let figure =
        |name| info.get::<f64>(name).with_context(|| format!("the store does not tell {name}"));
    let cpu = figure("used_cpu_sys")? + figure("used_cpu_user")?;
    Ok([cpu * 1e3, figure("total_net_input_bytes")? / 1e3, figure("total_net_output_bytes")? / 1e3])
}

impl ReplicaSet {
    async fn start(launcher: &Launcher<'_>, pods: &Pods, store: Option<&Server>) -> Result<Self> {
        let mut replicas = Vec::new();
        for _ in 0..REPLICAS {
            replicas.push(launcher.replica(free_address()?, pods.addresses(), store, &[]).await?);
        }
        let players =
            try_join_all(replicas.iter().map(|it| EnvoyPlayer::connect(it.address))).await?;
        Ok(Self { replicas, players, cpu: Vec::new(), requests: 0 })
    }

    async fn take_turn(&mut self, workload: &Workload, length: Duration) -> Result<()> {
        let cpu_time =
            || self.replicas.iter().map(|it| it.process.cpu_time()).sum::<Result<Duration>>();
        let before = cpu_time()?;
        let play = async |number: usize, latencies: &mut Latencies| {
            self.players[number % REPLICAS]
                .play(workload.next_request(), workload.events(), None, latencies)
                .await
        };
        let requests = load::keep_busy(workload, length, play).await?.requests.len();
        self.cpu.push(cpu_time()?.saturating_sub(before).as_secs_f64() * 1e3 / requests as f64);
        self.requests += requests;
        Ok(())
    }
}
