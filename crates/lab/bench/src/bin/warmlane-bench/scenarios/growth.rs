//! What the server costs with more of one thing: prompt, streams, pods or threads.

use anyhow::Result;
use warmlane_bench::{PROFILES, SHORT_METRICS_PAGE, Shape};

use crate::envoy_player::EnvoyPlayer;
use crate::load::{self, Client, Load, Target};
use crate::options::Options;
use crate::pods::Pods;
use crate::servers::{Front, Launcher, Server};

pub(crate) async fn tenfold(options: &Options, launcher: &Launcher<'_>) -> Result<()> {
    load::start_table("Ten times the prompt, the streams or the pods, playing Envoy over gRPC");
    let prompt = |prompt_bytes| (Shape { prompt_bytes, ..Shape::PROMPT }, 8);
    let streams = |streams| (Shape { streams, ..Shape::CHAT }, 8);
    for sides in [
        [("40 KB", prompt(40_000)), ("400 KB", prompt(400_000))],
        [("400 KB", prompt(400_000)), ("4 MB", prompt(4_000_000))],
        [("64 streams", streams(64)), ("640 streams", streams(640))],
        [("100 pods", (Shape::CHAT, 100)), ("1,000 pods", (Shape::CHAT, 1000))],
    ] {
        let mut running = Vec::new();
        for (name, (shape, count)) in sides {
            let (pods, program) =
                (Pods::start(count, SHORT_METRICS_PAGE, &[]).await?, launcher.program(name));
            let server =
                launcher.warmlane(program, PROFILES[0].1, pods.addresses(), Front::ExtProc);
            running.push((Load::of(shape), Target::over_ext_proc(server.await?).await?, pods));
        }
        load::compare_each(options, running.iter().map(|(load, target, _)| (load, target))).await?;
    }
    // More streams outgrow the processor's caches in any server.
    let mut echoes = Vec::new();
    for count in [64, 640] {
        let server = Server { name: format!("echo of {count}"), ..launcher.echo().await? };
        echoes.push((Load::of(streams(count).0), Target::over_ext_proc(server).await?));
    }
    load::compare_each(options, echoes.iter().map(|(load, target)| (load, target))).await
}

/// Each worker serves the connections that it is given, so there are two.
pub(crate) async fn threads(options: &Options, launcher: &Launcher<'_>) -> Result<()> {
    load::start_table("One worker and two, not pinned, playing Envoy over two connections");
    for shape in Shape::ALL {
        let (pods, mut targets) = (Pods::start(8, SHORT_METRICS_PAGE, &[]).await?, Vec::new());
        for (name, threads) in [("one", 1), ("two", 2)] {
            let server = launcher.on_threads(name, threads, pods.addresses()).await?;
            let client = Client::ExtProc(EnvoyPlayer::connect_each(&[server.address; 2]).await?);
            targets.push(Target { server, client });
        }
        let load = Load::of(Shape { streams: 2 * shape.streams, ..shape });
        load::compare(options, &load, &targets).await?;
    }
    Ok(())
}
