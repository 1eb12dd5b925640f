//! Measures Warmlane beside baselines that run in the same minute. `cargo xtask bench` builds and runs it.
//!
//! It reads `/proc`, and so needs Linux.

#![expect(clippy::disallowed_methods, reason = "a benchmark has real sockets and keeps real time")]

mod echo;
mod envoy_player;
mod http_client;
mod latencies;
mod load;
mod micro;
mod options;
mod pods;
mod process;
mod relay;
mod scenarios;
mod servers;
mod table;

use std::time::Duration;

use anyhow::Result;
use clap::Parser;

use crate::options::{Options, Part};

// The package's tests link an allocator that counts.
#[cfg(not(test))]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(address) = options.floor_on {
        return match options.relay_to {
            Some(pod) => relay::serve(address, pod),
            None => echo::serve(address),
        };
    }
    println!("{}", process::describe_machine()?);
    let mut launcher = servers::Launcher::new(&options);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if let Some(minutes) = options.soak {
        return runtime.block_on(scenarios::soak::run(&launcher, Duration::from_mins(minutes)));
    }
    if options.runs(Part::Director) {
        scenarios::director::run(&options)?;
    }
    if options.runs(Part::Recipes) {
        scenarios::recipes::run(&options)?;
    }
    if options.runs(Part::Queue) {
        scenarios::queue::run(&options)?;
    }
    if options.runs(Part::LargePool) {
        scenarios::large_pool::run(&options)?;
    }
    if options.runs(Part::KvEvents) {
        scenarios::kv_events::run(&options)?;
    }
    if options.runs(Part::Micro) {
        micro::run();
    }
    runtime.block_on(async {
        // These keep real time, which processes that share a core could not.
        if options.runs(Part::Live) {
            scenarios::live::run(&launcher).await?;
        }
        if options.runs(Part::Plan) {
            scenarios::plan::run(&launcher).await?;
        }
        if options.runs(Part::Replicas) {
            scenarios::replicas::run(&launcher).await?;
        }
        if options.runs(Part::Threads) {
            scenarios::growth::threads(&options, &launcher).await?;
        }
        launcher.pin()?;
        if options.runs(Part::Shapes) {
            scenarios::shapes::direct(&options, &launcher).await?;
        }
        if options.runs(Part::MoreShapes) {
            scenarios::shapes::more(&options, &launcher).await?;
        }
        if options.runs(Part::Tenfold) {
            scenarios::growth::tenfold(&options, &launcher).await?;
        }
        if options.runs(Part::Profiles) {
            scenarios::shapes::profiles(&options, &launcher).await?;
        }
        if options.runs(Part::Watched) {
            scenarios::shapes::watched(&options, &launcher).await?;
        }
        if options.runs(Part::Envoy) {
            scenarios::shapes::through_envoy(&options, &launcher).await?;
        }
        if options.runs(Part::Sharing) {
            scenarios::sharing::run(&options, &launcher).await?;
        }
        if options.runs(Part::Listener) {
            scenarios::shapes::through_listener(&options, &launcher).await?;
        }
        if options.runs(Part::Scraping) {
            scenarios::scraping::run(&options, &launcher).await?;
        }
        if options.runs(Part::Memory) {
            scenarios::memory::run(&launcher).await?;
        }
        Ok(())
    })
}
