//! Runs, tests and generates Warmlane: `cargo xtask --help`.

#![expect(
    clippy::disallowed_methods,
    reason = "automation works on real files, processes and time"
)]

mod bench;
mod chaos;
mod check_plugins;
mod check_release;
mod codegen;
mod custom_binary;
mod demo;
mod dist;
mod envoy;
mod fuzz;
mod llama;
mod new_plugin;
mod ports;
mod process;
mod run;
mod soak;
mod standalone;
mod supervisor;
mod test;
mod tools;
mod vllm;
mod vllm_scheduler;
mod workspace;

use std::process::ExitCode;

use clap::Parser;

/// Runs, tests and generates Warmlane
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build Warmlane and run it, on your pods or on simulated ones
    #[command(override_usage = run::USAGE, after_help = run::OPTIONS)]
    Run(run::Run),
    /// Write a crate with a plugin, its test and a profile, outside this workspace
    NewPlugin(new_plugin::NewPlugin),
    /// Run every test, those through a real Envoy included
    Test(test::Test),
    /// Feed generated input to the parsers
    Fuzz(fuzz::Fuzz),
    /// Measure the release binary beside an echo server
    Bench(bench::Bench),
    /// Run the release binary behind a real Envoy under faults, and check that nothing leaks
    Soak(soak::Soak),
    /// Count the requests that fail for a client while pods are killed, hang, sleep and refuse
    Chaos(chaos::Chaos),
    /// Generate the Rust code for proto/
    Codegen(codegen::Codegen),
    /// Check, on real llama.cpp servers, that a second turn finds its first answer cached
    Llama(llama::Llama),
    /// Check, on a real vLLM, that its KV events predict the cached tokens that it reports
    Vllm(vllm::Vllm),
    /// Compare profiles on pods that run vLLM's own scheduler and KV cache, without a model
    VllmScheduler(vllm_scheduler::VllmScheduler),
    /// Write a release archive and its checksum to target/dist/
    Dist(dist::Dist),
    /// Check that plugins of each kind, new and as released, pass their tests and work in one release binary
    CheckPlugins(check_plugins::CheckPlugins),
    /// Check that the packages, `cargo install` and the release archive work
    CheckRelease(check_release::CheckRelease),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Run(task) => task.run(),
        Task::NewPlugin(task) => task.run(),
        Task::Test(task) => task.run(),
        Task::Fuzz(task) => task.run(),
        Task::Bench(task) => task.run(),
        Task::Soak(task) => task.run(),
        Task::Chaos(task) => task.run(),
        Task::Codegen(task) => task.run(),
        Task::Llama(task) => task.run(),
        Task::Vllm(task) => task.run(),
        Task::VllmScheduler(task) => task.run(),
        Task::Dist(task) => task.run(),
        Task::CheckPlugins(task) => task.run(),
        Task::CheckRelease(task) => task.run(),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
