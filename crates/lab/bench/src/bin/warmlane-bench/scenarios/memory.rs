use anyhow::Result;
use warmlane_bench::{PROFILES, SHORT_METRICS_PAGE, Shape, Workload};

use crate::envoy_player::EnvoyPlayer;
use crate::pods::Pods;
use crate::servers::{Front, Launcher};
use crate::table;

const BUDGET_MIB: usize = 16;

pub(crate) async fn run(launcher: &Launcher<'_>) -> Result<()> {
    open_streams(launcher).await?;
    unique_prompts(launcher).await
}

/// Holds agentic requests open in the middle of their answers.
async fn open_streams(launcher: &Launcher<'_>) -> Result<()> {
    table::start(
        "Open streams, each after a prompt of 400 KB",
        &["Server", "Streams", "Resident MiB", "KiB more for each"],
    );
    let (pods, workload) =
        (Pods::start(8, SHORT_METRICS_PAGE, &[]).await?, Workload::new(Shape::AGENTIC));
    let mut servers = vec![launcher.echo().await?];
    for program in launcher.programs() {
        servers.push(
            launcher.warmlane(program, PROFILES[0].1, pods.addresses(), Front::ExtProc).await?,
        );
    }
    for server in servers {
        let player = EnvoyPlayer::connect(server.address).await?;
        let (at_rest, mut streams) = (server.process.resident_bytes()?, Vec::new());
        for count in [500, 5000] {
            while streams.len() < count {
                let mut stream = player.open(workload.next_request()).await?;
                stream.start_answer().await?;
                for event in &workload.events()[..10] {
                    stream.pass(event, false).await?;
                }
                streams.push(stream);
            }
            let resident = server.process.resident_bytes()?;
            let each = resident.saturating_sub(at_rest) / count as u64 / 1024;
            table::row(&[&server.name, &count, &table::mebibytes(resident), &each]);
        }
    }
    Ok(())
}

/// Sends prompts that share nothing to an index whose budget is all that bounds it.
async fn unique_prompts(launcher: &Launcher<'_>) -> Result<()> {
    table::start(
        &format!("Unique prompts of 400 KB, with an index budget of {BUDGET_MIB} MiB"),
        &["Server", "Prompts", "MiB of hashes offered", "Resident MiB"],
    );
    let limits = format!("memoryBudgetMiB: {BUDGET_MIB}\n      lruCapacityPerServer: 1000000000");
    let profile = PROFILES[0].1.replace("indexResponses: true", &limits);
    let (pods, workload) =
        (Pods::start(8, SHORT_METRICS_PAGE, &[]).await?, Workload::new(Shape::PROMPT));
    for program in launcher.programs() {
        let server = launcher.warmlane(program, &profile, pods.addresses(), Front::ExtProc).await?;
        let player = EnvoyPlayer::connect(server.address).await?;
        for number in 1..=16_000_u64 {
            // The salt seeds every hash.
            let salt = format!(r#"{{"cache_salt":"{number}","#);
            player
                .open([salt.as_bytes(), &workload.next_request()[1..]].concat().into())
                .await?
                .start_answer()
                .await?;
            if [100, 2000, 16_000].contains(&number) {
                let hash_bytes = number * Shape::PROMPT.prompt_bytes as u64 / 256 * 8;
                table::row(&[
                    &server.name,
                    &number,
                    &table::mebibytes(hash_bytes),
                    &table::mebibytes(server.process.resident_bytes()?),
                ]);
            }
        }
    }
    Ok(())
}
