use std::time::{Duration, Instant};

use anyhow::Result;
use warmlane_bench::{PROFILES, Shape, Workload};

use crate::envoy_player::EnvoyPlayer;
use crate::options::Options;
use crate::pods::Pods;
use crate::servers::{Front, Launcher, Server};
use crate::table;

const VLLM_METRICS_PAGE: &str = include_str!("../../../../vllm.metrics");
const PODS: usize = 100;

pub(crate) async fn run(options: &Options, launcher: &Launcher<'_>) -> Result<()> {
    table::start(
        &format!(
            "Scraping {PODS} pods that serve a real vLLM page of {} KB",
            VLLM_METRICS_PAGE.len() / 1000
        ),
        &[
            "Server",
            "Open requests",
            "Cores",
            "Scrapes a second",
            "Of the most scraped pod",
            "Longest wait of any pod, ms",
        ],
    );
    let pods = Pods::start(PODS, VLLM_METRICS_PAGE, &[]).await?;
    for program in launcher.programs() {
        let server = launcher.warmlane(program, PROFILES[0].1, pods.addresses(), Front::ExtProc);
        measure(options, &server.await?, &pods).await?;
    }
    Ok(())
}

async fn measure(options: &Options, server: &Server, pods: &Pods) -> Result<()> {
    let (player, workload) =
        (EnvoyPlayer::connect(server.address).await?, Workload::new(Shape::CHAT));
    let mut open_streams = Vec::new();
    for requests in [0, 1, 20 * PODS] {
        while open_streams.len() < requests {
            open_streams.push(player.open(workload.next_request()).await?);
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        pods.take_scrapes();
        let (start, cpu_before) = (Instant::now(), server.process.cpu_time()?);
        tokio::time::sleep(options.turn() * options.rounds.into()).await;
        let (end, cpu) = (Instant::now(), server.process.cpu_time()?.saturating_sub(cpu_before));

        let (scrapes, seconds) = (pods.take_scrapes(), (end - start).as_secs_f64());
        let longest_wait = |times: &Vec<Instant>| {
            let (befores, afters) = ([&start].into_iter().chain(times), times.iter().chain([&end]));
            befores.zip(afters).map(|(&before, &after)| after - before).max()
        };
        table::row(&[
            &server.name,
            &requests,
            &format!("{:.3}", cpu.as_secs_f64() / seconds),
            &format!("{:.0}", scrapes.iter().map(Vec::len).sum::<usize>() as f64 / seconds),
            &format!("{:.1}", scrapes.iter().map(Vec::len).max().unwrap_or(0) as f64 / seconds),
            &scrapes.iter().filter_map(longest_wait).max().unwrap_or_default().as_millis(),
        ]);
    }
    Ok(())
}
