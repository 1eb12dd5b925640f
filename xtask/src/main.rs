//! Runs, tests and generates Warmlane: `cargo xtask --help`.

#![expect(clippy::disallowed_methods, reason = "automation works on real files, processes and time")]

mod codegen;
mod workspace;

use anyhow::Result;
use clap::Parser;

/// Runs, tests and generates Warmlane
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Generate the Rust code for proto/
    Codegen(codegen::Codegen),
}

fn main() -> Result<()> {
    match Task::parse() {
        Task::Codegen(task) => task.run(),
    }
}
