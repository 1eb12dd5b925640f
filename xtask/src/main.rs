//! Runs, tests and generates Warmlane: `cargo xtask --help`.

#![expect(
    clippy::disallowed_methods,
    reason = "automation works on real files, processes and time"
)]

mod bench;
mod codegen;
mod envoy;
mod llama;
mod ports;
mod process;
mod run;
mod supervisor;
mod test;
mod tools;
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
    /// Run every test, those through a real Envoy included
    Test(test::Test),
    /// Measure the release binary beside an echo server
    Bench(bench::Bench),
    /// Generate the Rust code for proto/
    Codegen(codegen::Codegen),
    /// Check, on real llama.cpp servers, that a second turn finds its first answer cached
    Llama(llama::Llama),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Run(task) => task.run(),
        Task::Test(task) => task.run(),
        Task::Bench(task) => task.run(),
        Task::Codegen(task) => task.run(),
        Task::Llama(task) => task.run(),
    };
    result.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
