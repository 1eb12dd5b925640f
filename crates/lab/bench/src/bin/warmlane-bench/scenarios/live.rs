//! One workload twice: in real time behind a real Envoy, and in the replay that `simulate` runs.

pub(super) mod client;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use warmlane_bench::PROFILES;
use warmlane_replay::{Fleet, Replay};
use warmlane_sim::{PodConfig, SimPod};
use warmlane_workload::{Conversation, Generator, Workload};

use self::client::Client;
use crate::servers::{Front, Launcher};
use crate::table;

const AGENTS: usize = 60;
/// Agents are cut short, so that the longest does not make the run long.
const MAX_TURNS: usize = 8;
const SPEED: f64 = 1.5;
const SEED: u64 = 1;
const PODS: u16 = 4;
/// So few that what a pod evicts, and so where a request goes, decides the hit rate.
/// With fewer the pods fall behind, and then chance alone moves the hit rate by 3 points.
const KV_BLOCKS: usize = 10_000;
const MAX_HIT_RATE_GAP: f64 = 0.03;

/// What the pods say of a live run.
struct Measured {
    hit_rate: f64,
    mean_ttft_ms: f64,
}

pub(crate) async fn run(launcher: &Launcher<'_>) -> Result<()> {
    let (workload, mut fleet) = (workload(), Fleet::default());
    fleet.pods = PODS;
    fleet.engine.kv_blocks = KV_BLOCKS;
    table::start(
        &format!(
            "Live behind a real Envoy, and simulated: {} requests of agents, {PODS} pods that cache {} tokens each",
            workload.requests(),
            KV_BLOCKS * fleet.engine.block_tokens
        ),
        &["Profile", "Hit rate, live", "Simulated", "Ceiling", "Mean TTFT ms, live", "Simulated"],
    );
    let mut widest_gap: f64 = 0.0;
    for (name, profile) in PROFILES {
        let replay = Replay {
            workload: &workload,
            fleet: &fleet,
            profile_name: name,
            profile: profile.as_bytes(),
            speed: SPEED,
            seed: SEED,
        };
        let simulated = replay.run(|| ())?;
        let live = play(launcher, (name, profile), &workload, &fleet).await?;
        table::row(&[
            &name,
            &format!("{:.3}", live.hit_rate),
            &format!("{:.3}", simulated.hit_rate()),
            &format!("{:.3}", simulated.ceiling),
            &format!("{:.0}", live.mean_ttft_ms),
            &format!("{:.0}", simulated.ttft_ms().mean),
        ]);
        widest_gap = widest_gap.max((live.hit_rate - simulated.hit_rate()).abs());
    }
    ensure!(
        widest_gap <= MAX_HIT_RATE_GAP,
        "the live and simulated hit rates differ by {widest_gap:.3}, over {MAX_HIT_RATE_GAP}"
    );
    Ok(())
}

fn workload() -> Workload {
    let shorten = |Conversation { start, turns }: &Conversation| Conversation {
        start: *start,
        turns: turns.iter().take(MAX_TURNS).cloned().collect(),
    };
    let agents = Generator::Agents.generate(AGENTS, SEED);
    Workload::new(agents.conversations().iter().map(shorten).collect())
}

async fn play(
    launcher: &Launcher<'_>,
    (name, profile): (&str, &str),
    workload: &Workload,
    fleet: &Fleet,
) -> Result<Measured> {
    let config = PodConfig { engine: fleet.engine.clone(), ..PodConfig::default() };
    let pods = try_join_all((0..fleet.pods).map(|_| SimPod::start(config.clone()))).await?;
    let picker = launcher
        .warmlane(launcher.program(name), profile, pods.iter().map(SimPod::address), Front::ExtProc)
        .await?;
    let envoy = launcher.envoy(&picker).await?;
    let client = Client::connect(envoy.address).await?;
    let conversations = workload.conversations().iter();
    try_join_all(conversations.map(|conversation| client.converse(conversation, SPEED))).await?;

    // Only the pods know of every request: a response need not have usage, or show its first token.
    let pages = try_join_all(pods.iter().map(|pod| client.get(pod.address(), "/metrics"))).await?;
    let total = |name| pages.iter().map(|page| value(page, name)).sum::<Result<f64>>();
    Ok(Measured {
        hit_rate: total("vllm:prefix_cache_hits_total")?
            / total("vllm:prefix_cache_queries_total")?,
        mean_ttft_ms: 1e3 * total("vllm:time_to_first_token_seconds_sum")?
            / total("vllm:time_to_first_token_seconds_count")?,
    })
}

pub(super) fn value(page: &str, name: &str) -> Result<f64> {
    let sample = page.lines().find_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
    Ok(sample.with_context(|| format!("a pod does not report {name}"))?.1.parse()?)
}
