//! Each workload twice: in real time behind a real Envoy, and in the replay that `simulate` runs.

pub(super) mod client;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use warmlane_bench::PROFILES;
use warmlane_replay::{Fleet, Replay};
use warmlane_sim::{PodConfig, SimPod};
use warmlane_workload::{Conversation, Generator, Workload};

use self::client::Client;
use crate::servers::{Front, Launcher};
use crate::table;

/// Agents are cut short, so that the longest does not make the run long.
const MAX_TURNS: usize = 8;
const SEED: u64 = 1;
const PODS: u16 = 4;

/// How far a live time may be from the simulated one, as a factor.
const MAX_TIME_FACTOR: f64 = 1.25;

struct Case {
    name: &'static str,
    generator: Generator,
    conversations: usize,
    speed: f64,
    kv_blocks: usize,
    max_hit_rate_gap: f64,
}

const CASES: [Case; 3] = [
    // What a pod evicts, and so where a request goes, decides the hit rate.
    Case {
        name: "agents, pods keep up",
        generator: Generator::Agents,
        conversations: 60,
        speed: 1.5,
        kv_blocks: 10_000,
        max_hit_rate_gap: 0.03,
    },
    // Once pods fall behind, chance alone moves the hit rate by several points.
    Case {
        name: "agents, caches outgrown",
        generator: Generator::Agents,
        conversations: 100,
        speed: 4.0,
        kv_blocks: 10_000,
        max_hit_rate_gap: 0.08,
    },
    Case {
        name: "no reuse, 90% load",
        generator: Generator::NoReuse,
        conversations: 1000,
        speed: 21.0,
        kv_blocks: 29_205,
        max_hit_rate_gap: 0.03,
    },
];

/// The figures of one run. Times are means in ms, from the client's side.
struct Measured {
    hit_rate: f64,
    /// Of streams only, since a client sees no other first token.
    ttft: f64,
    end_to_end: f64,
}

pub(crate) async fn run(launcher: &Launcher<'_>) -> Result<()> {
    table::start(
        &format!("Live behind a real Envoy / simulated, on {PODS} pods"),
        &["Workload", "Profile", "Hit rate", "Mean TTFT of streams, ms", "Mean end-to-end, ms"],
    );
    let mut disagreements = Vec::new();
    for case in &CASES {
        let (workload, mut fleet) = (workload(case), Fleet::default());
        (fleet.pods, fleet.engine.kv_blocks) = (PODS, case.kv_blocks);
        for profile in PROFILES {
            let simulated = simulate(profile, &workload, &fleet, case.speed)?;
            let live = play(launcher, profile, &workload, &fleet, case.speed).await?;
            table::row(&[
                &case.name,
                &profile.0,
                &format!("{:.3} / {:.3}", live.hit_rate, simulated.hit_rate),
                &format!("{:.0} / {:.0}", live.ttft, simulated.ttft),
                &format!("{:.0} / {:.0}", live.end_to_end, simulated.end_to_end),
            ]);
            let is_near = |a: f64, b: f64| a.max(b) <= MAX_TIME_FACTOR * a.min(b);
            let agrees = (live.hit_rate - simulated.hit_rate).abs() <= case.max_hit_rate_gap
                && is_near(live.ttft, simulated.ttft)
                && is_near(live.end_to_end, simulated.end_to_end);
            disagreements.extend((!agrees).then(|| format!("{} on {}", profile.0, case.name)));
        }
    }
    ensure!(
        disagreements.is_empty(),
        "live and simulated disagree for {}",
        disagreements.join("; ")
    );
    Ok(())
}

fn workload(case: &Case) -> Workload {
    let shorten = |Conversation { start, turns }: &Conversation| Conversation {
        start: *start,
        turns: turns.iter().take(MAX_TURNS).cloned().collect(),
    };
    let whole = case.generator.generate(case.conversations, SEED);
    Workload::new(whole.conversations().iter().map(shorten).collect())
}

fn simulate(
    (name, profile): (&str, &str),
    workload: &Workload,
    fleet: &Fleet,
    speed: f64,
) -> Result<Measured> {
    let replay = Replay {
        workload,
        fleet,
        profile_name: name,
        profile: profile.as_bytes(),
        speed,
        seed: SEED,
    };
    let report = replay.run(|| ())?;
    let streams = report
        .samples
        .iter()
        .filter(|it| workload.conversations()[it.conversation].turns[0].is_streaming);
    Ok(Measured {
        hit_rate: report.hit_rate(),
        ttft: mean_ms(streams.map(|it| it.ttft)),
        end_to_end: report.e2e_ms().mean,
    })
}

fn mean_ms(times: impl Iterator<Item = Duration>) -> f64 {
    let (sum, count) =
        times.fold((0.0, 0.0), |(sum, count), time| (sum + time.as_secs_f64(), count + 1.0));
    1e3 * sum / count
}

async fn play(
    launcher: &Launcher<'_>,
    (name, profile): (&str, &str),
    workload: &Workload,
    fleet: &Fleet,
    speed: f64,
) -> Result<Measured> {
    let config = PodConfig { engine: fleet.engine.clone(), ..PodConfig::default() };
    let pods = try_join_all((0..fleet.pods).map(|_| SimPod::start(config.clone()))).await?;
    let picker = launcher
        .warmlane(launcher.program(name), profile, pods.iter().map(SimPod::address), Front::ExtProc)
        .await?;
    let envoy = launcher.envoy(&picker).await?;
    let client = Client::connect(envoy.address).await?;
    let conversations = workload.conversations().iter();
    let timings =
        try_join_all(conversations.map(|conversation| client.converse(conversation, speed)))
            .await?;

    // Only the pods know of every request: a response need not have usage.
    let pages = try_join_all(pods.iter().map(|pod| client.get(pod.address(), "/metrics"))).await?;
    let total = |name| pages.iter().map(|page| value(page, name)).sum::<Result<f64>>();
    Ok(Measured {
        hit_rate: total("vllm:prefix_cache_hits_total")?
            / total("vllm:prefix_cache_queries_total")?,
        ttft: mean_ms(timings.iter().flatten().filter_map(|it| it.first_token)),
        end_to_end: mean_ms(timings.iter().flatten().map(|it| it.end)),
    })
}

pub(super) fn value(page: &str, name: &str) -> Result<f64> {
    let sample = page.lines().find_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
    Ok(sample.with_context(|| format!("a pod does not report {name}"))?.1.parse()?)
}
